"""Routes other packages' fallbacks to our kernels."""

import sys
import threading
from collections.abc import Iterator
from fnmatch import fnmatchcase
from types import ModuleType

from vis4d_ops._runtime.import_watcher import ImportWatcher

from .patch import Patch, recognises
from .targets import TARGETS


class Acceleration:
    """What `accelerate` has done. The lists grow as more modules are imported.

    Attributes:
        changed: the full names of the functions that now call our kernels.
        skipped: the functions that were left alone, because their signature is not as expected.
    """

    def __init__(self) -> None:
        self.changed: list[str] = []
        self.skipped: list[str] = []
        self._patches: list[Patch] = []
        self._calls = 0
        self._watcher = ImportWatcher(_has_targets, self._patch)

    def undo(self) -> None:
        """Puts every function back, and leaves later imports alone."""
        global _current
        with _lock:
            if _current is self:
                _current = None
            if self._watcher in sys.meta_path:
                sys.meta_path.remove(self._watcher)
            while self._patches:
                self._patches.pop().undo()

    def __enter__(self) -> "Acceleration":
        return self

    def __exit__(self, *_: object) -> None:
        # A `with` block must not undo an earlier call of `accelerate` that is still in effect.
        with _lock:
            self._calls -= 1
            if self._calls == 0:
                self.undo()

    def __iter__(self) -> Iterator[str]:
        return iter(self.changed)

    def __repr__(self) -> str:
        return f"Acceleration(changed={self.changed}, skipped={self.skipped})"

    def _start(self) -> None:
        sys.meta_path.insert(0, self._watcher)
        for name, module in sys.modules.copy().items():
            if module is not None and _has_targets(name):
                self._patch(name, module)

    def _patch(self, module_name: str, module: ModuleType) -> None:
        with _lock:
            for target in TARGETS:
                if _current is not self or not fnmatchcase(module_name, target.module):
                    continue
                class_name, _, name = target.name.rpartition(".")
                owner = vars(module).get(class_name) if class_name else module
                function = getattr(owner, "__dict__", {}).get(name)
                # One target may have imported its function from another.
                if not owner or not function or any(function is p.routed for p in self._patches):
                    continue
                if not recognises(target.route, function):
                    _add_once(self.skipped, f"{module_name}.{target.name}")
                    continue
                self._patches.append(Patch(owner, name, target.route))
                for place in self._patches[-1].apply():
                    _add_once(self.changed, f"{place}.{name}")


_lock = threading.RLock()
_current: Acceleration | None = None


def _add_once(names: list[str], name: str) -> None:
    if name not in names:
        names.append(name)


def _has_targets(module_name: str) -> bool:
    return any(fnmatchcase(module_name, target.module) for target in TARGETS)


def accelerate() -> Acceleration:
    """Sends the CPU calls of Vis4D, Map-Det3D, mmcv, transformers and torchvision to our kernels.

    It affects modules and models that already exist, and those imported or created later. It
    imports none of these packages. While it is in effect, calling it again returns the same object.
    To end it, call that object's `undo`, or use a `with` block.
    """
    global _current
    with _lock:
        if _current is None:
            _current = Acceleration()
            _current._start()
        _current._calls += 1
        return _current
