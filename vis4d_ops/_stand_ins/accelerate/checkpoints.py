"""Lets torch.load read mmengine's checkpoints, whose metadata it refuses from torch 2.6 on.

`weights_only` stays on. Only the names that such a checkpoint holds are allowed.
"""

import pickle
import sys
from contextlib import ExitStack
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

#: mmengine's classes, each with the methods that are pickled by name.
_CLASSES = {
    "mmengine.logging.history_buffer.HistoryBuffer": ("min", "max", "mean", "current"),
    "mmengine.config.config.ConfigDict": (),
    "mmengine.optim.scheduler.param_scheduler.OneCycleParamScheduler": (
        "_annealing_cos",
        "_annealing_linear",
    ),
}


def _import(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(import_module(module), name)


def _allow(reversals: ExitStack, wanted: list[Any]) -> None:
    # The context ends by disallowing all that it was given, so it gets nothing of the user's.
    allowed = torch.serialization.get_safe_globals()
    new = [each for each in wanted if each not in allowed]
    reversals.enter_context(torch.serialization.safe_globals(new))


def _deferred(reversals: ExitStack, path: str) -> type:
    """Stands for a class under its name, so that mmengine is imported only for its checkpoints."""

    def create(_: type, *arguments: Any) -> Any:
        # torch restores an object's state only if its class is allowed, under whatever name.
        _allow(reversals, [(_import(path), f"{path} itself")])
        return _import(path)(*arguments)

    return type("Deferred", (), {"__new__": create, "path": path})


def _find_method(owner: Any, name: str) -> Any:
    """Takes the place of `getattr`, by which methods are pickled. That could reach any code."""
    for path, methods in _CLASSES.items():
        if name in methods and (getattr(owner, "path", None) == path or owner is _import(path)):
            return getattr(_import(path), name)
    if getattr not in torch.serialization.get_safe_globals():
        raise pickle.UnpicklingError(f"getattr of {name!r} is not allowed in a checkpoint")
    return getattr(owner, name)


def allow_metadata(reversals: ExitStack) -> None:
    """It lasts until `reversals` is closed."""
    if torch.__version__ < "2.6" or not (sys.modules.get("mmengine") or find_spec("mmengine")):
        return
    wanted: list[Any] = [(_deferred(reversals, path), path) for path in _CLASSES]
    wanted += [(_find_method, "builtins.getattr"), np.ndarray, np.dtype]
    wanted += {type(np.dtype(code)) for code in "?bBhHiIlLqQefdU"}
    builders = {"_reconstruct": np.empty(0).__reduce__()[0], "scalar": np.int8().__reduce__()[0]}
    # A checkpoint names the module of the NumPy that saved it, which may be 1 or 2.
    for package in ("numpy.core", "numpy._core"):
        wanted += [(each, f"{package}.multiarray.{name}") for name, each in builders.items()]
    _allow(reversals, wanted)
