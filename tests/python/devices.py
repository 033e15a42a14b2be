"""Runs the operators on a device, in tests whose own tensors and truth stay on the CPU.

Each call of an operator has its tensors copied to the device as they lie in memory, and its results
copied back. "emulated" is the CUDA kernels' host build, behind all of the package's code for CUDA.
"""

import ctypes
import threading
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

from vis4d_ops._runtime import cuda, cuda_library
from vis4d_ops._runtime.operators import torch_free_kernels
from vis4d_ops._testing import self_check

EMULATED = Path(__file__).parents[2] / "build/release/tests/cuda/libvis4d_ops_emulated.so"
CUDA_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)

needs_emulation = pytest.mark.skipif(not EMULATED.exists(), reason="`make libraries` builds it")

_inside = threading.local()


def _claiming_cuda(tensor):
    capsule = torch.utils.dlpack.to_dlpack(tensor)
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    # A DLTensor's device follows its address.
    (ctypes.c_int32 * 2).from_address(get_pointer(capsule, b"dltensor") + 8)[:] = 2, 0
    return capsule


_real_call = cuda.call_from_python
_one_thread_patches = threading.Lock()


def _call_claiming_cuda(*arguments):
    """The libtorch extension needs no such help: it takes the first tensor's device for the GPU."""
    with _one_thread_patches, patch("vis4d_ops._runtime.capsules.to_dlpack", _claiming_cuda):
        return _real_call(*arguments)


def _product_in_float32(left, right, out_dtype, *, out):
    return torch.bmm(left.to(out_dtype), right.to(out_dtype), out=out)


_real_outcome = self_check._outcome


def _outcome_of_a_check(case, size, dtype, device):
    """The self-check's tensors stay on the CPU too. `operators_on` sends its calls to the GPU."""
    with patch.object(_inside, "call", device == "cpu", create=True):
        return _real_outcome(case, size, dtype, "cpu")


@contextmanager
def as_if_on_a_gpu(library):
    """For an operator that is dispatched with CUDA_KEYS, CPU tensors are then on cuda:0."""
    with (
        patch.object(cuda_library, "PATH", library),
        patch.multiple(
            cuda,
            call_from_python=_call_claiming_cuda,
            index_of=lambda _: 0,
            current_stream=lambda _: 0,
            is_capturing=lambda _: False,
        ),
        patch.multiple(
            torch.cuda,
            device=lambda _: nullcontext(),
            current_device=lambda: 0,
            get_device_capability=lambda _: (9, 0),
            get_device_name=lambda *_: "the emulator",
        ),
        torch.library._scoped_library("aten", "IMPL") as aten,
    ):
        if hasattr(torch.ops.aten.bmm, "dtype_out"):
            aten.impl("bmm.dtype_out", _product_in_float32, "CPU")  # torch has it only for CUDA.
        cuda.open_gpu.cache_clear()
        try:
            yield
        finally:
            cuda.open_gpu.cache_clear()


def _storage(tensor):
    return tensor.data.as_strided([tensor.untyped_storage().nbytes() // tensor.itemsize], [1], 0)


def _moved(tensor, device):
    if not isinstance(tensor, torch.Tensor):
        return tensor
    return (
        _storage(tensor)
        .to(device, copy=True)
        .as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    )


def _copy_back(given, copy):
    # By places in the storage: a refused tensor may overlap itself.
    places = torch.arange(len(_storage(given)))
    places = places.as_strided(given.shape, given.stride(), given.storage_offset())
    _storage(given)[places] = _storage(copy).cpu()[places]


def _on_device(operator, device):
    def run(keys, *arguments):
        keys = keys.remove(torch._C.DispatchKey.BackendSelect)
        if (
            getattr(_inside, "call", False)
            or keys.highestPriorityTypeId() != torch._C.DispatchKey.CPU
        ):
            return operator.redispatch(keys, *arguments)
        moved = [_moved(each, "cuda" if device == "cuda" else "cpu") for each in arguments]
        try:
            with patch.object(_inside, "call", True, create=True):
                results = operator.redispatch(CUDA_KEYS, *moved)
        finally:
            # After a refusal too, which must be seen to have written nothing.
            for slot, given, copy in zip(
                operator._schema.arguments, arguments, moved, strict=False
            ):
                if slot.alias_info is not None and given is not None:
                    _copy_back(given, copy)
        return torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.cpu, results)

    return run


@contextmanager
def operators_on(device):
    with ExitStack() as stack:
        if device != "cpu":
            # The slow way would pass the tests too.
            stack.enter_context(patch.dict("os.environ", VIS4D_OPS_CUDA="1"))
            stack.enter_context(patch.object(self_check, "_outcome", _outcome_of_a_check))
            library = stack.enter_context(torch.library._scoped_library("vis4d", "IMPL"))
            for operator in torch_free_kernels:
                library.impl(
                    operator, _on_device(operator, device), "BackendSelect", with_keyset=True
                )
        if device == "emulated":
            stack.enter_context(as_if_on_a_gpu(EMULATED))
        yield
