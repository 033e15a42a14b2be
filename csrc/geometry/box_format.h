// How each kind of box is written as a row of numbers.
#pragma once

#include "runtime/portable.h"
#include "vis4d_ops.h"

#include <stdbool.h>

/// Selects the kernels. The footprint of an upright box is a rectangle.
typedef enum v4d_box_shape { V4D_RECTANGLES, V4D_UPRIGHT_BOXES, V4D_SOLIDS } v4d_box_shape;

/// What a column can hold. The first five are the first fields of a rectangle. Whatever the format
/// calls its axes, x and y here span the ground and z is vertical.
enum v4d_column {
    V4D_COLUMN_X,
    V4D_COLUMN_Y,
    V4D_COLUMN_LENGTH,
    V4D_COLUMN_WIDTH,
    V4D_COLUMN_ANGLE,
    V4D_COLUMN_Z,
    V4D_COLUMN_Z_SIZE,
    V4D_COLUMNS,
};

enum { V4D_QUATERNION_NUMBERS = 10 };

typedef struct v4d_box_format {
    uint8_t shape; ///< a v4d_box_shape
    uint8_t numbers;
    /// The index in the row of each v4d_column. For solids, only those of x, y and z are set.
    uint8_t columns[V4D_COLUMNS];
    bool radians;
    /// A positive angle turns the length from x toward y. In the kernels it turns the other way.
    bool turns_toward_y;
    bool z_points_down, z_is_floor;
} v4d_box_format;

enum { V4D_BOX_KINDS = V4D_KITTI_FOOTPRINTS + 1 };

/// Both are indexed by v4d_box_kind. The names end in NULL.
extern const v4d_box_format v4d_box_formats[V4D_BOX_KINDS];
extern const char *const v4d_box_format_names[V4D_BOX_KINDS + 1];

V4D_PORTABLE int v4d_axes_of(v4d_box_format format) {
    return format.shape == V4D_RECTANGLES ? 2 : 3;
}

/// Whether the rows have the two vertical columns, as those of footprints do too.
V4D_PORTABLE bool v4d_has_vertical(v4d_box_format format) {
    return format.numbers == V4D_COLUMNS;
}

V4D_PORTABLE bool v4d_has_quaternion(v4d_box_format format) {
    return format.numbers == V4D_QUATERNION_NUMBERS;
}

/// The fraction of an upright box's height that lies below its z.
V4D_PORTABLE double v4d_fraction_below(v4d_box_format format) {
    return format.z_is_floor ? 0 : 0.5;
}
