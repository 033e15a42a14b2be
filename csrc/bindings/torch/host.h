// torch's threads and allocator, as the host of a request.
#pragma once

#include "bindings/torch/tensors.h"

extern "C" {
#include "ops/list.h"
#include "runtime/threads.h"
}

namespace v4d {

void start_on_torch(v4d_request *request, const v4d_op *op);

} // namespace v4d
