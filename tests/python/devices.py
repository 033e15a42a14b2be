"""Runs the operators on a device, in tests whose own tensors and truth stay on the CPU.

Each call of an operator has its tensors copied to the device as they lie in memory, and its results
copied back. "emulated" is the CUDA kernels' host build, behind all of the package's code for CUDA.
"""

import ctypes
import threading
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import torch

from vis4d_ops._runtime import cuda, cuda_library
from vis4d_ops._runtime.descriptions import DESCRIPTIONS
from vis4d_ops._runtime.operators import torch_free_kernels

EMULATED = Path(__file__).parents[2] / "build/release/tests/cuda/libvis4d_ops_emulated.so"
CUDA_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)

_inside = threading.local()


def _claiming_cuda(tensor):
    capsule = torch.utils.dlpack.to_dlpack(tensor)
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    # A DLTensor's device follows its address.
    (ctypes.c_int32 * 2).from_address(get_pointer(capsule, b"dltensor") + 8)[:] = 2, 0
    return capsule


@contextmanager
def as_if_on_a_gpu(library):
    """For an operator that is dispatched with CUDA_KEYS, CPU tensors are then on cuda:0."""
    with (
        patch.object(cuda_library, "PATH", library),
        patch.object(cuda, "device_of", lambda _: torch.device("cpu", 0)),
        patch.object(torch.cuda, "device", lambda _: nullcontext()),
        patch.object(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=0)),
    ):
        cuda.kernels_on.cache_clear()
        try:
            yield
        finally:
            cuda.kernels_on.cache_clear()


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
    def there(arguments):
        if device == "cuda":
            return operator.redispatch(CUDA_KEYS, *arguments)
        # An operator without a CUDA kernel goes through the CPU.
        claiming = DESCRIPTIONS[operator.name().removeprefix("vis4d::")].cuda
        with (
            patch("vis4d_ops._runtime.capsules.to_dlpack", _claiming_cuda)
            if claiming
            else nullcontext()
        ):
            return operator.redispatch(CUDA_KEYS, *arguments)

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
                results = there(moved)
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
            library = stack.enter_context(torch.library._scoped_library("vis4d", "IMPL"))
            for operator in torch_free_kernels:
                library.impl(
                    operator, _on_device(operator, device), "BackendSelect", with_keyset=True
                )
        if device == "emulated":
            stack.enter_context(as_if_on_a_gpu(EMULATED))
        yield
