"""Tells of modules as their import finishes."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class ImportWatcher:
    """A finder for `sys.meta_path`. The others find the module, and this one adds a last step."""

    def __init__(
        self, wanted: Callable[[str], bool], imported: Callable[[str, ModuleType], None]
    ) -> None:
        self.wanted, self.imported = wanted, imported

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not self.wanted(name) or self not in sys.meta_path:
            return None
        # Only those after this one: an earlier finder may be a watcher that is asking in its turn.
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec, self.imported)  # type: ignore[assignment]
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
