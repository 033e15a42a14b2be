"""A worker process. Each request and reply is a line of JSON, and arrays go through files."""

from __future__ import annotations

import gc
import json
import os
import sys
import time
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from . import measure
from .contenders import LOADERS, Contender
from .entries import Call, Untimed


def _as_array(tensor: torch.Tensor) -> Any:
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy().ravel()


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".strip().splitlines()[0]


class Worker:
    def __init__(self) -> None:
        self.contenders: dict[str, Contender | Exception] = {}
        self.calls: list[Call] = []
        self.device = torch.device("cpu")

    def preload(self, names: list[str], backward: bool) -> dict[str, Any]:
        for name in names:
            with suppress(Exception):
                self._load(name)
        if backward:
            # Autograd imports SymPy when it is first given an output's gradient, so do that now.
            leaf = torch.ones(1, requires_grad=True)
            torch.autograd.grad(leaf * 2, leaf, torch.ones(1))
        return {}

    def find(self, name: str, threads: int) -> dict[str, Any]:
        contender = self._load(name)
        torch.set_num_threads(threads)
        return {
            "version": str(contender.version),
            "torch": str(torch.__version__),
            "operators": list(contender.operators),
        }

    def run(
        self,
        name: str,
        entry: str,
        inputs: str,
        outputs: str,
        device: str,
        dtype: str,
        once_beyond: float | None = None,
    ) -> dict[str, Any]:
        """Makes the calls of a case, saves their results and keeps them ready for timing.

        Calls that take over `once_beyond` seconds are made only once, and the reply has that time.
        """
        self.device = torch.device(device)
        contender = self._load(name)
        prepare = contender.operators[entry]

        def placed(argument: Any) -> Any:
            if not isinstance(argument, torch.Tensor):
                return argument
            cast = getattr(torch, dtype) if argument.is_floating_point() else argument.dtype
            return argument.to(self.device, cast)

        self.calls = []  # Frees the last case before this one is loaded.
        self.calls = [prepare(*map(placed, call)) for call in torch.load(inputs, weights_only=True)]

        def timed() -> tuple[list[Any], float]:
            start = time.perf_counter()
            return self._call_all(), time.perf_counter() - start

        def measured() -> tuple[Any, int | None]:
            contender.free_cache()
            return measure.with_peak_memory(timed, self.device)

        modules = len(sys.modules)
        (results, seconds), peak = measured()
        # If the call imported a module, its time says little about later calls.
        enough = once_beyond is not None and seconds > once_beyond and len(sys.modules) == modules
        if seconds < 1 and not enough:
            # Measure the memory again, without the one-time setup of a first call.
            peak = measured()[1]
        results = [r.converted() if isinstance(r, Untimed) else r for r in results]
        columns = zip(*(r if isinstance(r, tuple) else (r,) for r in results))
        np.savez(outputs, *(np.concatenate([_as_array(t) for t in column]) for column in columns))
        return {"peak_bytes": peak, "only_call_seconds": seconds if enough else None}

    def time(self, seconds: float, quick: bool) -> dict[str, Any]:
        return {"samples": measure.sample_times(self._call_all, self.device, seconds, quick)}

    def pair_by_pair(self, name: str, entry: str, inputs: str, device: str) -> dict[str, Any]:
        """Each pair's IoU or error message. Separate calls keep one refusal from losing all."""
        prepare = self._load(name).operators[entry]

        def answer(box1: torch.Tensor, box2: torch.Tensor) -> float | str:
            try:
                return float(prepare(box1[None].to(device), box2[None].to(device))())
            except Exception as error:
                return _describe(error)

        return {"answers": list(map(answer, *torch.load(inputs, weights_only=True)))}

    def reply(self, request: str) -> str:
        method, arguments = json.loads(request)
        try:
            return json.dumps(getattr(self, method)(**arguments))
        except Exception as error:
            return json.dumps({"error": _describe(error)})

    def _load(self, name: str) -> Contender:
        """Remembers failures too, since repeating a half-finished import gives other errors."""
        if name not in self.contenders:
            try:
                self.contenders[name] = LOADERS[name]()
            except Exception as error:
                self.contenders[name] = error
        if isinstance(loaded := self.contenders[name], Exception):
            raise loaded
        return loaded

    def _call_all(self) -> list[Any]:
        return [call() for call in self.calls]


def forbid_tf32() -> None:
    """With TF32, conv2d on a GPU would use 10 bits, and be no fair baseline for float32."""
    cudnn: Any = torch.backends.cudnn
    # Before torch 2.9 this is the only setting. Later releases still read it, as in
    # `torch.export`, and raise if it disagrees with either of the two below.
    cudnn.allow_tf32 = False
    if hasattr(cudnn, "conv"):
        # The old setting leaves these to inherit from `torch.backends.fp32_precision`.
        cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"


def serve() -> None:
    # Peers may print, even from C. Send that to standard error, apart from the replies.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    forbid_tf32()
    worker = Worker()
    for line in sys.stdin:
        print(worker.reply(line), file=replies)
        if not gc.isenabled():
            gc.freeze()  # The imported objects stay alive, so the collector can skip them.
            gc.enable()
