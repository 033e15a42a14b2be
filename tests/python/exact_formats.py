"""Every format and mode in rational arithmetic, written from the manual's table of formats."""

import math
from fractions import Fraction
from typing import NamedTuple

from vis4d_ops._testing import exact

ROTATED = ["detectron2", "mmcv", "opencv"]
UPRIGHT = ["lidar", "lidar_floor", "camera", "kitti"]


class Prism(NamedTuple):
    """A footprint, counter-clockwise, from `floor` to `roof`."""

    vertices: list
    floor: Fraction
    roof: Fraction


def rectangle(x, y, length, width, cosine, sine):
    """The length lies along (cosine, sine)."""
    return [
        (
            x + (a * length * cosine - b * width * sine) / 2,
            y + (a * length * sine + b * width * cosine) / 2,
        )
        for a, b in [(-1, -1), (1, -1), (1, 1), (-1, 1)]
    ]


def flat_prism(vertices):
    return Prism(vertices, Fraction(0), Fraction(1))


def prism_of(row, fmt, flat):
    row = [*map(Fraction, row)]
    angle = row[4 if fmt in ROTATED else 6]
    sine, cosine = exact.sine_and_cosine(
        angle if fmt in ("detectron2", "opencv") else exact.degrees_of(angle)
    )
    if fmt in ROTATED:
        return flat_prism(rectangle(*row[:4], cosine, -sine if fmt == "detectron2" else sine))
    if fmt.startswith("lidar"):
        x, y, z, length, width, height = row[:6]
        floor = z if fmt == "lidar_floor" else z - height / 2
        prism = Prism(rectangle(x, y, length, width, cosine, sine), floor, floor + height)
    else:
        x, y, z, length, height, width = (
            row[:6] if fmt == "camera" else [row[i] for i in (3, 4, 5, 2, 0, 1)]
        )
        prism = Prism(rectangle(x, z, length, width, cosine, -sine), y - height, y)
    return flat_prism(prism.vertices) if flat else prism


def hull(points):
    def chain(points):
        kept = []
        for point in points:
            while len(kept) > 1 and exact.area([*kept[-2:], point]) <= 0:
                kept.pop()
            kept.append(point)
        return kept[:-1]

    return chain(sorted(points)) + chain(sorted(points, reverse=True))


def corners_of(row):
    """A quaternion turns v to q v q* / |q|^2, which is rational."""
    row = [*map(Fraction, row)]
    w, *u = row[6:10] if any(row[6:10]) else (1, 0, 0, 0)
    norm = w * w + sum(c * c for c in u)

    def turned(v):
        dot = sum(a * b for a, b in zip(u, v, strict=True))
        cross = [u[k - 2] * v[k - 1] - u[k - 1] * v[k - 2] for k in range(3)]
        return [
            row[k] + ((2 * w * w - norm) * v[k] + 2 * dot * u[k] + 2 * w * cross[k]) / norm
            for k in range(3)
        ]

    signs = [(a, b, c) for a in (-1, 1) for b in (-1, 1) for c in (-1, 1)]
    return [
        turned([s * size / 2 for s, size in zip(each, row[3:6], strict=True)]) for each in signs
    ]


class Sizes(NamedTuple):
    own: list
    shared: Fraction
    enclosure: Fraction | None
    corners: list


def sizes_of(rows, fmt, flat):
    if fmt == "quaternion":
        corners = [corners_of(row) for row in rows]
        scale = math.lcm(*(x.denominator for box in corners for corner in box for x in corner))
        whole = ([[int(x * scale) for x in corner] for corner in box] for box in corners)
        own = [math.prod(map(Fraction, row[3:6])) for row in rows]
        return Sizes(own, exact.shared_volume(*whole) / scale**3, None, corners)
    a, b = prisms = [prism_of(row, fmt, flat) for row in rows]
    height = max(min(a.roof, b.roof) - max(a.floor, b.floor), 0)
    joint = max(a.roof, b.roof) - min(a.floor, b.floor)
    return Sizes(
        [exact.area(p.vertices) * (p.roof - p.floor) for p in prisms],
        exact.area(exact.clip(a.vertices, b.vertices)) * height,
        exact.area(hull(a.vertices + b.vertices)) * joint,
        [[(*v, z * (not flat)) for v in p.vertices for z in (p.floor, p.roof)] for p in prisms],
    )


def distance_terms(corners):
    """The squares of the distance between the centres, and of the enclosing diagonal."""
    axes = [[[corner[k] for corner in box] for box in corners] for k in range(3)]
    distance = sum(((sum(a) - sum(b)) / 8) ** 2 for a, b in axes)
    return distance, sum((max(a + b) - min(a + b)) ** 2 for a, b in axes)


def all_modes(row1, row2, fmt, bev=False):
    """For two boxes that are not empty."""
    sizes = sizes_of([row1, row2], fmt, bev or fmt in ROTATED)
    union = sum(sizes.own) - sizes.shared
    iou = sizes.shared / union
    distance, diagonal = distance_terms(sizes.corners)
    results = {"iou": iou, "iof": sizes.shared / sizes.own[0], "intersection": sizes.shared}
    if sizes.enclosure is not None:
        results["giou"] = iou - 1 + union / sizes.enclosure
    return results | {"diou": iou - distance / diagonal, "smaller": min(sizes.own)}
