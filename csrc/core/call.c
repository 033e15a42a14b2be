#include "core/call.h"

#include "core/scratch.h"

#include <stdarg.h>
#include <stdio.h>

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

bool v4d_fail(v4d_call *call, v4d_code code, const char *format, ...) {
    if (v4d_failed(call)) {
        return false;
    }
    call->status.code = code;
    char *message = call->status.message;
    size_t used = (size_t)snprintf(message, sizeof call->status.message, "%s: ", call->name);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message + used, sizeof call->status.message - used, format, arguments);
    va_end(arguments);
    return false;
}
