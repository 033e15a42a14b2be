#include "points/clouds.h"

#include <inttypes.h>

v4d_batch v4d_batch_in(const v4d_request *request, int slot) {
    v4d_batch batch = {.first = request->views[slot], .items = 1};
    batch.axes = v4d_split_off(request->leading_axes, &batch.first);
    for (int axis = 0; axis < request->leading_axes; axis++) {
        batch.items *= request->leading_sizes[axis];
    }
    return batch;
}

void v4d_check_count(v4d_request *request, int slot, int64_t count, const char *what) {
    if (count >= INT32_MAX) {
        V4D_REFUSE(&request->call, "%s must have fewer than 2^31 - 1 %s, got %" PRId64,
                   request->names[slot], what, count);
    }
}

void v4d_check_cloud(v4d_request *request, int slot) {
    const DLTensor *tensor = request->values[slot].tensor;
    if (!tensor) {
        return;
    }
    const int64_t *sizes = tensor->shape + tensor->ndim - 2;
    if (sizes[1] < 3) {
        V4D_REFUSE(&request->call, "%s must have at least 3 columns, for x, y and z, got %" PRId64,
                   request->names[slot], sizes[1]);
    }
    v4d_check_count(request, slot, sizes[0], "points");
}
