"""Opens a model in ONNX Runtime, with our operators."""

import ctypes
import os
import weakref
from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from vis4d_ops._runtime import shared_libraries
from vis4d_ops._runtime.threads import usable_threads

DOMAIN, DOMAIN_VERSION = "vis4d", 1

_sessions: weakref.WeakSet[Any] = weakref.WeakSet()


def _keep_sessions() -> None:
    """To end one, a forked child would wait for threads that only its parent has."""
    for session in _sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_sessions)


def library_path() -> str:
    """Of the custom operators, for `SessionOptions.register_custom_ops_library`."""
    path = shared_libraries.library_path("_onnxruntime_ops")
    if not path.exists():
        raise RuntimeError(
            f"the operators for ONNX Runtime are missing: there is no {path}. To build them, run "
            "`pip install --force-reinstall --no-deps .` in a clone of vis4d-ops"
        )
    return str(path)


def read(path: Path) -> onnx.ModelProto:
    """Weights that lie in another file are left there."""
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError:
        raise
    except Exception as error:
        raise RuntimeError(f"Session: {path} is damaged, or no ONNX model: {error}") from None
    if not (model.graph.output and model.opset_import):
        raise RuntimeError(f"Session: {path} is damaged, or no ONNX model: it has no whole graph")
    for opset in model.opset_import:
        if opset.domain == DOMAIN and opset.version > DOMAIN_VERSION:
            raise RuntimeError(
                f"Session: {path} needs version {opset.version} of the domain {DOMAIN}, and this "
                f"release has {DOMAIN_VERSION}. Upgrade vis4d-ops"
            )
    return model


def start(path: Path, providers: list[Any], threads: int | None) -> Any:
    model = read(path)
    try:
        try:
            return _start(os.fspath(path), model, path.parent, providers, threads)
        except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
            if not _claim_convolutions(model):
                raise
            return _start(model.SerializeToString(), model, path.parent, providers, threads)
    except Exception as error:  # ONNX Runtime's have no common base.
        raise RuntimeError(f"Session: {path} doesn't load: {error}") from None


def _start(
    source: str | bytes,
    model: onnx.ModelProto,
    folder: Path,
    providers: list[Any],
    threads: int | None,
) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or usable_threads()
    options.log_severity_level = 4  # Errors are raised, and need not be printed too.
    # Threads that spin on after a run would take the cores from torch's.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if isinstance(source, bytes):
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, os.fspath(folder))
    if any(opset.domain == DOMAIN for opset in model.opset_import):
        options.register_custom_ops_library(library_path())
    # The fallback would move to the CPU without a word.
    session = onnxruntime.InferenceSession(source, options, providers, enable_fallback=0)
    session.disable_fallback()
    _sessions.add(session)
    return session


def _claim_convolutions(model: onnx.ModelProto) -> bool:
    """For a runtime without the standard DeformConv. Ours has the same inputs and attributes."""

    def claim(graph: onnx.GraphProto) -> int:
        claimed = 0
        for node in graph.node:
            if (node.domain, node.op_type) == ("", "DeformConv"):
                node.domain = DOMAIN
                claimed += 1
            claimed += sum(claim(each.g) for each in node.attribute if each.HasField("g"))
        return claimed

    if not claim(model.graph):
        return False
    if all(opset.domain != DOMAIN for opset in model.opset_import):
        model.opset_import.add(domain=DOMAIN, version=DOMAIN_VERSION)
    return True
