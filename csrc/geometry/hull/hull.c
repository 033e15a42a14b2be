// Builds a convex hull. The points are rounded to a fine grid, where integer arithmetic tells
// exactly which side of a face a point is on. So coplanar points can't break closure or convexity.
#include "geometry/hull/hull.h"

#include <float.h>
#include <math.h>
#include <stdint.h>

__extension__ typedef __int128 wide_int;

/// Coordinates are within [-1, 1], so determinants of differences stay below 2^126.
#define GRID 0x1p40

typedef struct grid_point {
    int64_t x, y, z;
} grid_point;

typedef struct grid_face {
    int corners[3];
    wide_int normal[3];
} grid_face;

/// Gram-Schmidt, taking the farthest point as each pivot. Stores the points' new coordinates in
/// `vertices` and the pivots' indices in `pivots`. Returns false if the points are coplanar.
static V4D_SCALAR bool choose_frame(const v4d_corners *points, v4d_hull *hull, int pivots[3]) {
    V4D_BULKY v4d_corners rest;
    V4D_BULKY double coordinates[3][V4D_CORNERS];
    rest = *points;
    double noise = 0;
    hull->frame_volume = 1;
    for (int a = 0; a < 3; a++) {
        double longest = 0;
        pivots[a] = 0;
        for (int i = 1; i < V4D_CORNERS; i++) {
            double squared = v4d_xyz_dot(rest.at[i], rest.at[i]);
            pivots[a] = squared > longest ? i : pivots[a];
            longest = squared > longest ? squared : longest;
        }
        if (longest <= noise || longest < DBL_MIN) {
            return false;
        }
        noise = a == 0 ? longest * (16 * DBL_EPSILON * DBL_EPSILON) : noise;
        hull->axes[a] = rest.at[pivots[a]];
        hull->inverse_axes[a] = v4d_xyz_step((v4d_xyz){0}, 1 / longest, hull->axes[a]);
        hull->frame_volume *= sqrt(longest);
        for (int i = 0; i < V4D_CORNERS; i++) {
            coordinates[a][i] = i == pivots[a] ? 1 : v4d_xyz_dot(rest.at[i], hull->inverse_axes[a]);
            rest.at[i] = v4d_xyz_step(rest.at[i], -coordinates[a][i], hull->axes[a]);
        }
    }
    for (int i = 0; i < V4D_CORNERS; i++) {
        hull->vertices[i] = (v4d_xyz){coordinates[0][i], coordinates[1][i], coordinates[2][i]};
    }
    return true;
}

V4D_SCALAR v4d_xyz v4d_into_hull_frame(const v4d_hull *hull, v4d_xyz direction) {
    // Each axis is subtracted in turn, as in choose_frame: the axes are not exactly orthogonal.
    double coordinates[3];
    for (int a = 0; a < 3; a++) {
        coordinates[a] = v4d_xyz_dot(direction, hull->inverse_axes[a]);
        direction = v4d_xyz_step(direction, -coordinates[a], hull->axes[a]);
    }
    return (v4d_xyz){coordinates[0], coordinates[1], coordinates[2]};
}

static V4D_SCALAR grid_point between(grid_point from, grid_point to) {
    return (grid_point){to.x - from.x, to.y - from.y, to.z - from.z};
}

static V4D_SCALAR grid_face make_face(const grid_point points[], int a, int b, int c) {
    grid_point u = between(points[a], points[b]);
    grid_point v = between(points[a], points[c]);
    return (grid_face){
        .corners = {a, b, c},
        .normal = {(wide_int)u.y * v.z - (wide_int)u.z * v.y,
                   (wide_int)u.z * v.x - (wide_int)u.x * v.z,
                   (wide_int)u.x * v.y - (wide_int)u.y * v.x},
    };
}

static V4D_SCALAR bool is_outside(const grid_face *face, const grid_point points[], int point) {
    grid_point d = between(points[face->corners[0]], points[point]);
    return face->normal[0] * d.x + face->normal[1] * d.y + face->normal[2] * d.z > 0;
}

/// Replaces the faces that a point sees with a fan from it to their horizon. Returns the new count.
static V4D_SCALAR int add_point(grid_face faces[], int count, const grid_point points[],
                                int point) {
    uint64_t seen = 0; // bit 8 * from + to for each directed edge
    int kept = 0;
    for (int f = 0; f < count; f++) {
        if (!is_outside(&faces[f], points, point)) {
            faces[kept++] = faces[f];
            continue;
        }
        for (int k = 0; k < 3; k++) {
            seen |= UINT64_C(1) << (8 * faces[f].corners[k] + faces[f].corners[(k + 1) % 3]);
        }
    }
    for (uint64_t edges = seen; edges; edges &= edges - 1) {
        int from = v4d_lowest_bit(edges) / 8;
        int to = v4d_lowest_bit(edges) % 8;
        if (!(seen >> (8 * to + from) & 1)) {
            faces[kept++] = make_face(points, from, to, point);
        }
    }
    return kept;
}

/// This is faster than the compiler's own conversion, which is a library call.
static V4D_SCALAR double to_double(wide_int x) {
    return (double)(int64_t)(x >> 40) * 0x1p40 + (double)(int64_t)(x & (((wide_int)1 << 40) - 1));
}

V4D_SCALAR bool v4d_build_hull(const v4d_corners *points, v4d_hull *hull) {
    int pivots[3];
    if (!choose_frame(points, hull, pivots)) {
        return false;
    }
    V4D_BULKY grid_point grid[V4D_CORNERS];
    for (int i = 0; i < V4D_CORNERS; i++) {
        v4d_xyz *vertex = &hull->vertices[i];
        grid[i] = (grid_point){(int64_t)(vertex->x * GRID), (int64_t)(vertex->y * GRID),
                               (int64_t)(vertex->z * GRID)};
        *vertex =
            (v4d_xyz){(double)grid[i].x / GRID, (double)grid[i].y / GRID, (double)grid[i].z / GRID};
    }
    // The pivots are at (1, 0, 0), (x, 1, 0) and (x', y', 1), so the tetrahedron is right-handed.
    V4D_BULKY grid_face faces[V4D_HULL_FACES];
    faces[0] = make_face(grid, 0, pivots[1], pivots[0]);
    faces[1] = make_face(grid, 0, pivots[0], pivots[2]);
    faces[2] = make_face(grid, 0, pivots[2], pivots[1]);
    faces[3] = make_face(grid, pivots[0], pivots[1], pivots[2]);
    int count = 4;
    for (int point = 1; point < V4D_CORNERS; point++) {
        if (point != pivots[0] && point != pivots[1] && point != pivots[2]) {
            count = add_point(faces, count, grid, point);
        }
    }

    hull->face_count = count;
    hull->volume = 0;
    for (int f = 0; f < count; f++) {
        const int *corners = faces[f].corners;
        v4d_xyz normal = {to_double(faces[f].normal[0]), to_double(faces[f].normal[1]),
                          to_double(faces[f].normal[2])};
        hull->volume += v4d_xyz_dot(normal, hull->vertices[corners[0]]) / (6 * GRID * GRID);
        double size = fabs(normal.x) + fabs(normal.y) + fabs(normal.z);
        hull->faces[f] = (v4d_hull_face){
            .corners = {corners[0], corners[1], corners[2]},
            .normal = v4d_xyz_step((v4d_xyz){0}, 1 / size, normal),
        };
    }
    return true;
}
