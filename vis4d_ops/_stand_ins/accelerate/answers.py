"""Answers the import of a compiled module with its stand-in, or shares the work with the module."""

import functools
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import Tensor

from vis4d_ops._runtime.import_watcher import find_after
from vis4d_ops._stand_ins import catalog

Function = Callable[..., Any]

_OURS = "vis4d_ops._stand_ins.modules"


def functions_of(stand_in: catalog.StandIn) -> dict[str, Function]:
    module = import_module(f"{_OURS}.{stand_in.module}")
    if stand_in.is_package:
        return dict(module.ANSWERED)
    return {name: getattr(module, name) for name in module.__all__}


def stand_in_for(module_name: str) -> catalog.StandIn | None:
    return None if module_name.startswith(_OURS) else catalog.find(module_name)


def is_answered(module_name: str) -> bool:
    """Whether the module has been imported, and is our stand-in rather than the original."""
    return isinstance(sys.modules.get(module_name), _StandInModule | _StandInPackage)


class _StandInModule(ModuleType):
    def __getattr__(self, name: str) -> Function:
        """mmcv checks at import that all its functions exist, so one that we lack fails later."""
        if name.startswith("_"):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")

        def lacking(*arguments: Any, **keywords: Any) -> None:
            raise NotImplementedError(
                f"vis4d-ops stands in for {self.__name__}, but has no {name}. "
                "`vis4d-ops info` lists what it has"
            )

        return lacking


class _StandInPackage(ModuleType):
    """It makes up no attributes, because programs try names to tell releases apart."""


def _fill_package(package: ModuleType, stand_in: catalog.StandIn) -> None:
    for name, contents in import_module(f"{_OURS}.{stand_in.module}").MODULES.items():
        parent, _, last = name.rpartition(".")
        kind = _StandInModule if contents is None else _StandInPackage
        module = kind(name) if parent else package
        vars(module).update(contents or {}, __path__=[])
        if parent:
            module.__spec__ = ModuleSpec(name, None, origin="vis4d-ops", is_package=True)
            sys.modules[name] = module
            setattr(sys.modules[parent], last, module)


def _would_displace_mmcv() -> bool:
    """mmdet3d prefers spconv to a compiled mmcv, which must keep its sparse GPU kernels."""
    if "mmdet3d" not in sys.modules:
        return False
    import_module("mmcv._ext")
    return not is_answered("mmcv._ext")


class Finder:
    """A finder for `sys.meta_path`. Its loader tries the original first.

    Args:
        answered: called with the module's name and the reason, if the stand-in takes its place.
        loaded: called with the name and the module, if the original loads.
    """

    def __init__(
        self, answered: Callable[[str, str], None], loaded: Callable[[str, ModuleType], None]
    ) -> None:
        self._answered, self._loaded = answered, loaded

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        stand_in = stand_in_for(name)
        if stand_in is None or self not in sys.meta_path:
            return None
        original = find_after(self, name, path, target)
        if stand_in.is_package:
            # A folder of that name without an __init__.py, such as a checkout, is not the package.
            if (original and original.origin) or _would_displace_mmcv():
                return original
            original = None
        if original and not _may_be_original(original, stand_in):
            return original
        if not original and stand_in.is_source and path is not None:
            return None
        origin = original.origin if original else "vis4d-ops"
        return ModuleSpec(name, self, origin=origin, loader_state=(stand_in, original))  # type: ignore[arg-type]

    def get_code(self, name: str) -> Any:
        """For `python -m`, which runs the original."""
        parent = sys.modules.get(name.rpartition(".")[0])
        original: Any = find_after(self, name, getattr(parent, "__path__", None), None)
        return original and original.loader.get_code(name)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return (_StandInPackage if spec.loader_state[0].is_package else _StandInModule)(spec.name)

    def exec_module(self, module: Any) -> None:
        name, (stand_in, original) = module.__name__, module.__spec__.loader_state
        reason = "it is not installed"
        if original:
            try:
                sys.modules[name] = module_from_spec(original)
                original.loader.exec_module(sys.modules[name])
            except Exception as error:  # Without a GPU, numba raises errors of its own.
                reason = f"it fails to load: {error}"
            else:
                self._loaded(name, sys.modules[name])
                return
        sys.modules[name] = module
        if stand_in.is_package:
            _fill_package(module, stand_in)
        else:
            vars(module).update(functions_of(stand_in))
        self._answered(name, reason)


def _may_be_original(spec: ModuleSpec, stand_in: catalog.StandIn) -> bool:
    """False for a package or a Python file that only shares the original's name."""
    if spec.submodule_search_locations is not None:
        return False
    if not (spec.origin and spec.origin.endswith(".py") and Path(spec.origin).is_file()):
        return True
    source = Path(spec.origin).read_bytes()
    return any(name.encode() in source for name in functions_of(stand_in))


def withdraw(module_name: str) -> None:
    """Lets later imports fail again. Modules that have imported the stand-in keep it."""
    if is_answered(module_name):
        module = sys.modules.pop(module_name)
        for child in [name for name in sys.modules if name.startswith(f"{module_name}.")]:
            del sys.modules[child]
        parent, _, name = module_name.rpartition(".")
        if getattr(sys.modules.get(parent), "__dict__", {}).get(name) is module:
            delattr(sys.modules[parent], name)


class CpuShare:
    """Takes the CPU tensors of a compiled function, which keeps its GPU kernel."""

    def __init__(self, original: Function, ours: Function, has_forks: bool) -> None:
        self.active = True
        # Another release may take other arguments, and a fork other shapes, and both must go on
        # working. But after any other refusal of ours, the original might read out of bounds.
        differences = (TypeError, RuntimeError) if has_forks else (TypeError,)

        @functools.wraps(original)
        def shared(*arguments: Any, **keywords: Any) -> Any:
            tensors = [a for a in (*arguments, *keywords.values()) if isinstance(a, Tensor)]
            if not self.active or any(tensor.device.type != "cpu" for tensor in tensors):
                return original(*arguments, **keywords)
            try:
                return ours(*arguments, **keywords)
            except differences as refusal:
                with suppress(RuntimeError, TypeError):
                    return original(*arguments, **keywords)
                raise refusal from None

        self.shared = shared
