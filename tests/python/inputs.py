"""Seeded inputs that several test files use."""

import subprocess
import sys

import torch

from vis4d_ops._testing.families import Rotated, Solid, draw

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]


def rectangles(count, seed=0):
    return torch.from_numpy(draw(Rotated.general, count, "float32", seed)[0])


def cuboids(count, seed=0):
    return torch.from_numpy(draw(Solid.general, count, "float32", seed)[0])


def attention_inputs(
    shapes=((5, 7), (3, 2)), batch=2, queries=9, heads=3, channels=8, points=2, dtype=torch.float32
):
    """The drop-in's arguments for backward, up to grad_output."""
    generator = torch.Generator().manual_seed(0)

    def uniform(low, high, *size):
        return (
            torch.empty(size, dtype=torch.float64)
            .uniform_(low, high, generator=generator)
            .to(dtype)
        )

    shapes = torch.tensor(shapes, dtype=torch.int64).reshape(len(shapes), 2)
    areas = shapes.prod(1)
    samples = (batch, queries, heads, len(shapes), points)
    return [
        uniform(-1, 1, batch, int(areas.sum()), heads, channels),
        shapes,
        areas.cumsum(0) - areas,
        uniform(-0.3, 1.3, *samples, 2),
        uniform(-1, 1, *samples),
        uniform(-1, 1, batch, queries, heads * channels),
    ]


def scrambled(tensor):
    """The same values, with the axes' order in memory reversed, gaps and an offset."""
    room = tensor.new_zeros([2 * size + 1 for size in reversed(tensor.shape)])
    view = room[(slice(1, None, 2),) * tensor.dim()].permute(*reversed(range(tensor.dim())))
    return view.copy_(tensor)


def run_python(*arguments, **options):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=900,
        **options,
    )
