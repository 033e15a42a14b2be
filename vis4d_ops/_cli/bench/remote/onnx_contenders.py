"""Attention as an exported model, in ONNX Runtime through `vis4d_ops.onnx.Session`."""

from __future__ import annotations

import tempfile
from functools import partial
from pathlib import Path

from torch import Tensor

from .entries import Call

ENTRY = "onnx_attention"


def attention(custom_ops: bool, *inputs: Tensor) -> Call:
    import vis4d_ops.onnx

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "attention.onnx")
        on_cpu = [tensor.cpu() for tensor in inputs]
        vis4d_ops.onnx.export(vis4d_ops.ms_deform_attn, on_cpu, path, custom_ops=custom_ops)
        call = partial(vis4d_ops.onnx.Session(path), *inputs)
        call()  # The first call on a GPU reads the file, so it must still exist.
    return call
