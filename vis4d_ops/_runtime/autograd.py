"""Autograd rules, worked out from the descriptions of an operator and its backward operator."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from .checks import refuse_tangents
from .descriptions import DESCRIPTIONS, Description

Gradients = tuple[Tensor | None, ...]


def _save(ctx: Any, values: Sequence[Any], tensors: Sequence[int]) -> None:
    """`tensors` are the positions of the values that are tensors or None."""
    ctx.save_for_backward(*[values[position] for position in tensors])
    ctx.settings = list(values)
    for position in tensors:
        ctx.settings[position] = None


def _saved(ctx: Any, tensors: Sequence[int]) -> list[Any]:
    values = list(ctx.settings)
    for position, tensor in zip(tensors, ctx.saved_tensors, strict=True):
        values[position] = tensor
    return values


def _tensor_positions(description: Description, slots: Sequence[int]) -> list[int]:
    return [k for k, slot in enumerate(slots) if description.arguments[slot].kind == "tensor"]


def _no_second_derivative(name: str) -> RuntimeError:
    return RuntimeError(f"{name}: a second derivative is not supported")


def _is_unwanted(output: Tensor) -> bool:
    """An output that was not wanted has the shape (0,). Its size is never symbolic."""
    return isinstance(output.numel(), int) and output.shape == (0,)


class FirstDerivative:
    """Calls the backward operator, for the gradients that autograd needs.

    Its arguments' positions are computed once, because such overhead dominates a small call.
    """

    def __init__(self, forward: Description, backward_operator: Callable[..., Any]) -> None:
        backward, arguments = DESCRIPTIONS[str(forward.backward)], forward.arguments
        self._name, self._operator = forward.name, backward_operator
        names = [arguments[slot].name for slot in forward.outputs]
        kept = [slot for slot in backward.inputs if arguments[slot].name in names]
        #: The positions of the forward outputs that the backward operator takes.
        self._kept = [names.index(arguments[slot].name) for slot in kept]
        self._tensors = _tensor_positions(forward, [*forward.inputs, *kept])
        #: The position of the input whose gradient each backward output is.
        self._targets = [forward.inputs.index(arguments[slot].like) for slot in backward.outputs]
        #: For each bool or flags argument, the positions of the inputs whose gradients it requests.
        self._flags: dict[int, list[int]] = {}
        for slot, target in zip(backward.outputs, self._targets, strict=True):
            if arguments[slot].wanted_by:
                self._flags.setdefault(arguments[slot].wanted_by, []).append(target)
        gradient_of = {a.like: slot for slot, a in arguments.items() if slot in backward.inputs}
        known = [*forward.inputs, *kept, *map(gradient_of.get, forward.outputs), *self._flags]
        # Search from the end, so that the backward pass's flags override the forward pass's.
        self._sources = [-1 - known[::-1].index(slot) for slot in backward.inputs]
        #: Whether the outputs after the first exist only for the backward operator to read.
        self._has_helpers = bool(kept) and gradient_of.keys().isdisjoint(forward.outputs[1:])

    def save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        kept = [(output if isinstance(output, tuple) else [output])[k] for k in self._kept]
        ctx.set_materialize_grads(not self._has_helpers)
        _save(ctx, [*inputs, *[None if _is_unwanted(t) else t for t in kept]], self._tensors)

    def differentiate(self, ctx: Any, *grad_outputs: Tensor | None) -> Gradients:
        needed = ctx.needs_input_grad
        gradients: list[Tensor | None] = [None] * len(needed)
        if self._has_helpers and any(grad is not None for grad in grad_outputs[1:]):
            raise _no_second_derivative(self._name)
        if grad_outputs[0] is None:
            return tuple(gradients)
        refuse_tangents(self._name, *grad_outputs)
        known = [*_saved(ctx, self._tensors), *grad_outputs]
        for targets in self._flags.values():
            known.append([needed[k] for k in targets] if len(targets) > 1 else needed[targets[0]])
        # Without a graph to record, the backward operator's own autograd rule is only overhead.
        skips_rule = grad_outputs[0].is_cpu and not torch.is_grad_enabled()
        skips_rule &= not torch.compiler.is_compiling()
        with torch._C._AutoDispatchBelowAutograd() if skips_rule else nullcontext():
            results = self._operator(*[known[source] for source in self._sources])
        results = results if len(self._targets) > 1 else [results]
        for target, result in zip(self._targets, results, strict=True):
            gradients[target] = result if needed[target] else None
        return tuple(gradients)


class SecondDerivative:
    """Differentiates a backward operator, by running its plain-PyTorch version under autograd.

    The first derivative still comes from the kernels, so only a second one is slow.
    """

    def __init__(self, forward: Description, plain_backward: Callable[..., Any] | None) -> None:
        backward = DESCRIPTIONS[str(forward.backward)]
        self._name, self._plain_backward = forward.name, plain_backward
        self._tensors = _tensor_positions(backward, backward.inputs)

    def save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        if self._plain_backward:
            _save(ctx, inputs, self._tensors)

    def differentiate(self, ctx: Any, *grad_outputs: Tensor) -> Gradients:
        if not self._plain_backward:
            raise _no_second_derivative(self._name)
        create_graph, inputs = torch.is_grad_enabled(), dict(enumerate(_saved(ctx, self._tensors)))
        with torch.enable_grad():
            # One input may depend on another. With views, autograd gives partial derivatives.
            views = {k: inputs[k].view_as(inputs[k]) for k in inputs if ctx.needs_input_grad[k]}
            results = self._plain_backward(*(inputs | views).values())
        pairs = zip(results, grad_outputs, strict=True)
        used = [pair for pair in pairs if pair[0] is not None and pair[0].requires_grad]
        if not used:
            return (None,) * len(inputs)
        outputs, grads = zip(*used, strict=True)
        found = torch.autograd.grad(
            outputs, list(views.values()), grads, create_graph=create_graph, allow_unused=True
        )
        return tuple(map(dict(zip(views, found, strict=True)).get, inputs))
