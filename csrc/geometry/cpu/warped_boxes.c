// Such a box's hull still has a cube's twelve edges, and one diagonal splits each face in two
// triangles. The intersection's volume is a sum over its edges. Each is either a part of an edge of
// one box, or the segment that a triangle of each box shares. So every pair has the same terms, and
// there is no polygon to clip. All this happens in the frame in which the smaller box is a unit
// cube.
#include "geometry/cpu/warped_boxes.h"

enum { FACES = 6, TRIANGLES = 2 * FACES };

/// The larger box grows by this fraction, which parts faces that coincide. Boxes that then don't
/// touch are certainly apart.
#define GROWTH 2e-8

/// With a corner nearer than this to a plane of the other box, times the pair's size, rounding
/// could put the terms at odds with one another.
#define CLEARANCE 1e-9

typedef struct hexahedron {
    v4d_point3 corners[V4D_CORNERS];
    /// Counter-clockwise or clockwise, as `volume` is positive or negative. The diagonal is 0 to 2.
    v4d_point3 faces[FACES][4];
    /// Triangle 2f has the points 0, 1 and 2 of face f, and the next one has 0, 2 and 3. Inside is
    /// where normal . x <= offset.
    v4d_point3 normals[TRIANGLES];
    vreal offsets[TRIANGLES];
    vreal volume;
} hexahedron;

/// Face 2a + 1 is at the far end of axis a. This is corner `place` of a walk round a face.
V4D_INLINE int corner_of(int face, int place) {
    const int axis = face / 2;
    const int u = 1 << (axis + 2 - face % 2) % 3;
    const int v = 1 << (axis + 1 + face % 2) % 3;
    return face % 2 << axis | (place == 1 || place == 2 ? u : 0) | (place >= 2 ? v : 0);
}

V4D_INLINE vreal height(const hexahedron *box, int triangle, v4d_point3 point) {
    return v4d_dot(box->normals[triangle], point) - box->offsets[triangle];
}

/// Puts the corners in the order of the fit's axes, by the octant of the fit that each lies in.
static void order_corners(const vreal numbers[V4D_CORNER_NUMBERS], const v4d_fitted_box *fit,
                          v4d_point3 corners[V4D_CORNERS]) {
    v4d_point3 rows[3];
    v4d_invert_axes(fit->shape.axes, rows);
    for (int octant = 0; octant < V4D_CORNERS; octant++) {
        corners[octant] = (v4d_point3){v_splat(NAN), v_splat(NAN), v_splat(NAN)};
    }
    for (const vreal *xyz = numbers; xyz < numbers + V4D_CORNER_NUMBERS; xyz += 3) {
        const v4d_point3 corner = {xyz[0], xyz[1], xyz[2]};
        const v4d_point3 own =
            v4d_transform(rows, v4d_subtract(v4d_subtract(corner, fit->anchor), fit->shape.centre));
        const vint octants = ((own.x > 0) & 1) | ((own.y > 0) & 2) | ((own.z > 0) & 4);
        for (int octant = 0; octant < V4D_CORNERS; octant++) {
            corners[octant] = v4d_choose(octants == octant, corner, corners[octant]);
        }
    }
}

/// Finds the faces of `box->corners`. Returns the lanes in which they are those of the convex hull.
static vmask find_faces(hexahedron *box, vreal size) {
    const v4d_point3 *c = box->corners;
    const vreal sign =
        v_select(v4d_dot(v4d_cross(v4d_subtract(c[1], c[0]), v4d_subtract(c[2], c[0])),
                         v4d_subtract(c[4], c[0])) > 0,
                 v_splat(1), v_splat(-1));
    vmask is_hull = size == size;
    box->volume = v_splat(0);
    for (int face = 0; face < FACES; face++) {
        v4d_point3 walk[4];
        for (int place = 0; place < 4; place++) {
            walk[place] = c[corner_of(face, place)];
        }
        const v4d_point3 first =
            v4d_cross(v4d_subtract(walk[1], walk[0]), v4d_subtract(walk[2], walk[0]));
        const vmask is_valley = sign * v4d_dot(first, v4d_subtract(walk[3], walk[0])) > 0;
        v4d_point3 *points = box->faces[face];
        for (int place = 0; place < 4; place++) {
            points[place] = v4d_choose(is_valley, walk[(place + 1) % 4], walk[place]);
        }
        for (int half = 0; half < 2; half++) {
            const int triangle = 2 * face + half;
            const v4d_point3 u = v4d_subtract(points[1 + half], points[0]);
            const v4d_point3 v = v4d_subtract(points[2 + half], points[0]);
            const v4d_point3 normal = v4d_cross(u, v);
            const vreal length = v4d_largest_magnitude(normal);
            // A sliver's normal would have lost too many digits.
            is_hull &= length > 0.01 * v4d_largest_magnitude(u) * v4d_largest_magnitude(v);
            box->volume += v4d_dot(normal, v4d_subtract(points[0], c[0])) * (1.0 / 6);
            box->normals[triangle] = v4d_scale(normal, sign / length);
            box->offsets[triangle] = v4d_dot(box->normals[triangle], points[0]);
            for (int corner = 0; corner < V4D_CORNERS; corner++) {
                is_hull &= height(box, triangle, c[corner]) < 1e-13 * size;
            }
        }
    }
    return is_hull;
}

typedef struct volume_sum {
    vreal six_volumes;
    vreal nearest; ///< the least distance of a corner from a plane of the other box
    vmask touches;
    /// The lanes in which one plane has the whole of the other box outside it.
    vmask parted;
} volume_sum;

/// Adds the terms for the parts of a box's edges that are inside the other.
static void add_edges(const hexahedron *box, const hexahedron *other, volume_sum *sum) {
    vreal heights[V4D_CORNERS][TRIANGLES];
    for (int triangle = 0; triangle < TRIANGLES; triangle++) {
        vreal lowest = v_splat(INFINITY);
        for (int corner = 0; corner < V4D_CORNERS; corner++) {
            heights[corner][triangle] = height(other, triangle, box->corners[corner]);
            sum->nearest = v_min(sum->nearest, v_abs(heights[corner][triangle]));
            lowest = v_min(lowest, heights[corner][triangle]);
        }
        sum->parted |= lowest > 0;
    }
    for (int edge = 0; edge < 12; edge++) {
        const int axis = edge / 4;
        const int u = edge & 1;
        const int v = edge >> 1 & 1;
        const int from = u << (axis + 1) % 3 | v << (axis + 2) % 3;
        const int to = from | 1 << axis;
        vreal enters = v_splat(0);
        vreal leaves = v_splat(1);
        for (int triangle = 0; triangle < TRIANGLES; triangle++) {
            const vreal start = heights[from][triangle];
            const vreal end = heights[to][triangle];
            const vreal crossing = start / (start - end);
            enters =
                v_max(enters, v_select(start > 0, v_select(end > 0, v_splat(2), crossing), enters));
            leaves = v_min(leaves, v_select((end > 0) & (start <= 0), crossing, leaves));
        }
        // Each face is a fan of triangles round its point 0, so a diagonal adds no term.
        const v4d_point3 apexes = v4d_subtract(box->faces[(axis + 1) % 3 * 2 + u][0],
                                               box->faces[(axis + 2) % 3 * 2 + v][0]);
        const vreal whole = v4d_dot(apexes, v4d_cross(box->corners[from], box->corners[to]));
        const vreal term = v_select((box->volume > 0), whole, -whole) * (u == v ? 1 : -1);
        sum->six_volumes += v_select(leaves > enters, (leaves - enters) * term, v_splat(0));
        sum->touches |= leaves > enters;
    }
}

typedef struct interval {
    vreal low, high;
} interval;

/// Where a triangle meets a plane, along a direction. `heights` are its points' over that plane.
V4D_INLINE interval span_of(const v4d_point3 face[4], int half, const vreal heights[4],
                            v4d_point3 direction) {
    const vreal h[3] = {heights[0], heights[1 + half], heights[2 + half]};
    const vreal at[3] = {v4d_dot(direction, face[0]), v4d_dot(direction, face[1 + half]),
                         v4d_dot(direction, face[2 + half])};
    // The plane crosses two edges: 0 to 1 or else 1 to 2, and 0 to 2 or else 1 to 2.
    vreal ends[2];
    V4D_UNROLL(2)
    for (int k = 1; k <= 2; k++) {
        const vmask from_first = h[0] * h[k] < 0;
        const vreal other_height = v_select(from_first, h[0], h[3 - k]);
        const vreal other_at = v_select(from_first, at[0], at[3 - k]);
        ends[k - 1] = at[k] + (other_at - at[k]) * (h[k] / (h[k] - other_height));
    }
    return (interval){v_min(ends[0], ends[1]), v_max(ends[0], ends[1])};
}

V4D_INLINE vmask crosses(const vreal heights[4], int half) {
    return v_min(heights[0] * heights[1 + half], heights[0] * heights[2 + half]) < 0;
}

/// Adds the terms for the segments that the triangles of two faces share.
static void add_crossings(const hexahedron *a, int face_a, const hexahedron *b, int face_b,
                          volume_sum *sum) {
    // By the half of the other face, and then by the point.
    vreal over_b[2][4];
    vreal over_a[2][4];
    V4D_UNROLL(8)
    for (int i = 0; i < 8; i++) {
        over_b[i / 4][i % 4] = height(b, 2 * face_b + i / 4, a->faces[face_a][i % 4]);
        over_a[i / 4][i % 4] = height(a, 2 * face_a + i / 4, b->faces[face_b][i % 4]);
    }
    V4D_UNROLL(4)
    for (int i = 0; i < 4; i++) {
        const int half_a = i / 2;
        const int half_b = i % 2;
        const vmask meet = crosses(over_b[half_b], half_a) & crosses(over_a[half_a], half_b);
        if (!v_any(meet)) {
            continue;
        }
        const int in_a = 2 * face_a + half_a;
        const int in_b = 2 * face_b + half_b;
        const v4d_point3 line = v4d_cross(a->normals[in_a], b->normals[in_b]);
        const interval first = span_of(a->faces[face_a], half_a, over_b[half_b], line);
        const interval second = span_of(b->faces[face_b], half_b, over_a[half_a], line);
        const vreal shared = v_min(first.high, second.high) - v_max(first.low, second.low);
        // The segment and each face's point 0 span a triangle, which is the base of a pyramid.
        const vreal pyramids =
            a->offsets[in_a] * over_b[half_b][0] + b->offsets[in_b] * over_a[half_a][0];
        const vmask counts = meet & (shared > 0);
        sum->six_volumes -= v_select(counts, shared * pyramids / v4d_dot(line, line), v_splat(0));
        sum->touches |= counts;
    }
}

/// Returns the size of the pair in its frame. `unit` receives the volume of that frame's unit cube.
static vreal place_pair(const box_set *const sets[2], const int64_t boxes[2][LANES],
                        hexahedron pair[2], vreal growths[2], vreal *unit) {
    record_lanes fits[2];
    load_fits(sets[0], boxes[0], &fits[0]);
    load_fits(sets[1], boxes[1], &fits[1]);
    const v4d_fitted_box *a = &fits[0].box;
    const v4d_fitted_box *b = &fits[1].box;
    const vmask a_smaller = v4d_fitted_volume(a) <= v4d_fitted_volume(b);
    v4d_point3 frame[3];
    v4d_point3 rows[3];
    for (int k = 0; k < 3; k++) {
        frame[k] = v4d_choose(a_smaller, a->shape.axes[k], b->shape.axes[k]);
    }
    *unit = v_abs(v4d_invert_axes(frame, rows));
    const v4d_point3 anchor = v4d_choose(a_smaller, a->anchor, b->anchor);
    const v4d_point3 origin = v4d_choose(a_smaller, a->shape.centre, b->shape.centre);
    vreal stretch = v_splat(0);
    for (int k = 0; k < 3; k++) {
        stretch = v_max(stretch, v4d_largest_magnitude(rows[k]));
    }
    // Mapping a thin box to a cube magnifies the rounding of the corners' differences.
    vreal size = 0.01 * stretch * v_max(v4d_fitted_size(a), v4d_fitted_size(b));
    for (int i = 0; i < 2; i++) {
        vreal numbers[V4D_CORNER_NUMBERS];
        load_corners(sets[i], boxes[i], numbers);
        v4d_point3 *corners = pair[i].corners;
        order_corners(numbers, &fits[i].box, corners);
        const v4d_point3 centre = v4d_add(v4d_subtract(fits[i].box.anchor, anchor),
                                          v4d_subtract(fits[i].box.shape.centre, origin));
        growths[i] = v_select(i ? a_smaller : ~a_smaller, v_splat(GROWTH), v_splat(0));
        for (v4d_point3 *corner = corners; corner < corners + V4D_CORNERS; corner++) {
            const v4d_point3 placed = v4d_subtract(v4d_subtract(*corner, anchor), origin);
            const v4d_point3 step = v4d_scale(v4d_subtract(placed, centre), growths[i]);
            *corner = v4d_transform(rows, v4d_add(placed, step));
            size = v_max(size, v4d_largest_magnitude(*corner));
        }
    }
    return size;
}

vmask V4D_CPU(measure_warped)(const box_set *const sets[2], const int64_t boxes[2][LANES],
                              v4d_fitted_overlap *overlap) {
    hexahedron pair[2];
    vreal growths[2];
    vreal unit;
    const vreal size = place_pair(sets, boxes, pair, growths, &unit);
    vmask usable = find_faces(&pair[0], size) & find_faces(&pair[1], size) & (size < 100);
    volume_sum sum = {.nearest = v_splat(INFINITY)};
    add_edges(&pair[0], &pair[1], &sum);
    add_edges(&pair[1], &pair[0], &sum);
    usable &= sum.nearest > CLEARANCE * size;
    for (int faces = 0; faces < FACES * FACES && v_any(usable & ~sum.parted); faces++) {
        add_crossings(&pair[0], faces / FACES, &pair[1], faces % FACES, &sum);
    }
    const vmask touches = sum.touches & ~sum.parted;
    const vreal first = v_abs(pair[0].volume) * (1 - 3 * growths[0]);
    const vreal second = v_abs(pair[1].volume) * (1 - 3 * growths[1]);
    const vreal shared =
        v_select(touches, v_min(sum.six_volumes * (1.0 / 6), v_min(first, second)), v_splat(0));
    *overlap = (v4d_fitted_overlap){
        .volume = shared * unit, .iou = shared / (first + second - shared), .iof = shared / first};
    // A trace of overlap may be the growth's doing, and identical boxes must give exactly 1.
    return usable & (~touches | (shared > 1e-4)) & (overlap->iou < 1 - 1e-6);
}
