"""An exported model as a module."""

import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from torch import Tensor

from . import _runtime, _structure
from ._signature import Signature
from ._tensors import TensorSpec

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


class Session(torch.nn.Module):
    """Runs an ONNX file in ONNX Runtime on torch tensors, without copying them.

    Call it as you called the exported model, or with the graph's inputs. CUDA tensors go to the
    CUDA provider. It computes no gradients.

    Args:
        threads: the number of CPU threads. The default is torch's, capped at the CPU quota.
    """

    def __init__(self, path: str | os.PathLike[str], *, threads: int | None = None) -> None:
        super().__init__()
        if threads is not None and threads < 1:
            raise ValueError(f"Session: threads must be at least 1, got {threads}")
        self.path, self.threads = Path(path).absolute(), threads
        self._on_cpu = _runtime.start(self.path, [_CPU], threads)
        self._on_gpus: dict[torch.device, tuple[Any, torch.cuda.Stream]] = {}
        self._starting = threading.Lock()
        inputs = self._on_cpu.get_inputs()
        metadata = self._on_cpu.get_modelmeta().custom_metadata_map
        self.input_names = tuple(each.name for each in inputs)
        self._signature = Signature.read(metadata, self.input_names)
        self._inputs = [TensorSpec.of(each, has_rank=bool(self._signature)) for each in inputs]
        self._outputs = [TensorSpec.of(each) for each in self._on_cpu.get_outputs()]
        self.output_names = tuple(spec.name for spec in self._outputs)
        self._results = _structure.read(metadata, len(self._outputs))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy opens the file again, as ONNX Runtime's sessions can't be copied."""
        return _reopen, (self.path, self.threads)

    def extra_repr(self) -> str:
        return f"{self.path.name}: {', '.join(self.input_names)} -> {', '.join(self.output_names)}"

    def forward(self, /, *arguments: Any, **named: Any) -> Any:
        tensors = self._match(arguments, named)
        devices = {tensor.device for tensor in tensors if tensor.device.type != "cpu"}
        if not devices:
            outputs = self._run(self._on_cpu, tensors, torch.device("cpu"))
        elif all(tensor.is_cpu for tensor in tensors):
            # Under ZeroGPU's emulation, a tensor with the device `cuda` is on the CPU.
            outputs = self._run(self._on_cpu, [t.cpu() for t in tensors], torch.device("cpu"))
            outputs = [output.to(device=next(iter(devices))) for output in outputs]
        elif len(devices) == 1 and (device := next(iter(devices))).type == "cuda":
            outputs = self._run_on_gpu(tensors, device)
        else:
            found = " and ".join(sorted(map(str, devices)))
            raise RuntimeError(f"Session: tensors must be on the CPU or on one GPU, got {found}")
        return _structure.restore(self._results, outputs)

    def _match(self, arguments: Any, named: dict[str, Any]) -> list[Tensor]:
        def refuse(problem: str) -> RuntimeError:
            return RuntimeError(
                f"Session: {problem}. The model's inputs are {', '.join(self.input_names)}; "
                "what was no tensor was fixed by the export"
            )

        pairs = self._signature.match(arguments, named) if self._signature else None
        if pairs is None:
            positional = list(_flatten(arguments))
            if len(positional) > len(self._inputs):
                raise refuse(f"got {len(positional)} arguments")
            pairs = [*zip(self.input_names, positional, strict=False), *named.items()]
        given = {}
        for name, tensor in pairs:
            if tensor is None:
                continue
            if name in given or name not in self.input_names:
                raise refuse(f"{name} is {'given twice' if name in given else 'no input'}")
            given[name] = tensor
        if missing := [name for name in self.input_names if name not in given]:
            raise refuse(f"got no {' and no '.join(missing)}")
        return [spec.prepare(given[spec.name]) for spec in self._inputs]

    def _run(self, session: Any, tensors: list[Tensor], device: torch.device) -> list[Tensor]:
        binding = session.io_binding()
        try:
            for spec, tensor in zip(self._inputs, tensors, strict=True):
                spec.bind(binding, tensor)
            for spec in self._outputs:
                # ONNX Runtime allocates the outputs, as their sizes are known only after the run.
                binding.bind_output(spec.name, device.type, device.index or 0)
            session.run_with_iobinding(binding)
        except Exception as error:  # ONNX Runtime's exceptions have no common base class.
            raise RuntimeError(f"Session: {self.path.name} failed: {error}") from None
        values = zip(self._outputs, binding.get_outputs(), strict=True)
        return [_unshared(spec.view(value, device), tensors) for spec, value in values]

    def _run_on_gpu(self, tensors: list[Tensor], device: torch.device) -> list[Tensor]:
        session, stream = self._session_on(device)
        current = torch.cuda.current_stream(device)
        # The inputs must be ready before they are bound: ONNX Runtime at once copies those that a
        # CPU operator reads, and not always on our stream.
        current.synchronize()
        outputs = self._run(session, tensors, device)
        current.wait_stream(stream)
        return outputs

    def _session_on(self, device: torch.device) -> tuple[Any, torch.cuda.Stream]:
        with self._starting:
            if device not in self._on_gpus:
                _require_cuda(onnxruntime.get_available_providers())
                stream = torch.cuda.Stream(device)
                settings = {
                    "device_id": device.index,
                    "user_compute_stream": str(stream.cuda_stream),
                    "use_tf32": int(_allows_tf32()),
                }
                session = _runtime.start(self.path, [(_CUDA, settings), _CPU], self.threads)
                _require_cuda(session.get_providers())
                self._on_gpus[device] = session, stream
            return self._on_gpus[device]


def _reopen(path: Path, threads: int | None) -> Session:
    return Session(path, threads=threads)


def _allows_tf32() -> bool:
    matmul = torch.backends.cuda.matmul
    # From torch 2.9 on, reading `allow_tf32` raises if the program has used the newer setting.
    # `fp32_precision` reflects both settings.
    if torch.__version__ >= "2.9":
        return bool(matmul.fp32_precision == "tf32")
    return bool(matmul.allow_tf32)


def _require_cuda(providers: list[str]) -> None:
    if _CUDA not in providers:
        raise RuntimeError(
            f"Session: CUDA tensors need ONNX Runtime's {_CUDA}, and it has only "
            f"{', '.join(providers)}. Install an onnxruntime-gpu for this CUDA in place of "
            "onnxruntime, or pass CPU tensors"
        )


def _flatten(arguments: Any) -> Iterator[Any]:
    """Flattens tuples and lists as the export does. A dict's order may have changed since then."""
    for argument in arguments:
        if isinstance(argument, (tuple, list)):
            yield from _flatten(argument)
        elif argument is not None:
            yield argument


def _unshared(output: Tensor, inputs: list[Tensor]) -> Tensor:
    """Copies an output that is one of the inputs, so that writing to it can't change the input."""
    passed_on = any(output.data_ptr() == tensor.data_ptr() for tensor in inputs)
    return output.clone() if passed_on else output
