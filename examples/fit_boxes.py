"""Fits 9-DoF boxes to randomly turned targets by gradient descent on the DIoU loss alone.

python examples/fit_boxes.py [picture.png]    # the picture needs Matplotlib
"""

import sys

import torch
from torch import Tensor

import vis4d_ops

BOXES, STEPS = 256, 400
# In the order of corners that `box_corners` gives, a walk along all twelve edges.
OUTLINE = [0, 1, 2, 3, 0, 4, 5, 1, 5, 6, 2, 6, 7, 3, 7, 4]


def random_parameters() -> list[Tensor]:
    """Centres, logarithms of sizes from 1 to 4, and quaternions."""
    return [1.5 * torch.randn(BOXES, 3), 1.4 * torch.rand(BOXES, 3), torch.randn(BOXES, 4)]


def corners(centers: Tensor, log_sizes: Tensor, quaternions: Tensor) -> Tensor:
    return vis4d_ops.box_corners(centers, log_sizes.exp(), quaternion=quaternions)


def fit(targets: Tensor) -> Tensor:
    """The boxes before each step."""
    parameters = [parameter.requires_grad_() for parameter in random_parameters()]
    optimizer = torch.optim.Adam(parameters, lr=0.08)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    history = []
    for _ in range(STEPS):
        boxes = corners(*parameters)
        history.append(boxes.detach())
        optimizer.zero_grad()
        vis4d_ops.iou_loss_3d(boxes, targets, "sum", mode="diou").backward()
        optimizer.step()
        schedule.step()
    return torch.stack(history)


def draw(path: str, history: Tensor, targets: Tensor, iou: Tensor) -> None:
    from matplotlib.figure import Figure

    figure = Figure((11, 3), layout="constrained")
    for place, step in enumerate((0, 30, STEPS - 1), 1):
        space = figure.add_subplot(1, 4, place, projection="3d")
        space.plot(*targets[0, OUTLINE].T, color="0.6", linewidth=3)
        space.plot(*history[step, 0, OUTLINE].T, color="tab:red", linewidth=1)
        space.set(title=f"step {step}: IoU {iou[step, 0]:.2f}", aspect="equal")
        space.set_axis_off()
    chart = figure.add_subplot(1, 4, 4)
    low, median, high = iou.quantile(torch.tensor([0.1, 0.5, 0.9]), 1)
    chart.fill_between(range(STEPS), low, high, color="mistyrose", label="10% to 90%")
    chart.plot(median, color="tab:red", label="median")
    chart.set(title=f"IoU of {BOXES} boxes", xlabel="step")
    chart.legend()
    figure.savefig(path, dpi=80)


def main() -> None:
    torch.manual_seed(0)
    targets = corners(*random_parameters())
    history = fit(targets)
    iou = vis4d_ops.box_iou_3d(history, targets, aligned=True)
    print(f"median IoU: {iou[0].median():.3f} before, {iou[-1].median():.3f} after")
    if len(sys.argv) > 1:
        draw(sys.argv[1], history, targets, iou)


if __name__ == "__main__":
    main()
