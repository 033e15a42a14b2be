"""The arguments that all of convolution's operators share, and the ways to run them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from vis4d_ops import _native
from vis4d_ops._runtime.arguments import PlacedOutlines, capsule, check_placement, has_symbolic_size

from .plain import conv as reference

SCHEMA = (
    "Tensor input, Tensor offset, Tensor weight, Tensor? bias, Tensor? mask, "
    "int[2] stride, int[2] padding, int[2] dilation"
)
_NAMES = ("input", "offset", "weight", "bias", "mask")


class Gradients(NamedTuple):
    """Where the gradients of the five tensors go, as v4d_conv_gradients has it."""

    targets: Sequence[Tensor | None]
    accumulate: bool = False
    weight_scale: float = 1.0


class ConvCall(NamedTuple):
    input: Tensor
    offset: Tensor
    weight: Tensor
    bias: Tensor | None
    mask: Tensor | None
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    # These follow from the shapes. Any that is not 0 is checked against them.
    kernel: Sequence[int] = (0, 0)
    groups: int = 0
    offset_groups: int = 0

    @property
    def tensors(self) -> tuple[Tensor | None, ...]:
        return self[:5]

    def check(self, result: Tensor | None = None, gradients: Gradients | None = None) -> None:
        """`result` is the output, or with `gradients` the output's gradient."""
        named = dict(zip(_NAMES, self.tensors, strict=True))
        named["grad_output" if gradients else "output"] = result
        if gradients:
            named |= {f"grad_{name}": t for name, t in zip(_NAMES, gradients.targets, strict=True)}
        check_placement("deform_conv2d", **named)
        if not has_symbolic_size(*named.values()):
            placed = PlacedOutlines()
            targets = [tuple(map(placed, gradients.targets))] if gradients else []
            _native.check_deform_conv2d(self._for_c(placed), placed(result), *targets)

    def native_forward(self, host: Any, output: Tensor) -> None:
        _native.deform_conv2d_forward(host, self._for_c(capsule), capsule(output))

    def native_backward(self, host: Any, grad_output: Tensor, gradients: Gradients) -> None:
        _native.deform_conv2d_backward(
            host,
            self._for_c(capsule),
            capsule(grad_output),
            tuple(map(capsule, gradients.targets)),
            gradients.accumulate,
            gradients.weight_scale,
        )

    def plain_forward(self) -> Tensor:
        return reference.forward(*self[:5], reference.Geometry(*self[5:8]))

    def plain_gradients(self, grad_output: Tensor, wanted: Sequence[bool]) -> list[Tensor | None]:
        results = reference.backward(*self[:5], reference.Geometry(*self[5:8]), grad_output, wanted)
        return [results[name] if want else None for name, want in zip(_NAMES, wanted, strict=True)]

    def plain_backward(self, grad_output: Tensor, gradients: Gradients) -> None:
        wanted = [target is not None for target in gradients.targets]
        results = self.plain_gradients(grad_output, wanted)
        for name, target, result in zip(_NAMES, gradients.targets, results, strict=True):
            if target is None or result is None:
                continue
            if gradients.accumulate and name in ("input", "weight", "bias"):
                target.add_(result, alpha=gradients.weight_scale if name == "weight" else 1)
            else:
                target.copy_(result)

    def _for_c(self, convert: Callable[[Tensor | None], Any]) -> tuple[Any, ...]:
        return tuple(map(convert, self.tensors)), *self[5:]
