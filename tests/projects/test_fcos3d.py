"""FCOS3D trains in mmengine's Runner, loads the checkpoint that this saves, and predicts."""

import cv2
import mmengine
import numpy as np
import torch
from mmdet3d.apis import inference_mono_3d_detector, init_model
from mmengine.runner import Runner

NAME = "fcos3d/fcos3d_r101-caffe-dcn_fpn_head-gn_8xb2-1x_nus-mono3d.py"
WIDTH, HEIGHT, STEPS = 224, 128, 5
CAMERA = [[200.0, 0, 112], [0, 200, 64], [0, 0, 1]]


def write_data_set(folder):
    """One image with one car, in the format of mmdet3d's nuScenes files."""
    image = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
    cv2.imwrite(str(folder / "front.png"), image)
    car = {
        "bbox": [70, 44, 154, 84],
        "bbox_label": 0,
        "bbox_3d": [0, 0, 10, 4, 1.5, 1.8, 0.3],
        "bbox_label_3d": 0,
        "bbox_3d_isvalid": True,
        "center_2d": [112, 64],
        "depth": 10,
        "velocity": [0, 0],
        "attr_label": 5,
    }
    frame = {
        "sample_idx": 0,
        "token": "",
        "ego2global": np.eye(4).tolist(),
        "images": {"CAM_FRONT": {"img_path": str(folder / "front.png"), "cam2img": CAMERA}},
        "cam_instances": {"CAM_FRONT": [car]},
    }
    mmengine.dump({"metainfo": {}, "data_list": [frame]}, folder / "infos.pkl")


def test_it_trains_saves_loads_and_predicts(config, operators, tmp_path):
    write_data_set(tmp_path)
    settings = config("mmdet3d", NAME)
    settings.merge_from_dict(
        {
            "work_dir": str(tmp_path),
            "randomness.seed": 0,
            "train_cfg.max_epochs": STEPS,
            "default_hooks.checkpoint": {"interval": STEPS, "save_optimizer": False},
            "train_dataloader": {"batch_size": 1, "num_workers": 0, "persistent_workers": False},
            "train_dataloader.dataset.ann_file": str(tmp_path / "infos.pkl"),
            "train_dataloader.dataset.pipeline.2.scale": (WIDTH, HEIGHT),
            "train_dataloader.dataset.pipeline.3.flip_ratio_bev_horizontal": 0.0,
            # Without pretrained weights, frozen norms would leave each residual branch at 0.
            "model.backbone.norm_cfg.requires_grad": True,
            "model.test_cfg.score_thr": 0.0,
            "model.test_cfg.nms_pre": 100,
            "visualizer": None,
            **dict.fromkeys(["val_cfg", "val_dataloader", "val_evaluator"]),
        }
    )
    runner = Runner.from_cfg(settings.copy())
    trained = runner.train()
    losses = runner.message_hub.get_scalar("train/loss").data[0]
    assert len(losses) == STEPS
    assert losses[-1] < losses[0]
    assert trained.backbone.layer3[0].conv2.conv_offset.weight.any()

    model = init_model(settings, str(tmp_path / f"epoch_{STEPS}.pth"), device="cpu")
    torch.testing.assert_close(model.state_dict(), trained.state_dict(), rtol=0, atol=0)
    files = str(tmp_path / "front.png"), str(tmp_path / "infos.pkl")
    result, called = operators(inference_mono_3d_detector, model, *files)
    assert called >= {"vis4d::deform_conv2d_into", "vis4d::box_nms"}
    boxes = result.pred_instances_3d.bboxes_3d.tensor
    assert len(boxes)
    assert torch.isfinite(boxes).all()
