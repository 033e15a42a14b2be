"""Models to export, each with inputs at any size. An export takes seconds, so they are few."""

import torch
from calls import LEGACY, PUBLIC, operators_of
from inputs import cuboids, rectangles

import vis4d_cuda_ops
import vis4d_ops
from vis4d_ops._runtime.descriptions import DESCRIPTIONS
from vis4d_ops._testing.cases import GEOMETRY


def onnx_names(case):
    """The custom operators that a case exports to, with None for one that has no ONNX form."""
    return {DESCRIPTIONS[each.exports_as or each.name].onnx_name for each in operators_of(case)}


CALLS = {name: case for name, case in (PUBLIC | LEGACY).items() if all(onnx_names(case))}
#: These can also be exported to standard operators, and have a test of their own.
SAMPLING = ["ms_deform_attn", "deform_conv2d", "ms_deform_attn_forward"]
#: These have axes that are not dynamic by default, or indices into their other inputs.
OWN_SIZES = ["roi_align_rotated", "farthest_points_by_distance", "bev_pool_v2"]
CUSTOM_ONLY = [name for name in CALLS if name not in SAMPLING + OWN_SIZES]


def inputs_of(names, size):
    return [CALLS[name].make(size) for name in names]


class Several(torch.nn.Module):
    """Makes each of these calls on its own list of tensors."""

    def __init__(self, names):
        super().__init__()
        self.calls = {name: CALLS[name].call for name in names}

    def forward(self, inputs):
        return {n: self.calls[n](*each) for n, each in zip(self.calls, inputs, strict=True)}


def legacy_convolutions(input, offset, weight, bias, mask):
    """As Vis4D calls them."""
    (dh, dw), (ph, pw), (eh, ew) = GEOMETRY.values()
    kh, kw = weight.shape[2:]
    groups = (input.shape[1] // weight.shape[1], mask.shape[1] // (kh * kw))
    shape = (input.shape[0], weight.shape[0], *offset.shape[2:])
    plain, modulated, unused = input.new_empty(shape), input.new_empty(shape), input.new_empty(0)
    vis4d_cuda_ops.deform_conv_forward(
        input, weight, offset, plain, unused, unused, kw, kh, dw, dh, pw, ph, ew, eh, *groups, 64
    )
    tensors = (input, weight, bias, unused, offset, mask, modulated, unused)
    vis4d_cuda_ops.modulated_deform_conv_forward(
        *tensors, kh, kw, dh, dw, ph, pw, eh, ew, *groups, True
    )
    return plain, modulated


def remaining_box_calls(flat, solid, scores):
    """The modes and forms that `CALLS` lacks."""
    centers, sizes = flat[:, :3], flat[:, 2:].abs()
    return [
        vis4d_ops.box_iou_rotated(flat, flat.flip(0), mode="intersection"),
        vis4d_ops.iou_loss_3d(solid, solid.flip(0)),
        vis4d_ops.iou_loss_rotated(flat, flat, "mean"),
        vis4d_ops.nms_rotated(flat, scores, 0.3),
        vis4d_ops.nms_3d(solid, scores, 0.2),
        *vis4d_ops.overlapping_pairs_3d(solid, solid),
        *(vis4d_ops.box_corners(centers, sizes, yaw=scores, axis=axis) for axis in "xyz"),
        vis4d_ops.box_corners(centers, sizes, matrix=solid[:, :3]),
    ]


def remaining_box_inputs(count):
    return [rectangles(50)[:count], cuboids(50)[:count], torch.linspace(0, 1, count)]


class Head(torch.nn.Module):
    """Convolution, attention over two levels, then NMS of each anchor's box, image by image."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.offsets = torch.nn.Conv2d(8, 27, 3, padding=1)
        self.conv = vis4d_ops.nn.DeformConv2d(8, 16, 3, padding=1)
        self.query = torch.nn.Linear(5, 16)
        self.attention = vis4d_ops.nn.MultiScaleDeformableAttention(16, 2, 2, 3)
        self.attention.sampling_offsets.reset_parameters()
        self.attention.attention_weights.reset_parameters()
        self.predict = torch.nn.Linear(16, 6)
        self.eval()

    def forward(self, features, anchors):
        offset, mask = self.offsets(features).split([18, 9], 1)
        fine = self.conv(features, offset, mask.sigmoid())
        levels = [fine, torch.nn.functional.avg_pool2d(fine, 2)]
        pixels = torch.cat([level.flatten(2) for level in levels], 2).transpose(1, 2)
        shapes = [level.shape[2:] for level in levels]
        seen = self.attention(self.query(anchors), anchors[:, :, None, :2], pixels, shapes)
        change, score = self.predict(seen).split([5, 1], 2)
        boxes, scores = (anchors + 0.05 * change).flatten(0, 1), score.flatten(0, 2)
        images = torch.arange(anchors.shape[0])[:, None].expand(anchors.shape[:2]).flatten()
        keep = vis4d_ops.nms_rotated(boxes, scores, 0.2, labels=images)
        return {"boxes": boxes[keep], "scores": scores[keep], "images": images[keep]}


def head_inputs(batch, anchors, size=(6, 10)):
    generator = torch.Generator().manual_seed(batch + anchors)
    features = torch.randn(batch, 8, *size, generator=generator)
    return features, torch.rand(batch, anchors, 5, generator=generator) * torch.tensor(
        [1, 1, 1, 1, 9]
    )
