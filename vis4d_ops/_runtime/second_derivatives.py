"""Differentiates a backward operator, by running its plain-PyTorch version under autograd.

The first derivative still comes from the kernels, so only a second one is slow.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Tensors = Sequence[Tensor | None]


def differentiate_plainly(
    plain_backward: Callable[..., Tensors], inputs: Tensors, grad_results: Tensors
) -> list[Tensor | None]:
    """The gradient by each input of `plain_backward(*inputs)`, or None where there is none."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # One input may depend on another. Views keep autograd from following that too.
        views = [None if tensor is None else tensor.view_as(tensor) for tensor in inputs]
        results = plain_backward(*views)
    used = [
        (result, grad)
        for result, grad in zip(results, grad_results, strict=True)
        if result is not None and result.requires_grad and grad is not None
    ]
    wanted = {k: view for k, view in enumerate(views) if view is not None and view.requires_grad}
    if not used:
        return [None] * len(inputs)
    outputs, grads = zip(*used, strict=True)
    found = torch.autograd.grad(
        outputs, list(wanted.values()), grads, create_graph=create_graph, allow_unused=True
    )
    by_index = dict(zip(wanted, found, strict=True))
    return [by_index.get(index) for index in range(len(inputs))]
