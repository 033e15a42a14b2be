"""Runs a call of the C library on a GPU, with torch's stream, allocator and matrix product."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import cuda_library

#: A batch of matrices: its address, shape and strides.
Matrices = tuple[int, Sequence[int], Sequence[int]]

_reported: set[str] = set()


def device_of(arguments: Sequence[Any]) -> torch.device | None:
    for argument in arguments:
        if isinstance(argument, Tensor) and argument.is_cuda:
            return argument.device
    return None


@functools.cache
def kernels_on(device: torch.device) -> int | None:
    """The address of the kernels' table, or None to use the fallback. Warns once per reason."""
    if cuda_library.setting() == "0":
        return None
    try:
        with torch.cuda.device(device):
            return cuda_library.open_kernels(device.index)
    except cuda_library.UnusableError as error:
        reason = str(error)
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

    def multiply(self, a: Matrices, b: Matrices, c: Matrices, bits: int, add: bool) -> None:
        left, right, product = (self._view(*each, bits) for each in (a, b, c))
        # Autocast doesn't affect in-place operators. With a beta of 0, `product` is not read.
        product.baddbmm_(left, right, beta=int(add))

    def _view(
        self, address: int, shape: Sequence[int], strides: Sequence[int], bits: int
    ) -> Tensor:
        block = self.blocks[address]
        return (block if bits == 32 else block.view(torch.float64)).as_strided(shape, strides)


def call(
    kernel: Callable[..., Any], kernels: int, device: torch.device, arguments: Sequence[Any]
) -> Any:
    scratch = _Scratch(device)
    try:
        # Otherwise the library would restore the previous device, and so create a context on it.
        with torch.cuda.device(device):
            stream = torch.cuda.current_stream(device).cuda_stream
            host = (kernels, device.index, stream, scratch.allocate, scratch.multiply)
            return kernel(host, arguments)
    finally:
        scratch.blocks.clear()  # Otherwise a traceback would keep the blocks alive.


def alert_not_deterministic(name: str) -> None:
    """Raises or warns, as torch does for its own operators that use atomic additions."""
    message = (
        f"{name} does not have a deterministic implementation on CUDA, but you set "
        "'torch.use_deterministic_algorithms(True)'. Turn that off for this operation, or pass "
        "'warn_only=True'."
    )
    if not torch.is_deterministic_algorithms_warn_only_enabled():
        raise RuntimeError(message)
    warnings.warn(message, UserWarning, stacklevel=1)
