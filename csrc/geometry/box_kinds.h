// The two kinds of box, for the descriptions of the operators that take either.
#pragma once

#include "runtime/op.h"

/// The row of an argument that says which kind a call's boxes are.
#define V4D_BOX_KIND_ARGUMENT                                                                      \
    {                                                                                              \
        "kind", V4D_ENUM, .choices = (const char *const[]) {                                       \
            [V4D_ROTATED_BOXES] = "rotated", [V4D_3D_BOXES] = "3d", NULL                           \
        }                                                                                          \
    }

/// The row of `count` boxes, of the kind that is in slot `kind`.
#define V4D_BOXES_ARGUMENT(name, count, kind)                                                      \
    {                                                                                              \
        name, .shape_by = (kind), .shapes = (const v4d_shape[]) {                                  \
            [V4D_ROTATED_BOXES] = {count ", 5", "as (cx, cy, w, h, degrees)"},                     \
            [V4D_3D_BOXES] = {count ", 8, 3", "as eight corners (x, y, z)"}                        \
        }                                                                                          \
    }
