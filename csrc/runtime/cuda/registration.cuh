// How a family's kernel enters the CUDA library.
#pragma once

#include "runtime/call.h"

namespace v4d::cuda {

/// A global one of these makes the kernel known by its family's name when the library is loaded.
struct Registration {
    Registration(const char *family_name, v4d_kernel *its_kernel) noexcept;

    const char *family;
    v4d_kernel *kernel;
    const Registration *next;
};

/// Makes a v4d_kernel of a function that takes the family's own type of problem.
template <typename Problem, void (*RUN)(v4d_call *, const Problem &)>
void with_problem(v4d_call *call, const void *problem) {
    RUN(call, *static_cast<const Problem *>(problem));
}

} // namespace v4d::cuda
