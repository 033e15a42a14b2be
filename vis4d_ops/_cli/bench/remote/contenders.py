"""Everything that the benchmark can time.

An entry takes one call's arguments and returns the call. Whatever converts the arguments to the
contender's conventions happens there, outside the timing.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any, NamedTuple
from unittest.mock import MagicMock

import torch
from torch import Tensor

from . import box_contenders, conv_contenders, model_contenders, onnx_contenders, plain_boxes

Call = Callable[[], Any]

OURS = "vis4d-ops"
OURS_ON_CPU = "vis4d-ops on the CPU"
PLAIN = "plain PyTorch"
GRID_SAMPLE = "grid_sample"
GRID_SAMPLE_GRAPH = "GridSample graph"
UNACCELERATED = "transformers"
TORCHVISION, MMCV, TORCH_MS_DEFORM_ATTN = "torchvision", "mmcv", "torch-ms-deform-attn"
# Not peers but yardsticks: the same shapes with no offsets, and the same boxes with no angles.
# Their results go unchecked.
CONV2D, UPRIGHT_NMS = YARDSTICKS = "conv2d", "upright nms"
# Entries for measuring accuracy: a peer's public function, on input in its own convention.
CHECKED_3D, IN_RADIANS = "box_iou_3d, checked", "box_iou_rotated, in radians"


class Contender(NamedTuple):
    version: str
    operators: dict[str, Callable[..., Call]]
    #: Drops memory that is kept between calls, which would hide from the measurement.
    forget: Callable[[], None] = lambda: None


def _bound(function: Callable[..., Any]) -> Callable[..., Call]:
    return lambda *arguments: partial(function, *arguments)


def _attention(
    function: Callable[..., Tensor], tables: Callable[[Tensor], Any] = lambda shapes: shapes
) -> dict[str, Callable[..., Call]]:
    """Both attention entries, from a differentiable function and its form of the levels' shapes."""

    def forward(value: Tensor, shapes: Tensor, locations: Tensor, weights: Tensor) -> Call:
        return partial(function, value, tables(shapes), locations, weights)

    def with_backward(
        value: Tensor, shapes: Tensor, locations: Tensor, weights: Tensor, grad_output: Tensor
    ) -> Call:
        leaves = [tensor.requires_grad_() for tensor in (value, locations, weights)]
        attend = forward(value, shapes, locations, weights)

        def call() -> tuple[Tensor, ...]:
            output = attend()
            return (output, *torch.autograd.grad(output, leaves, grad_output))

        return call

    return {"ms_deform_attn": forward, "ms_deform_attn+backward": with_backward}


def _legacy_boxes(module: Any) -> dict[str, Callable[..., Call]]:
    return {
        "box_iou_3d": _bound(lambda a, b: module.iou_box3d(a, b)[1]),
        "box_iou_rotated": _bound(module.box_iou_rotated),
        "nms_rotated": _bound(module.nms_rotated),
    }


def _ours() -> Contender:
    import vis4d_cuda_ops
    import vis4d_ops

    if not hasattr(vis4d_cuda_ops, "vis4d_ops"):
        raise ImportError(vis4d_ops._stand_ins.drop_in.explain())

    def accelerated(*parts: Any) -> Call:
        vis4d_ops.accelerate()
        return model_contenders.detector(*parts)

    operators: dict[str, Callable[..., Call]] = {
        model_contenders.ENTRY: accelerated,
        **_legacy_boxes(vis4d_cuda_ops),
        **box_contenders.aligned("aligned_iou_3d", vis4d_ops.box_iou_3d),
        **box_contenders.aligned("aligned_iou_rotated", vis4d_ops.box_iou_rotated),
        "join_3d": box_contenders.in_one_call(vis4d_ops.overlapping_pairs_3d),
        "join_rotated": box_contenders.in_one_call(vis4d_ops.overlapping_pairs_rotated),
        "nms_3d": _bound(vis4d_ops.nms_3d),
        **_attention(vis4d_ops.ms_deform_attn),
        onnx_contenders.ENTRY: partial(onnx_contenders.attention, True),
        **conv_contenders.with_torchvision_arguments(vis4d_ops.deform_conv2d),
    }
    return Contender(vis4d_ops.__version__, operators, vis4d_ops._runtime.libtorch.free_idle_memory)


def _ours_on_cpu() -> Contender:
    """Beside a GPU. Not the models: `accelerate()` would reach the peers in its process."""
    ours = _ours()
    del ours.operators[model_contenders.ENTRY]
    return ours


def _upstream() -> Contender:
    module = importlib.import_module("vis4d_cuda_ops")
    if hasattr(module, "vis4d_ops"):
        raise ImportError("this vis4d_cuda_ops is the drop-in")
    return Contender(getattr(module, "__version__", ""), _legacy_boxes(module))


def _plain() -> Contender:
    from vis4d_ops._ops.plain import attention, conv

    def convolve(x: Tensor, offset: Tensor, weight: Tensor, bias: Tensor, mask: Tensor) -> Tensor:
        return conv.forward(x, offset, weight, bias, mask, conv.Geometry(*[(1, 1)] * 3))

    def forward(value: Tensor, shapes: Tensor, *samples: Tensor) -> Tensor:
        return attention.forward(value, attention.list_levels(shapes), *samples)

    return Contender(
        torch.__version__,
        {
            "box_iou_3d": _bound(plain_boxes.box_iou),
            "box_iou_rotated": _bound(plain_boxes.box_iou),
            "nms_rotated": _bound(plain_boxes.nms_rotated),
            **_attention(forward),
            **conv_contenders.differentiable(convolve),
        },
    )


def _models_own_attention(
    value: Tensor, shapes: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    """The steps by which models get along without a kernel: sample all levels, then weigh."""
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


def _grid_sample() -> Contender:
    return Contender(torch.__version__, _attention(_models_own_attention))


def _grid_sample_graph() -> Contender:
    import onnxruntime

    standard = partial(onnx_contenders.attention, False)
    return Contender(onnxruntime.__version__, {onnx_contenders.ENTRY: standard})


def _torch_ms_deform_attn() -> Contender:
    peer = importlib.import_module("torch_ms_deform_attn")

    def with_starts(shapes: Tensor) -> tuple[Tensor, Tensor]:
        return shapes, shapes.prod(1).cumsum(0) - shapes.prod(1)

    def attend(value: Tensor, tables: tuple[Tensor, Tensor], *samples: Tensor) -> Any:
        return peer.ms_deform_attn(value, *tables, *samples)

    return Contender(peer.__version__, _attention(attend, with_starts))


def _pytorch3d() -> Contender:
    import pytorch3d
    from pytorch3d import _C
    from pytorch3d.ops import box3d_overlap

    # The bare kernel. Its wrapper first checks the boxes, which costs time and refuses real ones.
    iou = _bound(lambda a, b: _C.iou_box3d(a, b)[1])
    operators = {
        "box_iou_3d": iou,
        "join_3d": box_contenders.frame_by_frame(iou),
        CHECKED_3D: _bound(lambda a, b: box3d_overlap(a, b)[1]),
    }
    return Contender(pytorch3d.__version__, operators)


def _torchvision() -> Contender:
    import torchvision

    operators = conv_contenders.with_torchvision_arguments(torchvision.ops.deform_conv2d)
    iou = partial(torchvision.ops.box_iou, fmt="cxcywhr")
    with suppress(TypeError, ValueError):  # older releases have no rotated boxes
        iou(torch.ones(1, 5), torch.ones(1, 5))
        operators["box_iou_rotated"] = _bound(iou)
        operators["join_rotated"] = box_contenders.frame_by_frame(_bound(iou))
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

    operators: dict[str, Callable[..., Call]] = {
        "box_iou_rotated": iou,
        IN_RADIANS: _bound(ops.box_iou_rotated),
        "nms_rotated": nms,
        **conv_contenders.mmcv(ops),
    }
    return Contender(mmcv.__version__, operators)


def _onnx_runtime() -> Contender:
    import onnx  # noqa: F401
    import onnxruntime

    return Contender(
        onnxruntime.__version__, {conv_contenders.FORWARD: conv_contenders.onnx_runtime}
    )


def _openvino() -> Contender:
    # Its model converter, which the package imports if it can, reports usage over the network.
    sys.modules.setdefault("openvino.tools.ovc", MagicMock())
    import openvino

    return Contender(
        openvino.__version__.split("-")[0], {conv_contenders.FORWARD: conv_contenders.openvino}
    )


def _shapely() -> Contender:
    import shapely

    return Contender(shapely.__version__, {"aligned_iou_3d": box_contenders.shapely_loop})


def _conv2d() -> Contender:
    return Contender(torch.__version__, conv_contenders.differentiable(conv_contenders.ordinary))


def _unaccelerated() -> Contender:
    # Importing it takes seconds, and most runs have no use for it.
    return Contender(version("transformers"), {model_contenders.ENTRY: model_contenders.detector})


PEERS = {
    "PyTorch3D": _pytorch3d,
    TORCHVISION: _torchvision,
    UPRIGHT_NMS: _upright_nms,
    MMCV: _mmcv,
    TORCH_MS_DEFORM_ATTN: _torch_ms_deform_attn,
    "ONNX Runtime": _onnx_runtime,
    "OpenVINO": _openvino,
    "shapely": _shapely,
    "vis4d_cuda_ops": _upstream,
}
LOADERS = {
    OURS: _ours,
    OURS_ON_CPU: _ours_on_cpu,
    PLAIN: _plain,
    GRID_SAMPLE: _grid_sample,
    GRID_SAMPLE_GRAPH: _grid_sample_graph,
    CONV2D: _conv2d,
    UNACCELERATED: _unaccelerated,
    **PEERS,
}
