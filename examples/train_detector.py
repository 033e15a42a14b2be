"""Trains a small sparse detector of cars on simulated LiDAR scans, on a CPU.

python examples/train_detector.py [--steps N] [--picture scan.png]    # the picture needs Matplotlib
"""

import argparse
import math

import torch
from torch import Tensor, nn

import vis4d_ops
from vis4d_ops import sparse

VOXEL, RANGE, GRID = (0.2, 0.2, 0.4), (0, -16, -2, 32, 16, 1.2), (8, 160, 160)
GROUND, CELL, CAR = -1.7, 0.8, torch.tensor([4.2, 1.8, 1.6])


def simulate() -> tuple[Tensor, Tensor]:
    """Casts rays at the ground, cars and posts. Returns the points, and the cars that they show."""
    x, y, yaw = (torch.rand(3, 30) * torch.tensor([[24], [28], [math.pi]])).unbind()
    sizes = CAR * (0.85 + 0.3 * torch.rand(30, 3))
    sizes[14:] = torch.tensor([0.2, 0.2, 0.8]) + torch.rand(16, 3) * torch.tensor([1, 1, 2])
    boxes = torch.column_stack([x + 6, y - 14, GROUND + sizes[:, 2] / 2, sizes, yaw])
    apart = vis4d_ops.nms_bev(boxes, -torch.arange(30.0), 0.0, fmt="lidar")
    boxes = boxes[apart]
    pitch, azimuth = torch.linspace(-0.3, 0.02, 32), torch.linspace(-1.2, 1.2, 300)
    pitch, azimuth = torch.cartesian_prod(pitch, azimuth).unbind(1)
    rays = torch.stack([azimuth.cos(), azimuth.sin(), pitch.tan()], 1)

    def in_each_box(vectors: Tensor) -> Tensor:
        x, y, z = vectors.unbind(-1)
        cos, sin = boxes[:, 6].cos(), boxes[:, 6].sin()
        return torch.stack(torch.broadcast_tensors(x * cos + y * sin, y * cos - x * sin, z))

    center, along = in_each_box(boxes[None, :, :3]), in_each_box(rays[:, None])
    middle, half = center / along, boxes[:, 3:6].T[:, None] / 2 / along.abs()
    enters, leaves = (middle - half).amax(0), (middle + half).amin(0)
    reach, hit = enters.where((enters > 0) & (enters < leaves), torch.inf).min(1)
    shown = hit[reach.isfinite()].bincount(minlength=len(boxes)) >= 10
    reach = reach.minimum(GROUND / rays[:, 2].clamp(max=-1e-6))
    return rays * (reach + 0.02 * torch.randn(len(rays)))[:, None], boxes[shown & (apart < 14)]


def block(conv: sparse.SparseConvolution) -> nn.Module:
    return sparse.SparseSequential(conv, nn.BatchNorm1d(conv.out_channels), nn.ReLU())


class Detector(nn.Module):
    """Each occupied cell of the bird's-eye view predicts a score and a box."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = sparse.SparseSequential(
            block(sparse.SubMConv3d(4, 16, 3)),
            block(sparse.SparseConv3d(16, 32, 2, 2)),
            block(sparse.SubMConv3d(32, 32, 3)),
            block(sparse.SparseConv3d(32, 64, (4, 2, 2), (4, 2, 2))),
            *[block(sparse.SubMConv3d(64, 64, (1, 5, 5), indice_key="bev")) for _ in range(4)],
            nn.Linear(64, 9),
        )

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the cells' centres, their scores as logits, and their boxes."""
        voxels, coordinates, counts = vis4d_ops.voxelize(points, VOXEL, RANGE, 8, 20000)
        means = voxels.sum(1) / counts[:, None]
        features = torch.column_stack([means / torch.tensor(VOXEL) % 1, means[:, 2]])
        indices = nn.functional.pad(coordinates, (1, 0))
        cells = self.layers(sparse.SparseConvTensor(features, indices, GRID, 1))
        centers = (cells.indices[:, [3, 2, 1]] + 0.5) * CELL + torch.tensor([*RANGE[:2], -1.3])
        score, shift, size, sin, cos = cells.features.split([1, 3, 3, 1, 1], 1)
        # A box is the same after half a turn, so the network predicts twice its yaw.
        boxes = torch.cat([centers + shift, CAR * (size / 4).exp(), sin.atan2(cos) / 2], 1)
        return centers, score[:, 0], boxes


def loss_of(model: Detector, points: Tensor, cars: Tensor) -> Tensor:
    centers, scores, boxes = model(points)
    widened = cars + torch.tensor([0, 0, 0, CELL, CELL, 0, 0])
    owners = vis4d_ops.points_in_boxes(centers, widened, fmt="lidar")
    found, targets = boxes[owners >= 0], cars[owners[owners >= 0]]
    overlap = vis4d_ops.iou_loss_3d(found, targets, "mean", fmt="lidar", mode="diou")
    turn = (found[:, 6] - targets[:, 6]).sin().abs().sum() / max(len(found), 1)
    # A cell's score learns the IoU of its box, so that NMS keeps the best one.
    quality = torch.zeros_like(scores)
    quality[owners >= 0] = vis4d_ops.box_iou_3d(found.detach(), targets, aligned=True, fmt="lidar")
    loss: Tensor = 3 * nn.functional.binary_cross_entropy_with_logits(scores, quality)
    loss += overlap + turn
    return loss


@torch.no_grad()
def detect(model: Detector, points: Tensor) -> tuple[Tensor, Tensor]:
    _, logits, boxes = model(points)
    keep = vis4d_ops.nms_bev(boxes, logits, 0.05, fmt="lidar")[:30]
    return boxes[keep], logits[keep].sigmoid()


def average_precision(model: Detector, scans: list[tuple[Tensor, Tensor]]) -> float:
    """At a 3D IoU of 0.5. One call of the join finds the matches in all scans."""
    boxes, scores = zip(*[detect(model, points) for points, _ in scans], strict=True)
    cars = [each for _, each in scans]
    frames1, frames2 = (
        torch.repeat_interleave(torch.tensor([*map(len, sets)])) for sets in (boxes, cars)
    )
    order = torch.cat(scores).argsort(descending=True)
    ranked, frames1 = torch.cat(boxes)[order], frames1[order]
    pairs, _ = vis4d_ops.overlapping_pairs_3d(
        torch.cat(cars), ranked, frames1=frames2, frames2=frames1, min_iou=0.5, fmt="lidar"
    )
    # Each car counts once, for the first detection that matches it.
    firsts = pairs[pairs[:, 0].diff(prepend=torch.tensor([-1])) > 0, 1].sort().values
    return float((torch.arange(1, len(firsts) + 1) / (firsts + 1)).sum() / len(frames2))


def draw(path: str, points: Tensor, cars: Tensor, found: Tensor) -> None:
    from matplotlib.figure import Figure

    figure = Figure((7, 6.4), layout="constrained")
    view = figure.add_subplot(xlim=(16, -16), ylim=(0, 32), aspect="equal")
    view.scatter(points[:, 1], points[:, 0], 1.5, "navy", linewidths=0, zorder=3)
    for boxes, color, width, name in (cars, "0.7", 4, "true"), (found, "tab:red", 1.2, "found"):
        corners = vis4d_ops.box_corners(boxes[:, :3], boxes[:, 3:6], yaw=boxes[:, 6], axis="z")
        x, y, _ = corners[:, [0, 1, 2, 3, 0]].permute(2, 1, 0)
        view.plot(y, x, color=color, linewidth=width)
        view.plot([], color=color, linewidth=width, label=f"{name} cars")
    view.set(title="A simulated scan, from above", xlabel="metres left", ylabel="metres ahead")
    view.legend(loc="lower left")
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--picture")
    options = parser.parse_args()
    torch.manual_seed(0)
    model, held_out = Detector(), [simulate() for _ in range(50)]
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, options.steps)
    before = average_precision(model.eval(), held_out)
    model.train()
    for _ in range(options.steps):
        optimizer.zero_grad()
        loss_of(model, *simulate()).backward()
        optimizer.step()
        schedule.step()
    after = average_precision(model.eval(), held_out)
    print(f"AP on 50 other simulated scans: {before:.3f} before, {after:.3f} after")
    if options.picture:
        boxes, scores = detect(model, held_out[0][0])
        draw(options.picture, *held_out[0], boxes[scores > 0.3])


if __name__ == "__main__":
    main()
