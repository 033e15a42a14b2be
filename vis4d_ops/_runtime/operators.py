"""Registers a described operator as torch.ops.vis4d.<name>, for every device."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from vis4d_ops import _native

from . import cuda, libtorch, threads
from .autograd import FirstDerivative, SecondDerivative
from .capsules import DTYPES, capsule
from .checks import check
from .descriptions import DESCRIPTIONS, Description

Kernel = Callable[..., Any]

_library = torch.library.Library("vis4d", "FRAGMENT")

#: Each operator's CPU kernel in the torch-free module, whether the dispatcher uses it or not.
torch_free_kernels: dict[Kernel, Kernel] = {}


def define(
    name: str,
    plain: Kernel | None = None,
    plain_backward: Kernel | None = None,
    *,
    uses_atomics: Kernel | None = None,
) -> Kernel:
    """Registers an operator and its backward operator, if any. Returns the forward operator.

    Args:
        plain, plain_backward: plain-PyTorch versions, for devices without a kernel and for second
            derivatives. Each takes the operator's inputs and returns its outputs, with None for an
            unwanted one. Without them, such devices copy their tensors to the CPU.
        uses_atomics: whether a call on a GPU adds atomically, and so is not deterministic. It
            takes the backward operator's inputs, or the operator's own if it has no backward.
    """
    description = DESCRIPTIONS[name]
    if not description.backward:
        return _Kernels(description, plain, uses_atomics).register(None)
    kernels = _Kernels(DESCRIPTIONS[description.backward], plain_backward, uses_atomics)
    backward = kernels.register(SecondDerivative(description, plain_backward))
    return _Kernels(description, plain, None).register(FirstDerivative(description, backward))


def _as_returned(outputs: Sequence[Tensor]) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs) or None


class _Kernels:
    """One operator's kernel for each of the dispatcher's keys."""

    def __init__(
        self, description: Description, plain: Kernel | None, uses_atomics: Kernel | None
    ) -> None:
        self.description, self.plain, self.uses_atomics = description, plain, uses_atomics
        _library.define(description.schema, tags=(torch.Tag.pt2_compliant_tag,))
        self.operator = getattr(torch.ops.vis4d, description.name).default
        # The first tensor to be checked never has `may_stay_on_cpu`, so it gives the call's device.
        slots = [s for s in description.inputs if description.arguments[s].kind == "tensor"]
        self.first = description.inputs.index(min(slots))

    def register(self, rule: FirstDerivative | SecondDerivative | None) -> Kernel:
        name = self.description.name
        torch_free_kernels[self.operator] = self.on_cpu
        if not libtorch.implement(self.description.schema):
            _library.impl(name, self.on_cpu, "CPU")
        if self.description.cuda:
            _library.impl(name, self.on_gpu, "CUDA")
        if self.operator._schema.is_mutable:
            _library.impl(name, self.note_writes, "ADInplaceOrView", with_keyset=True)
        _library.impl(name, self.elsewhere, "CompositeExplicitAutograd")
        torch.library.register_fake(f"vis4d::{name}", self.fake, lib=_library)
        if rule is None:
            _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
        else:
            torch.library.register_autograd(
                f"vis4d::{name}", rule.differentiate, setup_context=rule.save, lib=_library
            )
            # These devices have no views below autograd, so `elsewhere` runs at the autograd key.
            for key in ("AutogradXLA", "AutogradLazy"):
                _library.impl(name, self.elsewhere, key)
        return cast(Kernel, self.operator)

    def run(self, host: Any, inputs: Sequence[Any]) -> Any:
        outputs: list[Any] = [None] * len(self.description.outputs)

        def new_output(position: int, shape: Any, strides: Any, code: int, bits: int) -> Any:
            new = inputs[self.first].new_empty_strided(shape, strides, dtype=DTYPES[code, bits])
            outputs[position] = new
            return capsule(new)

        given = [capsule(each) if isinstance(each, Tensor) else each for each in inputs]
        _native.run(self.description.number, host, given, new_output)
        return _as_returned(outputs)

    def on_cpu(self, *inputs: Any) -> Any:
        return self.run(threads.usable_threads(), inputs)

    def on_gpu(self, *inputs: Any) -> Any:
        device = cuda.device_of(inputs)
        if device is None or (kernels := cuda.kernels_on(device)) is None:
            return self.elsewhere(*inputs)
        must_repeat = torch.are_deterministic_algorithms_enabled()
        if must_repeat and self.uses_atomics and self.uses_atomics(*inputs):
            cuda.alert_not_deterministic(self.description.name)
        try:
            return cuda.call(self.run, kernels, device, inputs)
        except RuntimeError:
            check(self.description, inputs)  # Its errors use torch's names for the devices.
            raise

    def elsewhere(self, *inputs: Any) -> Any:
        """The fallback for devices that have no kernel, and for tensors on different devices."""
        check(self.description, inputs)
        device = inputs[self.first].device
        if not self.plain:
            results = self.operator(*(a.cpu() if isinstance(a, Tensor) else a for a in inputs))
            results = [results] if isinstance(results, Tensor) else results
            return _as_returned([result.to(device) for result in results])
        pairs = zip(self.description.new_outputs(inputs), self.plain(*inputs), strict=True)
        return _as_returned([new if result is None else new.copy_(result) for new, result in pairs])

    def fake(self, *inputs: Any) -> Any:
        check(self.description, inputs)
        return _as_returned(self.description.new_outputs(inputs))

    def note_writes(self, keys: Any, *inputs: Any) -> None:
        """Lets autograd notice if it has saved a tensor that the C library has since written."""
        self.operator.redispatch(keys & torch._C._after_ADInplaceOrView_keyset, *inputs)
        for slot, tensor in self.description.tensors(self.description.values(inputs)).items():
            if self.description.arguments[slot].written and not tensor.is_inference():
                torch.autograd.graph.increment_version(tensor)
