"""Registers operators as torch.ops.vis4d.*."""

from collections.abc import Callable
from typing import Any, cast

import torch

from . import cuda, libtorch, threads

Kernel = Callable[..., Any]

_library = torch.library.Library("vis4d", "FRAGMENT")

#: Each operator's CPU kernel in the torch-free module, whether the dispatcher uses it or not.
torch_free_kernels: dict[Kernel, Kernel] = {}


def define(
    schema: str,
    *,
    check: Kernel,
    native: Kernel,
    fake: Kernel,
    elsewhere: Kernel | None = None,
    on_cuda: bool = True,
    uses_atomics: Kernel | None = None,
    backward: Kernel | None = None,
    setup_context: Kernel | None = None,
) -> Kernel:
    """Define an operator and return it. Without `backward`, its results carry no gradient.

    `native` calls the C library, and takes the host before the operator's arguments. On the CPU it
    yields to the libtorch extension's kernel. `uses_atomics` tells whether a call's sums on a GPU
    have no fixed order.

    `elsewhere` serves every device that has no kernel, and any mixture of devices; by default they
    go through the CPU. `check` runs before it and before `fake`. The C library checks for `native`.
    """

    def checked(kernel: Kernel) -> Kernel:
        def run(*arguments: Any) -> Any:
            check(*arguments)
            return kernel(*arguments)

        return run

    def explained(host: Any, *arguments: Any) -> Any:
        try:
            return native(host, *arguments)
        except (RuntimeError, AttributeError):
            # A bad argument can upset the result's allocation before the C library sees it.
            try:
                check(*arguments)
            except RuntimeError as refusal:
                raise refusal from None
            raise

    def on_cpu(*arguments: Any) -> Any:
        return explained(threads.usable_threads(), *arguments)

    def on_gpu(*arguments: Any) -> Any:
        device = cuda.device_of(arguments)
        if device is None or (kernels := cuda.kernels_on(device)) is None:
            return slow_way(*arguments)
        if (
            uses_atomics
            and torch.are_deterministic_algorithms_enabled()
            and uses_atomics(*arguments)
        ):
            cuda.alert_not_deterministic(name)
        return cuda.call(explained, kernels, device, arguments)

    name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    operator = getattr(torch.ops.vis4d, name).default
    torch_free_kernels[operator] = on_cpu
    slow_way = checked(elsewhere or _through_cpu(operator))
    if not libtorch.implement(schema):
        _library.impl(name, on_cpu, "CPU")
    if on_cuda:
        _library.impl(name, on_gpu, "CUDA")
    if operator._schema.is_mutable:
        _library.impl(name, _noting_writes(operator), "ADInplaceOrView", with_keyset=True)
    _library.impl(name, slow_way, "CompositeExplicitAutograd")
    torch.library.register_fake(f"vis4d::{name}", checked(fake), lib=_library)
    if backward is None:
        _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    else:
        torch.library.register_autograd(
            f"vis4d::{name}", backward, setup_context=setup_context, lib=_library
        )
        # Below autograd these devices have no views, so the plain path has to run above it.
        for key in ("AutogradXLA", "AutogradLazy"):
            _library.impl(name, slow_way, key)
    return cast(Kernel, operator)


def _through_cpu(operator: Kernel) -> Kernel:
    def run(*arguments: Any) -> Any:
        results = operator(*(a.cpu() if isinstance(a, torch.Tensor) else a for a in arguments))
        if isinstance(results, torch.Tensor):
            return results.to(arguments[0].device)
        return tuple(result.to(arguments[0].device) for result in results)

    return run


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


def new_dynamic_size(name: str) -> Any:
    """For the `fake` of an operator whose result's size depends on the data."""
    try:
        context = torch.library.get_ctx()
    except RuntimeError:
        raise RuntimeError(
            f"{name}: the result's size depends on the data, and meta tensors hold none"
        ) from None
    return context.new_dynamic_size()


def save_inputs(tensors: int) -> Kernel:
    """A `setup_context` that saves so many leading tensors, and the rest as `ctx.settings`."""

    def save(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        ctx.save_for_backward(*inputs[:tensors])
        ctx.settings = inputs[tensors:]

    return save


def refuse_second_derivative(name: str) -> Kernel:
    """The `backward` of a backward operator."""

    def refuse(ctx: Any, *gradients: torch.Tensor) -> None:
        raise RuntimeError(f"{name}: a second derivative is not supported")

    return refuse
