"""The modules that hold or end a chain of sparse layers."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ._tensor import SparseConvTensor


class SparseModule(nn.Module):
    """In a `SparseSequential`, a subclass gets the whole sparse tensor, not just its features."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name


class SparseSequential(SparseModule):
    """Runs modules in turn. An ordinary one, such as `BatchNorm1d`, is applied to the features.

    It takes the modules by position, by keyword, or as one `OrderedDict`.
    """

    def __init__(self, *args: Any, **kwargs: nn.Module) -> None:
        super().__init__()
        is_named = len(args) == 1 and isinstance(args[0], OrderedDict)
        for name, module in (*(args[0].items() if is_named else enumerate(args)), *kwargs.items()):
            self.add(module, str(name))

    def add(self, module: nn.Module, name: str | None = None) -> None:
        name = str(len(self)) if name is None else name
        if name in self._modules:
            raise ValueError(f"SparseSequential: there is a module named {name!r} already")
        self.add_module(name, module)

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return SparseSequential(OrderedDict(list(self._modules.items())[index]))
        return list(self)[index]

    def forward(self, input: Any) -> Any:
        for module in self._modules.values():
            assert module is not None
            if isinstance(input, SparseConvTensor) and not isinstance(module, SparseModule):
                if isinstance(module, nn.BatchNorm1d) and torch.compiler.is_compiling():
                    _assume_some_rows(input.features)
                input = input.replace_feature(module(input.features))
            else:
                input = module(input)
        return input


def _assume_some_rows(features: Tensor) -> None:
    """Batch normalization branches on an empty input, which a graph can't, so the graph checks."""
    # Imported late, because it takes most of a second.
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    if not statically_known_true(features.shape[0] == 0):
        torch._check(features.shape[0] > 0)


class ToDense(SparseModule):
    def forward(self, x: SparseConvTensor) -> Tensor:
        return x.dense()
