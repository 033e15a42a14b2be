"""`vis4d-ops bench --accuracy`."""

import json
import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import torch
from bench_runs import DATA, bench, keep_in_process, python_with_peer, rows

import vis4d_cuda_ops
import vis4d_ops
from vis4d_ops._cli.bench import accuracy
from vis4d_ops._testing import exact
from vis4d_ops._testing.hard_cases import HARD_CASES, UNDOCUMENTED, Pairs

pytestmark = pytest.mark.once

CASES = {case.name: case for case in HARD_CASES}
BOXES = np.array([[0, 0, 4, 2, 0], [0, 0, 4, 1, 0]], "float32")


@pytest.fixture(autouse=True)
def in_process(monkeypatch, set_threads):
    keep_in_process(monkeypatch)


@pytest.mark.parametrize("degrees", [0, 1e-30, 30, 45, 90, 123.4, -270, 359.999, 1e35])
def test_sines_are_right_to_the_last_bit(degrees):
    half_turns = Fraction(degrees) % 360 / 180
    with mpmath.workprec(1000):
        angle = mpmath.mpf(half_turns.numerator) / half_turns.denominator
        expected = [
            Fraction(int(mpmath.nint(mpmath.ldexp(value, exact.SINE_BITS))), 2**exact.SINE_BITS)
            for value in (mpmath.sinpi(angle), mpmath.cospi(angle))
        ]
    assert list(exact.sine_and_cosine(degrees)) == expected


def test_every_family_is_run_stored_and_shown_again(capsys, tmp_path):
    stored = tmp_path / "accuracy.json"
    status, table, _ = bench(capsys, "--accuracy", "--quick", "--json", stored)
    results = json.loads(stored.read_text())["results"]
    assert status == 0
    assert [result["family"] for result in results] == list(CASES)
    for result in results:
        check = result["contenders"][0]["check"]
        assert check["beyond_tolerance"] == check["not_finite"] == check["refused"] == 0
    assert f"== 3D IoU, {UNDOCUMENTED}" in table
    assert bench(capsys, "--show", stored)[1] == table


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16"])
def test_the_truth_is_that_of_the_rounded_boxes(capsys, dtype):
    names = ["3d-detection", "rotated-near-identical", "rotated-huge"]
    status, text, _ = bench(capsys, *names, "--accuracy", "--quick", "--dtype", dtype, "--json")
    assert status == 0
    assert {result["dtype"] for result in json.loads(text)["results"]} == {dtype}


def test_families_are_seeded_and_drawn_as_pytorch3d_documents():
    once, again = (CASES["3d-general"].make(torch.float32, True) for _ in range(2))
    assert torch.equal(once.first, again.first)
    for boxes in (once.first, once.second):
        assert (torch.linalg.det(boxes[:, [1, 3, 4]] - boxes[:, :1]) > 0).all()


def test_a_peer_that_takes_radians_is_judged_on_the_radians_it_gets():
    pairs = CASES["rotated-many-turns"].make(torch.float32, True)
    converted = accuracy._in_radians(pairs)
    first, second = converted.first.double(), converted.second.double()
    for boxes in (first, second):
        boxes[:, 4] = -torch.atan2(boxes[:, 4].sin(), boxes[:, 4].cos()).rad2deg()
    iou = vis4d_ops.box_iou_rotated(first, second, aligned=True)
    assert converted.iou == pytest.approx(iou.numpy(), abs=1e-6)
    assert np.abs(converted.iou - pairs.iou).max() > 0.01


def test_each_way_to_go_wrong_is_counted_once():
    pairs = Pairs(None, None, np.full(6, 0.5), np.full(6, 1e-6))
    assert accuracy.count_errors([0.5, 0.505, 0.75, math.nan, math.inf, "too thin"], pairs) == {
        "max_error": 0.25,
        "off": 1,
        "beyond_tolerance": 2,
        "not_finite": 2,
        "refused": 1,
        "refusal": "too thin",
    }


def test_a_peer_may_refuse_or_crash(capsys, tmp_path):
    source = (
        "box_iou_rotated = lambda a, b: 1 / 0\niou_box3d = nms_rotated = lambda *_: os._exit(9)"
    )
    options = ["--accuracy", "--quick", "--peer-python", python_with_peer(tmp_path, source)]
    status, text, _ = bench(capsys, "rotated-far", "3d-far", *options, "--json")
    refused, crashed = (rows(json.loads(text), index)["vis4d_cuda_ops"] for index in (0, 1))
    assert status == 0
    assert (refused["check"]["refused"], refused["check"]["max_error"]) == (25, None)
    assert "ZeroDivisionError" in refused["check"]["refusal"]
    assert "ended with status 9" in crashed["error"]


@pytest.mark.parametrize(("iou", "expected"), [(0.5, 0), (0.50001, 1)])
def test_the_status_says_whether_we_meet_a_files_answers(capsys, tmp_path, iou, expected):
    np.savez(tmp_path / "a.npz", boxes=BOXES, pairs=[[0, 1]], iou=[iou], tolerance=[1e-6])
    status, table, _ = bench(capsys, "--accuracy", "--boxes", tmp_path / "a.npz")
    assert (status, "NOT AS PROMISED" in table) == (expected, expected)


def test_a_file_without_answers_shows_a_kernel_that_misses_overlaps(capsys, monkeypatch, tmp_path):
    np.save(tmp_path / "a.npy", BOXES)
    assert bench(capsys, "--accuracy", "--boxes", tmp_path / "a.npy")[0] == 0
    monkeypatch.setattr(vis4d_cuda_ops, "box_iou_rotated", lambda *boxes: torch.zeros(1, 1))
    status, text, _ = bench(capsys, "--accuracy", "--boxes", tmp_path / "a.npy", "--json")
    assert (status, rows(json.loads(text))["vis4d-ops"]["check"]["off"]) == (1, 4)


@pytest.mark.parametrize(
    ("answers", "dtype", "message"),
    [
        ({"boxes1": BOXES, "boxes2": BOXES + 50}, "float32", "found no two boxes"),
        ({"pairs": [[0, -1]], "iou": [1], "tolerance": [0]}, "float32", "got [0, -1]"),
        ({"pairs": [[0, 0]], "iou": [np.nan], "tolerance": [0]}, "float32", "must be finite"),
        ({"pairs": [[0, 0]], "iou": [1], "tolerance": [0]}, "float16", "don't hold"),
    ],
)
def test_a_file_without_usable_answers_is_refused(capsys, tmp_path, answers, dtype, message):
    np.savez(tmp_path / "a.npz", boxes=BOXES, **answers)
    status, _, error = bench(capsys, "--accuracy", "--boxes", tmp_path / "a.npz", "--dtype", dtype)
    assert status == 2
    assert message in error


def test_results_of_format_1_open(capsys):
    stored = DATA / "bench_accuracy_1.json"
    assert bench(capsys, "--show", stored)[:2] == (0, stored.with_suffix(".txt").read_text())
