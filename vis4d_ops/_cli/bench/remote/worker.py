"""Answers the benchmark's requests, a line of JSON each way. Arrays travel in files."""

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
from .contenders import LOADERS, Call, Contender


def _as_array(tensor: torch.Tensor) -> Any:
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy().ravel()


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".strip().splitlines()[0]


class Worker:
    def __init__(self) -> None:
        self.contenders: dict[str, Contender] = {}
        self.failures: dict[str, Exception] = {}
        self.calls: list[Call] = []
        self.device = torch.device("cpu")

    def preload(self, names: list[str], backward: bool) -> dict[str, Any]:
        for name in names:
            with suppress(Exception):
                self._load(name)
        if backward:
            # The first call of autograd with a gradient to check imports SymPy.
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

        If they take more than `once_beyond` seconds, they are made once, and that time is given.
        """
        self.device = torch.device(device)
        contender = self.contenders[name]
        prepare = contender.operators[entry]

        def placed(argument: Any) -> Any:
            if not isinstance(argument, torch.Tensor):
                return argument
            cast = getattr(torch, dtype) if argument.is_floating_point() else argument.dtype
            return argument.to(self.device, cast)

        self.calls = []
        self.calls = [prepare(*map(placed, call)) for call in torch.load(inputs, weights_only=True)]

        def timed() -> tuple[list[Any], float]:
            start = time.perf_counter()
            return self._call_all(), time.perf_counter() - start

        def measured() -> tuple[Any, int | None]:
            contender.forget()
            return measure.with_peak_memory(timed, self.device)

        modules = len(sys.modules)
        (results, seconds), peak = measured()
        # A call that has imported something says little about the next.
        enough = once_beyond is not None and seconds > once_beyond and len(sys.modules) == modules
        if seconds < 1 and not enough:
            # Again, without what a first call loads and starts once and for all.
            peak = measured()[1]
        columns = zip(*(r if isinstance(r, tuple) else (r,) for r in results))
        np.savez(outputs, *(np.concatenate([_as_array(t) for t in column]) for column in columns))
        return {"peak_bytes": peak, "only_call_seconds": seconds if enough else None}

    def time(self, seconds: float, patience: float) -> dict[str, Any]:
        return {"samples": measure.sample_times(self._call_all, self.device, seconds, patience)}

    def pair_by_pair(self, name: str, entry: str, inputs: str, device: str) -> dict[str, Any]:
        """Each pair's IoU, or why it was refused. In one call, a refusal would cost them all."""
        prepare = self.contenders[name].operators[entry]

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
        """Once, since an import that has failed halfway gives other errors when it is repeated."""
        if name in self.failures:
            raise self.failures[name]
        if name not in self.contenders:
            try:
                self.contenders[name] = LOADERS[name]()
            except Exception as error:
                self.failures[name] = error
                raise
        return self.contenders[name]

    def _call_all(self) -> list[Any]:
        return [call() for call in self.calls]


def forbid_tf32() -> None:
    """conv2d would drop to 10 bits on a GPU, and no longer be the yardstick for float32."""
    cudnn: Any = torch.backends.cudnn
    # Before torch 2.9 this is the only setting. Later releases still read it, as in
    # `torch.export`, and raise if it disagrees with either of the two below.
    cudnn.allow_tf32 = False
    if hasattr(cudnn, "conv"):
        # The old setting leaves these to inherit from `torch.backends.fp32_precision`.
        cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"


def serve() -> None:
    # Peers print, from C too. That must not land among the replies.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    forbid_tf32()
    worker = Worker()
    for line in sys.stdin:
        print(worker.reply(line), file=replies)
        if not gc.isenabled():
            gc.freeze()  # What the imports have made stays, so it need never be searched.
            gc.enable()
