import numpy as np
from mmdet3d.evaluation import kitti_eval


def frame(rng, count=5):
    corners = np.arange(count)[:, None] * [100.0, 0]
    return {
        "name": np.array(["Car"] * count),
        **{key: np.zeros(count) for key in ("truncated", "occluded", "alpha")},
        "bbox": np.hstack([corners, corners + 60]),
        "dimensions": rng.uniform([3, 1.4, 1.5], [5, 2, 2], (count, 3)),
        "location": rng.uniform(0, 2, (count, 3)) + np.arange(count)[:, None] * [0, 0, 10],
        "rotation_y": rng.uniform(-np.pi, np.pi, count),
        "score": rng.random(count),
    }


def test_labels_scored_against_themselves_get_full_marks():
    rng = np.random.default_rng(0)
    labels = [frame(rng) for _ in range(20)]
    scores = kitti_eval(labels, labels, ["Car"], ["bbox", "bev", "3d"])[1]
    assert len(scores) == 36
    assert set(scores.values()) == {100}
    turned = [each | {"rotation_y": each["rotation_y"] + np.pi / 2} for each in labels]
    scores = kitti_eval(labels, turned, ["Car"], ["bbox", "bev", "3d"])[1]
    assert scores["KITTI/Car_3D_AP40_easy_strict"] == 0
