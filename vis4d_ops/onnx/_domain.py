"""Our ONNX operators, as csrc/onnxruntime has them. Stored models name them: add, never change."""

from collections.abc import Sequence
from typing import Any

from onnx.defs import OpSchema
from onnxscript.values import Op, Opset

from ._runtime import DOMAIN, DOMAIN_VERSION

_INT, _INTS, _STRING = OpSchema.AttrType.INT, OpSchema.AttrType.INTS, OpSchema.AttrType.STRING
_TYPES = [
    f"tensor({name})"
    for name in (
        *("float", "double", "float16", "bfloat16"),
        *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    )
]


def _operator(name: str, inputs: str, outputs: str, **attributes: Any) -> Any:
    """A name that ends in "?" is optional. The runtime checks types, so here any will do."""

    def parameters(names: Sequence[str]) -> list[OpSchema.FormalParameter]:
        options = OpSchema.FormalParameterOption
        return [
            OpSchema.FormalParameter(
                each.rstrip("?"),
                f"T_{each.rstrip('?')}",
                param_option=options.Optional if each.endswith("?") else options.Single,
            )
            for each in names
        ]

    ins, outs = parameters(inputs.split()), parameters(outputs.split())
    schema = OpSchema(
        name,
        DOMAIN,
        DOMAIN_VERSION,
        inputs=ins,
        outputs=outs,
        type_constraints=[(each.type_str, _TYPES, "") for each in ins + outs],
        attributes=[OpSchema.Attribute(*each, required=False) for each in attributes.items()],
    )
    return Op(Opset(DOMAIN, DOMAIN_VERSION), name, schema)


def _for_both_kinds(prefix: str, inputs: str, outputs: str, **attributes: Any) -> list[Any]:
    """By the code of their kind."""
    return [_operator(prefix + kind, inputs, outputs, **attributes) for kind in ("Rotated", "3D")]


#: By v4d_overlap_mode, and by v4d_rotation_form.
MODES = ("iou", "iof", "intersection", "iou_loss", "diou_loss")
FORMS = ("yaw_x", "yaw_y", "yaw_z", "quaternion", "matrix")

box_iou = _for_both_kinds("BoxIoU", "boxes1 boxes2", "result", aligned=_INT, mode=_STRING)
box_volume_iou_3d = _operator("BoxVolumeIoU3D", "boxes1 boxes2", "volume iou")
nms = _for_both_kinds("NMS", "boxes scores iou_threshold labels?", "keep")
overlapping_pairs = _for_both_kinds(
    "OverlappingPairs", "boxes1 boxes2 min_iou frames1? frames2?", "pairs iou"
)
box_corners = _operator("BoxCorners", "centers sizes rotation", "corners", form=_STRING)
attention = _operator(
    "MultiScaleDeformableAttention",
    "value spatial_shapes sampling_locations attention_weights level_start_index?",
    "output",
)
conv = _operator(
    "DeformConv", "X W offset B? mask?", "Y", strides=_INTS, pads=_INTS, dilations=_INTS
)
