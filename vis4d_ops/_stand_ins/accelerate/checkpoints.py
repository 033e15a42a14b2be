"""Lets torch.load read mmengine's checkpoints, whose metadata it refuses from torch 2.6 on.

`weights_only` stays on. Only the names that such a checkpoint holds are allowed.
"""

import pickle
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import Any

import numpy as np
import torch

MODULE = "mmengine.logging.history_buffer"


def allowing_metadata(module: ModuleType) -> AbstractContextManager[Any]:
    """`module` is the one that `MODULE` names."""
    history = getattr(module, "HistoryBuffer", None)
    if history is None or torch.__version__ < "2.6":
        return nullcontext()

    def find_statistic(owner: Any, name: str) -> Any:
        """A history pickles its methods as calls of `getattr`, which could also reach any code."""
        is_statistic = owner is history and name in ("min", "max", "mean", "current")
        if not is_statistic and getattr not in torch.serialization.get_safe_globals():
            raise pickle.UnpicklingError(f"getattr of {name!r} is not allowed in a checkpoint")
        return getattr(owner, name)

    builders = {"_reconstruct": np.empty(0).__reduce__()[0], "scalar": np.int8().__reduce__()[0]}
    wanted: list[Any] = [history, (find_statistic, "builtins.getattr"), np.ndarray, np.dtype]
    # A checkpoint names the module of the NumPy that saved it, which may be 1 or 2.
    for package in ("numpy.core", "numpy._core"):
        wanted += [(each, f"{package}.multiarray.{name}") for name, each in builders.items()]
    wanted += {type(np.dtype(code)) for code in "?bBhHiIlLqQefdU"}
    # The context ends by disallowing all that it was given, so it gets nothing of the user's.
    allowed = torch.serialization.get_safe_globals()
    return torch.serialization.safe_globals([each for each in wanted if each not in allowed])
