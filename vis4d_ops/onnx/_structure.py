"""The nesting of a model's results, which a graph's flat list of outputs loses.

It is stored as JSON in the model's metadata: a number for each output, in {"tuple": [...]},
{"list": [...]} and {"dict": {...}}, and null for None.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils import _pytree

KEY = "vis4d.results"


def describe(program: torch.export.ExportedProgram) -> Any:
    counter = itertools.count()
    leaves = [
        None if getattr(each.arg, "value", 0) is None else next(counter)
        for each in program.graph_signature.output_specs
        if each.kind.name == "USER_OUTPUT"
    ]
    return _skeleton(_pytree.tree_unflatten(leaves, program.call_spec.out_spec))


def _skeleton(results: Any) -> Any:
    if results is None or isinstance(results, int):
        return results
    if isinstance(results, dict) and all(isinstance(key, str) for key in results):
        return {"dict": {key: _skeleton(each) for key, each in results.items()}}
    if isinstance(results, list):
        return {"list": [_skeleton(each) for each in results]}
    parts = results if isinstance(results, tuple) else _pytree.tree_leaves(results)
    return {"tuple": [_skeleton(each) for each in parts]}


def restore(skeleton: Any, outputs: Sequence[Any]) -> Any:
    if skeleton is None:
        return None
    if isinstance(skeleton, int):
        return outputs[skeleton]
    [(kind, parts)] = skeleton.items()
    if kind == "dict":
        return {key: restore(each, outputs) for key, each in parts.items()}
    return {"tuple": tuple, "list": list}[kind](restore(each, outputs) for each in parts)


def places(skeleton: Any) -> list[int]:
    """The outputs that it names, in order."""
    indices = _pytree.tree_leaves(restore(skeleton, range(2**31)))
    return [index for index in indices if index is not None]
