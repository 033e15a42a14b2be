"""Puts one route in place of one function, wherever that is kept, and takes it out again."""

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

# Older releases can't compile the question of whether a torch.func transform is active.
_COMPILES_THE_QUESTION = bool(torch.__version__ >= "2.8")

_translating = ContextVar("translating", default=False)


@contextmanager
def routes_kept() -> Iterator[None]:
    """For an ONNX export that can translate our operators."""
    token = _translating.set(True)
    try:
        yield
    finally:
        _translating.reset(token)


def recognises(route: Route, function: Any) -> bool:
    if not inspect.isfunction(function):
        return False
    # Not through a decorator: the route would skip whatever that does.
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    plain = all(parameter.kind is parameter.POSITIONAL_OR_KEYWORD for parameter in parameters)
    return plain and [parameter.name for parameter in parameters] == route.parameters.split()


def _needs_plain_torch() -> bool:
    """These work on the original function, and don't on an operator of ours."""
    can_ask = _COMPILES_THE_QUESTION or not torch.compiler.is_compiling()
    exporting = "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()
    return bool(
        (can_ask and torch._C._are_functorch_transforms_active())
        or torch.autograd.forward_ad._current_level >= 0
        or (exporting and not _translating.get())
    )


def _is_special(argument: Any) -> bool:
    """FX's stand-in for a tensor, or a tensor such as a DTensor that knows only torch's operators.

    A compiler's own tensors are of that kind too, but they know ours.
    """
    return isinstance(argument, torch.fx.Proxy) or (
        not torch.compiler.is_compiling()
        and isinstance(argument, torch.Tensor)
        and type(argument).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    )


class Patch:
    def __init__(self, owner: ModuleType | type, name: str, route: Route) -> None:
        self._owner, self._name = owner, name
        self._original: Function = vars(owner)[name]
        self._routed = self._wrap(self._original, route)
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
            # A copy that `undo` couldn't find stays in use, and must then do as the original does.
            if self._active and fits and not _needs_plain_torch():
                given = [*arguments, *[known[name] for name in rest]]
                result = None if any(_is_special(each) for each in given) else route.run(*given)
                if result is not None:
                    return result
            return original(*arguments, **keywords)

        routed.__prepare_scriptable__ = lambda: original  # type: ignore[attr-defined]
        return routed

    def made(self, function: Any) -> bool:
        return function is self._routed

    def apply(self) -> list[str]:
        """Gives the modules in which the name has changed."""
        return self._swap(self._original, self._routed)

    def undo(self) -> None:
        self._active = False
        self._swap(self._routed, self._original)

    def _swap(self, old: Function, new: Function) -> list[str]:
        if isinstance(self._owner, type):
            if vars(self._owner).get(self._name) is old:
                setattr(self._owner, self._name, new)
            return [f"{self._owner.__module__}.{self._owner.__name__}"]
        places = []
        for module_name, names in _namespaces():
            if names.get(self._name) is old:
                names[self._name] = new
                places.append(module_name)
        # D-FINE's layers each keep the function that there was when they were made.
        for layer in _layers():
            attributes = vars(layer)
            attributes.update({name: new for name, value in attributes.items() if value is old})
        return places


def _namespaces() -> Iterator[tuple[str, dict[str, Any]]]:
    for name, module in sys.modules.copy().items():
        if issubclass(type(module), ModuleType):
            # Any ordinary look at a lazy module would load it.
            yield name, object.__getattribute__(module, "__dict__")


def _layers() -> Iterator[torch.nn.Module]:
    # Not isinstance, which asks the object: some warn, load or fail.
    return (thing for thing in gc.get_objects() if issubclass(type(thing), torch.nn.Module))
