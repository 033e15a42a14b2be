"""mmcv's focal losses, in plain PyTorch. An empty `weight` means that the classes have none."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from vis4d_ops._ops.plain.precision import working_dtype
from vis4d_ops._stand_ins.modules.outputs import check_shape, fill


def _check_classes(function: str, target: Tensor, classes: int) -> None:
    wrong = target[(target < 0) | (target >= classes)]
    if len(wrong):
        raise RuntimeError(
            f"{function}: target must hold classes from 0 to {classes - 1}, got {int(wrong[0])}"
        )


def _sigmoid_terms(
    function: str, input: Tensor, target: Tensor, weight: Tensor, alpha: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The logit of each right answer, its sign in `input`, and the factor of its loss.

    A target that is no class is the background. The losses use the logit, because mmcv's
    log(1 - sigmoid(x)) is wrong in float32 from x = 17 on.
    """
    check_shape(function, "input", input, "N", "classes")
    check_shape(function, "target", target, len(input))
    logits = input.to(working_dtype(input))
    positive = target[:, None] == torch.arange(input.shape[1], device=input.device)
    signs = positive.to(logits.dtype) * 2 - 1
    factors = torch.full_like(logits, 1 - alpha).masked_fill_(positive, alpha)
    if weight.numel():
        _check_classes(f"{function} with weight", target, len(weight))
        factors *= weight[target, None]
    return logits * signs, signs, factors


@torch.no_grad()
def sigmoid_focal_loss_forward(
    input: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    name = "sigmoid_focal_loss_forward"
    logits, _, factors = _sigmoid_terms(name, input, target, weight, alpha)
    fill(name, "output", output, -factors * (-logits).sigmoid() ** gamma * logsigmoid(logits))


@torch.no_grad()
def sigmoid_focal_loss_backward(
    input: Tensor, target: Tensor, weight: Tensor, grad_input: Tensor, gamma: float, alpha: float
) -> None:
    name = "sigmoid_focal_loss_backward"
    logits, signs, factors = _sigmoid_terms(name, input, target, weight, alpha)
    right, wrong = logits.sigmoid(), (-logits).sigmoid()
    # An infinite logit would otherwise give 0 times infinity.
    entropy = (right * logsigmoid(logits)).masked_fill_(right == 0, 0)
    fill(name, "grad_input", grad_input, signs * factors * wrong**gamma * (gamma * entropy - wrong))


def _softmax_terms(
    function: str, softmax: Tensor, target: Tensor, weight: Tensor, alpha: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Each right answer's probability, its logarithm, and its factor: 0 for a negative target."""
    check_shape(function, "input", softmax, "N", "classes")
    check_shape(function, "target", target, len(softmax))
    labels = target.clamp(min=0)
    _check_classes(function, labels, softmax.shape[1])
    right = softmax.gather(1, labels[:, None])[:, 0].to(working_dtype(softmax))
    factors = alpha * (target >= 0).to(right.dtype) * (weight[labels] if weight.numel() else 1)
    return right, right.clamp(min=torch.finfo(right.dtype).tiny).log(), factors


@torch.no_grad()
def softmax_focal_loss_forward(
    input: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    """`input` holds probabilities, here and below."""
    name = "softmax_focal_loss_forward"
    right, log, factors = _softmax_terms(name, input, target, weight, alpha)
    fill(name, "output", output, -factors * (1 - right) ** gamma * log)


@torch.no_grad()
def softmax_focal_loss_backward(
    input: Tensor,
    target: Tensor,
    weight: Tensor,
    buff: Tensor,
    grad_input: Tensor,
    gamma: float,
    alpha: float,
) -> None:
    """Gives the gradient of the logits. `buff` is mmcv's scratch memory."""
    name = "softmax_focal_loss_backward"
    right, log, factors = _softmax_terms(name, input, target, weight, alpha)
    # log / (1 - right) tends to -1 as `right` tends to 1.
    ratio = (log / (1 - right)).masked_fill_(right == 1, -1)
    by_log = factors * (1 - right) ** gamma * (gamma * right * ratio - 1)
    is_right = target[:, None] == torch.arange(input.shape[1], device=input.device)
    fill(name, "grad_input", grad_input, by_log[:, None] * (is_right.to(right.dtype) - input))
