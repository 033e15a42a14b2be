#include "ops/in_boxes/slabs.h"

#include <float.h>
#include <math.h>

static double component(v4d_xyz v, int axis) {
    return axis == 0 ? v.x : axis == 1 ? v.y : v.z;
}

static double largest_magnitude(const double *numbers, int count) {
    double largest = 0;
    for (int i = 0; i < count; i++) {
        largest = fmax(largest, fabs(numbers[i]));
    }
    return largest;
}

/// A slab that holds its two planes too.
static v4d_slab closed(v4d_xyz normal, double low, double high) {
    return (v4d_slab){normal, nextafter(low, -HUGE_VAL), nextafter(high, HUGE_VAL)};
}

/// `axes` are unit vectors along the box's edges. Only the faces across the last count as inside.
static void set_cuboid(const v4d_xyz axes[3], const double sizes[3], double fraction_below,
                       v4d_slabs *slabs) {
    if (!(sizes[0] > 0 && sizes[1] > 0 && sizes[2] > 0)) {
        return;
    }
    slabs->count = 3;
    slabs->at[0] = (v4d_slab){axes[0], -sizes[0] / 2, sizes[0] / 2};
    slabs->at[1] = (v4d_slab){axes[1], -sizes[1] / 2, sizes[1] / 2};
    slabs->at[2] = closed(axes[2], -fraction_below * sizes[2], (1 - fraction_below) * sizes[2]);
    for (int axis = 0; axis < 3; axis++) {
        const double origin = component(slabs->origin, axis);
        const double margin = 1e-14 * fmax(fabs(origin), largest_magnitude(sizes, 3));
        double low = origin - margin;
        double high = origin + margin;
        for (const v4d_slab *slab = slabs->at; slab < slabs->at + 3; slab++) {
            const double along = component(slab->normal, axis);
            low += fmin(along * slab->low, along * slab->high);
            high += fmax(along * slab->low, along * slab->high);
        }
        slabs->lower[axis] = fmax(low, -DBL_MAX);
        slabs->upper[axis] = fmin(high, DBL_MAX);
    }
}

static void set_upright(v4d_box_format format, const double *row, v4d_slabs *slabs) {
    const uint8_t *columns = format.columns;
    const double cosine = cos(row[columns[V4D_COLUMN_ANGLE]]);
    const double sine = sin(row[columns[V4D_COLUMN_ANGLE]]) * (format.turns_toward_y ? 1 : -1);
    const double x = row[columns[V4D_COLUMN_X]];
    const double y = row[columns[V4D_COLUMN_Y]];
    const double z = row[columns[V4D_COLUMN_Z]];
    const double sizes[] = {row[columns[V4D_COLUMN_LENGTH]], row[columns[V4D_COLUMN_WIDTH]],
                            row[columns[V4D_COLUMN_Z_SIZE]]};
    // The points are in the box's frame. A camera's has the vertical as its second axis.
    const v4d_xyz lidar[] = {{cosine, sine, 0}, {-sine, cosine, 0}, {0, 0, 1}};
    const v4d_xyz camera[] = {{cosine, 0, sine}, {-sine, 0, cosine}, {0, -1, 0}};
    slabs->origin = format.z_points_down ? (v4d_xyz){x, z, y} : (v4d_xyz){x, y, z};
    set_cuboid(format.z_points_down ? camera : lidar, sizes, v4d_fraction_below(format), slabs);
}

static void set_turned(const double *row, v4d_slabs *slabs) {
    const double largest = largest_magnitude(row + 6, 4);
    const double w = largest > 0 ? row[6] / largest : 1;
    const double x = largest > 0 ? row[7] / largest : 0;
    const double y = largest > 0 ? row[8] / largest : 0;
    const double z = largest > 0 ? row[9] / largest : 0;
    const double f = 2 / (w * w + x * x + y * y + z * z);
    const v4d_xyz axes[] = {{1 - f * (y * y + z * z), f * (x * y + w * z), f * (x * z - w * y)},
                            {f * (x * y - w * z), 1 - f * (x * x + z * z), f * (y * z + w * x)},
                            {f * (x * z + w * y), f * (y * z - w * x), 1 - f * (x * x + y * y)}};
    slabs->origin = (v4d_xyz){row[0], row[1], row[2]};
    set_cuboid(axes, row + 3, 0.5, slabs);
}

/// Scales by a power of two, which is exact, so that products neither overflow nor vanish.
static v4d_xyz near_unit(v4d_xyz v) {
    int exponent = 0;
    (void)frexp(largest_magnitude((double[]){v.x, v.y, v.z}, 3), &exponent);
    return (v4d_xyz){ldexp(v.x, -exponent), ldexp(v.y, -exponent), ldexp(v.z, -exponent)};
}

/// Each face gives a direction, and the slab reaches as far along it as the corners do. So however
/// the direction has been rounded, the slab holds every corner.
static void set_hull(const double *row, v4d_slabs *slabs) {
    v4d_corners corners;
    v4d_hull hull;
    slabs->origin = (v4d_xyz){row[0], row[1], row[2]};
    for (int64_t i = 0; i < V4D_CORNERS; i++) {
        const v4d_xyz corner = {row[3 * i], row[3 * i + 1], row[3 * i + 2]};
        corners.at[i] = v4d_xyz_step(corner, -1, slabs->origin);
        if (!isfinite(corners.at[i].x) || !isfinite(corners.at[i].y) ||
            !isfinite(corners.at[i].z)) {
            return;
        }
    }
    if (!v4d_build_hull(&corners, &hull)) {
        return;
    }
    for (slabs->count = 0; slabs->count < hull.face_count; slabs->count++) {
        const int *face = hull.faces[slabs->count].corners;
        const v4d_xyz a = near_unit(v4d_xyz_step(corners.at[face[1]], -1, corners.at[face[0]]));
        const v4d_xyz b = near_unit(v4d_xyz_step(corners.at[face[2]], -1, corners.at[face[0]]));
        const v4d_xyz normal = near_unit(
            (v4d_xyz){a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x});
        double low = 0;
        double high = 0;
        for (int i = 0; i < V4D_CORNERS; i++) {
            low = fmin(low, v4d_xyz_dot(normal, corners.at[i]));
            high = fmax(high, v4d_xyz_dot(normal, corners.at[i]));
        }
        slabs->at[slabs->count] = closed(normal, low, high);
    }
    for (int i = 0; i < V4D_CORNER_NUMBERS; i++) {
        slabs->lower[i % 3] = fmin(slabs->lower[i % 3], row[i]);
        slabs->upper[i % 3] = fmax(slabs->upper[i % 3], row[i]);
    }
}

void v4d_find_slabs(v4d_box_format format, const v4d_view *boxes, int64_t box, v4d_slabs *slabs) {
    const bool has_corners = format.numbers == V4D_CORNER_NUMBERS;
    double row[V4D_CORNER_NUMBERS] = {0};
    bool finite = true;
    for (int i = 0; i < format.numbers; i++) {
        const int64_t offset = has_corners ? i / 3 * boxes->strides[1] + i % 3 * boxes->strides[2]
                                           : i * boxes->strides[1];
        row[i] = v4d_read_float(boxes->data + box * boxes->strides[0] + offset, boxes->dtype);
        finite = finite && isfinite(row[i]);
    }
    for (int axis = 0; axis < 3; axis++) {
        slabs->lower[axis] = slabs->upper[axis] = NAN;
    }
    if (!finite) {
        return;
    }
    if (has_corners) {
        set_hull(row, slabs);
    } else if (v4d_has_quaternion(format)) {
        set_turned(row, slabs);
    } else {
        set_upright(format, row, slabs);
    }
}
