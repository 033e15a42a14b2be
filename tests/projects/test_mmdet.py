import numpy as np
import pytest
import torch
from mmdet.apis import inference_detector, init_detector

IMAGE = np.random.default_rng(0).integers(0, 256, (192, 256, 3), np.uint8)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py",
            {"torchvision::nms", "torchvision::roi_align"},
        ),
        ("deformable_detr/deformable-detr_r50_16xb2-50e_coco.py", {"vis4d::ms_deform_attn"}),
    ],
)
def test_it_predicts(config, operators, name, expected):
    settings = config("mmdet", name)
    settings.test_dataloader.dataset.pipeline[1].scale = (256, 192)
    if "rcnn" in settings.model.test_cfg:
        settings.model.test_cfg.rcnn.score_thr = 0.01  # Random weights are sure of nothing.
    model = init_detector(settings, device="cpu")
    result, called = operators(inference_detector, model, IMAGE)
    assert called >= expected
    assert result.pred_instances.bboxes.shape == (100, 4)
    assert torch.isfinite(result.pred_instances.bboxes).all()
