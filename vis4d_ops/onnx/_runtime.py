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
    """A forked child must never free a session, or it waits for threads that it doesn't have."""
    for session in _sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_sessions)


def library_path() -> str:
    """The path of our operators' library, for `SessionOptions.register_custom_ops_library`."""
    path = shared_libraries.library_path("_onnxruntime_ops")
    if not path.exists():
        raise RuntimeError(
            f"the operators for ONNX Runtime are missing: there is no {path}. To build them, run "
            "`pip install --force-reinstall --no-deps .` in a clone of vis4d-ops"
        )
    return str(path)


def read(path: Path) -> onnx.ModelProto:
    """Loads and checks a model, without the weights that are stored in other files."""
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
            return _start(path, model, providers, threads)
        except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
            if not _use_our_convolution(model.graph):
                raise
            if all(opset.domain != DOMAIN for opset in model.opset_import):
                model.opset_import.add(domain=DOMAIN, version=DOMAIN_VERSION)
            return _start(path, model, providers, threads, edited=True)
    except Exception as error:  # ONNX Runtime's exceptions have no common base class.
        raise RuntimeError(f"Session: {path} doesn't load: {error}") from None


def _start(
    path: Path, model: Any, providers: list[Any], threads: int | None, edited: bool = False
) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or usable_threads()
    options.log_severity_level = 4  # Errors are raised, and need not be printed too.
    # Threads that keep spinning after a run would take the cores from torch's threads.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    source = model.SerializeToString() if edited else os.fspath(path)
    if edited:
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, os.fspath(path.parent))
    if any(opset.domain == DOMAIN for opset in model.opset_import):
        options.register_custom_ops_library(library_path())
    # ONNX Runtime's fallback would silently move the model to the CPU.
    session = onnxruntime.InferenceSession(source, options, providers, enable_fallback=0)
    session.disable_fallback()
    _sessions.add(session)
    return session


def _use_our_convolution(graph: onnx.GraphProto) -> int:
    """Moves DeformConv nodes to our domain, for a runtime that lacks them. Returns how many."""
    moved = 0
    for node in graph.node:
        if (node.domain, node.op_type) == ("", "DeformConv"):
            node.domain = DOMAIN  # Our operator has the same inputs and attributes.
            moved += 1
        moved += sum(_use_our_convolution(each.g) for each in node.attribute if each.HasField("g"))
    return moved
