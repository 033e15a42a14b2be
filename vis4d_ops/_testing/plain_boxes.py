"""The box operators in plain PyTorch, by clipping polygons in float64.

They share no code and no method with the kernels. The tests and the benchmark check results against
them, and the benchmark times them as the contender "plain PyTorch".
"""

import itertools
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor

from .families import CUBE

_CHUNK = 2048
_TRIPLES = list(itertools.combinations(range(8), 3))
_HULL_FACES = 12

_Finder = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


def _near_pairs(points1: Tensor, points2: Tensor, valid1: Tensor, valid2: Tensor) -> Tensor:
    """(K, 2) indices of the valid boxes whose bounding boxes overlap, by a sweep along x."""

    def by_lower_x(points: Tensor, valid: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        order = valid.nonzero()[:, 0]
        order = order[points[order, :, 0].amin(1).argsort()]
        return order, points[order].amin(1), points[order].amax(1)

    rows, lower1, upper1 = by_lower_x(points1, valid1)
    columns, lower2, upper2 = by_lower_x(points2, valid2)
    reached = upper2[:, 0].cummax(0).values
    found = [rows.new_zeros((0, 2))]
    for start in range(0, len(rows), 256):
        lower, upper = lower1[start : start + 256, None], upper1[start : start + 256, None]
        first = int((reached < lower[..., 0].min()).sum())
        last = int((lower2[:, 0] <= upper[..., 0].max()).sum())
        meet = (lower <= upper2[first:last]) & (lower2[first:last] <= upper)
        row, column = meet.all(2).nonzero().unbind(1)
        found.append(torch.stack([rows[start + row], columns[first + column]], 1))
    return torch.cat(found)


def _clip(polygons: Tensor, planes: Tensor) -> tuple[Tensor, Tensor]:
    """Clips each polygon to below its planes. Returns those that remain, and their indices.

    Polygons are (K, vertices, D), padded with their first vertex. Planes are (K, planes, D + 1).
    """
    remaining = torch.arange(len(polygons), device=polygons.device)
    counts = torch.full_like(remaining, polygons.shape[1])
    for index in range(planes.shape[1]):
        plane = planes[remaining, index]
        height = (polygons * plane[:, None, :-1]).sum(2) - plane[:, -1:]
        next_height, below = height.roll(-1, 1), height <= 0
        crossing = torch.lerp(
            polygons, polygons.roll(-1, 1), (height / (height - next_height))[..., None]
        )
        real = torch.arange(polygons.shape[1], device=remaining.device) < counts[:, None]
        keep = torch.stack([below & real, below != (next_height <= 0)], 2).flatten(1)
        counts = keep.sum(1)
        left = counts > 2
        if not left.any():
            return polygons[:0], remaining[:0]
        remaining, counts, keep = remaining[left], counts[left], keep[left]
        order = (~keep).byte().sort(dim=1, stable=True).indices[:, : int(counts.max())]
        order = torch.where(keep.gather(1, order), order, order[:, :1])
        candidates = torch.stack([polygons[left], crossing[left]], 2).flatten(1, 2)
        polygons = candidates.gather(1, order[..., None].expand(-1, -1, polygons.shape[2]))
    return polygons, remaining


def _in_chunks(pairs: Tensor, size: int, iou: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    parts = [iou(*chunk.unbind(1)) for chunk in pairs.split(size) if len(chunk)]
    return torch.cat([pairs.new_zeros(0, dtype=torch.float64), *parts])


def rectangle_corners(boxes: Tensor) -> Tensor:
    """Counter-clockwise, relative to the centre."""
    radians = boxes[:, 4].fmod(360).deg2rad()
    along = torch.stack([radians.cos(), -radians.sin()], 1) * boxes[:, 2:3] / 2
    across = torch.stack([radians.sin(), radians.cos()], 1) * boxes[:, 3:4] / 2
    return torch.stack([-along - across, along - across, along + across, across - along], 1)


def _rotated_overlaps(boxes1: Tensor, boxes2: Tensor, find: _Finder) -> tuple[Tensor, Tensor]:
    boxes1, boxes2 = boxes1.double(), boxes2.double()
    corners1, corners2 = rectangle_corners(boxes1), rectangle_corners(boxes2)
    area1, area2 = boxes1[:, 2] * boxes1[:, 3], boxes2[:, 2] * boxes2[:, 3]
    normals = (corners2.roll(-1, 1) - corners2).flip(2) * corners2.new_tensor([1, -1])
    planes = torch.cat([normals, (normals * corners2).sum(2, keepdim=True)], 2)

    def iou(first: Tensor, second: Tensor) -> Tensor:
        offset = boxes1[first, None, :2] - boxes2[second, None, :2]
        shape, remaining = _clip(corners1[first] + offset, planes[second])
        x, y = (shape - shape[:, :1]).unbind(2)
        shared = area1.new_zeros(len(first))
        shared[remaining] = (x * y.roll(-1, 1) - y * x.roll(-1, 1)).sum(1) / 2
        return shared / (area1[first] + area2[second] - shared)

    pairs = find(
        corners1 + boxes1[:, None, :2],
        corners2 + boxes2[:, None, :2],
        boxes1.isfinite().all(1) & (area1 > 0),
        boxes2.isfinite().all(1) & (area2 > 0),
    )
    return pairs, _in_chunks(pairs, 8 * _CHUNK, iou)


def _planes(triangles: Tensor) -> Tensor:
    a, b, c = triangles.unbind(-2)
    normals = torch.linalg.cross(b - a, c - a)
    return torch.cat([normals, (normals * a).sum(-1, keepdim=True)], -1)


def _cone_volumes(polygons: Tensor) -> Tensor:
    """The signed volume between the origin and each polygon of (..., vertices, 3)."""
    spokes = polygons - polygons[..., :1, :]
    area = torch.linalg.cross(spokes, spokes.roll(-1, -2)).sum(-2)
    volumes: Tensor = (area * polygons[..., 0, :]).sum(-1) / 6
    return volumes


class _Hulls:
    """Each box's 12 outward triangles, in a frame where the box is about as wide as it is long.

    The corners are perturbed by 1e-8 of the box's size, so that no two faces share a plane.
    """

    def __init__(self, boxes: Tensor, seed: int) -> None:
        epsilon = torch.finfo(torch.promote_types(boxes.dtype, torch.float32)).eps
        boxes = boxes.double()
        finite = boxes.isfinite().flatten(1).all(1)
        boxes = torch.where(finite[:, None, None], boxes, 0.0)
        self.centres = boxes.mean(1, keepdim=True)
        points, spreads, axes = torch.linalg.svd(boxes - self.centres, full_matrices=False)
        self.valid = spreads[:, 2] > 1e-14 * boxes.abs().flatten(1).amax(1)
        # A flat box's four corners, each given twice, are a tetrahedron only by rounding.
        doubled = (boxes[:, :, None] == boxes[:, None]).all(3).sum(2).amin(1) > 1
        self.valid &= ~(doubled & (spreads[:, 2] < 4 * epsilon * boxes.abs().flatten(1).amax(1)))
        self.to_world = spreads[..., None] * axes
        self.from_world = axes.mT / spreads[:, None]
        noise = torch.randn(
            8, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(seed)
        )
        self.triangles = torch.cat(
            [self._faces(part + 1e-8 * noise.to(part)) for part in points.split(_CHUNK)]
        )

    @staticmethod
    def _faces(points: Tensor) -> Tensor:
        triangles = points[:, torch.tensor(_TRIPLES)]
        normals = _planes(triangles)[..., None, :3]
        heights = ((points[:, None] - triangles[:, :, :1]) * normals).sum(3)
        others = torch.tensor([[i not in triple for i in range(8)] for triple in _TRIPLES])
        above = ((heights > 0) & others.to(points.device)).sum(2)
        triangles = torch.where((above == 5)[..., None, None], triangles.flip(2), triangles)
        # A hull with fewer faces is padded with degenerate triangles, which clip nothing.
        on_hull = (above == 0) | (above == 5)
        order = (~on_hull).byte().argsort(dim=1)[:, :_HULL_FACES, None, None]
        return (triangles * on_hull[..., None, None]).gather(1, order.expand(-1, -1, 3, 3))


def _solid_overlaps(boxes1: Tensor, boxes2: Tensor, find: _Finder) -> tuple[Tensor, Tensor]:
    hulls1, hulls2 = _Hulls(boxes1, 1), _Hulls(boxes2, 2)

    def iou(first: Tensor, second: Tensor) -> Tensor:
        turn = hulls2.to_world[second] @ hulls1.from_world[first]
        offset = (hulls2.centres[second] - hulls1.centres[first]) @ hulls1.from_world[first]
        moved = hulls2.triangles[second] @ turn[:, None] + offset[:, None]
        moved = torch.where((turn.det() < 0)[:, None, None, None], moved.flip(2), moved)
        solids = torch.stack([hulls1.triangles[first], moved], 1)
        # The intersection's surface is each solid's faces, clipped to the other solid.
        planes = _planes(solids).flip(1)[:, :, None].expand(-1, -1, _HULL_FACES, -1, -1)
        faces, remaining = _clip(solids.flatten(0, 2), planes.flatten(0, 2))
        shared = solids.new_zeros(len(first))
        shared.index_add_(0, remaining // (2 * _HULL_FACES), _cone_volumes(faces))
        return shared / (_cone_volumes(solids).sum((1, 2)) - shared)

    pairs = find(boxes1.double(), boxes2.double(), hulls1.valid, hulls2.valid)
    return pairs, _in_chunks(pairs, _CHUNK, iou)


def _overlaps(boxes1: Tensor, boxes2: Tensor, find: _Finder = _near_pairs) -> tuple[Tensor, Tensor]:
    """The (K, 2) pairs that `find` picks from the corners of the valid boxes, and their IoUs."""
    return (_rotated_overlaps if boxes1.dim() == 2 else _solid_overlaps)(boxes1, boxes2, find)


def box_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """The float64 IoU matrix of rotated boxes or of 3D ones."""
    pairs, iou = _overlaps(boxes1, boxes2)
    return iou.new_zeros((len(boxes1), len(boxes2))).index_put_(tuple(pairs.unbind(1)), iou)


def aligned_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """The float64 IoU of box i and box i."""
    pairs, iou = _overlaps(boxes1, boxes2, lambda _, __, a, b: (a & b).nonzero().expand(-1, 2))
    return iou.new_zeros(len(boxes1)).index_put_((pairs[:, 0],), iou)


def _volumes(boxes: Tensor) -> Tensor:
    hulls = _Hulls(boxes, 1)
    return _cone_volumes(hulls.triangles).sum(1) * torch.det(hulls.to_world).abs()


def volume_and_iou(boxes1: Tensor, boxes2: Tensor) -> tuple[Tensor, Tensor]:
    iou = box_iou(boxes1, boxes2)
    return (_volumes(boxes1)[:, None] + _volumes(boxes2)) * iou / (1 + iou), iou


def iof(boxes1: Tensor, boxes2: Tensor, **_: Any) -> Tensor:
    """The shared volume of aligned 3D boxes, over the first one's. Leading dimensions broadcast."""
    first, second = (b.flatten(0, -3) for b in torch.broadcast_tensors(boxes1, boxes2))
    iou = aligned_iou(first, second)
    return ((1 + _volumes(second) / _volumes(first)) * iou / (1 + iou)).view(boxes1.shape[:-2])


def iou_loss(boxes1: Tensor, boxes2: Tensor, mode: Literal["diou"]) -> Tensor:
    first, second = (
        rectangle_corners(b) + b[:, None, :2] if b.dim() == 2 else b for b in (boxes1, boxes2)
    )
    low, high = torch.cat([first, second], 1).aminmax(dim=1)
    penalty = (first - second).mean(1).square().sum(1) / (high - low).square().sum(1)
    return penalty + 1 - aligned_iou(boxes1, boxes2)


def overlapping_pairs(
    boxes1: Tensor, boxes2: Tensor, frames1: Tensor, frames2: Tensor, min_iou: float
) -> tuple[Tensor, Tensor]:
    """For a `min_iou` above 0."""
    iou = box_iou(boxes1, boxes2) * (frames1[:, None] == frames2)
    return (iou >= min_iou).nonzero(), iou[iou >= min_iou]


def box_corners(centers: Tensor, sizes: Tensor, **rotation: Any) -> Tensor:
    """For a quaternion, or for a yaw about z."""
    if "yaw" in rotation:
        axis, angle = sizes.new_tensor([[0, 0, 1]]), rotation["yaw"][:, None]
    else:
        w, vector = rotation["quaternion"].split([1, 3], 1)
        length = vector.norm(dim=1, keepdim=True)
        axis, angle = vector / length, 2 * length.atan2(w)
    turn = torch.cross((axis * angle)[:, None], torch.eye(3).to(sizes)[None], dim=2).matrix_exp()
    return centers[:, None] + (torch.from_numpy(CUBE - 0.5) * sizes[:, None]) @ turn


def nms(
    boxes: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None = None
) -> Tensor:
    return nms_with_suppressors(boxes, scores, iou_threshold, labels)[0]


def nms_with_suppressors(
    boxes: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """For a threshold that is not negative."""
    pairs, iou = _overlaps(boxes, boxes)
    if labels is not None:
        iou = iou * (labels[pairs[:, 0]] == labels[pairs[:, 1]])
    neighbours: list[list[int]] = [[] for _ in range(len(boxes))]
    # An IoU that equals the threshold must not exceed it by rounding.
    for box, neighbour in pairs[iou > iou_threshold + 1e-12].tolist():
        neighbours[box].append(neighbour)
    keep: list[int] = []
    suppressors: dict[int, int] = {}
    for box in scores.sort(descending=True, stable=True).indices.tolist():
        if box not in suppressors:
            keep.append(box)
            for other in [box, *neighbours[box]]:
                suppressors.setdefault(other, box)
    return pairs.new_tensor(keep), pairs.new_tensor([suppressors[i] for i in range(len(boxes))])
