#include "core/call.h"

#include "core/scratch.h"

v4d_call v4d_begin(const char *name, const v4d_host *host) {
    v4d_call call = {.name = name};
    if (host) {
        call.host = *host;
    }
    if (call.host.threads < 1) {
        call.host.threads = 1;
    }
    if (!call.host.allocate != !call.host.release) {
        v4d_fail(&call, V4D_INVALID_ARGUMENT,
                 "host must set both allocate and release or neither, got one of them");
    }
    return call;
}

v4d_status v4d_end(v4d_call *call) {
    v4d_release_scratch(call);
    return call->status;
}
