"""Registers a described operator as torch.ops.vis4d.<name>, for every device."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from vis4d_ops import _native

from . import cuda, first_use, libtorch, threads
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
    check_on_gpu: Kernel | None = None,
) -> Kernel:
    """Registers an operator and its backward operator, if any. Returns the forward operator.

    Args:
        plain, plain_backward: plain-PyTorch versions, for devices without a kernel and for second
            derivatives. Each takes the operator's inputs and returns its outputs, with None for an
            unwanted one. Without them, such devices copy their tensors to the CPU.
        uses_atomics: whether a call on a GPU adds atomically, and so is not deterministic. It
            takes the backward operator's inputs, or the operator's own if it has no backward.
        check_on_gpu: makes the checks that need data from the GPU, before either operator's CUDA
            kernel runs. It takes the GPU's index and the inputs.
    """
    description = DESCRIPTIONS[name]
    if not description.backward:
        return _Kernels(description, plain, uses_atomics, check_on_gpu).register(None)
    kernels = _Kernels(
        DESCRIPTIONS[description.backward], plain_backward, uses_atomics, check_on_gpu
    )
    backward = kernels.register(SecondDerivative(description, plain_backward))
    kernels = _Kernels(description, plain, None, check_on_gpu)
    return kernels.register(FirstDerivative(description, backward))


def _as_returned(outputs: Sequence[Tensor]) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs) or None


class _Kernels:
    """One operator's kernel for each of the dispatcher's keys."""

    def __init__(
        self,
        description: Description,
        plain: Kernel | None,
        uses_atomics: Kernel | None,
        check_on_gpu: Kernel | None,
    ) -> None:
        self.description, self.plain, self.uses_atomics = description, plain, uses_atomics
        self.check_on_gpu = check_on_gpu
        _library.define(description.schema, tags=(torch.Tag.pt2_compliant_tag,))
        self.operator = getattr(torch.ops.vis4d, description.name).default
        # A call that fails in the extension is repeated, which would add to an input twice.
        adds_in_place = uses_atomics and not description.outputs
        uses_extension = description.cuda and not adds_in_place
        self.extension_on_gpu = (
            libtorch.define_for_gpu(description.schema) if uses_extension else None
        )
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
        """Chooses between the CUDA kernel and the fallbacks."""
        if torch.compiler.is_dynamo_compiling():
            # If an operator is left out of a compiled graph, Dynamo would trace its kernel instead.
            return torch.compiler.disable(self.on_gpu)(*inputs)
        first = inputs[self.first]
        index = None if first is None else cuda.index_of(first)
        if index is None:
            return self.elsewhere(*inputs)
        if self.must_avoid_atomics(inputs):
            return self.through_cpu(inputs)
        gpu = cuda.open_gpu(index)
        if gpu is None or not first_use.allows(self.description, index, first.dtype):
            return self.elsewhere(*inputs)
        if self.check_on_gpu:
            self.check_on_gpu(index, *inputs)
        try:
            if torch.cuda.current_device() == index:
                return self.launch(gpu, inputs)
            # Otherwise the library would restore the current device, and create a context on it.
            with torch.cuda.device(index):
                return self.launch(gpu, inputs)
        except RuntimeError:
            check(self.description, inputs)  # Its errors use torch's names for the devices.
            raise

    def must_avoid_atomics(self, inputs: Sequence[Any]) -> bool:
        if not (self.uses_atomics and torch.are_deterministic_algorithms_enabled()):
            return False
        if first_use.is_checking() or not self.uses_atomics(*inputs):
            return False
        # Training frameworks set warn_only by default, and their users expect the GPU's speed.
        if torch.is_deterministic_algorithms_warn_only_enabled():
            cuda.warn_of_atomics(self.description.name)
            return False
        return True

    def launch(self, gpu: cuda.Gpu, inputs: Sequence[Any]) -> Any:
        kernels, index, float16, bfloat16 = gpu
        float16 = float16 and not cuda.sums_in_float16()
        host = kernels, index, cuda.current_stream(index), float16, bfloat16
        if self.extension_on_gpu:
            try:
                return self.extension_on_gpu(*host, *inputs)
            except RuntimeError as error:
                # The extension loses torch's own exception, such as the OutOfMemoryError that
                # programs catch. Repeating the call from Python recovers it.
                if "out of memory" not in str(error) and "product failed" not in str(error):
                    raise
        return cuda.call_from_python(self.run, host, inputs[self.first].device, inputs)

    def elsewhere(self, *inputs: Any) -> Any:
        """The fallback for devices that have no kernel, and for tensors on different devices."""
        if not self.plain:
            return self.through_cpu(inputs)
        check(self.description, inputs)
        pairs = zip(self.description.new_outputs(inputs), self.plain(*inputs), strict=True)
        return _as_returned([new if result is None else new.copy_(result) for new, result in pairs])

    def through_cpu(self, inputs: Sequence[Any]) -> Any:
        check(self.description, inputs)
        copies = [each.cpu() if isinstance(each, Tensor) else each for each in inputs]
        results = self.operator(*copies)
        for slot, given, copy in zip(self.description.inputs, inputs, copies, strict=False):
            if given is not None and self.description.arguments[slot].written:
                given.detach().copy_(copy)
        results = [results] if isinstance(results, Tensor) else results or []
        return _as_returned([result.to(inputs[self.first].device) for result in results])

    def fake(self, *inputs: Any) -> Any:
        check(self.description, inputs)
        return _as_returned(self.description.new_outputs(inputs))

    def note_writes(self, keys: Any, *inputs: Any) -> None:
        """Lets autograd notice if it has saved a tensor that the C library has since written."""
        self.operator.redispatch(keys & torch._C._after_ADInplaceOrView_keyset, *inputs)
        for slot, tensor in self.description.tensors(self.description.values(inputs)).items():
            if self.description.arguments[slot].written and not tensor.is_inference():
                torch.autograd.graph.increment_version(tensor)
