"""Users' files for `vis4d-ops bench --boxes`."""

import io
import re
import zipfile

import numpy as np
import pytest
import torch

from vis4d_ops._cli.bench import file_pairs
from vis4d_ops._cli.bench.file_pairs import read_hard_case
from vis4d_ops._cli.bench.file_workloads import read_workloads
from vis4d_ops._cli.errors import UsageError
from vis4d_ops._testing.families import CUBE, ZIGZAG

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


def test_arrays_of_any_name_among_other_things(read, capsys):
    (workload,) = read(dets=BOXES, truth=BOXES[:2], notes=np.array([{}]), labels=np.arange(3))
    assert expects(workload, IOU[:, :2])
    assert capsys.readouterr().err.endswith("boxes.npz: these arrays are not used: notes, labels\n")


@pytest.mark.parametrize(
    ("arrays", "unused"),
    [
        ({"boxes": BOXES, "frame": [1, 1, 2], "frames1": [1, 2, 3]}, "frames1"),
        ({"boxes": BOXES, "frames": ["a", "b"]}, "frames"),
        ({"boxes1": BOXES, "boxes2": BOXES, "frame": [1, 2, 3]}, "frame"),
        ({"boxes": BOXES, "pairs": [[0, 0]], "iou": [1]}, "pairs, iou"),
        ({"boxes": CUBE[None], "scores": [1]}, "scores"),
    ],
)
def test_a_known_name_that_goes_unused_is_named_too(read, capsys, arrays, unused):
    read(**arrays)
    assert capsys.readouterr().err.endswith(f"not used: {unused}\n")


@pytest.mark.parametrize("name", ["frame", "frame1", "frames", "frames1"])
def test_the_frames_of_one_set(read, name):
    assert expects(read(boxes=BOXES, **{name: [7, 8, 7]})[0], [1, 0, 0, 1, 1])


@pytest.mark.parametrize("stem", ["frame", "frames"])
def test_frames_may_be_names_and_need_not_match(read, capsys, stem):
    frames = {f"{stem}1": ["b", "a", "c"], f"{stem}2": ["a", "a", "b"]}
    both = read(boxes1=BOXES, boxes2=BOXES, **frames)
    assert not capsys.readouterr().err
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
        ({"boxes1": BOXES, "boxes2": BOXES, "frames2": [1, 2, 3]}, "frames1 must have 3 entries"),
        ({"boxes": BOXES[:0], "frame": []}, "no pairs to measure"),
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


def header(*shape, descr="<f4"):
    """An array's file without its numbers, so an attempt to load it gives another message."""
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        file, {"descr": descr, "fortran_order": False, "shape": shape}
    )
    return file.getvalue()


def archive(path, compression=zipfile.ZIP_DEFLATED, **members):
    with zipfile.ZipFile(path, "w", compression) as file:
        for name, content in members.items():
            file.writestr(f"{name}.npy", content)
    return path


ONE_BOX = header(1, 5) + BOXES[0].tobytes()


@pytest.mark.parametrize("reader", [read_workloads, read_hard_case])
@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"boxes": header(10**11, 5)}, "boxes is float32 of shape (100000000000, 5), which takes"),
        ({"boxes": header(10**30, 8, 3)}, "more than the 2 GiB"),
        ({"boxes": header(2 * 10**8, 5, descr="u1")}, "more than the 2 GiB"),
        ({"boxes": header(-1, 5)}, "no plain array|expected a whole"),
        ({"boxes": header(9, 5)}, "expected a whole"),
        ({"boxes": b"\x93NUMPY\x02\x00\xff\xff\xff\xff{"}, "no plain array|expected a whole"),
        ({"boxes": header(1, 5).replace(b"}", b"(")}, "no plain array|expected a whole"),
        ({"boxes": header(10**8, 5), "frame": header(10**8)}, "may have 10,000,000 boxes"),
        ({"boxes": header(9, 5), "frame": header(9, descr="<U99999999")}, "more than the 2 GiB"),
        (
            {"boxes": ONE_BOX, "pairs": header(10**10, 2, descr="<i8")}
            | dict.fromkeys(["iou", "tolerance"], header(10**10)),
            "more than the 2 GiB",
        ),
    ],
)
def test_an_oversized_array_is_refused_by_its_header(tmp_path, reader, members, message):
    paths = [archive(tmp_path / "a.npz", **members)]
    if len(members) == 1:
        paths.append(tmp_path / "a.npy")
        paths[1].write_bytes(members["boxes"])
    for path in paths:
        with pytest.raises(UsageError, match="|".join(map(re.escape, message.split("|")))):
            reader(path)


def test_pairs_are_counted_before_a_box_is_loaded(tmp_path):
    with pytest.raises(UsageError, match="pairs are more than"):
        read_workloads(archive(tmp_path / "a.npz", boxes=header(10**8, 5)))


def test_an_unused_array_is_never_loaded(tmp_path):
    (workload,) = read_workloads(archive(tmp_path / "a.npz", boxes=ONE_BOX, video=header(10**12)))
    assert expects(workload, [1])


def test_compression_that_unpacks_without_a_bound_is_refused(tmp_path):
    pytest.importorskip("bz2")
    with pytest.raises(UsageError, match="expected a whole"):
        read_workloads(archive(tmp_path / "a.npz", zipfile.ZIP_BZIP2, boxes=ONE_BOX))


@pytest.fixture
def computed(tmp_path):
    def pairs(dtype=torch.float32, **arrays):
        np.savez(tmp_path / "boxes.npz", **arrays)
        return read_hard_case(tmp_path / "boxes.npz").make(dtype, True)

    return pairs


def test_answers_are_computed_for_the_pairs_that_overlap_within_a_frame(computed):
    diagonal = [[0, 0, 9, 1, 45], [2, 2, 9, 1, 45]]  # Their bounds meet, but they are apart.
    empty = [[0, 0, 0, 0, 0], [0, 0, 4, -2, 0], [0, 0, np.inf, 2, 0], [np.nan] * 5]
    pairs = computed(
        boxes1=[*empty, BOXES[0], BOXES[0], diagonal[0], BOXES[0]],
        frames1=[1, 1, 1, 1, 1, 2, 3, 4],
        boxes2=[diagonal[1], [0, 0, 2, 1, 90], BOXES[2], BOXES[1]],
        frames2=[3, 2, 1, 1],
    )
    assert sorted(zip(pairs.iou, pairs.second[:, 4].tolist(), strict=True)) == [
        (0.25, 90),
        (0.5, 0),
    ]
    assert pairs.tolerance.tolist() == [1e-6] * 2


def test_computed_answers_are_those_of_the_rounded_boxes(computed):
    boxes = {"boxes1": [CUBE[ZIGZAG]], "boxes2": [CUBE * [1, 1, 0.1], CUBE + 1, CUBE + 2]}
    pairs = computed(torch.bfloat16, **boxes)
    assert pairs.iou.tolist() == [torch.tensor(0.1).bfloat16().item()]


def test_a_large_file_is_sampled_evenly_with_bounded_work(computed, monkeypatch):
    monkeypatch.setattr(file_pairs, "_MOST_COMPUTED", {"box_iou_rotated": (0, 20)})
    monkeypatch.setattr(file_pairs, "_MOST_COMPARISONS", 2_000_000)
    boxes = BOXES[0] + np.arange(50_000)[:, None] * [9, 0, 0, 0, 0]
    pairs = computed(boxes=boxes)
    assert pairs.iou.tolist() == [1] * 20
    assert np.ptp(pairs.first[:, 0].numpy()) > boxes[-1, 0] / 2
    assert len(file_pairs._candidates(*[torch.tensor(boxes)] * 2, np.zeros((2, 50_000)))) < 50
