"""An entry is how the benchmark calls one operator of one contender.

It takes the arguments of a call and returns a function that makes the call. It converts the
arguments to the contender's conventions before it returns, so that conversion is not timed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

Call = Callable[[], Any]
Entry = Callable[..., Call]
Entries = dict[str, Entry]


class Untimed:
    """A result in a contender's own form, which is converted only when it is checked."""

    def __init__(self, convert: Callable[[Any], Any], result: Any) -> None:
        self.converted = partial(convert, result)


def direct(function: Callable[..., Any], **keywords: Any) -> Entry:
    """The entry for a function that takes the arguments as they are."""
    return lambda *arguments: partial(function, *arguments, **keywords)


def both_passes(operator: str, forward: Entry, leaves: Sequence[int]) -> Entries:
    """`forward`, and an entry that also computes the gradients of the arguments at `leaves`."""

    def with_backward(*arguments: torch.Tensor) -> Call:
        *inputs, grad_output = arguments
        wanted = [inputs[index].requires_grad_() for index in leaves]
        compute_output = forward(*inputs)

        def call() -> tuple[torch.Tensor, ...]:
            output = compute_output()
            return (output, *torch.autograd.grad(output, wanted, grad_output.to(output.dtype)))

        return call

    return {operator: forward, f"{operator}+backward": with_backward}


def replayed(entry: Entry) -> Entry:
    """The entry that captures `entry`'s call in a CUDA graph, and then only replays that."""

    def capture(*arguments: torch.Tensor) -> Call:
        call = entry(*arguments)
        with torch.cuda.device(arguments[0].device):
            stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                call()  # Set-up, such as cuBLAS's for this stream, can't be captured.
            with torch.cuda.graph(graph, stream=stream):
                results = call()

        # The graph holds only the inputs' addresses, so this keeps the inputs alive.
        def replay(_inputs: Call = call) -> Any:
            graph.replay()
            return results

        return replay

    return capture
