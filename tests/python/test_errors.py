"""Each refusal names the argument, what was expected and what came."""

import pytest
import torch
from calls import LEGACY, PUBLIC
from inputs import attention_inputs, cuboids, rectangles
from refusals import mistakes, refusal

import vis4d_cuda_ops as legacy
import vis4d_ops

pytestmark = pytest.mark.usefixtures("device")

CHECKED = PUBLIC | LEGACY
LEVEL_TABLES = ("spatial_shapes", "level_start_index")


@pytest.mark.parametrize("case", CHECKED.values(), ids=CHECKED)
def test_every_tensor_of_every_function(case):
    # A sparse convolution is three operators, and the first to read a tensor refuses it.
    tensors, function = case.make(), case.function.__name__.replace("_sparse_conv", r"sparse_\w+")
    for index, (name, tensor) in enumerate(zip(case.names, tensors, strict=True)):
        takes_bytes = not tensor.is_floating_point() and name not in LEVEL_TABLES
        for wrong, quoted in mistakes(tensor):
            is_batch = case.broadcasts and wrong.dim() > tensor.dim()
            if is_batch or (takes_bytes and wrong.dtype == torch.uint8):
                continue
            if wrong.is_meta and (len(tensors) == 1 or name == "indices"):
                continue  # A device is wrong only beside another.
            with pytest.raises(RuntimeError, match=rf"^{function}: .*\b{name}\b") as error:
                case.call(*tensors[:index], wrong, *tensors[index + 1 :])
            assert quoted in str(error.value)


def mistaken(function, name, *arguments, **keywords):
    with pytest.raises(RuntimeError, match=rf"^{function.__name__}: .*\b{name}\b") as error:
        function(*arguments, **keywords)
    return str(error.value)


@pytest.mark.parametrize(("kind", "boxes"), [("rotated", rectangles(3)), ("3d", cuboids(3))])
def test_the_arguments_for_training_and_evaluation(kind, boxes):
    iou, loss, nms, join = (
        getattr(vis4d_ops, f"{name}_{kind}")
        for name in ("box_iou", "iou_loss", "nms", "overlapping_pairs")
    )
    ids = torch.arange(3)
    for wrong, quoted in mistakes(boxes):
        if wrong.dim() <= boxes.dim():
            assert quoted in mistaken(iou, "boxes2", boxes, wrong, aligned=True)
            assert quoted in mistaken(loss, "boxes1", wrong, boxes)
        assert quoted in mistaken(join, "boxes2", boxes, wrong)
        assert quoted in mistaken(nms, "boxes", wrong, torch.ones(3), 0.5)
    for wrong, quoted in [*mistakes(ids), (ids[:2], "(2,)")]:
        if wrong.dtype != torch.uint8:
            assert quoted in mistaken(nms, "labels", boxes, torch.ones(3), 0.5, labels=wrong)
            assert quoted in mistaken(join, "frames2", boxes, boxes, frames1=ids, frames2=wrong)
    assert "broadcast with (3,), got shape (2," in mistaken(loss, "boxes2", boxes, boxes[:2])
    assert "got (1, 3, " in mistaken(iou, "boxes1", boxes[None, ..., :2], boxes, aligned=True)
    assert "got 'ciou'" in mistaken(iou, "mode", boxes, boxes, mode="ciou")
    assert "got 'iof'" in mistaken(loss, "mode", boxes, boxes, mode="iof")
    assert "got 'max'" in mistaken(loss, "reduction", boxes, boxes, "max")
    assert "got only frames1" in mistaken(join, "frames2", boxes, boxes, frames1=ids)
    assert "got nan" in mistaken(join, "min_iou", boxes, boxes, min_iou=torch.nan)


def test_the_arguments_of_box_corners():
    corners, three = vis4d_ops.box_corners, torch.ones(2, 3)
    assert "(2, 4)" in mistaken(corners, "sizes", three, torch.ones(2, 4), matrix=torch.eye(3))
    assert "(2, 3)" in mistaken(corners, "quaternion", three, three, quaternion=three)
    assert "(3,)" in mistaken(corners, "yaw", three, three, yaw=torch.ones(3), axis="z")
    assert "float" in mistaken(corners, "yaw", three, three, yaw=0.5, axis="z")
    assert "int64" in mistaken(corners, "centers", three.long(), three, matrix=torch.eye(3))
    assert "None" in mistaken(corners, "axis", three, three, yaw=torch.ones(2))
    assert "'z'" in mistaken(corners, "axis", three, three, matrix=torch.eye(3), axis="z")
    assert "got 0" in mistaken(corners, "yaw", three, three)
    assert "got 2" in mistaken(corners, "yaw", three, three, yaw=three[:, 0], matrix=torch.eye(3))


def test_box_shapes():
    with refusal("boxes1 must have shape (N, 5) as (cx, cy, w, h, degrees), got (12, 4)"):
        legacy.box_iou_rotated(torch.ones(12, 4), rectangles(1))
    with refusal("boxes2 must have shape (M, 5) as (cx, cy, w, h, degrees), got (2, 6)"):
        vis4d_ops.box_iou_rotated(rectangles(1), torch.ones(2, 6))
    with refusal("boxes2 must have shape (M, 8, 3) as eight corners (x, y, z), got (2, 3, 8)"):
        legacy.iou_box3d(cuboids(1), torch.ones(2, 3, 8))
    with refusal("scores must have shape (3,) with one for each box, got (4,)"):
        legacy.nms_rotated(rectangles(3), torch.ones(4), 0.5)
    with refusal("iou_threshold must be a number, got nan"):
        vis4d_ops.nms_rotated(rectangles(3), torch.ones(3), torch.nan)


@pytest.mark.parametrize("index", [2, 3, 4, 5])
def test_attention_sizes_must_agree(index):
    inputs = attention_inputs()
    for axis in range(inputs[index].dim()):
        wrong = [t.narrow(axis, 0, 1) if i == index else t for i, t in enumerate(inputs)]
        with pytest.raises(RuntimeError, match=LEGACY["ms_deform_attn_backward"].names[index]):
            legacy.ms_deform_attn_backward(*wrong, 64)


@pytest.mark.parametrize(
    ("shapes", "starts", "message"),
    [
        ([[5, 7], [3, 3]], [0, 35], "41 pixels of value, got (3, 3) from pixel 35 for level 1"),
        ([[5, 7], [3, 2]], [0, 36], "level_start_index must keep each level within"),
        ([[5, 7], [3, 2]], [-1, 35], "got (5, 7) from pixel -1 for level 0"),
        ([[5, 7], [3, 2]], [0, 2**63 - 1], "for level 1"),
        ([[2**32, 2**32], [3, 2]], [0, 35], "for level 0"),
        ([[-5, -7], [3, 2]], [0, 35], "spatial_shapes must not be negative, got (-5, -7)"),
    ],
)
def test_levels_must_lie_within_value(shapes, starts, message, other_device, device):
    if device != "cpu":
        pytest.skip("levels on a GPU can't be refused without waiting for it: see test_cuda.py")
    value, _, _, locations, weights, _ = attention_inputs()
    inputs = value, torch.tensor(shapes), torch.tensor(starts), locations, weights
    for place in ("cpu", other_device):
        with refusal(message):
            legacy.ms_deform_attn_forward(*(tensor.to(place) for tensor in inputs), 64)


@pytest.mark.parametrize("shapes", [[5, 7], [(5, 7, 1)], [(5.5, 7), (3, 2)], [(2**70, 2)], None])
def test_a_list_of_shapes_must_hold_pairs_of_integers(shapes):
    value, _, locations, weights = PUBLIC["ms_deform_attn"].make(0)
    with refusal(f"list of integer (height, width), got {shapes}"):
        vis4d_ops.ms_deform_attn(value, shapes, locations, weights)


def test_a_wrong_shape_is_named_even_if_its_result_would_not_fit():
    boxes = torch.zeros(4).expand(2**27, 4)
    with refusal("boxes1 must have shape (N, 5)"):
        vis4d_ops.box_iou_rotated(boxes, boxes)
    with refusal("boxes1 must be a dense tensor, got the type NoneType"):
        vis4d_ops.box_iou_rotated(None, rectangles(1))


def test_running_out_of_memory_leaves_the_process_usable(device):
    box = rectangles(1)
    with pytest.raises(RuntimeError, match="memory"):
        vis4d_ops.box_iou_rotated(box.expand(2**27, 5), box.expand(2**27, 5))
    if device == "cpu":  # A GPU needs no scratch for this, and would set about it.
        with refusal("out of memory"):
            vis4d_ops.ms_deform_attn(
                torch.ones(1, 1, 1, 1),
                [(1, 1)],
                torch.ones(1).expand(1, 1, 1, 1, 2**56, 2),
                torch.ones(1).expand(1, 1, 1, 1, 2**56),
            )
    assert vis4d_ops.box_iou_rotated(box, box).item() == 1
