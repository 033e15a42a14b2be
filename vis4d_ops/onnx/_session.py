"""An exported model as a module."""

import json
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
from ._tensors import Port

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


class Session(torch.nn.Module):
    """Runs an ONNX file in ONNX Runtime, on torch tensors where they lie. For inference only.

    Call it as the model, or with the graph's inputs. CUDA tensors go to the CUDA provider.

    Args:
        threads: on the CPU. By default as many as torch has now, within the CPU quota.
    """

    def __init__(self, path: str | os.PathLike[str], *, threads: int | None = None) -> None:
        super().__init__()
        if threads is not None and threads < 1:
            raise ValueError(f"Session: threads must be at least 1, got {threads}")
        self.path, self.threads = Path(path).absolute(), threads
        self._on_cpu = _runtime.start(self.path, [_CPU], threads)
        self._on_gpus: dict[torch.device, tuple[Any, torch.cuda.Stream]] = {}
        self._starting = threading.Lock()
        inputs, metadata = self._on_cpu.get_inputs(), self._on_cpu.get_modelmeta()
        self.input_names = tuple(each.name for each in inputs)
        self._signature = Signature.read(metadata.custom_metadata_map, self.input_names)
        self._inputs = [Port.of(each, has_rank=self._signature is not None) for each in inputs]
        self._outputs = [Port.of(each) for each in self._on_cpu.get_outputs()]
        self.output_names = tuple(port.name for port in self._outputs)
        self._results = self._read_structure()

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

    def _read_structure(self) -> Any:
        """Flat for another exporter's model, and for one whose outputs a tool has changed."""
        places = list(range(len(self._outputs)))
        try:
            stored = json.loads(self._on_cpu.get_modelmeta().custom_metadata_map[_structure.KEY])
            if _structure.places(stored) == places:
                return stored
        except (LookupError, ValueError, TypeError, AttributeError):
            pass
        return 0 if places == [0] else {"tuple": places}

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
        return [port.fit(given[port.name]) for port in self._inputs]

    def _run(self, session: Any, tensors: list[Tensor], device: torch.device) -> list[Tensor]:
        binding = session.io_binding()
        try:
            for port, tensor in zip(self._inputs, tensors, strict=True):
                port.bind(binding, tensor)
            for port in self._outputs:
                # With no memory of ours, as only the run can tell an output's size.
                binding.bind_output(port.name, device.type, device.index or 0)
            session.run_with_iobinding(binding)
        except Exception as error:  # ONNX Runtime's have no common base.
            raise RuntimeError(f"Session: {self.path.name} failed: {error}") from None
        values = zip(self._outputs, binding.get_outputs(), strict=True)
        return [_unshared(port.view(value, device), tensors) for port, value in values]

    def _run_on_gpu(self, tensors: list[Tensor], device: torch.device) -> list[Tensor]:
        session, stream = self._session_on(device)
        current = torch.cuda.current_stream(device)
        # Binding copies an input that a CPU operator reads at once, and not always on our stream.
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
    # That one reflects both.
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
    """As the export does. Not dicts, whose order may not be the example's."""
    for argument in arguments:
        if isinstance(argument, (tuple, list)):
            yield from _flatten(argument)
        elif argument is not None:
            yield argument


def _unshared(output: Tensor, inputs: list[Tensor]) -> Tensor:
    """A graph may hand an input back, which writing to the result must not reach."""
    passed_on = any(output.data_ptr() == tensor.data_ptr() for tensor in inputs)
    return output.clone() if passed_on else output
