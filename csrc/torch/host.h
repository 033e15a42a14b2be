// torch's threads and allocator, as the host of one call.
#ifndef V4D_TORCH_HOST_H
#define V4D_TORCH_HOST_H

#include "tensors.h"

#include <memory>

namespace v4d {

class Host {
  public:
    Host();
    ~Host();
    Host(const Host &) = delete;
    Host &operator=(const Host &) = delete;

    operator const v4d_host *() const { // NOLINT(misc-explicit-constructor): for the C API
        return &host;
    }

    struct Scratch;

  private:
    std::unique_ptr<Scratch> scratch;
    v4d_host host{};
};

} // namespace v4d

#endif
