"""Overlaps in exact arithmetic, by methods that the kernels don't use."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any

# Sines are irrational, so they are rounded. This many bits are enough for aspect ratios up to 1e50.
SINE_BITS = 200
# The fixed-point scale of pi, fine enough to reduce any float64 angle in radians to one turn.
_ONE = 1 << (SINE_BITS + 1200)

Box = Sequence[Any]
Vector = Sequence[Any]
Point = tuple[Any, ...]


def _arctangent_of_inverse(n: int) -> int:
    total, power, k = 0, _ONE // n, 0
    while power:
        total += (-1) ** k * (power // (2 * k + 1))
        power, k = power // (n * n), k + 1
    return total


@functools.cache
def _pi() -> Fraction:
    """By Machin's formula."""
    return Fraction(16 * _arctangent_of_inverse(5) - 4 * _arctangent_of_inverse(239), _ONE)


def degrees_of(radians: float | Fraction) -> Fraction:
    return Fraction(radians) * 180 / _pi()


@functools.cache
def sine_and_cosine(degrees: float | Fraction) -> tuple[Fraction, Fraction]:
    """Rounded to SINE_BITS, which makes them exact at every quarter turn."""
    spare = 1 << 64
    one = spare << SINE_BITS
    angle = round(Fraction(degrees) % 360 / 180 * _pi() * one)
    sums, term, k = [0] * 4, one, 0
    while term:
        sums[k % 4] += term
        k += 1
        term = term * angle // (one * k)
    sine, cosine = (round(Fraction(v, spare)) for v in (sums[1] - sums[3], sums[0] - sums[2]))
    return Fraction(sine, 1 << SINE_BITS), Fraction(cosine, 1 << SINE_BITS)


def _rectangle(box: Box) -> list[Point]:
    """Its corners, or none if it is empty."""
    if not all(map(math.isfinite, box)):
        return []
    x, y, width, height = map(Fraction, box[:4])
    if width * height <= 0:
        return []
    sine, cosine = sine_and_cosine(box[4])
    return [
        (
            x + (a * width * cosine + b * height * sine) / 2,
            y + (b * height * cosine - a * width * sine) / 2,
        )
        for a, b in [(-1, -1), (1, -1), (1, 1), (-1, 1)]
    ]


def _sides(polygon: list[Point]) -> Iterator[tuple[Point, Point]]:
    return zip(polygon, polygon[1:] + polygon[:1], strict=True)


def area(polygon: list[Point]) -> Fraction:
    return Fraction(sum(p[0] * q[1] - p[1] * q[0] for p, q in _sides(polygon)), 2)


def clip(first: list[Point], second: list[Point]) -> list[Point]:
    """The intersection of two convex polygons, both counter-clockwise."""
    shared = first
    for a, b in _sides(second):
        depths = [(b[0] - a[0]) * (p[1] - a[1]) - (b[1] - a[1]) * (p[0] - a[0]) for p in shared]
        kept = []
        for (p, p_depth), (q, q_depth) in _sides(list(zip(shared, depths, strict=True))):
            if p_depth >= 0:
                kept.append(p)
            if p_depth * q_depth < 0:
                t = p_depth / (p_depth - q_depth)
                kept.append((p[0] + t * (q[0] - p[0]), p[1] + t * (q[1] - p[1])))
        shared = kept
    return shared


def iou_rotated(box1: Box, box2: Box) -> float:
    first, second = _rectangle(box1), _rectangle(box2)
    if not first or not second:
        return 0.0
    shared = area(clip(first, second))
    return float(shared / (area(first) + area(second) - shared))


def _minus(a: Vector, b: Vector) -> Point:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


def _dot(a: Vector, b: Vector) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def _cross(a: Vector, b: Vector) -> Point:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


def _lowest_terms(numbers: list[int]) -> Point:
    divisor = math.gcd(*numbers)
    return tuple(number // divisor for number in numbers)


def _supporting_planes(points: list[Point]) -> set[Point]:
    """The hull's faces as (a, b, c, d), with a x + b y + c z <= d. Empty if the hull is flat."""
    planes = set()
    for p, q, r in itertools.combinations(points, 3):
        normal = _cross(_minus(q, p), _minus(r, p))
        heights = [_dot(normal, _minus(point, p)) for point in points]
        for sign in (1, -1):
            if any(heights) and all(sign * height <= 0 for height in heights):
                planes.add(_lowest_terms([sign * n for n in (*normal, _dot(normal, p))]))
    return planes


def _volume_within(planes: set[Point]) -> Fraction:
    """Finds the vertices among all triples of planes, and sums tetrahedra over faces' edges."""
    crosses = {(p, q): _cross(p, q) for p in planes for q in planes}
    vertices = set()
    for p, q, r in itertools.combinations(planes, 3):
        qr, rp, pq = crosses[q, r], crosses[r, p], crosses[p, q]
        scale = _dot(p, qr)
        if scale == 0:
            continue
        sign = 1 if scale > 0 else -1
        point = [sign * (p[3] * qr[k] + q[3] * rp[k] + r[3] * pq[k]) for k in range(3)]
        if all(_dot(plane, point) <= plane[3] * abs(scale) for plane in planes):
            vertices.add(_lowest_terms([*point, abs(scale)]))
    if not vertices:
        return Fraction(0)
    places = {v: [Fraction(n, v[3]) for n in v[:3]] for v in vertices}
    faces = {frozenset(v for v in vertices if _dot(p, v) == p[3] * v[3]) for p in planes}
    apex = places[min(vertices)]
    volume = Fraction(0)
    for face in faces:
        for edge in {face & other for other in faces if len(face & other) == 2}:
            a, b, c = (_minus(places[v], apex) for v in (min(face), *edge))
            volume += abs(_dot(a, _cross(b, c))) / 6
    return volume


def shared_volume(box1: Box, box2: Box) -> Fraction:
    """For two hulls of integer points, neither of them flat."""
    first, second = (_supporting_planes([*map(tuple, box)]) for box in (box1, box2))
    return _volume_within(first | second)


def overlap_3d(box1: Box, box2: Box) -> tuple[Fraction, float]:
    """The shared volume, as a fraction, and the IoU of two convex hulls."""
    numbers = [x for corner in (*box1, *box2) for x in corner]
    if not all(map(math.isfinite, numbers)):
        return Fraction(0), 0.0
    scale = max(Fraction(x).denominator for x in numbers)
    first, second = (
        _supporting_planes([tuple(int(Fraction(x) * scale) for x in corner) for corner in box])
        for box in (box1, box2)
    )
    if not first or not second:
        return Fraction(0), 0.0
    shared = _volume_within(first | second)
    union = _volume_within(first) + _volume_within(second) - shared
    return shared / scale**3, float(shared / union)
