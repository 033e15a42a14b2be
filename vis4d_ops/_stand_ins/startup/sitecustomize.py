"""Calls `accelerate()` in each Python process that `vis4d-ops run` starts, and in their children.

It waits until the program imports torch or a module that we stand in for. So a program can still
set environment variables for torch, and a helper process that needs no torch never loads it.
"""

from __future__ import annotations

import importlib.util
import os
import sys
from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = os.path.dirname(os.path.dirname(_HERE))


def _load(*parts: str) -> Any:
    """Loads one of our files without the package, which would import torch."""
    spec: Any = importlib.util.spec_from_file_location(
        parts[-1][:-3], os.path.join(_PACKAGE, *parts)
    )
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class _Trigger:
    """A finder for `sys.meta_path`, which removes itself once it has fired."""

    def __init__(self) -> None:
        self._find_stand_in = _load("_stand_ins", "catalog.py").find
        self._watcher = _load("_runtime", "import_watcher.py").ImportWatcher(
            lambda name: name in ("torch", "vis4d_ops"), self._after_import
        )
        sys.meta_path[:0] = [self, self._watcher]

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name.startswith("vis4d_ops.") or not self._find_stand_in(name):
            return None
        self._fire()
        # The import system is part of the way through the list of finders, which has now changed.
        specs = (f.find_spec(name, path, target) for f in sys.meta_path if hasattr(f, "find_spec"))
        return next(filter(None, specs), None)

    def _after_import(self, name: str, module: Any) -> None:
        # If vis4d_ops is what imported torch, it isn't ready yet.
        if name == "vis4d_ops" or "vis4d_ops" not in sys.modules:
            self._fire()

    def _fire(self) -> None:
        if self not in sys.meta_path:
            return
        sys.meta_path[:] = [each for each in sys.meta_path if each not in (self, self._watcher)]
        if importlib.util.find_spec("vis4d_ops") is None:
            if os.environ.get("VIS4D_OPS_RUN") != sys.prefix:
                return  # The program has started the Python of some other environment.
            sys.path.append(os.path.dirname(_PACKAGE))  # It is a vendored copy.
        importlib.import_module("vis4d_ops").accelerate()
        if os.environ.get("VIS4D_OPS_RUN_CPU"):
            importlib.import_module("vis4d_ops._stand_ins.without_gpu").send_to_cpu()


def _run_hidden_sitecustomize() -> None:
    """Python imports only the first file of this name, and the system may have one too."""
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
    ours = sys.modules.pop("sitecustomize")
    try:
        if importlib.util.find_spec("sitecustomize"):
            importlib.import_module("sitecustomize")
    finally:
        sys.modules.setdefault("sitecustomize", ours)


if __name__ == "sitecustomize":
    if sys.version_info[:2] >= (3, 10):  # noqa: UP036 - A child may be any Python.
        _Trigger()
    _run_hidden_sitecustomize()
