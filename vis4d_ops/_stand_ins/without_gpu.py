"""For `vis4d-ops run --cpu`: sends whatever a program puts on a GPU to the CPU."""

import functools
import inspect
import sys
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
_IDLE_FUNCTIONS = ["set_device", "synchronize", "reset_peak_memory_stats"]
_MOVES = (Tensor.to, torch._C._nn._parse_to)


def _on_cpu(device: Any) -> Any:
    """The CPU in place of a GPU, which a number also stands for. Anything else stays as it is."""
    name = str(device) if isinstance(device, str | torch.device) else ""
    return torch.device("cpu") if type(device) is int or name.startswith("cuda") else device


def _cpu_type(name: Any) -> Any:
    return name.replace("torch.cuda.", "torch.") if isinstance(name, str) else name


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
        elif func is Tensor.type:
            args = (args[0], *map(_cpu_type, args[1:]))
            kwargs = {name: _cpu_type(value) for name, value in kwargs.items()}
        return func(*args, **kwargs)


def _in_mode(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        with _ToCpu():
            return function(*arguments, **keywords)

    return wrapper


def _without_gpus(function: Callable[..., Any]) -> Callable[..., Any]:
    """For the functions of distributed training."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        given = signature.bind(*arguments, **keywords)
        for name, value in given.arguments.items():
            if name in ("device_ids", "output_device", "device_id"):
                given.arguments[name] = None
            elif name == "backend" and value == "nccl":
                given.arguments[name] = "gloo"
        return function(*given.args, **given.kwargs)

    return wrapper


def _staying() -> Callable[..., Any]:
    def stay(tensor: Any, *_: Any, memory_format: Any = None, **__: Any) -> Any:
        return tensor if memory_format is None else tensor.to(memory_format=memory_format)

    return stay


def _count_devices() -> int:
    """Programs divide their rank by it. torch itself would go on to use the GPU."""
    return int(sys._getframe(1).f_globals.get("__name__", "").partition(".")[0] != "torch")


def _select_no_gpu(context: Any, device: Any) -> None:
    context.idx = context.prev_idx = -1


def send_to_cpu() -> None:
    """It lasts as long as the process."""
    _ToCpu().__enter__()  # type: ignore[no-untyped-call]
    start_default_device = torch.utils._device.DeviceContext.__init__
    # Each function is an object of its own, because torch's compiler keeps a table of them.
    replacements: list[tuple[Any, str, Any]] = [
        (
            torch.utils._device.DeviceContext,
            "__init__",
            lambda context, device: start_default_device(context, _on_cpu(device)),
        ),
        (Tensor, "cuda", _staying()),
        (Tensor, "pin_memory", _staying()),
        (torch.UntypedStorage, "cuda", _staying()),
        (torch.cuda.device, "__init__", _select_no_gpu),
        (torch.cuda, "current_device", lambda: 0),
        (torch.cuda, "device_count", _count_devices),
        *((torch.cuda, name, lambda *_, **__: None) for name in _IDLE_FUNCTIONS),
        *((torch.cuda, f"{name}Tensor", getattr(torch, f"{name}Tensor")) for name in _TENSOR_TYPES),
    ]
    for owner, name, wrap in [
        # A mode holds for one thread, and is suspended during a backward pass.
        (threading.Thread, "_bootstrap_inner", _in_mode),
        (torch.autograd, "_engine_run_backward", _in_mode),
        (torch.nn.parallel.DistributedDataParallel, "__init__", _without_gpus),
        (torch.distributed, "init_process_group", _without_gpus),
    ]:
        if hasattr(owner, name):
            replacements.append((owner, name, wrap(getattr(owner, name))))
    for owner, name, replacement in replacements:
        setattr(owner, name, replacement)
    # For checkpoints that were saved from a GPU. Lower numbers go first, and CUDA's is 20.
    torch.serialization.register_package(
        19, lambda _: None, lambda storage, place: storage if place.startswith("cuda") else None
    )
