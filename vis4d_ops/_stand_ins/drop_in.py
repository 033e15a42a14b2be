"""Finds which file `import vis4d_cuda_ops` loads, since the original may be installed as well."""

import sys
import warnings
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec

_NAME = "vis4d_cuda_ops"


def _file() -> str | None:
    """Avoids importing it, since the original may crash under a torch it wasn't built for."""
    if _NAME in sys.modules:
        return getattr(sys.modules[_NAME], "__file__", None)
    spec = find_spec(_NAME)
    return spec.origin if spec else None


def _is_compiled(file: str | None) -> bool:
    return file is not None and file.endswith(tuple(EXTENSION_SUFFIXES))


def explain() -> str:
    file = _file()
    if _is_compiled(file):
        return (
            f"{file} is the original package, whose IoUs are often wrong, and it hides the drop-in "
            f"of vis4d-ops. Run `pip uninstall {_NAME}`, or delete that file"
        )
    return file or "not found: install vis4d-ops again"


def warn_if_hidden() -> None:
    if _is_compiled(_file()):
        warnings.warn(explain(), RuntimeWarning, stacklevel=1)
