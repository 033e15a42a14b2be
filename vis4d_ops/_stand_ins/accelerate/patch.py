"""Replaces a function everywhere with a wrapper that calls our kernels, and can undo that."""

import functools
import gc
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import Any

import torch
import torch.fx

from .targets import Route

Function = Callable[..., Any]
#: Finds the layers that may hold a function as an attribute.
Layers = Callable[[], list[torch.nn.Module]]

# Before 2.8, torch.compile can't trace the check for an active torch.func transform.
_CAN_TRACE_TRANSFORM_CHECK = bool(torch.__version__ >= "2.8")

_translating = ContextVar("translating", default=False)


@contextmanager
def accelerated_export() -> Iterator[None]:
    """Keeps the wrappers active during our own ONNX export, which can translate our operators."""
    token = _translating.set(True)
    try:
        yield
    finally:
        _translating.reset(token)


def find_function(owner: Any, name: str) -> Any:
    """The function that a module or a class itself defines under this name, or None."""
    found = getattr(owner, "__dict__", {}).get(name)
    return found.__func__ if isinstance(found, staticmethod) else found


def recognises(route: Route, function: Any) -> bool:
    if not inspect.isfunction(function):
        return False
    # Don't look through decorators, since our wrapper would skip whatever they do.
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    plain = all(parameter.kind is parameter.POSITIONAL_OR_KEYWORD for parameter in parameters)
    return plain and [parameter.name for parameter in parameters] == route.parameters.split()


def _needs_plain_torch() -> bool:
    """torch.func, forward-mode autograd and torch's own ONNX export need the original function."""
    can_check = _CAN_TRACE_TRANSFORM_CHECK or not torch.compiler.is_compiling()
    exporting = "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()
    return bool(
        (can_check and torch._C._are_functorch_transforms_active())
        or torch.autograd.forward_ad._current_level >= 0
        or (exporting and not _translating.get())
    )


def _is_special(argument: Any) -> bool:
    """True for an FX proxy, and for a subclass such as DTensor that lacks our operators.

    The tensors that torch.compile traces with are subclasses too, but they do support ours.
    """
    return isinstance(argument, torch.fx.Proxy) or (
        not torch.compiler.is_compiling()
        and isinstance(argument, torch.Tensor)
        and type(argument).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    )


class Patch:
    def __init__(self, owner: ModuleType | type, name: str, route: Route) -> None:
        self._owner, self._name = owner, name
        self._original: Function = find_function(owner, name)
        self.routed = self._wrap(self._original, route)
        self._active = True

    def _wrap(self, original: Function, route: Route) -> Function:
        names = route.parameters.split()
        defaults = dict(zip(reversed(names), reversed(original.__defaults__ or ()), strict=False))

        @functools.wraps(original)
        def routed(*arguments: Any, **keywords: Any) -> Any:
            rest, known = names[len(arguments) :], {**defaults, **keywords}
            fits = (
                len(arguments) <= len(names)
                and all(name in known for name in rest)
                and all(name in rest for name in keywords)
            )
            # `undo` may miss a reference to this wrapper, which must then act as the original.
            if self._active and fits and not _needs_plain_torch():
                given = [*arguments, *[known[name] for name in rest]]
                result = None if any(_is_special(each) for each in given) else route.run(*given)
                if result is not None:
                    return result
            return original(*arguments, **keywords)

        routed.__prepare_scriptable__ = lambda: original  # type: ignore[attr-defined]
        return routed

    def apply(self, layers: Layers) -> list[str]:
        """Returns the names of the modules, or of the class, in which the function was replaced."""
        return self._swap(self._original, self.routed, layers)

    def undo(self, layers: Layers) -> None:
        self._active = False
        self._swap(self.routed, self._original, layers)

    def _swap(self, old: Function, new: Function, layers: Layers) -> list[str]:
        if isinstance(self._owner, type):
            if find_function(self._owner, self._name) is old:
                is_static = isinstance(vars(self._owner)[self._name], staticmethod)
                setattr(self._owner, self._name, staticmethod(new) if is_static else new)
            return [f"{self._owner.__module__}.{self._owner.__name__}"]
        places = swap_in_modules(self._name, old, new)
        # D-FINE's layers store the function as an attribute when they are created.
        for layer in layers():
            attributes = vars(layer)
            attributes.update({name: new for name, value in attributes.items() if value is old})
        return places


def swap_in_modules(name: str, old: Function, new: Function) -> list[str]:
    """Replaces a function in each module that has it under this name. Returns their names."""
    places = []
    for module_name, names in _namespaces():
        if names.get(name) is old:
            names[name] = new
            places.append(module_name)
    return places


def _namespaces() -> Iterator[tuple[str, dict[str, Any]]]:
    for name, module in sys.modules.copy().items():
        if issubclass(type(module), ModuleType):
            # An ordinary attribute access would load a lazy module.
            yield name, object.__getattribute__(module, "__dict__")


def find_layers() -> list[torch.nn.Module]:
    # isinstance would read each object's `__class__`, which makes some warn, import or raise.
    return [thing for thing in gc.get_objects() if issubclass(type(thing), torch.nn.Module)]
