"""Attention and convolution in standard operators, which any runtime can have."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnxscript import ir
from onnxscript import opset18 as op
from onnxscript import opset19 as op19

#: A value of the graph that is being built.
Value = Any

_SINGLE, _DOUBLE, _INDEX = ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.INT64


def working_type(*values: Value | None) -> ir.DataType:
    return _DOUBLE if any(v is not None and v.dtype == _DOUBLE for v in values) else _SINGLE


def cast(value: Value, dtype: ir.DataType) -> Value:
    return value if value is None or value.dtype == dtype else op.Cast(value, to=dtype)


def constant(number: float, dtype: ir.DataType) -> Value:
    return op.Constant(value=ir.tensor(np.array(number, dtype.numpy())))


def _fixed_size(value: Value, axis: int, what: str) -> int:
    size = value.shape[axis]
    if not isinstance(size, int):
        raise ValueError(
            f"with standard operators, {what} must be fixed. Leave that dimension out of "
            "dynamic_shapes, or pass custom_ops=True"
        )
    return size


def _bounded(positions: Value, far: float, dtype: ir.DataType) -> Value:
    """Runtimes differ on NaN and huge positions, so move those to -far, where a sample is 0."""
    near = op.Less(op.Abs(positions), constant(far, dtype))
    return op.Where(near, positions, constant(-far, dtype))


def _size(value: Value, axis: int) -> Value:
    return op.Shape(value, start=axis, end=axis + 1)


def _reshape(value: Value, *sizes: Value) -> Value:
    return op.Reshape(value, op.Concat(*sizes, axis=0), allowzero=1)


def _level_table(table: Value, shape: list[int], refused: int) -> Value:
    """A wrong number of levels fails here. Negative entries become `refused`, to fail later."""
    table = op.Reshape(op.Cast(table, to=_INDEX), shape)
    return op.Where(op.Less(table, constant(0, _INDEX)), constant(refused, _INDEX), table)


def attention(
    value: Value, shapes: Value, starts: Value, locations: Value, weights: Value
) -> Value:
    """A GridSample for each level, with the heads of all images as its batch."""
    levels = _fixed_size(locations, 3, "attention's number of levels")
    dtype = working_type(value, locations, weights)
    batch, heads, channels = (_size(value, axis) for axis in (0, 2, 3))
    queries, points = _size(locations, 1), _size(locations, 4)
    maps = op.Mul(batch, heads)
    one, two = op.Constant(value_ints=[1]), op.Constant(value_ints=[2])

    pixels = op.Transpose(cast(value, dtype), perm=[0, 2, 3, 1])
    grids = op.Sub(op.Mul(cast(locations, dtype), constant(2, dtype)), constant(1, dtype))
    grids = op.Transpose(_bounded(grids, 4, dtype), perm=[3, 0, 2, 1, 4, 5])
    factors = op.Transpose(cast(weights, dtype), perm=[3, 0, 2, 1, 4])

    shapes = _level_table(shapes, [levels, 2], refused=-2)
    starts = None if starts is None else _level_table(starts, [levels], refused=2**62)
    total = op.Expand(constant(0, dtype), op.Concat(maps, channels, queries, points, axis=0))
    end = op.Constant(value_ints=[0])
    for level in range(levels):
        index = op.Constant(value_int=level)
        sides = op.Gather(shapes, index)
        start = end if starts is None else op.Gather(starts, [level])
        end = op.Add(start, op.ReduceProd(sides))
        samples = op.GridSample(
            _reshape(op.Slice(pixels, start, end, [3]), maps, channels, sides),
            _reshape(op.Gather(grids, index), maps, queries, points, two),
            mode=None,  # The default is bilinear in every opset, but under different names.
        )
        factor = _reshape(op.Gather(factors, index), maps, one, queries, points)
        total = op.Mul(samples, factor) if level == 0 else op.Add(total, op.Mul(samples, factor))
    sums = _reshape(op.ReduceSum(total, [3], keepdims=0), batch, op.Mul(heads, channels), queries)
    output = op.Transpose(sums, perm=[0, 2, 1])
    return output if value.dtype == dtype else op.Cast(output, to=value.dtype)


def conv(
    input: Value,
    offset: Value,
    weight: Value,
    bias: Value,
    mask: Value,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> Value:
    dtype = working_type(input, offset, weight, bias, mask)
    group_channels, *kernel = (
        _fixed_size(weight, axis, "the weight's shape") for axis in (1, 2, 3)
    )
    channels, offsets = (_fixed_size(each, 1, "the number of channels") for each in (input, offset))
    output = op19.DeformConv(
        cast(input, dtype),
        cast(weight, dtype),
        _bounded(cast(offset, dtype), 2**30, dtype),
        cast(bias, dtype),
        cast(mask, dtype),
        kernel_shape=kernel,
        strides=list(stride),
        pads=[*padding, *padding],
        dilations=list(dilation),
        group=channels // group_channels,
        offset_group=offsets // (2 * kernel[0] * kernel[1]),
    )
    return output if input.dtype == dtype else op.Cast(output, to=input.dtype)
