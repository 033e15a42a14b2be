"""The package's list of cases, the drop-in's calls on the same inputs, and the operators' calls."""

import functools
from dataclasses import replace
from unittest.mock import patch

import torch
from conv_cases import Conv, legacy
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import vis4d_cuda_ops
from vis4d_ops._runtime.descriptions import DESCRIPTIONS
from vis4d_ops._testing.cases import CASES, GEOMETRY, outcome


def _drop_in(name, function, draw=None, **changes):
    """The case `name`, for a function of the drop-in. `draw` changes the case's inputs."""
    case = CASES[name]
    if draw:
        changes["draw"] = lambda rng, size: draw(rng, **case.draw(rng, size))
    return replace(case, function=function, **{"derivatives": 0} | changes)


def _unlabelled(rng, boxes, scores, labels):
    return {"dets": boxes, "scores": scores}


def _with_starts(rng, value, spatial_shapes, sampling_locations, attention_weights):
    areas = spatial_shapes.prod(1)
    tables = {"spatial_shapes": spatial_shapes, "level_start_index": areas.cumsum() - areas}
    samples = {"sampling_loc": sampling_locations, "attn_weight": attention_weights}
    return {"value": value, **tables, **samples}


def _attention_backward(rng, **inputs):
    shape = (*inputs["attention_weights"].shape[:2], inputs["value"][0, 0].size)
    return _with_starts(rng, **inputs) | {"grad_output": rng.uniform(-1, 1, shape)}


def _conv_backward(rng, **inputs):
    batch, _, *size = inputs["offset"].shape
    return inputs | {"grad_output": rng.normal(size=(batch, len(inputs["weight"]), *size))}


def ms_deform_attn_backward(**arguments):
    return tuple(vis4d_cuda_ops.ms_deform_attn_backward(**arguments))


def modulated_deform_conv(**tensors):
    conv = Conv(**tensors, **GEOMETRY)
    return tuple(legacy(conv, [torch.ones_like(t) for t in (conv.grad_output, *conv.tensors)]))


_attend = functools.partial(_drop_in, "ms_deform_attn", settings={"im2col_step": 64})

PUBLIC = {name: case for name, case in CASES.items() if not case.variant}
LEGACY = {
    "iou_box3d": _drop_in("box_iou_3d", vis4d_cuda_ops.iou_box3d),
    "legacy_box_iou_rotated": _drop_in("box_iou_rotated", vis4d_cuda_ops.box_iou_rotated),
    "legacy_nms_rotated": _drop_in("nms_rotated", vis4d_cuda_ops.nms_rotated, _unlabelled),
    "ms_deform_attn_forward": _attend(
        vis4d_cuda_ops.ms_deform_attn_forward, _with_starts, derivatives=2
    ),
    "ms_deform_attn_backward": _attend(ms_deform_attn_backward, _attention_backward),
}
IN_PLACE = {
    "modulated_deform_conv": _drop_in(
        "deform_conv2d", modulated_deform_conv, _conv_backward, settings={}
    ),
}
ALL = PUBLIC | LEGACY | IN_PLACE
DIFFERENTIABLE = [name for name, case in ALL.items() if case.derivatives]


def first_result(results):
    return results[0] if isinstance(results, tuple) else results


def copies(arguments):
    """By NumPy, so that torch starts no threads."""
    return tree_map_only(
        torch.Tensor, lambda t: torch.from_numpy(t.detach().numpy().copy()), tuple(arguments)
    )


class _Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "vis4d":
            self.calls.append((operator.name().removeprefix("vis4d::"), copies(args)))
        return operator(*args, **(kwargs or {}))


def record(case, tensors):
    """The name and arguments of each torch.ops.vis4d call that a case makes, backward included."""
    with _Recorder() as recorder:
        outcome(case.call, tensors)
    return recorder.calls


def operators_of(case):
    """The descriptions of the operators that a case calls when no gradient is wanted."""
    return [DESCRIPTIONS[name] for name, _ in record(case, case.make())]


def has_fixed_size(case):
    outputs = (each.arguments[slot] for each in operators_of(case) for slot in each.outputs)
    return not any("?" in (output.shape or "") for output in outputs)


@functools.cache
def operator_calls():
    """By operator, the arguments of the cases' calls: with all gradients, with one, with none."""
    calls = []
    for case in (CASES | ALL).values():
        dtype = torch.float32 if torch.float32 in case.dtypes else None
        calls += record(case, case.leaves(0, dtype))
        if case.derivatives:
            first, *others = case.make()
            calls += record(case, [first.requires_grad_(), *others])
            # As on a GPU, where aligned boxes don't save their gradients in the forward pass.
            with patch("vis4d_ops._ops.overlap._will_use_slopes", return_value=False):
                calls += record(case, case.leaves())
    distinct = {}
    for name, arguments in calls:
        outline = tree_map_only(torch.Tensor, lambda t: (t.shape, t.dtype), arguments)
        distinct.setdefault(name, {}).setdefault(repr(outline), arguments)
    return {name: list(each.values()) for name, each in distinct.items()}


def run_operator(kernel, arguments):
    """Its results, followed by the arguments as it leaves them, since it may write to some."""
    arguments = copies(arguments)
    return kernel(*arguments), [each for each in arguments if isinstance(each, torch.Tensor)]


def assert_same(results, expected):
    torch.testing.assert_close(results, expected, rtol=0, atol=0)
