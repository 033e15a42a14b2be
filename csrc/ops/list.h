// All that a binding knows of the operators.
#pragma once

#include "runtime/run.h"

#define V4D_FAMILY(name) extern const v4d_family v4d_##name##_family;
#include "ops/families.h"
#undef V4D_FAMILY

/// The operators of all families, counted from 0. NULL past the last.
V4D_API const v4d_op *v4d_op_at(int index);
