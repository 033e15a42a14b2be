// DLPack's own header, for DLTensor. An installed one is preferred to the unchanged copy of
// version 1.3 that comes with this library, so that a program has only one version of it.
#ifndef VIS4D_OPS_DLPACK_H
#define VIS4D_OPS_DLPACK_H

#if !defined(DLPACK_DLPACK_H_) && !defined(V4D_BUNDLED_DLPACK) && defined(__has_include)
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif
#endif

#ifndef DLPACK_DLPACK_H_
#include "vis4d_ops_dlpack/dlpack.h"
#endif

#endif
