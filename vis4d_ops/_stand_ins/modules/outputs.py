"""Many compiled functions write their result into a tensor that the caller has allocated."""

from torch import Tensor


def fill(function: str, name: str, output: Tensor, result: Tensor) -> None:
    """The originals write to flat memory, so any shape with as many elements will do."""
    if output.numel() != result.numel():
        raise RuntimeError(
            f"{function}: {name} must have shape {tuple(result.shape)}, got {tuple(output.shape)}"
        )
    output.detach().copy_(result.detach().reshape(output.shape))


def check_shape(function: str, name: str, tensor: Tensor, *sizes: int | str) -> None:
    """A letter among `sizes` matches any size."""
    pairs = zip(sizes, tensor.shape, strict=False)
    if tensor.dim() != len(sizes) or any(size not in (str(size), got) for size, got in pairs):
        expected = ", ".join(map(str, sizes))
        raise RuntimeError(
            f"{function}: {name} must have shape ({expected}), got {tuple(tensor.shape)}"
        )


def fill_start(function: str, keep: Tensor, indices: Tensor) -> int:
    """Writes the indices of the kept boxes to the start of `keep`. Returns their number."""
    if keep.dim() != 1 or len(keep) < len(indices):
        raise RuntimeError(
            f"{function}: keep must have room for {len(indices)} indices, got {tuple(keep.shape)}"
        )
    keep[: len(indices)].copy_(indices)
    return len(indices)


def check_indices(function: str, name: str, indices: Tensor, end: int) -> None:
    low, high = map(int, indices.aminmax()) if indices.numel() else (0, -1)
    if low < 0 or high >= end:
        raise RuntimeError(
            f"{function}: {name} must be at least 0 and less than {end}, "
            f"got {low if low < 0 else high}"
        )
