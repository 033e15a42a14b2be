"""torch.onnx.export, with our translations and dynamic sizes."""

import functools
import json
import os
import re
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, BinaryIO

import torch
from torch import Tensor
from torch.utils import _pytree

from vis4d_ops._runtime.files import replacing
from vis4d_ops._stand_ins.accelerate.patch import accelerated_export

from . import _signature, _structure

_OPSET, _FIRST_WITH_CONV, _FIRST_WITH_FLOAT64_GRID_SAMPLE = 20, 19, 20
_OLDEST_TORCH = (2, 8)


def export(
    model: Callable[..., Any] | torch.export.ExportedProgram,
    args: Any,
    path: str | os.PathLike[str] | BinaryIO,
    *,
    custom_ops: bool = False,
    **options: Any,
) -> None:
    """Writes `model`, a module or a function, as an ONNX file.

    Args:
        args: example arguments, as a tuple. Any that is not a tensor becomes a constant.
        custom_ops: export attention and convolution as our own operators. Otherwise they become
            the standard GridSample and DeformConv. The box operators are always our own.
        options: for `torch.onnx.export`. Without `dynamic_shapes` or `dynamic_axes`, batch sizes
            and numbers of boxes are dynamic wherever the model allows it.
    """
    if tuple(map(int, torch.__version__.split(".")[:2])) < _OLDEST_TORCH:
        raise RuntimeError(f"onnx.export: it takes torch 2.8 or later, got {torch.__version__}")
    if not options.get("dynamo", True):
        raise ValueError("onnx.export: the translations need dynamo=True")
    from . import _translations  # onnxscript takes seconds to import, and a Session needs none.

    args = tuple(args) if isinstance(args, (tuple, list)) else (args,)
    if not isinstance(model, (torch.nn.Module, torch.export.ExportedProgram)):
        model = _as_module(model)
    # Copy the tensors. If one were given twice, the graph would read only one of the two inputs.
    args, kwargs = _pytree.tree_map_only(Tensor, _copy, (args, options.pop("kwargs", None) or {}))
    tensors = [leaf for leaf in _pytree.tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
    positional = []
    if isinstance(model, torch.nn.Module):
        positional = _signature.positional_names(model)
        if not kwargs and 0 < len(args) <= len(positional) and isinstance(args[-1], dict):
            # torch would treat a final dict's items as keyword arguments.
            args, kwargs = args[:-1], {positional[len(args) - 1]: args[-1]}
        if not {"dynamic_shapes", "dynamic_axes"} & {*options}:
            sizes = _batches_and_box_counts(tensors)
            options["dynamic_shapes"] = sizes.dynamic_shapes(model, args, kwargs)
    translations = _translations.table(custom_ops) | options.pop("custom_translation_table", {})
    options = {"opset_version": _OPSET, "verbose": False, **options, "dynamo": True}
    options["kwargs"] = kwargs
    program = _convert(model, args, custom_translation_table=translations, **options)
    _make_names_unique(program.model, len(options.get("output_names") or ()))

    _check_opset(program.model)
    results = _structure.describe(program.exported_program)
    program.model.metadata_props[_structure.KEY] = json.dumps(results)
    if isinstance(model, torch.nn.Module):
        inputs = zip(tensors, program.model.graph.inputs, strict=False)
        names = {id(tensor): str(each.name) for tensor, each in inputs}
        signature = _signature.Signature.of(positional, args, kwargs, names)
        program.model.metadata_props[_signature.KEY] = json.dumps(signature._asdict())
    with replacing(path) if isinstance(path, str | os.PathLike) else nullcontext(path) as temporary:
        program.save(
            temporary,
            external_data=options.get("external_data", False),
            include_initializers=options.get("export_params", True),
            keep_initializers_as_inputs=options.get("keep_initializers_as_inputs", False),
        )


def _check_opset(model: Any) -> None:
    """Refuses a graph that ONNX Runtime couldn't load."""
    opset = model.opset_imports[""]
    for node in model.graph.all_nodes():
        if (node.domain, node.op_type) == ("", "DeformConv"):
            needs, least = "the standard DeformConv", _FIRST_WITH_CONV
        elif node.op_type == "GridSample" and str(node.inputs[0].dtype) == "DOUBLE":
            needs, least = "a GridSample in float64", _FIRST_WITH_FLOAT64_GRID_SAMPLE
        else:
            continue
        if opset < least:
            raise ValueError(
                f"onnx.export: {needs} needs an opset_version of {least} or later, got {opset}. "
                "With custom_ops=True, our operators work with any"
            )


def _convert(model: Any, args: Any, **options: Any) -> Any:
    try:
        with accelerated_export():
            return torch.onnx.export(model, args, **options)
    except torch.onnx.OnnxExporterError as error:
        # Whether a result is a constant is known only after tracing, and only from this message.
        if failed := re.search(r"translating node return (.*)\. See the", str(error.__cause__)):
            raise ValueError(
                "onnx.export: the results must be tensors or None, got a constant number or "
                f"string among {failed[1]}. Leave it out, or return torch.tensor(number)"
            ) from error
        raise


def _make_names_unique(model: Any, named_outputs: int) -> None:
    """torch gives the caller's names to inputs and outputs even if other values have them."""
    from onnx_ir.passes.common import NameFixPass

    inputs = {each.name: each for each in model.graph.inputs}
    for output in model.graph.outputs[:named_outputs]:
        if inputs.get(output.name, output) is not output:
            raise ValueError(
                f"onnx.export: output_names must differ from the inputs' names, got {output.name!r}"
                " for both. Change it, or pass other input_names"
            )
    NameFixPass()(model)


def _as_module(function: Callable[..., Any]) -> torch.nn.Module:
    """The module keeps the function's signature, from which the graph's inputs get their names."""

    def forward(*arguments: Any, **named: Any) -> Any:
        return function(*arguments, **named)

    module = torch.nn.Module().eval()
    module.forward = functools.update_wrapper(forward, function)
    return module


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


def _batches_and_box_counts(tensors: list[Tensor]) -> Any:
    # Scores and labels are recognised by having the same first two sizes as a batch of boxes.
    # Points have three to six columns, and boxes of nine have seven and a velocity.
    box_shapes = (3,), (4,), (5,), (6,), (7,), (9,), (10,), (8, 3)
    of_boxes = {tensor.shape[:2] for tensor in tensors if tensor.shape[2:] in box_shapes}
    sizes = torch.export.ShapesCollection()
    for tensor in tensors:
        leading = 2 if tensor.shape[:2] in of_boxes else min(tensor.dim(), 1)
        sizes[tensor] = dict.fromkeys(range(leading), torch.export.Dim.AUTO)
    return sizes
