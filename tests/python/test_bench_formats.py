"""`vis4d-ops bench --boxes FILE --fmt FORMAT`, and the workloads of formats and modes."""

import json

import numpy as np
import pytest
import torch
from bench_runs import bench, keep_in_process, rows
from formatted import KINDS, Kind, scene

import vis4d_ops
from vis4d_ops._cli.bench.file_workloads import read_workloads
from vis4d_ops._cli.bench.sampled_cases import formatted_case

pytestmark = pytest.mark.once

LIDAR = Kind("3d", "lidar")


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path, set_threads):
    keep_in_process(monkeypatch, peers=[])
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind.ending != "bev"], ids=str)
def test_a_file_is_timed_in_its_format_and_converted_for_the_others(kind, capsys, monkeypatch):
    name, formats = f"box_iou_{kind.ending}", []
    iou = getattr(vis4d_ops, name)
    monkeypatch.setattr(
        vis4d_ops, name, lambda *sets, **k: formats.append(k.get("fmt")) or iou(*sets, **k)
    )
    boxes = scene(kind, 8).float()
    boxes[0] = -1  # as KITTI's DontCare
    np.savez("a.npz", boxes=boxes, frames=np.arange(8) % 2, scores=np.arange(8.0))
    status, out, _ = bench(capsys, "--boxes", "a.npz", "--fmt", kind.fmt, "--json")
    report = json.loads(out)
    assert (status, len(report["results"])) == (0, 3 if kind.ending == "rotated" else 2)
    assert [row["check"]["wrong"] for row in rows(report).values()] == [0, 0]
    assert set(formats) == ({kind.fmt} - {"detectron2"})


@pytest.mark.parametrize("kind", [Kind("rotated", "mmcv"), Kind("3d", "kitti")], ids=str)
@pytest.mark.parametrize("listed", [False, True])
def test_accuracy_is_measured_on_the_rows_as_they_are(kind, listed, capsys):
    """So far from the origin, corners in float32 would be off by a millimetre."""
    boxes = scene(kind, 3)
    boxes[:, 0 if kind.fmt == "mmcv" else 3] += 2e4
    boxes = boxes.float()
    iou = kind.function("box_iou")(boxes.double(), boxes.double())[0, 1:]
    answers = {"pairs": [[0, 1], [0, 2]], "iou": iou, "tolerance": [1e-6] * 2} if listed else {}
    np.savez("a.npz", boxes=boxes, **answers)
    status, out, _ = bench(capsys, "--accuracy", "--boxes", "a.npz", "--fmt", kind.fmt, "--json")
    assert status == 0
    assert rows(json.loads(out))["vis4d-ops"]["check"]["max_error"] < 1e-7


def test_further_columns_are_dropped(tmp_path):
    boxes = scene(LIDAR, 4)
    np.savez("a.npz", boxes1=np.pad(boxes, [(0, 0), (0, 2)], constant_values=np.nan), boxes2=boxes)
    (workload,) = read_workloads(tmp_path / "a.npz", "lidar")
    iou = vis4d_ops.box_iou_3d(boxes, boxes, fmt="lidar").numpy().ravel()
    assert workload.make(torch.float64).judge([iou]).wrong == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--boxes", "a.npy"], 'For seven columns, give --fmt:\n  "lidar" '),
        (["--boxes", "a.npy", "--fmt", "mmcv"], "--fmt mmcv needs numbers of shape (N, 5), got"),
        (["--boxes", "a.npy", "--fmt", "quaternion"], "needs numbers of shape (N, 10), got"),
        (["--fmt", "lidar"], "add --boxes FILE"),
    ],
)
def test_a_format_is_never_guessed(arguments, message, capsys):
    np.save("a.npy", scene(LIDAR, 2))
    status, _, error = bench(capsys, *arguments)
    assert status == 2
    assert message in error


def test_the_check_of_a_batch_sees_a_misplaced_item():
    first, second = scene(LIDAR, 3, 9, seed=1), scene(LIDAR, 3, 4, seed=2)
    right = vis4d_ops.box_iou_3d(first, second, fmt="lidar", mode="giou")
    for calls in ([(first, second)], list(zip(first, second, strict=True))):
        judge = formatted_case(calls, "lidar", "giou").judge
        assert judge([right.numpy().ravel()]).wrong == 0
        assert judge([right[[0, 2, 1]].numpy().ravel()]).wrong > 0
