"""Routes other packages' compiled modules and fallbacks to our kernels."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from fnmatch import fnmatchcase
from functools import cache
from types import ModuleType

from vis4d_ops._runtime.import_watcher import ImportWatcher

from . import answers, checkpoints
from .patch import Layers, Patch, find_function, find_layers, recognises, swap_in_modules
from .targets import TARGETS, Target


class Acceleration:
    """What `accelerate` has done. The lists grow as more modules are imported.

    Attributes:
        answered: the modules whose imports got our stand-in, each with the reason.
        changed: the full names of the functions that now call our kernels.
        skipped: the functions that were left alone, because their signature is not as expected.
    """

    def __init__(self) -> None:
        self.answered: dict[str, str] = {}
        self.changed: list[str] = []
        self.skipped: list[str] = []
        self._wrappers: list[object] = []
        self._reversals = ExitStack()
        # The search takes a good part of a second, so all patches share one.
        self._layers = cache(find_layers)
        self._calls = 0
        self._finders = [
            ImportWatcher(_is_watched, self._adapt),
            answers.Finder(self._note_answer, self._share),
        ]

    def undo(self) -> None:
        """Puts every function back, and leaves later imports alone."""
        global _current
        with _lock:
            if _current is self:
                _current = None
            for finder in self._finders:
                if finder in sys.meta_path:
                    sys.meta_path.remove(finder)
            self._reversals.close()
            self._layers.cache_clear()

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
        lists = f"changed={self.changed}, skipped={self.skipped}"
        return f"Acceleration(answered={list(self.answered)}, {lists})"

    def _start(self) -> None:
        checkpoints.allow_metadata(self._reversals)
        sys.meta_path[:0] = self._finders  # type: ignore[assignment]
        for name, module in sys.modules.copy().items():
            if module is not None and _is_watched(name):
                self._adapt(name, module, self._layers)
            elif module is not None and answers.stand_in_for(name):
                self._share(name, module)
        self._layers.cache_clear()

    def _note_answer(self, module_name: str, reason: str) -> None:
        with _lock:
            self.answered[module_name] = reason
            self._reversals.callback(answers.withdraw, module_name)

    def _is_wrapper(self, function: object) -> bool:
        """One module may have imported its function from another."""
        return any(function is wrapper for wrapper in self._wrappers)

    def _share(self, module_name: str, module: ModuleType) -> None:
        stand_in = answers.stand_in_for(module_name)
        assert stand_in
        functions = {} if stand_in.is_package else answers.functions_of(stand_in)
        with _lock:
            for name, ours in functions.items():
                original = vars(module).get(name)
                is_left = name in stand_in.leaves_alone or self._is_wrapper(original)
                if _current is not self or is_left or not callable(original):
                    continue
                share = answers.CpuShare(original, ours, stand_in.has_forks)
                self._wrappers.append(share.shared)
                self._reversals.callback(setattr, share, "active", False)
                self._reversals.callback(swap_in_modules, name, share.shared, original)
                for place in swap_in_modules(name, original, share.shared):
                    _add_once(self.changed, f"{place}.{name}")

    def _adapt(self, module_name: str, module: ModuleType, layers: Layers = list) -> None:
        """No layer holds the functions of a module that has only just been imported."""
        with _lock:
            if _current is not self:
                return
            for target in TARGETS:
                if fnmatchcase(module_name, target.module):
                    self._patch(module_name, module, target, layers)

    def _patch(self, module_name: str, module: ModuleType, target: Target, layers: Layers) -> None:
        class_name, _, name = target.name.rpartition(".")
        owner = vars(module).get(class_name) if class_name else module
        function = find_function(owner, name)
        if not owner or not function or self._is_wrapper(function):
            return
        if not recognises(target.route, function):
            if not target.is_recent:
                _add_once(self.skipped, f"{module_name}.{target.name}")
            return
        patch = Patch(owner, name, target.route)
        self._wrappers.append(patch.routed)
        self._reversals.callback(patch.undo, self._layers)
        for place in patch.apply(layers):
            _add_once(self.changed, f"{place}.{name}")


_lock = threading.RLock()
_current: Acceleration | None = None


def _add_once(names: list[str], name: str) -> None:
    if name not in names:
        names.append(name)


def _is_watched(module_name: str) -> bool:
    return any(fnmatchcase(module_name, target.module) for target in TARGETS)


def accelerate() -> Acceleration:
    """Runs other projects' operators on our kernels. `vis4d-ops info` lists which.

    A compiled module that is missing or won't load, such as `mmcv._ext`, is answered by a stand-in.
    One that loads keeps its GPU kernels, and we take its CPU tensors. Slow CPU fallbacks, such as
    those of transformers, are replaced.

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
