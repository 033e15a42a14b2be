#include "runtime/reservation.h"

#include "runtime/checks.h"
#include "runtime/placement.h"
#include "runtime/run.h"

typedef struct reservation {
    v4d_reserve_rows *reserve;
    void *context;
    bool asked, granted;
    DLTensor *outputs[V4D_MAX_OUTPUTS];
} reservation;

static bool take_reserved(v4d_request *request, int position, const DLTensor *outline,
                          const DLTensor **tensor) {
    (void)outline;
    reservation *r = request->context;
    if (!r->asked) {
        r->asked = true;
        r->granted = r->reserve(r->context, V4D_SIZE(request, '?'), r->outputs);
    }
    const int slot = request->op->outputs[position];
    *tensor = request->values[slot].tensor = r->outputs[position];
    return r->granted && v4d_check_tensor(request, slot) && v4d_check_overlaps(request, slot);
}

v4d_status v4d_run_reserving(v4d_request *request, v4d_reserve_rows *reserve, void *context) {
    if (!reserve) {
        V4D_REFUSE(&request->call, "reserve must be a function, got NULL");
    }
    reservation pending = {.reserve = reserve, .context = context};
    request->new_output = take_reserved;
    request->context = &pending;
    request->defers_outputs = true;
    const v4d_status status = v4d_run(request);
    request->context = NULL;
    return status;
}
