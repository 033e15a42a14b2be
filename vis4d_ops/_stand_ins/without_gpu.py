"""For `vis4d-ops run --cpu`: sends whatever a program puts on a GPU to the CPU."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
import torch.utils._device
from torch import Tensor
from torch.overrides import TorchFunctionMode

_TENSOR_TYPES = [
    "BFloat16",
    "Bool",
    "Byte",
    "Char",
    "Double",
    "Float",
    "Half",
    "Int",
    "Long",
    "Short",
]
_MOVES = (Tensor.to, torch._C._nn._parse_to)


def _on_cpu(device: Any) -> Any:
    """The CPU in place of a GPU, which a number also stands for. Anything else stays as it is."""
    name = str(device) if isinstance(device, str | torch.device) else ""
    return torch.device("cpu") if type(device) is int or name.startswith("cuda") else device


class _ToCpu(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if "device" in kwargs:
            kwargs["device"] = _on_cpu(kwargs["device"])
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        if func is _MOVES[0]:
            args = (args[0], *map(_on_cpu, args[1:2]), *args[2:])
        elif func is _MOVES[1]:
            args = (*map(_on_cpu, args[:1]), *args[1:])
        elif func is Tensor.type and len(args) > 1 and isinstance(args[1], str):
            args = (args[0], args[1].replace("torch.cuda.", "torch."), *args[2:])
        return func(*args, **kwargs)


def _in_mode(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        with _ToCpu():
            return function(*arguments, **keywords)

    return wrapper


def _stay(tensor: Any, *_: Any, memory_format: Any = None, **__: Any) -> Any:
    return tensor if memory_format is None else tensor.to(memory_format=memory_format)


def _do_nothing(*_: Any, **__: Any) -> None:
    pass


def _select_no_gpu(context: Any, device: Any) -> None:
    context.idx = context.prev_idx = -1


def send_to_cpu() -> None:
    """It lasts as long as the process."""
    _ToCpu().__enter__()  # type: ignore[no-untyped-call]
    start_default_device = torch.utils._device.DeviceContext.__init__
    replacements: list[tuple[Any, str, Any]] = [
        # A mode holds for one thread, and is suspended during a backward pass.
        (
            threading.Thread,
            "_bootstrap_inner",
            _in_mode(vars(threading.Thread)["_bootstrap_inner"]),
        ),
        (
            torch.autograd,
            "_engine_run_backward",
            _in_mode(torch.autograd.graph._engine_run_backward),
        ),
        (
            torch.utils._device.DeviceContext,
            "__init__",
            lambda context, device: start_default_device(context, _on_cpu(device)),
        ),
        (Tensor, "cuda", _stay),
        (Tensor, "pin_memory", _stay),
        (torch.UntypedStorage, "cuda", _stay),
        (torch.cuda.device, "__init__", _select_no_gpu),
        (torch.cuda, "current_device", lambda: 0),
        (torch.cuda, "set_device", _do_nothing),
        (torch.cuda, "synchronize", _do_nothing),
        *((torch.cuda, f"{name}Tensor", getattr(torch, f"{name}Tensor")) for name in _TENSOR_TYPES),
    ]
    for owner, name, replacement in replacements:
        setattr(owner, name, replacement)
    # For checkpoints that were saved from a GPU. Lower numbers go first, and CUDA's is 20.
    torch.serialization.register_package(
        19, lambda _: None, lambda storage, place: storage if place.startswith("cuda") else None
    )
