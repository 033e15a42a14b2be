// Arithmetic on sizes.
#pragma once

#include "runtime/portable.h"

#include <stdint.h>

V4D_PORTABLE int64_t v4d_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

V4D_PORTABLE int64_t v4d_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

V4D_PORTABLE int64_t v4d_divide_up(int64_t count, int64_t step) {
    return count / step + (count % step != 0);
}

V4D_PORTABLE int64_t v4d_round_up(int64_t count, int64_t step) {
    return v4d_divide_up(count, step) * step;
}
