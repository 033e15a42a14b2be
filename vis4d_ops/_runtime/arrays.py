"""Lets the functions read any DLPack array in place, and return arrays of the same type."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
import torch.fx
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from vis4d_ops import _native

from .capsules import STANDS_FOR
from .checks import check
from .descriptions import DESCRIPTIONS
from .operators import Kernel, torch_free_kernels


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


#: A torch tensor, a NumPy or JAX array, or any other array with DLPack.
Array = TypeVar("Array", bound=SupportsDLPack)

_PLAIN = (Tensor, int, float, str, tuple, list, type(None), torch.fx.Proxy)
_DLPACK_CPU = 1


def call(function: Kernel, *arguments: Any) -> Any:
    """Calls a tensor function on any arrays. The results have the first argument's array type."""
    for argument in arguments:
        if not isinstance(argument, _PLAIN) and is_array(argument):
            return _call_on_arrays(function, arguments)
    return function(*arguments)


def call_as(function: str, operator: Kernel, inputs: Sequence[Any], **renamed: str) -> Any:
    """As `call`, with the public function's names in any error. See `refuse_as`."""
    try:
        return call(operator, *inputs)
    except RuntimeError:
        refuse_as(function, operator, inputs, **renamed)
        raise


def refuse_as(function: str, operator: Any, arguments: Sequence[Any], **renamed: str) -> None:
    """Repeats the checks of a failed call, so that the error uses the public function's names.

    `renamed` maps the operator's argument names to those. Returns if no argument was at fault.
    """

    def check_tensors(*inputs: Any) -> tuple[()]:
        check(DESCRIPTIONS[operator.name().removeprefix("vis4d::")], inputs, function, **renamed)
        return ()

    try:
        with suppress(TypeError, OverflowError):  # The caller re-raises torch's own error.
            call(check_tensors, *arguments)
    except RuntimeError as refusal:
        raise refusal from None


def is_array(argument: Any) -> bool:
    # In this order, because torch 2.4 can't compile `hasattr` of a tensor or a list.
    return isinstance(argument, Tensor) or (
        not isinstance(argument, _PLAIN) and hasattr(argument, "__dlpack__")
    )


def shape_of(argument: Any) -> tuple[int, ...]:
    """The shape of an array, or () for any other argument."""
    if isinstance(argument, Tensor):
        return argument.shape
    return tuple(getattr(argument, "shape", ())) if is_array(argument) else ()


def _is_foreign(argument: Any) -> bool:
    return not isinstance(argument, Tensor) and is_array(argument)


def _call_on_arrays(function: Kernel, arguments: tuple[Any, ...]) -> Any:
    tensors = [_borrow(argument) if _is_foreign(argument) else argument for argument in arguments]
    if _may_be_saved(arguments):
        # Autograd notices if a saved tensor is changed before the backward pass, but not an array.
        tensors = [
            _copy(tensor) if _is_foreign(argument) else tensor
            for argument, tensor in zip(arguments, tensors, strict=True)
        ]
    elif any(hasattr(tensor, STANDS_FOR) for tensor in tensors):
        # Tensors can't have negative strides, so a call without tensors skips the dispatcher.
        if function in torch_free_kernels and _are_all_on_cpu_and_foreign(
            function, arguments, tensors
        ):
            function = torch_free_kernels[function]
        else:
            tensors = [_in_true_order(tensor) for tensor in tensors]
    results = function(*tensors)
    if isinstance(results, Tensor):
        return _like(arguments[0], results)
    return type(results)(_like(arguments[0], result) for result in results)


def _may_be_saved(arguments: tuple[Any, ...]) -> bool:
    """Whether autograd may save the inputs. That needs a result that is a tensor."""
    return (
        torch.is_grad_enabled()
        and isinstance(arguments[0], Tensor)
        and any(isinstance(argument, Tensor) and argument.requires_grad for argument in arguments)
    )


def _are_all_on_cpu_and_foreign(
    operator: Any, arguments: tuple[Any, ...], tensors: list[Any]
) -> bool:
    return all(
        argument is None or (_is_foreign(argument) and tensor.is_cpu)
        for argument, tensor, slot in zip(
            arguments, tensors, operator._schema.arguments, strict=False
        )
        if "Tensor" in str(slot.type)
    )


class _PlainProducer:
    """Exports an array as unversioned capsules, which every torch and NumPy reads correctly."""

    def __init__(self, array: Any) -> None:
        self._array = array
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, *, stream: Any = None, **_: Any) -> Any:
        options = {} if stream is None else {"stream": stream}
        try:
            # Only a versioned capsule can say that an array is read-only.
            capsule = self._array.__dlpack__(max_version=(1, 0), **options)
        except TypeError:  # The array's library predates versioned capsules.
            capsule = self._array.__dlpack__(**options)
        return _native.plain_capsule(capsule)


def _borrow(array: Any) -> Tensor:
    try:
        if isinstance(array, np.ndarray):
            return _borrow_numpy(array)
        if not hasattr(array, "__dlpack_device__"):
            raise TypeError("it holds no data, as under JAX's jit and grad")
        plain = _PlainProducer(array)
        if array.__dlpack_device__()[0] == _DLPACK_CPU:
            try:
                return _borrow_numpy(np.from_dlpack(plain))
            except (RuntimeError, BufferError):
                pass  # NumPy has no bfloat16.
        # torch would abort the process on a negative stride.
        if _native.has_negative_stride(plain.__dlpack__()):
            raise ValueError("it has negative strides, and NumPy can't view it")
        return from_dlpack(plain)
    except (TypeError, ValueError, BufferError) as error:
        kind = f"{type(array).__name__} of dtype {getattr(array, 'dtype', 'unknown')}"
        raise RuntimeError(f"vis4d_ops can't read this {kind}: {error}") from None


def _borrow_numpy(array: NDArray[Any]) -> Tensor:
    """With negative strides, returns a flipped view that holds the real array in STANDS_FOR."""
    if type(array) is not np.ndarray and np.ma.is_masked(array):
        raise ValueError("it has masked elements")
    array = np.asarray(array)
    if array.dtype.kind not in "biufc":
        raise TypeError("DLPack has no such dtype")
    whole_steps = all(stride % array.itemsize == 0 for stride in array.strides)
    if not (whole_steps and array.flags.aligned and array.dtype.isnative):
        # No tensor can describe such an array (a field of packed records, say), so copy it.
        array = np.array(array, array.dtype.newbyteorder("="), order="C")
    if not array.flags.writeable:
        # Mark it writable, or torch warns and older NumPy won't export it. Nothing writes to it.
        interface = array.__array_interface__
        interface["data"] = (interface["data"][0], False)
        array = np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
    backward = tuple(axis for axis, stride in enumerate(array.strides) if stride < 0)
    if not backward:
        return torch.from_numpy(array)
    stand_in = torch.from_numpy(np.flip(array, backward))
    setattr(stand_in, STANDS_FOR, array)
    return stand_in


def _in_true_order(argument: Any) -> Any:
    array = getattr(argument, STANDS_FOR, None)
    return argument if array is None else torch.from_numpy(array.copy())


def _copy(borrowed: Tensor) -> Tensor:
    copy: Tensor = _in_true_order(borrowed) if hasattr(borrowed, STANDS_FOR) else borrowed.clone()
    return copy


def _like(array: Any, result: Tensor) -> Any:
    if isinstance(array, np.ndarray):
        return result.detach().numpy()
    if not _is_foreign(array):
        return result
    if hasattr(array, "__array_namespace__"):
        library = array.__array_namespace__()
    else:
        library = sys.modules.get(type(array).__module__.partition(".")[0])
    # If the library has no from_dlpack, return the tensor, which supports DLPack too.
    return library.from_dlpack(result.detach()) if hasattr(library, "from_dlpack") else result
