"""Registers operators as torch.ops.vis4d.*."""

from collections.abc import Callable
from typing import Any, cast

import torch

from . import _libtorch

Kernel = Callable[..., Any]

_library = torch.library.Library("vis4d", "FRAGMENT")

#: Each operator's CPU kernel in the torch-free module, whether the dispatcher uses it or not.
torch_free_kernels: dict[Kernel, Kernel] = {}


def define(
    schema: str,
    *,
    check: Kernel,
    cpu: Kernel,
    elsewhere: Kernel,
    fake: Kernel,
    backward: Kernel | None = None,
    setup_context: Kernel | None = None,
) -> Kernel:
    """Define an operator and return it. Without `backward`, its results carry no gradient.

    `elsewhere` serves every device that has no kernel, and any mixture of devices. `check` runs
    before it and before `fake`. The C library checks for `cpu`, which yields to the libtorch
    extension's kernel.
    """

    def checked(kernel: Kernel) -> Kernel:
        def run(*arguments: Any) -> Any:
            check(*arguments)
            return kernel(*arguments)

        return run

    def on_cpu(*arguments: Any) -> Any:
        try:
            return cpu(*arguments)
        except (RuntimeError, AttributeError):
            # A bad argument can upset the result's allocation before the C library sees it.
            try:
                check(*arguments)
            except RuntimeError as refusal:
                raise refusal from None
            raise

    name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    operator = getattr(torch.ops.vis4d, name).default
    torch_free_kernels[operator] = on_cpu
    if not _libtorch.implement(schema):
        _library.impl(name, on_cpu, "CPU")
    if operator._schema.is_mutable:
        _library.impl(name, _noting_writes(operator), "ADInplaceOrView", with_keyset=True)
    _library.impl(name, checked(elsewhere), "CompositeExplicitAutograd")
    torch.library.register_fake(f"vis4d::{name}", checked(fake), lib=_library)
    if backward is None:
        _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    else:
        torch.library.register_autograd(
            f"vis4d::{name}", backward, setup_context=setup_context, lib=_library
        )
        # Below autograd these devices have no views, so the plain path has to run above it.
        for key in ("AutogradXLA", "AutogradLazy"):
            _library.impl(name, checked(elsewhere), key)
    return cast(Kernel, operator)


def _noting_writes(operator: Any) -> Kernel:
    """Lets autograd notice if it has saved a tensor that the C library has since written."""
    arguments = enumerate(operator._schema.arguments)
    written = [index for index, argument in arguments if argument.alias_info is not None]

    def run(keys: Any, *arguments: Any) -> None:
        operator.redispatch(keys & torch._C._after_ADInplaceOrView_keyset, *arguments)
        for tensor in (arguments[index] for index in written):
            if tensor is not None and not tensor.is_inference():
                torch.autograd.graph.increment_version(tensor)

    return run


def refuse_second_derivative(name: str) -> Kernel:
    """The `backward` of a backward operator."""

    def refuse(ctx: Any, *gradients: torch.Tensor) -> None:
        raise RuntimeError(f"{name}: a second derivative is not supported")

    return refuse
