"""Users' files for `vis4d-ops bench --boxes`."""

import re

import numpy as np
import pytest
import torch

from vis4d_ops.bench.box_file import read_workloads
from vis4d_ops.bench.errors import UsageError

pytestmark = pytest.mark.once

BOXES = np.array([[0, 0, 4, 2, 0], [0, 0, 4, 1, 0], [9, 9, 1, 1, 0]], "float32")
IOU = np.array([[1, 0.5, 0], [0.5, 1, 0], [0, 0, 1]])


@pytest.fixture
def read(tmp_path):
    def save_and_read(**arrays):
        np.savez_compressed(tmp_path / "boxes.npz", **arrays)
        return read_workloads(tmp_path / "boxes.npz")

    return save_and_read


def expects(workload, results):
    return workload.make(workload.dtype).judge([np.ravel(results)]).wrong == 0


@pytest.mark.parametrize("dtype", ["<f4", ">f4", ">f8", "f2", "i8", "u1"])
def test_an_array_however_it_was_saved(tmp_path, dtype):
    np.save(tmp_path / "my boxes.npy", np.asfortranarray(BOXES.astype(dtype)))
    (workload,) = read_workloads(tmp_path / "my boxes.npy")
    assert expects(workload, IOU)
    assert workload.dtype == (torch.float64 if dtype.endswith("8") else torch.float32)


def test_arrays_of_any_name_among_other_things(read):
    (workload,) = read(dets=BOXES, truth=BOXES[:2], notes=np.array([{}]), labels=np.arange(3))
    assert expects(workload, IOU[:, :2])


def test_frames_may_be_names_and_need_not_match(read):
    both = read(boxes1=BOXES, boxes2=BOXES, frame1=["b", "a", "c"], frame2=["a", "a", "b"])
    assert [workload.operator for workload in both] == ["box_iou_rotated", "join_rotated"]
    assert all(expects(workload, [0.5, 1, 0]) for workload in both)


def test_scores_add_an_nms_workload(read):
    assert expects(read(boxes=BOXES[[0, 0, 2]], scores=[1, 3, 2])[1], [1, 2])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({}, "got no arrays"),
        ({"dets": np.ones((4, 7))}, "got dets: float64 of shape (4, 7)"),
        ({"boxes1": BOXES, "boxes2": BOXES.astype(str)}, "boxes2: str"),
        ({"boxes1": BOXES, "boxes2": np.ones((2, 8, 3))}, "must be one kind of box"),
        ({"a": BOXES, "b": BOXES, "c": BOXES}, "a, b, c could all be boxes"),
        ({"boxes": BOXES[:0]}, "no pairs to measure"),
        ({"boxes": np.ones((20_000, 5))}, "400,000,000 pairs are more than"),
        ({"boxes": BOXES, "frame": [1, 2]}, "frame must have 3 entries, got int64 of shape (2,)"),
        ({"boxes1": BOXES, "boxes2": BOXES, "frame1": [1, 2, 3]}, "frame2 must have 3 entries"),
        ({"boxes": BOXES, "pairs": [[0, 3]], "iou": [1], "tolerance": [0]}, "got [0, 3]"),
    ],
)
def test_what_cannot_be_read_is_named(read, arrays, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        read(**arrays)


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed, np.savetxt])
def test_damaged_and_foreign_files(tmp_path, save):
    path = tmp_path / "boxes"
    with path.open("wb") as file:
        save(file, BOXES)
    whole = path.read_bytes()
    for length in range(0, len(whole), 7):
        path.write_bytes(whole[:length])
        with pytest.raises(UsageError, match="expected a whole"):
            read_workloads(path)
