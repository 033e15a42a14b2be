#include "runtime/aliasing.h"

#include "runtime/integers.h"
#include "runtime/view.h"

#include <stdlib.h>

/// An axis along which a tensor has at least two elements.
typedef struct axis {
    int64_t stride; ///< in bytes, and not negative
    int64_t steps;
} axis;

/// Each element is at `first` plus 0 to `steps` strides along each axis. `axes` has room for two
/// tensors, which v4d_share_memory combines.
typedef struct layout {
    uintptr_t first;
    int64_t item_bytes;
    int count;
    axis axes[2 * V4D_MAX_RANK];
} layout;

/// Inserts an axis so that the strides stay in descending order.
static void add_axis(layout *to, axis added) {
    int at = to->count++;
    for (; at > 0 && to->axes[at - 1].stride < added.stride; at--) {
        to->axes[at] = to->axes[at - 1];
    }
    to->axes[at] = added;
}

static void find_layout(const DLTensor *tensor, layout *found) {
    found->first = (uintptr_t)tensor->data + tensor->byte_offset;
    found->item_bytes = tensor->dtype.bits / 8;
    found->count = 0;
    int64_t dense = 1;
    for (int i = tensor->ndim - 1; i >= 0; dense *= tensor->shape[i--]) {
        const int64_t steps = tensor->shape[i] - 1;
        if (steps > 0) {
            const int64_t stride =
                (tensor->strides ? tensor->strides[i] : dense) * found->item_bytes;
            found->first += (uintptr_t)v4d_min(stride * steps, 0);
            add_axis(found, (axis){llabs(stride), steps});
        }
    }
}

/// The largest offset in bytes that the axes from index `first` on can add up to.
static int64_t reach_of(const layout *l, int first) {
    int64_t reach = 0;
    for (int i = first; i < l->count; i++) {
        reach += l->axes[i].stride * l->axes[i].steps;
    }
    return reach;
}

bool v4d_may_overlap_itself(const DLTensor *tensor) {
    layout l;
    find_layout(tensor, &l);
    for (int i = 0; i < l.count; i++) {
        if (l.axes[i].stride <= reach_of(&l, i + 1)) {
            return true;
        }
    }
    return false;
}

static int64_t common_divisor(int64_t a, int64_t b) {
    return b == 0 ? a : common_divisor(b, a % b);
}

/// Whether steps along the axes from index `first` on can add up to an offset in [low, high]. The
/// search is short for slices of one buffer, but can be exponential for other layouts. So it gives
/// up and returns true when `tries` runs out.
static bool can_reach(const layout *l, int first, int64_t low, int64_t high, int *tries) {
    if (high < 0 || low > reach_of(l, first)) {
        return false;
    }
    if (low <= 0 || --*tries < 0) {
        return true;
    }
    int64_t divisor = 0;
    for (int i = first; i < l->count; i++) {
        divisor = common_divisor(l->axes[i].stride, divisor);
    }
    if (divisor == 0 || high / divisor * divisor < low) {
        return false;
    }
    const axis own = l->axes[first];
    const int64_t most = v4d_min(high / own.stride, own.steps);
    for (int64_t steps = v4d_divide_up(v4d_max(low - reach_of(l, first + 1), 0), own.stride);
         steps <= most; steps++) {
        if (can_reach(l, first + 1, low - steps * own.stride, high - steps * own.stride, tries)) {
            return true;
        }
    }
    return false;
}

bool v4d_share_memory(const DLTensor *first, const DLTensor *second) {
    layout a;
    layout b;
    find_layout(first, &a);
    find_layout(second, &b);
    const uintptr_t last_of_b = b.first + (uintptr_t)reach_of(&b, 0);
    if (last_of_b + (uintptr_t)b.item_bytes <= a.first ||
        a.first + (uintptr_t)(reach_of(&a, 0) + a.item_bytes) <= b.first) {
        return false;
    }
    // Memory is shared if steps forward from a's first element can meet steps back from b's last.
    layout both = a;
    for (const axis *other = b.axes; other < b.axes + b.count; other++) {
        int match = 0;
        while (match < both.count && both.axes[match].stride != other->stride) {
            match++;
        }
        if (match < both.count) {
            both.axes[match].steps += other->steps;
        } else {
            add_axis(&both, *other);
        }
    }
    const int64_t distance = (int64_t)(last_of_b - a.first);
    int tries = 1 << 20;
    return can_reach(&both, 0, distance - a.item_bytes + 1, distance + b.item_bytes - 1, &tries);
}
