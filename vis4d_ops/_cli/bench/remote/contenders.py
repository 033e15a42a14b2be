"""Everything that the benchmark can time, and how each is loaded."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any, NamedTuple
from unittest.mock import MagicMock

import torch
from torch import Tensor

from . import (
    box_contenders,
    conv_contenders,
    model_contenders,
    onnx_contenders,
    point_contenders,
    roi_contenders,
    sparse_contenders,
)
from .entries import Call, Entries, Entry, both_passes, direct, replayed

OURS = "vis4d-ops"
OURS_ON_CPU = "vis4d-ops on the CPU"
OURS_IN_A_GRAPH = "vis4d-ops in a CUDA graph"
PLAIN = "plain PyTorch"
GRID_SAMPLE = "grid_sample"
INDEX_ADD = "index_add_"
GRID_SAMPLE_GRAPH = "GridSample graph"
UNACCELERATED = "transformers"
TORCHVISION, MMCV, TORCH_MS_DEFORM_ATTN = "torchvision", "mmcv", "torch-ms-deform-attn"
# Baselines are simpler operators that are timed for scale, and whose results are not checked:
# convolution without offsets, and NMS without angles.
CONV2D, UPRIGHT_NMS = BASELINES = "conv2d", "upright nms"
# `--accuracy` prefers these entries: a peer's public function, on input in its own convention.
CHECKED_3D, IN_RADIANS = "box_iou_3d, checked", "box_iou_rotated, in radians"
# The entry for any case in vis4d_ops._testing.cases. Its first argument is the case's name.
TEST_CASE = "test_case"


class Contender(NamedTuple):
    version: str
    operators: Entries
    #: Frees memory that is kept between calls, which the peak memory would otherwise miss.
    free_cache: Callable[[], None] = lambda: None


def _needing(packages: str, operators: Entries) -> Callable[[], Contender]:
    """A loader that imports the packages, and reports the version of the last."""
    return lambda: Contender([*map(import_module, packages.split())][-1].__version__, operators)


def _attention(entry: Entry) -> Entries:
    return both_passes("ms_deform_attn", entry, [0, 2, 3])


def _vis4d_cuda_ops_entries(module: Any) -> Entries:
    return {
        "box_iou_3d": direct(lambda a, b: module.iou_box3d(a, b)[1]),
        "box_iou_rotated": direct(module.box_iou_rotated),
        "nms_rotated": direct(module.nms_rotated),
    }


def with_options(entry: str, fmt: str, mode: str = "iou") -> str:
    """The name of our entry that passes a format and a mode."""
    return f"{entry}, {fmt}, {mode}"


def _our_box_entries(kind: str, fmt: str) -> Entries:
    import vis4d_ops

    iou, join, nms = (
        partial(getattr(vis4d_ops, f"{name}_{kind}"), fmt=fmt)
        for name in ("box_iou", "overlapping_pairs", "nms")
    )
    entries = {
        with_options(f"join_{kind}", fmt): box_contenders.in_one_call(join),
        with_options(f"nms_{kind}", fmt): direct(nms),
    }
    for mode in ("iou", "giou"):
        aligned = both_passes(f"aligned_iou_{kind}", direct(iou, aligned=True, mode=mode), [0, 1])
        for name, entry in {f"box_iou_{kind}": direct(iou, mode=mode), **aligned}.items():
            entries[with_options(name, fmt, mode)] = entry
    return entries


def _ours() -> Contender:
    import vis4d_cuda_ops
    import vis4d_ops
    from vis4d_ops._ops.box_formats import FORMATS
    from vis4d_ops._testing.cases import CASES

    if not hasattr(vis4d_cuda_ops, "vis4d_ops"):
        raise ImportError(vis4d_ops._stand_ins.drop_in.explain())

    def accelerated(*parts: Any) -> Call:
        vis4d_ops.accelerate()
        return model_contenders.detector(*parts)

    aligned = partial(direct, aligned=True)
    operators: Entries = {
        model_contenders.ENTRY: accelerated,
        TEST_CASE: lambda name, *tensors: partial(CASES[name].call, *tensors),
        **_vis4d_cuda_ops_entries(vis4d_cuda_ops),
        **both_passes("aligned_iou_3d", aligned(vis4d_ops.box_iou_3d), [0, 1]),
        **both_passes("aligned_iou_rotated", aligned(vis4d_ops.box_iou_rotated), [0, 1]),
        "join_3d": box_contenders.in_one_call(vis4d_ops.overlapping_pairs_3d),
        "join_rotated": box_contenders.in_one_call(vis4d_ops.overlapping_pairs_rotated),
        "join_above": lambda boxes1, boxes2, least: partial(
            vis4d_ops.overlapping_pairs_rotated, boxes1, boxes2, min_iou=least
        ),
        "nms_3d": direct(vis4d_ops.nms_3d),
        **_attention(direct(vis4d_ops.ms_deform_attn)),
        onnx_contenders.ENTRY: partial(onnx_contenders.attention, True),
        **conv_contenders.with_torchvision_arguments(vis4d_ops.deform_conv2d),
        **roi_contenders.entries(vis4d_ops.roi_align_rotated, fmt="mmcv"),
        **point_contenders.ours(vis4d_ops),
        **sparse_contenders.entries(vis4d_ops.sparse, trains=True),
    }
    for kind in ("rotated", "3d"):
        for fmt in FORMATS[kind]:
            operators |= _our_box_entries(kind, fmt)
    return Contender(vis4d_ops.__version__, operators, vis4d_ops._runtime.libtorch.free_idle_memory)


def _ours_on_cpu() -> Contender:
    """For runs on a GPU. It skips the models, as `accelerate()` would affect the peers too."""
    ours = _ours()
    del ours.operators[model_contenders.ENTRY]
    return ours


def _ours_in_a_graph() -> Contender:
    """The kernels' own time. A graph can't hold NMS or a join, whose sizes depend on the data."""
    ours = _ours()
    fixed_size = ("box_iou", "aligned_iou", "ms_deform_attn", "deform_conv2d")
    names = [name for name in ours.operators if name.startswith(fixed_size)]
    return ours._replace(operators={name: replayed(ours.operators[name]) for name in names})


def _upstream() -> Contender:
    module = import_module("vis4d_cuda_ops")
    if hasattr(module, "vis4d_ops"):
        raise ImportError("this vis4d_cuda_ops is the drop-in")
    return Contender(getattr(module, "__version__", ""), _vis4d_cuda_ops_entries(module))


def _plain() -> Contender:
    from vis4d_ops._ops.plain import attention, conv
    from vis4d_ops._testing import plain_boxes

    def convolve(x: Tensor, offset: Tensor, weight: Tensor, bias: Tensor, mask: Tensor) -> Tensor:
        return conv.forward(x, offset, weight, bias, mask, conv.Geometry(*[(1, 1)] * 3))

    def forward(value: Tensor, shapes: Tensor, *samples: Tensor) -> Tensor:
        return attention.forward(value, attention.list_levels(shapes), *samples)

    operators = {
        "box_iou_3d": direct(plain_boxes.box_iou),
        "box_iou_rotated": direct(plain_boxes.box_iou),
        "nms_rotated": direct(plain_boxes.nms),
        **_attention(direct(forward)),
        **conv_contenders.differentiable(convolve),
    }
    return Contender(torch.__version__, operators)


def _models_fallback(value: Tensor, shapes: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
    """Attention as models compute it without a kernel: sample all levels, then weight and sum."""
    batch, _, heads, channels = value.shape
    sizes = shapes.tolist()
    grids = (2 * locations - 1).transpose(1, 2)
    samples = []
    for level, pixels in enumerate(value.split([h * w for h, w in sizes], 1)):
        image = pixels.permute(0, 2, 3, 1).reshape(batch * heads, channels, *sizes[level])
        grid = grids[:, :, :, level].flatten(0, 1)
        samples.append(torch.nn.functional.grid_sample(image, grid, align_corners=False))
    weights = weights.transpose(1, 2).reshape(batch * heads, 1, locations.shape[1], -1)
    sums = (torch.stack(samples, 3).flatten(3) * weights).sum(3)
    return sums.view(batch, heads * channels, -1).transpose(1, 2).contiguous()


def _torch_ms_deform_attn() -> Contender:
    peer = import_module("torch_ms_deform_attn")

    def entry(value: Tensor, shapes: Tensor, *samples: Tensor) -> Call:
        starts = shapes.prod(1).cumsum(0) - shapes.prod(1)
        return partial(peer.ms_deform_attn, value, shapes, starts, *samples)

    return Contender(peer.__version__, _attention(entry))


def _pytorch3d() -> Contender:
    import pytorch3d
    from pytorch3d import _C
    from pytorch3d.ops import box3d_overlap

    # The kernel is timed without its wrapper, whose checks take time and refuse some real boxes.
    iou = direct(lambda a, b: _C.iou_box3d(a, b)[1])
    operators = {
        "box_iou_3d": iou,
        "join_3d": box_contenders.frame_by_frame(iou),
        CHECKED_3D: direct(lambda a, b: box3d_overlap(a, b)[1]),
    }
    return Contender(pytorch3d.__version__, operators)


def _torchvision() -> Contender:
    import torchvision

    operators = conv_contenders.with_torchvision_arguments(torchvision.ops.deform_conv2d)
    iou = partial(torchvision.ops.box_iou, fmt="cxcywhr")
    with suppress(TypeError, ValueError):  # older releases have no rotated boxes
        iou(torch.ones(1, 5), torch.ones(1, 5))
        operators["box_iou_rotated"] = direct(iou)
        operators["join_rotated"] = box_contenders.frame_by_frame(direct(iou))
    return Contender(torchvision.__version__, operators)


def _upright_nms() -> Contender:
    import torchvision

    def nms(boxes: Tensor, scores: Tensor, threshold: float) -> Call:
        corners = torchvision.ops.box_convert(boxes[:, :4], "cxcywh", "xyxy")
        return partial(torchvision.ops.nms, corners, scores, threshold)

    return Contender(torchvision.__version__, {"nms_rotated": nms})


def clockwise_radians(boxes: Tensor) -> Tensor:
    return torch.cat([boxes[:, :4], -boxes[:, 4:].deg2rad()], 1)


def _mmcv() -> Contender:
    # mmcv imports OpenCV, which its operators don't use and conda-forge's build doesn't bring.
    if find_spec("mmcv") and "cv2" not in sys.modules and not find_spec("cv2"):
        sys.modules["cv2"] = MagicMock()
    import mmcv
    from mmcv import ops

    def iou(boxes1: Tensor, boxes2: Tensor) -> Call:
        return partial(ops.box_iou_rotated, clockwise_radians(boxes1), clockwise_radians(boxes2))

    def nms(boxes: Tensor, scores: Tensor, threshold: float) -> Call:
        converted = clockwise_radians(boxes)
        return lambda: ops.nms_rotated(converted, scores, threshold)[1]

    operators: Entries = {
        "box_iou_rotated": iou,
        IN_RADIANS: direct(ops.box_iou_rotated),
        "nms_rotated": nms,
        **conv_contenders.mmcv(ops),
        **roi_contenders.entries(ops.roi_align_rotated, True),  # clockwise
        **point_contenders.mmcv(ops),
    }
    return Contender(mmcv.__version__, operators)


def _openvino() -> Contender:
    # Its model converter, which the package imports if it can, reports usage over the network.
    sys.modules.setdefault("openvino.tools.ovc", MagicMock())
    release = import_module("openvino").__version__.split("-")[0]
    return Contender(release, {"deform_conv2d": conv_contenders.openvino})


def _spconv() -> Contender:
    generator = import_module("spconv.pytorch.utils").PointToVoxel
    # Its backward pass fails on a CPU, and on a GPU its sites come in another order than ours.
    layers = sparse_contenders.entries(import_module("spconv.pytorch"), trains=False)
    entries = {**point_contenders.spconv(generator), **layers}
    return Contender(import_module("spconv").__version__, entries)


def _fpsample() -> Contender:
    # Of its exact methods, and the heights from 3 to 11, this was the fastest on 16,384 points.
    return Contender(version("fpsample"), point_contenders.fpsample(import_module("fpsample"), 5))


def _scipy() -> Contender:
    # Importing the tree takes half a second, and most runs never call it.
    entries = point_contenders.scipy(lambda points: import_module("scipy.spatial").cKDTree(points))
    return Contender(version("scipy"), entries)


def _unaccelerated() -> Contender:
    # Importing transformers takes seconds, and most runs never call it, so only read its version.
    return Contender(version("transformers"), {model_contenders.ENTRY: model_contenders.detector})


PEERS = {
    "PyTorch3D": _pytorch3d,
    TORCHVISION: _torchvision,
    UPRIGHT_NMS: _upright_nms,
    MMCV: _mmcv,
    TORCH_MS_DEFORM_ATTN: _torch_ms_deform_attn,
    "ONNX Runtime": _needing("onnx onnxruntime", {"deform_conv2d": conv_contenders.onnx_runtime}),
    "OpenVINO": _openvino,
    "shapely": _needing("shapely", {"aligned_iou_3d": box_contenders.shapely_loop}),
    "spconv": _spconv,
    "fpsample": _fpsample,
    "SciPy": _scipy,
    "vis4d_cuda_ops": _upstream,
}
LOADERS = {
    OURS: _ours,
    OURS_ON_CPU: _ours_on_cpu,
    OURS_IN_A_GRAPH: _ours_in_a_graph,
    PLAIN: _plain,
    GRID_SAMPLE: _needing("torch", _attention(direct(_models_fallback))),
    GRID_SAMPLE_GRAPH: _needing(
        "onnxruntime", {onnx_contenders.ENTRY: partial(onnx_contenders.attention, False)}
    ),
    INDEX_ADD: _needing("torch", point_contenders.INDEX_ADD),
    CONV2D: _needing("torch", conv_contenders.ORDINARY),
    UNACCELERATED: _unaccelerated,
    **PEERS,
}
