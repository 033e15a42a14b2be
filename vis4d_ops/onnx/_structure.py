"""Records how a model's results are nested, since a graph has only a flat list of outputs.

It is stored as JSON in the model's metadata: a number for each output, in {"tuple": [...]},
{"list": [...]} and {"dict": {...}}, and null for None.
"""

import itertools
import json
from collections.abc import Sequence
from contextlib import suppress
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
    return _encode(_pytree.tree_unflatten(leaves, program.call_spec.out_spec))


def _encode(results: Any) -> Any:
    if results is None or isinstance(results, int):
        return results
    if isinstance(results, dict) and all(isinstance(key, str) for key in results):
        return {"dict": {key: _encode(each) for key, each in results.items()}}
    if isinstance(results, list):
        return {"list": [_encode(each) for each in results]}
    parts = results if isinstance(results, tuple) else _pytree.tree_leaves(results)
    return {"tuple": [_encode(each) for each in parts]}


def restore(structure: Any, outputs: Sequence[Any]) -> Any:
    if structure is None:
        return None
    if isinstance(structure, int):
        return outputs[structure]
    [(kind, parts)] = structure.items()
    if kind == "dict":
        return {key: restore(each, outputs) for key, each in parts.items()}
    return {"tuple": tuple, "list": list}[kind](restore(each, outputs) for each in parts)


def read(metadata: dict[str, str], output_count: int) -> Any:
    """The outputs stay flat for another exporter's model, or if a tool has changed them."""
    indices = list(range(output_count))
    with suppress(LookupError, ValueError, TypeError, AttributeError):
        stored = json.loads(metadata[KEY])
        leaves = _pytree.tree_leaves(restore(stored, indices))
        if [index for index in leaves if index is not None] == indices:
            return stored
    return 0 if output_count == 1 else {"tuple": indices}
