"""Seeded inputs for the operators on points: those of the cases, and a simulated LiDAR scan."""

import numpy as np
from numpy.random import Generator

from .families import Array

Inputs = dict[str, Array]


def _count(size: int) -> int:
    """At the cases' large size, there are enough for several threads."""
    return 40 + size + size * size * 3 // 4


def cloud(rng: Generator, size: int) -> Inputs:
    return {"points": rng.uniform(0, 5, (_count(size), 4))}


def clouds(rng: Generator, size: int) -> Inputs:
    return {"points": rng.uniform(0, 5, (2 + size // 4, 40 + 3 * size, 4))}


def distances(rng: Generator, size: int) -> Inputs:
    return {
        "distances": rng.random((2 + size // 4, 12 + size, 12 + size)) * (1 - np.eye(12 + size))
    }


def queries(name: str, rng: Generator, size: int) -> Inputs:
    return {name: rng.uniform(0, 5, (7 + 4 * size, 3)), "points": rng.uniform(0, 5, (40 + size, 4))}


def cloud_and_boxes(rng: Generator, size: int) -> Inputs:
    boxes = rng.uniform([0, 0, 0, 1, 1, 1, -7], [5, 5, 5, 4, 4, 4, 7], (6 + size // 2, 7))
    return cloud(rng, size) | {"boxes": boxes}


def voxel_features(rng: Generator, size: int) -> Inputs:
    count = _count(size)
    return {"features": rng.normal(size=(count, 5)), "coordinates": rng.integers(-1, 3, (count, 2))}


def frustum(rng: Generator, size: int) -> Inputs:
    count = _count(size)
    return {"features": rng.normal(size=(count, 5)), "cells": rng.integers(-1, 10, count)}


def factored_frustum(rng: Generator, size: int) -> Inputs:
    count = _count(size)
    return {
        "depth": rng.random(30 + size),
        "features": rng.normal(size=(9 + size, 5)),
        "depth_indices": rng.integers(0, 30, count),
        "feature_indices": rng.integers(0, 9, count),
        "cells": rng.integers(-1, 10, count),
    }


def sparse_layer(rng: Generator, size: int) -> Inputs:
    """A kernel of 18 taps, and sites in a corner of two grids that grows with the size."""
    count, corner = _count(size), (2, 9, min(4 + size, 40), min(4 + size, 37))
    places = rng.choice(np.prod(corner), count, replace=False)
    return {
        "features": rng.normal(size=(count, 5)),
        "indices": np.stack(np.unravel_index(places, corner), 1),
        "weight": rng.normal(size=(7, 18, 5)),
        "bias": rng.normal(size=7),
    }


def simulated_scan(rng: Generator, beams: int, steps: int, field_of_view: float) -> Array:
    """Rows (x, y, z, intensity) of a spinning LiDAR that sees the ground and some walls."""
    pitch = np.radians(np.linspace(2, -24, beams))[:, None]
    yaw = np.radians(np.linspace(-field_of_view, field_of_view, steps) / 2)
    walls = np.interp(yaw, np.sort(rng.choice(yaw, 40)), 5 * 14 ** rng.random(40))
    to_ground = 1.7 / np.maximum(-np.tan(pitch), 1e-9)
    reach = np.minimum(walls, to_ground) + rng.normal(0, 0.02, (beams, steps))
    columns = (
        reach * np.cos(yaw),
        reach * np.sin(yaw),
        reach * np.tan(pitch),
        rng.random(reach.shape),
    )
    return np.stack(columns, 2).reshape(-1, 4)
