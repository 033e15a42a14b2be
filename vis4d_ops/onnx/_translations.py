"""What each of torch.ops.vis4d becomes in a graph, worked out from its description."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from onnx.defs import OpSchema
from onnxscript import ir
from onnxscript import opset18 as op
from onnxscript.values import Op, Opset

from vis4d_ops._runtime.descriptions import DESCRIPTIONS, Argument, Description

from . import _standard
from ._runtime import DOMAIN, DOMAIN_VERSION
from ._standard import Value, cast, constant, working_type

_STANDARD: dict[str, Any] = {"ms_deform_attn": _standard.attention, "deform_conv2d": _standard.conv}
_ATTRIBUTE_TYPES = {"enum": OpSchema.AttrType.STRING, "pair": OpSchema.AttrType.INTS}
_ANY_TYPE = [
    f"tensor({name})"
    for name in (
        *("float", "double", "float16", "bfloat16"),
        *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    )
]


def _node_builder(description: Description) -> Any:
    """The runtime checks types, so here any will do."""
    arguments, options = description.arguments, OpSchema.FormalParameterOption

    def parameters(slots: Sequence[int]) -> list[OpSchema.FormalParameter]:
        return [
            OpSchema.FormalParameter(
                each.name,
                f"T_{each.name}",
                param_option=options.Optional if each.optional else options.Single,
            )
            for each in map(arguments.__getitem__, slots)
        ]

    inputs, outputs = parameters(description.onnx_inputs), parameters(description.outputs)
    attributes = [
        OpSchema.Attribute(
            each.onnx_name, _ATTRIBUTE_TYPES.get(each.kind, OpSchema.AttrType.INT), required=False
        )
        for each in map(arguments.__getitem__, description.onnx_attributes)
    ]
    schema = OpSchema(
        description.onnx_name,
        DOMAIN,
        DOMAIN_VERSION,
        inputs=inputs,
        outputs=outputs,
        type_constraints=[(each.type_str, _ANY_TYPE, "") for each in inputs + outputs],
        attributes=attributes,
    )
    return Op(Opset(DOMAIN, DOMAIN_VERSION), description.onnx_name, schema)


def _attribute(argument: Argument, value: Any) -> Any:
    if argument.kind == "pair":
        return [*value, *value] if argument.onnx_repeats else list(value)
    return argument.choices[value] if argument.kind == "enum" else int(value)


def _translation(description: Description) -> Callable[..., Any]:
    target = DESCRIPTIONS[description.exports_as or description.name]
    arguments, build = target.arguments, _node_builder(target)
    dtypes = {arguments[slot].dtype for slot in target.outputs}

    def translate(*given: Any, **named: Any) -> Any:
        values = description.values(given)
        values |= {s: named[a.name] for s, a in arguments.items() if a.name in named}
        inputs: list[Value] = [
            constant(values[slot], ir.DataType.DOUBLE)
            if arguments[slot].kind == "float"
            else values[slot]
            for slot in target.onnx_inputs
        ]
        # In our domain, a float result has the type of the first input.
        if "widest" in dtypes:
            inputs[0] = cast(inputs[0], working_type(*target.tensors(values).values()))
        elif "same" not in dtypes and inputs[0].dtype.is_floating_point():
            inputs[0] = cast(inputs[0], working_type(inputs[0]))
        stated = [slot for slot in target.onnx_attributes if slot in target.inputs]
        attributes = {arguments[s].onnx_name: _attribute(arguments[s], values[s]) for s in stated}
        results = build(*inputs, **attributes)
        # Only a backward pass reads further outputs, so what stands in their place is pruned.
        extra = [op.Identity(inputs[0]) for _ in description.outputs[len(target.outputs) :]]
        return (results, *extra) if extra else results

    # The exporter matches a function's parameters with the operator's by name, and warns of any
    # that has no annotation.
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    names = [arguments[slot].name for slot in description.inputs]
    parameters = [inspect.Parameter(name, kind, default=None) for name in names]
    translate.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    translate.__annotations__ = dict.fromkeys([*names, "return"], Any)
    return translate


def table(custom_ops: bool) -> dict[Any, Callable[..., Any]]:
    exported = (each for each in DESCRIPTIONS.values() if each.onnx_name or each.exports_as)
    by_name = {each.name: _translation(each) for each in exported}
    by_name |= {} if custom_ops else _STANDARD
    return {getattr(torch.ops.vis4d, name).default: each for name, each in by_name.items()}
