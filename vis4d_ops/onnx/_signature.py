"""Records how the model was called, since a graph has only a flat list of inputs."""

import dataclasses
import inspect
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

KEY = "vis4d.arguments"


class Signature(NamedTuple):
    """Stored as JSON in the model's metadata. A path locates an argument, as in "levels[0]"."""

    positional: list[str]
    #: The graph's inputs, by path.
    inputs: dict[str, str]
    #: The repr of each argument that was not a tensor, by path.
    constants: dict[str, str]

    @classmethod
    def of(
        cls, positional: list[str], args: Any, kwargs: dict[str, Any], names: dict[int, str]
    ) -> "Signature":
        """`names` has the graph's name for each tensor's id."""
        leaves = list(_arguments(positional, args, kwargs))
        inputs = {path: names[id(leaf)] for path, leaf in leaves if id(leaf) in names}
        constants = {path: repr(leaf) for path, leaf in leaves if path not in inputs}
        return cls(positional, inputs, constants)

    @classmethod
    def read(cls, metadata: dict[str, str], names: Sequence[str]) -> "Signature | None":
        """None for another exporter's model, and for one whose inputs a tool has changed."""
        try:
            stored = cls(**json.loads(metadata[KEY]))
            return stored if sorted(stored.inputs.values()) == sorted(names) else None
        except (LookupError, ValueError, TypeError, AttributeError):
            return None

    def match(self, args: Any, kwargs: dict[str, Any]) -> list[tuple[str, Any]] | None:
        """Pairs the graph's names with the call's tensors. None if the call is already flat."""
        leaves = list(_arguments(self.positional, args, kwargs))
        flat = all(isinstance(each, Tensor) for each in (*args, *kwargs.values()))
        if flat and (
            kwargs.keys() == set(self.inputs.values())
            or any(path not in self.inputs for path, _ in leaves)
        ):
            return None
        for path, leaf in leaves:
            given = "a tensor" if isinstance(leaf, Tensor) else repr(leaf)
            if self.constants.get(path, given) != given:
                raise RuntimeError(
                    f"Session: the export fixed {path} as {self.constants[path]}, got {given}"
                )
        return [
            (self.inputs.get(path, path), leaf)
            for path, leaf in leaves
            if path not in self.constants
        ]


def positional_names(model: torch.nn.Module) -> list[str]:
    parameters = inspect.signature(model.forward).parameters.values()
    return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]


def _arguments(names: list[str], args: Any, kwargs: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for place, argument in enumerate(args):
        yield from _leaves(names[place] if place < len(names) else f"argument {place}", argument)
    for name, argument in kwargs.items():
        yield from _leaves(name, argument)


def _leaves(path: str, tree: Any) -> Iterator[tuple[str, Any]]:
    if dataclasses.is_dataclass(tree):
        tree = {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    if isinstance(tree, (tuple, list)):
        tree = dict(enumerate(tree))
    if isinstance(tree, Mapping):
        for key, part in tree.items():
            yield from _leaves(f"{path}[{key!r}]", part)
    else:
        yield path, tree
