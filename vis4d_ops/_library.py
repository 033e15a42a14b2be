"""Registers operators as torch.ops.vis4d.*."""

from collections.abc import Callable
from typing import Any

import torch

Kernel = Callable[..., Any]

_library = torch.library.Library("vis4d", "FRAGMENT")


def define(
    schema: str,
    *,
    cpu: Kernel,
    elsewhere: Kernel,
    fake: Kernel,
    backward: Kernel | None = None,
    setup_context: Kernel | None = None,
) -> Kernel:
    """Define an operator and return it. Without `backward`, its results carry no gradient.

    `elsewhere` serves every device that has no kernel, and any mixture of devices.
    """
    name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _library.impl(name, cpu, "CPU")
    _library.impl(name, elsewhere, "CompositeExplicitAutograd")
    torch.library.register_fake(f"vis4d::{name}", fake, lib=_library)
    if backward is None:
        _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    else:
        torch.library.register_autograd(
            f"vis4d::{name}", backward, setup_context=setup_context, lib=_library
        )
        # Below autograd these devices have no views, so the plain path has to run above it.
        for key in ("AutogradXLA", "AutogradLazy"):
            _library.impl(name, elsewhere, key)
    operator: Kernel = getattr(torch.ops.vis4d, name).default
    return operator
