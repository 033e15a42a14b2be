"""Runs a call of the C library on a GPU, with torch's stream, allocator and matrix product."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import cuda_library
from .capsules import DTYPES

#: A batch of matrices: its address, DLPack's type code and bits, its shape and its strides.
Matrices = tuple[int, tuple[int, int], Sequence[int], Sequence[int]]

_reported: set[str] = set()

#: While this setting is on, torch refuses a float32 result from a product of float16 matrices.
sums_in_float16 = getattr(torch._C, "_get_cublas_allow_fp16_accumulation", lambda: False)


class Gpu(NamedTuple):
    """A GPU on which the kernels load. The fields are those of v4d_cuda_host."""

    kernels: int
    device: int
    multiplies_float16: bool
    multiplies_bfloat16: bool


def index_of(tensor: Tensor) -> int | None:
    return tensor.get_device() if tensor.is_cuda else None


def current_stream(index: int) -> int:
    # torch.cuda.current_stream makes a Stream object, which takes as long as the rest of a call.
    return torch._C._cuda_getCurrentRawStream(index)


def is_capturing(index: int) -> bool:
    """Whether a CUDA graph is being captured. Nothing may wait for the GPU meanwhile."""
    with torch.cuda.device(index):
        return bool(torch.cuda.is_current_stream_capturing())


def report_fallback(reason: str) -> None:
    """Warns once for each reason, or raises if the user has demanded the kernels."""
    if cuda_library.setting() == "1":
        raise RuntimeError(f"VIS4D_OPS_CUDA is 1, but the CUDA kernels can't be used: {reason}")
    if reason not in _reported:
        _reported.add(reason)
        warnings.warn(
            f"vis4d-ops is right but slow on CUDA tensors, as it can't use its kernels: {reason}. "
            "VIS4D_OPS_CUDA=0 silences this.",
            RuntimeWarning,
            stacklevel=1,
        )


def warn_of_atomics(name: str) -> None:
    warnings.warn(
        f"{name} is not deterministic on CUDA, and you set 'warn_only=True'. With "
        "'torch.use_deterministic_algorithms(True)' alone it is, but it then runs on the CPU.",
        UserWarning,
        stacklevel=1,
    )


@functools.cache
def open_gpu(index: int) -> Gpu | None:
    """None means that calls must take the fallback."""
    if cuda_library.setting() == "0":
        return None
    try:
        with torch.cuda.device(index):
            kernels = cuda_library.open_kernels(index)
    except cuda_library.UnusableError as error:
        reason = str(error)
    else:
        # Before torch 2.8, a product of 16-bit matrices is always rounded to 16 bits.
        sums_in_float32 = hasattr(torch.ops.aten.bmm, "dtype_out")
        major, _ = torch.cuda.get_device_capability(index)
        # Tensor cores take float16 from Volta on, and bfloat16 from Ampere on.
        return Gpu(kernels, index, sums_in_float32 and major >= 7, sums_in_float32 and major >= 8)
    report_fallback(reason)
    return None


class _Scratch:
    """torch reuses memory in stream order, so a block may be freed once its work is queued."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.blocks: dict[int, Tensor] = {}

    def allocate(self, size: int) -> int:
        block = torch.empty(size // 4, dtype=torch.float32, device=self.device)
        self.blocks[block.data_ptr()] = block
        return block.data_ptr()

    def multiply(self, a: Matrices, b: Matrices, c: Matrices, add: bool) -> None:
        left, right, result = (
            self.blocks[address].view(DTYPES[dtype]).as_strided(shape, strides)
            for address, dtype, shape, strides in (a, b, c)
        )
        # Autocast affects neither in-place operators nor those with `out`.
        if left.dtype == result.dtype:
            result.baddbmm_(left, right, beta=int(add))  # With a beta of 0, `result` is not read.
            return
        product = torch.empty_like(result) if add else result
        torch.ops.aten.bmm.dtype_out(left, right, result.dtype, out=product)
        if add:
            result.add_(product)


def call_from_python(
    run: Callable[..., Any], host: Sequence[int], device: torch.device, inputs: Sequence[Any]
) -> Any:
    """Runs a call through the torch-free module, which calls back into Python for memory."""
    scratch = _Scratch(device)
    try:
        return run((*host, scratch.allocate, scratch.multiply), inputs)
    finally:
        scratch.blocks.clear()  # Otherwise a traceback would keep the blocks alive.
