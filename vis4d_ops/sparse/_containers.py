"""The modules that hold or end a chain of sparse layers."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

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

    def __getitem__(self, index: int) -> Any:
        return list(self)[index]

    def forward(self, input: Any) -> Any:
        for module in self._modules.values():
            assert module is not None
            if isinstance(input, SparseConvTensor) and not isinstance(module, SparseModule):
                input = input.replace_feature(module(input.features))
            else:
                input = module(input)
        return input


class ToDense(SparseModule):
    def forward(self, x: SparseConvTensor) -> Tensor:
        return x.dense()
