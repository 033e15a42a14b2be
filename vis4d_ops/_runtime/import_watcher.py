"""Calls a function when the import of a chosen module finishes."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class ImportWatcher:
    """A finder for `sys.meta_path`. It lets the others find a module, then wraps its loader."""

    def __init__(
        self, wanted: Callable[[str], bool], imported: Callable[[str, ModuleType], None]
    ) -> None:
        self.wanted, self.imported = wanted, imported

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not self.wanted(name) or self not in sys.meta_path:
            return None
        spec = find_after(self, name, path, target)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec, self.imported)  # type: ignore[assignment]
        return spec


def find_after(
    asking: Any, name: str, path: Sequence[str] | None, target: ModuleType | None
) -> ModuleSpec | None:
    """Asks only the finders after `asking`. An earlier one may ask it in turn, and recurse."""
    for finder in sys.meta_path[sys.meta_path.index(asking) + 1 :]:
        spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
        if spec is not None:
            return spec
    return None


class _Loader:
    def __init__(self, spec: ModuleSpec, imported: Callable[[str, ModuleType], None]) -> None:
        self._spec, self._imported = spec, imported
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._imported(self._spec.name, module)
