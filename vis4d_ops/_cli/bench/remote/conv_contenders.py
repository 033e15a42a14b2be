"""The contenders' entries for deformable convolution, modulated, with stride 1 and padding 1.

Each takes input, offset, weight, bias and mask, and for the backward pass the output's gradient.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .entries import Call, Entries, both_passes, direct


def differentiable(function: Callable[..., Tensor]) -> Entries:
    return both_passes("deform_conv2d", direct(function), range(5))


def with_torchvision_arguments(function: Callable[..., Tensor]) -> Entries:
    return differentiable(lambda *tensors: function(*tensors[:4], padding=1, mask=tensors[4]))


def _groups(input: Tensor, weight: Tensor) -> int:
    return input.shape[1] // weight.shape[1]


def _conv2d(x: Tensor, offset: Tensor, weight: Tensor, bias: Tensor, mask: Tensor) -> Tensor:
    return torch.conv2d(x, weight, bias, padding=1, groups=_groups(x, weight))


ORDINARY = both_passes("deform_conv2d", direct(_conv2d), [0, 2, 3])


def mmcv(ops: Any) -> Entries:
    return differentiable(
        lambda x, offset, weight, bias, mask: ops.modulated_deform_conv2d(
            x, offset, mask, weight, bias, 1, 1, 1, _groups(x, weight), 1
        )
    )


def _arrays(*tensors: Tensor) -> list[Any]:
    if tensors[0].device.type != "cpu":
        raise NotImplementedError("timed on the CPU only")
    return [tensor.numpy() for tensor in tensors]


def onnx_runtime(*tensors: Tensor) -> Call:
    """The weight and bias are constants of the model, as they are in a deployed one."""
    import onnxruntime
    from onnx import helper, numpy_helper

    x, offset, weight, bias, mask = _arrays(*tensors)
    inputs = {"input": x, "offset": offset, "mask": mask}
    element = helper.np_dtype_to_tensor_dtype(x.dtype)
    names = ["input", "weight", "offset", "bias", "mask"]
    graph = helper.make_graph(
        [helper.make_node("DeformConv", names, ["output"], pads=[1] * 4, group=_groups(x, weight))],
        "convolution",
        [helper.make_tensor_value_info(name, element, each.shape) for name, each in inputs.items()],
        [helper.make_tensor_value_info("output", element, None)],
        [numpy_helper.from_array(weight, "weight"), numpy_helper.from_array(bias, "bias")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    return lambda: torch.from_numpy(session.run(None, inputs)[0])


def openvino(*tensors: Tensor) -> Call:
    import openvino as ov
    from openvino import opset8

    x, offset, weight, bias, mask = _arrays(*tensors)
    inputs = [opset8.parameter(array.shape, array.dtype) for array in (x, offset, mask)]
    node = opset8.deformable_convolution(
        *inputs[:2],
        opset8.constant(weight),
        *[[1, 1]] * 4,  # strides, both paddings and dilations
        mask=inputs[2],
        group=_groups(x, weight),
        bilinear_interpolation_pad=True,
    )
    model = ov.Model([opset8.add(node, opset8.constant(bias[:, None, None]))], inputs)
    settings = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "EXECUTION_MODE_HINT": "ACCURACY"}
    request = ov.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda: torch.from_numpy(
        request.infer([x, offset, mask], share_inputs=True, share_outputs=True)[0]
    )
