"""The CPU's sweep, on scenes that lead its scouts astray."""

import numpy as np
import pytest
import torch

import vis4d_ops
from vis4d_ops._testing.families import CUBE


def scene(rng, kind):
    """By rank. The first boxes of each kind drop few, so that the window grows wide."""
    boxes = rng.uniform([0, 0, 2, 2, 0], [100, 100, 4, 4, 360], (7000, 5))
    if kind == "chain":  # each would drop the next, had it not been dropped itself
        boxes[:, 1:] = 0, 4, 4, 0
        boxes[:, 0] = np.cumsum(np.where(np.arange(len(boxes)) < 1100, 5, 1.5))
    elif kind == "crowd":  # it needs more pairs than the scouts are allowed
        boxes[600:3000] = boxes[600] + rng.normal(0, 0.2, (2400, 5))
    elif kind == "giants":  # they meet more leaves than a scout may list
        boxes[100:1500:50] = 50, 50, 200, 200, 0
    elif kind == "needles":  # with victims in more leaves than a report holds
        boxes[:, 2:4] = 30, 1e-5
        boxes[:3000, 0] += 200
        boxes[:3000, 4] = 45
    return torch.from_numpy(boxes)


@pytest.mark.parametrize("classes", [1, 2, 900])
@pytest.mark.parametrize(
    ("kind", "threshold"),
    [("plain", 0.3), ("chain", 0.3), ("crowd", 0.5), ("giants", 0.5), ("needles", 0)],
)
def test_threads_keep_what_a_greedy_loop_keeps(set_threads, kind, threshold, classes):
    rng = np.random.default_rng(0)
    boxes = scene(rng, kind)
    labels = torch.from_numpy(rng.integers(classes, size=len(boxes)))
    set_threads(1)
    undecided, expected = torch.arange(len(boxes)), []
    while len(undecided):
        box, rest = int(undecided[0]), undecided[1:]
        expected.append(box)
        iou = vis4d_ops.box_iou_rotated(boxes[box, None], boxes)[0]
        undecided = rest[((iou <= threshold) | (labels != labels[box]))[rest]]
    scores = -torch.arange(len(boxes)).float()
    for threads in (1, 3):
        set_threads(threads)
        assert vis4d_ops.nms_rotated(boxes, scores, threshold, labels=labels).tolist() == expected


@pytest.mark.parametrize("count", [3000, 70_000])
def test_3d_keeps_what_a_greedy_loop_over_the_join_keeps(set_threads, count):
    rng = np.random.default_rng(0)
    centres = rng.uniform(0, [count**0.5, count**0.5, 1], (count, 3))
    boxes = torch.from_numpy(centres[:, None] + CUBE * rng.uniform(1, 2, (count, 1, 3)))
    pairs, iou = vis4d_ops.overlapping_pairs_3d(boxes, boxes)
    dropped = set()
    for box, other in sorted(pairs[iou > 0.2].tolist()):
        if box < other and box not in dropped:
            dropped.add(other)
    expected = [box for box in range(count) if box not in dropped]
    for threads in (1, 3):
        set_threads(threads)
        assert vis4d_ops.nms_3d(boxes, -torch.arange(count).float(), 0.2).tolist() == expected
