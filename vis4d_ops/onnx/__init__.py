"""Exports models that use these operators to ONNX, and runs them in ONNX Runtime."""

from importlib.util import find_spec as _find_spec

if _missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if not _find_spec(name)]:
    raise ImportError(
        f"vis4d_ops.onnx needs {', '.join(_missing)}. Install vis4d-ops with its extra, as "
        f"'vis4d-ops[onnx]', or run: pip install {' '.join(_missing)}"
    )

from ._export import export
from ._runtime import library_path
from ._session import Session

__all__ = ["Session", "export", "library_path"]
