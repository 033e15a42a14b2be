"""Autograd rules, worked out from the descriptions of an operator and its backward operator."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .descriptions import DESCRIPTIONS, Description, Values

Gradients = tuple[Tensor | None, ...]


def _save(ctx: Any, values: Values) -> None:
    tensors = {slot: value for slot, value in values.items() if isinstance(value, Tensor)}
    ctx.save_for_backward(*tensors.values())
    ctx.tensor_slots, ctx.settings = list(tensors), values | dict.fromkeys(tensors)


def _saved(ctx: Any) -> Values:
    settings: Values = ctx.settings
    return settings | dict(zip(ctx.tensor_slots, ctx.saved_tensors, strict=True))


class FirstDerivative:
    """Calls the backward operator, for the gradients that autograd needs."""

    def __init__(self, forward: Description, backward_operator: Callable[..., Any]) -> None:
        self._forward, self._backward = forward, DESCRIPTIONS[str(forward.backward)]
        self._operator, self._arguments = backward_operator, forward.arguments
        inputs = {slot: self._arguments[slot] for slot in self._backward.inputs}
        outputs = {self._arguments[slot].name: slot for slot in forward.outputs}
        #: The backward operator's inputs that are forward outputs, and that are their gradients.
        self._kept = {slot: outputs[a.name] for slot, a in inputs.items() if a.name in outputs}
        self._incoming = {slot: a.like for slot, a in inputs.items() if a.like in forward.outputs}

    def save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        values = self._forward.values(inputs)
        for slot, source in self._kept.items():
            tensor = output[self._forward.outputs.index(source)]
            ctx.mark_non_differentiable(tensor)
            values[slot] = tensor if self._forward.is_wanted(source, values) else None
        ctx.set_materialize_grads(False)
        _save(ctx, values)

    def differentiate(self, ctx: Any, *grad_outputs: Tensor | None) -> Gradients:
        needed = dict(zip(self._forward.inputs, ctx.needs_input_grad, strict=False))
        if grad_outputs[0] is None:
            return (None,) * len(needed)
        values = _saved(ctx)
        for slot, output in self._incoming.items():
            values[slot] = grad_outputs[self._forward.outputs.index(output)]
        outputs = [self._arguments[slot] for slot in self._backward.outputs]
        for slot in {output.wanted_by for output in outputs} - {0}:
            flags = [needed[output.like] for output in outputs if output.wanted_by == slot]
            values[slot] = flags if self._arguments[slot].kind == "flags" else flags[0]
        results = self._operator(*(values[slot] for slot in self._backward.inputs))
        results = results if len(outputs) > 1 else [results]
        found = {output.like: result for output, result in zip(outputs, results, strict=True)}
        return tuple(found.get(slot) if needed[slot] else None for slot in needed)


class SecondDerivative:
    """Differentiates a backward operator, by running its plain-PyTorch version under autograd.

    The first derivative still comes from the kernels, so only a second one is slow.
    """

    def __init__(self, name: str, plain_backward: Callable[..., Any] | None) -> None:
        self._name, self._plain_backward = name, plain_backward

    def save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        if self._plain_backward:
            _save(ctx, dict(enumerate(inputs)))

    def differentiate(self, ctx: Any, *grad_outputs: Tensor) -> Gradients:
        if not self._plain_backward:
            raise RuntimeError(f"{self._name}: a second derivative is not supported")
        create_graph, inputs = torch.is_grad_enabled(), _saved(ctx)
        with torch.enable_grad():
            # One input may depend on another. Views keep autograd from following that too.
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
