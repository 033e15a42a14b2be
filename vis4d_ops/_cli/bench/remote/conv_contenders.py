"""The contenders' entries for deformable convolution, modulated, with stride 1 and padding 1.

Each takes input, offset, weight, bias and mask, and for the backward pass the output's gradient.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

Entries = dict[str, Callable[..., Callable[[], Any]]]

FORWARD, BOTH = "deform_conv2d", "deform_conv2d+backward"


def differentiable(function: Callable[..., Tensor]) -> Entries:
    def both(*arguments: Tensor) -> Callable[[], Any]:
        leaves = [tensor.requires_grad_() for tensor in arguments[:5]]

        def call() -> tuple[Tensor, ...]:
            output = function(*leaves)
            gradients = torch.autograd.grad(output, leaves, arguments[5], allow_unused=True)
            return (output, *(gradient for gradient in gradients if gradient is not None))

        return call

    return {FORWARD: lambda *arguments: partial(function, *arguments), BOTH: both}


def with_torchvision_arguments(function: Callable[..., Tensor]) -> Entries:
    return differentiable(
        lambda x, offset, weight, bias, mask: function(
            x, offset, weight, bias, padding=1, mask=mask
        )
    )


def _groups(input: Tensor, weight: Tensor) -> int:
    return input.shape[1] // weight.shape[1]


def ordinary(x: Tensor, offset: Tensor, weight: Tensor, bias: Tensor, mask: Tensor) -> Tensor:
    return torch.conv2d(x, weight, bias, padding=1, groups=_groups(x, weight))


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


def onnx_runtime(*tensors: Tensor) -> Callable[[], Any]:
    """The weight and bias are constants of the model, as they are in a deployed one."""
    import onnx
    import onnxruntime

    helper = onnx.helper
    arrays = dict(
        zip(
            ["input", "weight", "offset", "bias", "mask"],
            _arrays(*(tensors[i] for i in (0, 2, 1, 3, 4))),
        )
    )
    element = helper.np_dtype_to_tensor_dtype(arrays["input"].dtype)
    node = helper.make_node(
        "DeformConv", list(arrays), ["output"], pads=[1] * 4, group=_groups(tensors[0], tensors[2])
    )
    constants = [
        onnx.numpy_helper.from_array(arrays.pop(name), name) for name in ("weight", "bias")
    ]
    graph = helper.make_graph(
        [node],
        "convolution",
        [
            helper.make_tensor_value_info(name, element, array.shape)
            for name, array in arrays.items()
        ],
        [helper.make_tensor_value_info("output", element, None)],
        constants,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    return lambda: torch.from_numpy(session.run(None, arrays)[0])


def openvino(*tensors: Tensor) -> Callable[[], Any]:
    import openvino as ov
    from openvino import opset8

    x, offset, weight, bias, mask = _arrays(*tensors)
    inputs = [opset8.parameter(array.shape, array.dtype) for array in (x, offset, mask)]
    ones = [1, 1]
    node = opset8.deformable_convolution(
        *inputs[:2],
        opset8.constant(weight),
        ones,
        ones,
        ones,
        ones,
        mask=inputs[2],
        group=_groups(tensors[0], tensors[2]),
        bilinear_interpolation_pad=True,
    )
    model = ov.Model([opset8.add(node, opset8.constant(bias[:, None, None]))], inputs)
    settings = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "EXECUTION_MODE_HINT": "ACCURACY"}
    request = ov.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda: torch.from_numpy(
        request.infer([x, offset, mask], share_inputs=True, share_outputs=True)[0]
    )
