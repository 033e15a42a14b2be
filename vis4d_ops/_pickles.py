"""Keeps pickles loading when our files move. A pickle names a function by its module."""

import sys
from inspect import isfunction

# Release 0.1 defined the public functions in these modules, so its pickles name them.
_MODULES_OF_0_1 = {
    "vis4d_ops": "_accelerate _attention _box_iou _conv _corners _join _losses _nms",
    "vis4d_cuda_ops": "_conv",
}


def register(package_name: str) -> None:
    """Makes new pickles name the package itself, and leads the old module names to it."""
    package = sys.modules[package_name]
    for name in package.__all__:
        if isfunction(function := getattr(package, name)):
            function.__module__ = package_name
    for name in _MODULES_OF_0_1[package_name].split():
        sys.modules[f"{package_name}.{name}"] = package
