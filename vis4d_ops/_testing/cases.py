"""The one list of cases, which the tests, `info --check` and `bench` read.

A new operator needs an entry in `CASES`. A test fails until some entry reaches it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

import vis4d_ops as ops
from vis4d_ops._ops import sparse
from vis4d_ops._ops.conv import backward_into
from vis4d_ops._ops.overlap import box_iou_rotated_detached, box_volume_iou_3d
from vis4d_ops._ops.plain import attention, conv, roi_align
from vis4d_ops._ops.points import boxes_and_their_points
from vis4d_ops._runtime.descriptions import DESCRIPTIONS

from . import plain_boxes as plain
from . import plain_formats, plain_points, plain_sparse, point_inputs
from .families import Array, random_cuboids

Inputs = dict[str, Array]
Boxes = Callable[[Generator, int, float], Array]


@dataclass(frozen=True, eq=False)
class Case:
    function: Callable[..., Any]
    #: The function's tensors by name, at a size. Each axis that may vary grows with the size.
    draw: Callable[[Generator, int], Inputs]
    #: Takes the function's arguments in float64, and gives its results without the kernels.
    truth: Callable[..., Any]
    #: The function's other arguments.
    settings: dict[str, Any] = field(default_factory=dict)
    #: Tells two cases of one function apart.
    suffix: str = ""
    #: A size at which the call takes several threads, or several blocks on a GPU.
    large: int = 60
    #: The float dtypes that select different kernels. The first is the default.
    dtypes: Sequence[torch.dtype] = (torch.float32, torch.float64)
    #: How many times the function can be differentiated.
    derivatives: int = 0
    #: The names of the float tensors that get no gradient.
    constants: tuple[str, ...] = ()
    #: It uses torch's matrix product on a GPU, which may be allowed to round float32 to TF32.
    multiplies: bool = False
    #: It is run before a GPU first runs an operator whose name starts with one of these.
    guards: tuple[str, ...] = ()
    #: Its tensors may have further leading dimensions.
    broadcasts: bool = False
    #: It only reaches another path in the kernels, so the tests of compilers and the like skip it.
    variant: bool = False

    @property
    def name(self) -> str:
        function = self.function.__name__.removesuffix(".default").lstrip("_")
        return f"{function}-{self.suffix}" if self.suffix else function

    def make(self, size: int = 0, dtype: torch.dtype | None = None) -> list[Tensor]:
        arrays = self.draw(np.random.default_rng(0), size).values()
        tensors = (torch.tensor(array, device="cpu") for array in arrays)
        return [t.to(dtype or self.dtypes[0]) if t.is_floating_point() else t for t in tensors]

    def leaves(self, size: int = 0, dtype: torch.dtype | None = None) -> list[Tensor]:
        wanted = (self.derivatives > 0 and name not in self.constants for name in self.names)
        pairs = zip(self.make(size, dtype), wanted, strict=True)
        return [
            tensor.requires_grad_(want and tensor.is_floating_point()) for tensor, want in pairs
        ]

    @cached_property
    def names(self) -> list[str]:
        return list(self.draw(np.random.default_rng(0), 0))

    @cached_property
    def call(self) -> Callable[..., Any]:
        """The function with its settings, taking the tensors by position."""
        function, names, settings = self.function, self.names, self.settings
        return lambda *tensors: function(**{n: tensors[i] for i, n in enumerate(names)}, **settings)

    def expected(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        wide = (t.double() if t.is_floating_point() else t for t in tensors)
        results = self.truth(**dict(zip(self.names, wide, strict=True)), **self.settings)
        return list(results) if isinstance(results, tuple) else [results]


def outcome(function: Callable[..., Any], tensors: Sequence[Tensor]) -> list[Tensor]:
    """The function's results, followed by the gradients of the tensors that require one."""
    results = function(*tensors)
    results = list(results) if isinstance(results, tuple) else [results]
    if not getattr(first := results[0], "requires_grad", False):
        return results
    grad_output = torch.arange(first.numel(), device=first.device).cos().view(first.shape)
    leaves = [tensor for tensor in tensors if tensor.requires_grad]
    return [first.detach(), *torch.autograd.grad(first, leaves, grad_output.to(first))]


def _rectangles(rng: Generator, count: int, extent: float) -> Array:
    return rng.uniform([0, 0, 1, 1, -180], [extent, extent, 4, 4, 180], (count, 5))


def _solids(rng: Generator, count: int, extent: float) -> Array:
    """Cuboids, of which every tenth is warped so that the kernels must take its convex hull."""
    corners = random_cuboids(rng, count, extent / 2)
    corners[::10] += rng.uniform(-0.2, 0.2, corners[::10].shape)
    return corners


def _rows(fmt: str, rng: Generator, count: int, extent: float) -> Array:
    """Upright boxes in KITTI's order or a LiDAR's, or boxes with quaternions."""
    places, sizes = rng.uniform(0, [extent, extent, 1], (count, 3)), rng.uniform(1, 4, (count, 3))
    turns = rng.uniform(-7, 7, (count, 4 if fmt == "quaternion" else 1))
    return np.hstack(
        [sizes, places[:, [0, 2, 1]], turns] if fmt == "kitti" else [places, sizes, turns]
    )


def _batch_of_sets(boxes: Boxes, rng: Generator, size: int) -> Inputs:
    first = boxes(rng, 2 * (5 + size), 5)
    return {"boxes1": first.reshape(2, 5 + size, -1), "boxes2": boxes(rng, 3 + size, 5)}


def _two_sets(boxes: Boxes, rng: Generator, size: int) -> Inputs:
    return {"boxes1": boxes(rng, 7 + size, 3), "boxes2": boxes(rng, 11 + 2 * size, 3)}


def _needles(rng: Generator, size: int) -> Inputs:
    """So thin that the kernels need twice float64's precision to place one relative to another."""
    low, high = [0, 0, 0.5, 5e-9, 30], [2e-8, 2e-8, 1.5, 15e-9, 30 + 2e-6]
    return _two_sets(lambda _, count, __: rng.uniform(low, high, (count, 5)), rng, size)


def _aligned_sets(boxes: Boxes, rng: Generator, size: int) -> Inputs:
    return {"boxes1": boxes(rng, 13 + size, 2), "boxes2": boxes(rng, 13 + size, 2)}


def _broadcast_sets(rng: Generator, size: int) -> Inputs:
    first = _solids(rng, 2 * (13 + size), 2).reshape(2, -1, 8, 3)
    return {"boxes1": first, "boxes2": _solids(rng, 13 + size, 2)}


def _framed_sets(boxes: Boxes, rng: Generator, size: int) -> Inputs:
    frames = {"frames1": np.arange(7 + size) % 3, "frames2": np.arange(11 + 2 * size) % 3}
    return _two_sets(boxes, rng, size) | frames


def _detections(boxes: Boxes, dimensions: int, rng: Generator, size: int) -> Inputs:
    """The scene grows with the count, so that each box overlaps a few others."""
    count = 30 + 9 * size
    scene = boxes(rng, count, 1.8 * count ** (1 / dimensions))
    return {"boxes": scene, "scores": rng.random(count), "labels": np.arange(count) % 2}


def _poses(rotation: str, shape: Sequence[int], rng: Generator, size: int) -> Inputs:
    shapes = {"centers": [3], "sizes": [3], rotation: shape}
    return {name: rng.random((13 + size, *item)) for name, item in shapes.items()}


def _attention(channels: int, rng: Generator, size: int) -> Inputs:
    levels = np.array([(5 + size, 7), (3, 2 + size)])
    batch, _, heads, _, _ = samples = (4 + size, 9 + 3 * size, 3, len(levels), 2)
    return {
        "value": rng.uniform(-1, 1, (batch, levels.prod(1).sum(), heads, channels)),
        "spatial_shapes": levels,
        "sampling_locations": rng.uniform(-0.3, 1.3, (*samples, 2)),
        "attention_weights": rng.uniform(-1, 1, samples),
    }


def _plain_attention(value: Tensor, spatial_shapes: Tensor, **samples: Tensor) -> Tensor:
    return attention.forward(value, attention.list_levels(spatial_shapes), *samples.values())


def _levels_on_the_cpu(spatial_shapes: Tensor, **others: Tensor) -> Tensor:
    return ops.ms_deform_attn(spatial_shapes=spatial_shapes.tolist(), **others)


GEOMETRY = {"stride": (1, 2), "padding": (2, 1), "dilation": (2, 1)}


def _convolution(channels: int, rng: Generator, size: int) -> Inputs:
    """A 3x2 kernel with `GEOMETRY`, in two groups and two offset groups of so many channels."""
    batch, output = 5 + size, (7 + size, 8 + size)
    return {
        "input": rng.normal(size=(batch, 2 * channels, 7 + size, 15 + 2 * size)),
        "offset": 2 * rng.normal(size=(batch, 24, *output)),
        "weight": rng.normal(size=(8, channels, 3, 2)),
        "bias": rng.normal(size=8),
        "mask": rng.normal(size=(batch, 12, *output)),
    }


def _plain_conv(**arguments: Any) -> Tensor:
    geometry = conv.Geometry(*map(arguments.pop, GEOMETRY))
    return conv.forward(**arguments, geometry=geometry)


def _add_to_gradient(input: Tensor, offset: Tensor, weight: Tensor, **_: Tensor) -> Tensor:
    """Adds half of the weight's gradient to a copy of the weight. Some offsets are grad_output."""
    total = weight.clone()
    gradients = (None, None, total, None, None, 0.5, offset[:, :8])
    backward_into(*gradients, input, offset, total, None, None, *GEOMETRY.values(), (3, 2), 2, 2)
    return total


def _plain_add_to_gradient(input: Tensor, offset: Tensor, weight: Tensor, **_: Tensor) -> Tensor:
    inputs = (input, offset, weight, None, None, conv.Geometry(**GEOMETRY))
    return weight + 0.5 * conv.backward(*inputs, offset[:, :8])["weight"]


def _regions(rng: Generator, size: int) -> Inputs:
    """Some of the RoIs reach outside the map."""
    shape, count = (2 + size // 8, 5 + size, 9 + size, 12 + size), 7 + 2 * size
    boxes = rng.uniform([0, 0, 1, 1, -180], [2 * shape[3], 2 * shape[2], 20, 20, 180], (count, 5))
    images = np.arange(count)[:, None] % shape[0]
    return {"input": rng.uniform(-1, 1, shape), "rois": np.hstack([images, boxes])}


def _plain_roi_align(input: Tensor, rois: Tensor, **settings: Any) -> Tensor:
    return roi_align.forward(input, rois, roi_align.Settings(**settings))


_SPARSE_GRID = (9, 40, 37), sparse.Window((3, 2, 3), (1, 2, 2), (1, 0, 2), (2, 1, 1))


def _sparse_conv(features: Tensor, indices: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    sites = sparse.output_sites(indices, 2, *_SPARSE_GRID)
    pairs = sparse.find_pairs(indices, sites, 2, *_SPARSE_GRID)
    return sparse.convolve(features, weight, bias, pairs, sites)


def _plain_sparse_conv(features: Tensor, indices: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return plain_sparse.convolve(features, indices, weight, bias, *_SPARSE_GRID)[0]


_FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
# Each kind of box has its own kernels, which a GPU loads only if they are used.
_ROTATED, _SOLID = ("box_iou_rotated",), ("box_iou_3d", "box_volume_iou_3d")
_variant = partial(Case, variant=True)
_pairwise = partial(Case, truth=plain.box_iou, derivatives=1, broadcasts=True)
_batched = partial(Case, large=2100, derivatives=1, broadcasts=True)
_loss = partial(_batched, truth=plain.iou_loss, settings={"mode": "diou"})
_corners = partial(_batched, ops.box_corners, truth=plain.box_corners, guards=("box_corners",))
_join = partial(Case, truth=plain.overlapping_pairs, settings={"min_iou": 0.01})
# At the large size there are more boxes than the 4,096 that a GPU takes at a time.
_nms = partial(
    Case, truth=plain.nms, settings={"iou_threshold": 0.1}, large=464, dtypes=_FLOATS[:1]
)
_nms64 = partial(_nms, suffix="float64", large=12, dtypes=[torch.float64], variant=True)
_sampling = partial(Case, large=2, dtypes=_FLOATS, derivatives=2)
_attend = partial(_sampling, ops.ms_deform_attn, truth=_plain_attention, guards=("ms_deform_attn",))
_convolve = partial(
    _sampling,
    ops.deform_conv2d,
    truth=_plain_conv,
    settings=GEOMETRY,
    multiplies=True,
    guards=("deform_conv2d",),
)
_lidar, _kitti, _posed = (partial(_rows, fmt) for fmt in ("lidar", "kitti", "quaternion"))
_FORMATTED, _BOX_NMS = ("box_overlap",), ("box_nms",)


def _on_the_ground(truth: Callable[..., Any]) -> Callable[..., Any]:
    return partial(truth, bev=True)


def _on_points(
    function: Callable[..., Any], draw: Any, derivatives: int = 0, **settings: Any
) -> Case:
    truth = getattr(plain_points, function.__name__)
    takes_batches = DESCRIPTIONS[function.__name__].takes_batches
    return Case(
        function,
        draw,
        truth,
        settings,
        large=120,
        derivatives=derivatives,
        broadcasts=takes_batches,
    )


_GRID: dict[str, Any] = {"voxel_size": (0.7, 0.9, 2.1), "point_range": (0.5, 0.25, 0, 4, 4.75, 4.2)}

_LIST = [
    _pairwise(ops.box_iou_rotated, partial(_two_sets, _rectangles), guards=_ROTATED),
    _pairwise(ops.box_iou_3d, partial(_two_sets, _solids), guards=_SOLID),
    _batched(ops.box_iou_3d, _broadcast_sets, plain.iof, {"aligned": True, "mode": "iof"}, "iof"),
    _loss(ops.iou_loss_rotated, partial(_aligned_sets, _rectangles), guards=_ROTATED),
    _loss(ops.iou_loss_3d, partial(_aligned_sets, _solids), variant=True, guards=_SOLID),
    _pairwise(
        ops.box_iou_3d,
        partial(_batch_of_sets, _lidar),
        truth=plain_formats.box_iou,
        settings={"fmt": "lidar", "mode": "giou"},
        suffix="giou",
        guards=_FORMATTED,
    ),
    _pairwise(
        ops.box_iou_bev,
        partial(_two_sets, _kitti),
        truth=_on_the_ground(plain_formats.box_iou),
        settings={"fmt": "kitti"},
    ),
    _pairwise(
        ops.box_iou_3d,
        partial(_two_sets, _posed),
        truth=plain_formats.box_iou,
        settings={"fmt": "quaternion", "mode": "diou"},
        suffix="quaternion",
        variant=True,
        guards=_FORMATTED,
    ),
    _loss(
        ops.iou_loss_bev,
        partial(_aligned_sets, _lidar),
        truth=_on_the_ground(plain_formats.iou_loss),
        settings={"fmt": "lidar", "mode": "giou"},
        guards=_FORMATTED,
    ),
    _corners(partial(_poses, "quaternion", [4])),
    _corners(partial(_poses, "yaw", []), settings={"axis": "z"}, suffix="yaw", variant=True),
    _nms(ops.nms_rotated, partial(_detections, _rectangles, 2), guards=("nms_rotated",)),
    _nms(ops.nms_3d, partial(_detections, _solids, 3), guards=("nms_3d",)),
    _nms(
        ops.nms_bev,
        partial(_detections, _kitti, 2),
        truth=_on_the_ground(plain_formats.nms),
        settings={"iou_threshold": 0.1, "fmt": "kitti"},
        guards=_BOX_NMS,
    ),
    _nms(
        ops.nms_3d,
        partial(_detections, _lidar, 2),
        truth=plain_formats.nms,
        settings={"iou_threshold": 0.1, "fmt": "lidar", "return_suppressors": True},
        suffix="suppressors",
        guards=_BOX_NMS,
    ),
    _nms64(ops.nms_rotated, partial(_detections, _rectangles, 2)),
    _nms64(ops.nms_3d, partial(_detections, _solids, 3)),
    _join(ops.overlapping_pairs_rotated, partial(_framed_sets, _rectangles)),
    _join(ops.overlapping_pairs_3d, partial(_framed_sets, _solids)),
    _join(
        ops.overlapping_pairs_bev,
        partial(_framed_sets, _lidar),
        truth=_on_the_ground(plain_formats.overlapping_pairs),
        settings={"min_iou": 0.01, "fmt": "lidar"},
    ),
    _attend(partial(_attention, 8), large=18, dtypes=_FLOATS[:2], guards=()),
    # A GPU loads 16 bytes of channels at a time, if their number allows it.
    _attend(partial(_attention, 32), suffix="32", variant=True),
    _attend(partial(_attention, 3), suffix="3", variant=True),
    _sampling(_levels_on_the_cpu, partial(_attention, 3), _plain_attention, variant=True),
    _convolve(partial(_convolution, 3)),
    _convolve(partial(_convolution, 32), suffix="32", large=0, variant=True),
    _sampling(
        ops.roi_align_rotated,
        _regions,
        _plain_roi_align,
        {"output_size": (3, 4), "spatial_scale": 0.5},
        large=40,
        constants=("rois",),
    ),
    _on_points(ops.voxelize, point_inputs.cloud, **_GRID, max_points=2, max_voxels=15),
    _on_points(ops.voxel_coordinates, point_inputs.cloud, **_GRID),
    _on_points(ops.scatter_to_voxels, point_inputs.voxel_features, 1, reduce="max"),
    _on_points(ops.bev_pool, point_inputs.frustum, 1, cell_count=11),
    _on_points(ops.bev_pool_v2, point_inputs.factored_frustum, 1, cell_count=11),
    _on_points(ops.points_in_boxes, point_inputs.cloud_and_boxes, fmt="lidar"),
    _on_points(ops.farthest_points, point_inputs.clouds, count=9),
    _on_points(ops.farthest_points_by_distance, point_inputs.distances, count=9),
    _on_points(ops.ball_query, partial(point_inputs.queries, "centers"), radius=1.5, count=4),
    _on_points(ops.nearest_neighbors, partial(point_inputs.queries, "queries"), k=3),
    _sampling(_sparse_conv, point_inputs.sparse_layer, _plain_sparse_conv, large=80),
    # Only vis4d_cuda_ops and the other stand-ins call these operators.
    _variant(
        boxes_and_their_points,
        point_inputs.cloud_and_boxes,
        plain_points.boxes_and_their_points,
        {"fmt": "lidar"},
    ),
    _variant(box_volume_iou_3d, partial(_two_sets, _solids), plain.volume_and_iou),
    _variant(box_iou_rotated_detached, _needles, plain.box_iou, dtypes=[torch.float64]),
    _variant(
        _add_to_gradient, partial(_convolution, 3), _plain_add_to_gradient, large=2, multiplies=True
    ),
]
CASES = {case.name: case for case in _LIST}
