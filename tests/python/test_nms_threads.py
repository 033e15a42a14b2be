"""The CPU's sweep, on scenes that lead its scouts astray."""

import numpy as np
import pytest
import torch

import vis4d_ops


def crowded_scene(rng, kind):
    """Lone boxes rank first, so that the rest is scouted many at a time."""
    lone = np.tile([0.0, -100, 1, 1, 0], (1100, 1))
    lone[:, 0] = 3 * np.arange(len(lone))
    boxes = rng.uniform([0, 0, 2, 2, 0], [100, 100, 4, 4, 360], (6000, 5))
    if kind == "chain":  # each would drop the next, had it not been dropped itself
        boxes[:] = 0, 0, 4, 4, 0
        boxes[:, 0] = 1.5 * np.arange(len(boxes))
    elif kind == "giants":  # they meet more leaves than a scout may list
        boxes[:200:7] = 50, 50, 200, 200, 0
    elif kind == "needles":  # with victims in more leaves than a report holds
        boxes[:, 2:4] = 90, 0.01
    return torch.from_numpy(np.vstack([lone, boxes]))


@pytest.mark.parametrize("classes", [1, 2, 900])
@pytest.mark.parametrize(
    ("kind", "threshold"), [("plain", 0.1), ("chain", 0.3), ("giants", 0.1), ("needles", 0)]
)
def test_threads_keep_what_a_greedy_loop_keeps(set_threads, kind, threshold, classes):
    rng = np.random.default_rng(0)
    boxes = crowded_scene(rng, kind)
    labels = torch.from_numpy(rng.integers(classes, size=len(boxes)))
    undecided, expected = torch.arange(len(boxes)), []
    while len(undecided):
        box, rest = int(undecided[0]), undecided[1:]
        expected.append(box)
        iou = vis4d_ops.box_iou_rotated(boxes[box, None], boxes)[0]
        undecided = rest[((iou <= threshold) | (labels != labels[box]))[rest]]
    scores = -torch.arange(len(boxes)).float()
    for threads in (1, 2, 5):
        set_threads(threads)
        assert vis4d_ops.nms_rotated(boxes, scores, threshold, labels=labels).tolist() == expected
