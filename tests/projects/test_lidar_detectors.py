"""mmdet3d's detectors on point clouds."""

import numpy as np
import pytest
import torch
from mmdet3d.apis import inference_detector, init_model
from mmdet3d.registry import MODELS
from mmdet3d.structures import Det3DDataSample, LiDARInstance3DBoxes, PointData
from mmengine.structures import InstanceData

PILLARS = "pointpillars/pointpillars_hv_secfpn_8xb6-160e_kitti-3d-3class.py"
SSD = "3dssd/3dssd_4xb4_kitti-3d-car.py"
SECOND = "second/second_hv_secfpn_8xb6-80e_kitti-3d-3class.py"
CAR = [12, 2, -1.7, 3.9, 1.6, 1.5, 0]


def scan(count=16400):
    """The ground, and one car."""
    rng = np.random.default_rng(0)
    ground = rng.uniform([1, -15, -1.75, 0], [30, 15, -1.7, 1], (count - 600, 4))
    car = rng.uniform([10.1, 1.2, -1.6, 0], [13.9, 2.8, -0.3, 1], (600, 4))
    return rng.permutation(np.vstack([ground, car])).astype(np.float32)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (PILLARS, "voxelize"),
        (
            "dynamic_voxelization/pointpillars_dv_secfpn_8xb6-160e_kitti-3d-car.py",
            "scatter_to_voxels",
        ),
        ("parta2/parta2_hv_secfpn_8xb2-cyclic-80e_kitti-3d-3class.py", "sparse_conv"),
        (SSD, "farthest_points_by_distance"),
    ],
)
def test_it_predicts(config, operators, name, expected):
    settings = config("mmdet3d", name)
    if "pointpillars" in name:
        settings.model.test_cfg.score_thr = 0.0  # Random weights are sure of nothing.
    (result, _), called = operators(inference_detector, init_model(settings, device="cpu"), scan())
    assert f"vis4d::{expected}" in called
    assert len(result.pred_instances_3d.bboxes_3d)
    assert torch.isfinite(result.pred_instances_3d.bboxes_3d.tensor).all()


@pytest.mark.parametrize("name", [PILLARS, SECOND, SSD])
def test_training_lowers_the_loss(config, name):
    model = MODELS.build(config("mmdet3d", name).model)
    sample = Det3DDataSample(metainfo={"box_type_3d": LiDARInstance3DBoxes}, gt_pts_seg=PointData())
    label = torch.tensor([model.bbox_head.num_classes - 1])
    sample.gt_instances_3d = InstanceData(bboxes_3d=LiDARInstance3DBoxes([CAR]), labels_3d=label)
    optimizer, losses = torch.optim.AdamW(model.parameters(), 1e-4), []
    for _ in range(2):
        given = {"inputs": {"points": [torch.from_numpy(scan(4100))]}, "data_samples": [sample]}
        losses.append(
            model.parse_losses(model(**model.data_preprocessor(given, True), mode="loss"))[0]
        )
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0]
