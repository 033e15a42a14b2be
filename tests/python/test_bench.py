import json
import os
import sys
from functools import partial

import numpy as np
import pytest
import torch
from bench_runs import DATA, bench, keep_in_process, python_with_peer, rows
from inputs import attention_inputs, rectangles
from test_accelerate_targets import small_detector

import vis4d_cuda_ops
import vis4d_ops
from vis4d_ops._cli.bench import (
    box_workloads,
    cases,
    command,
    models,
    process,
    sampled_cases,
    workers,
    workloads,
)
from vis4d_ops._cli.bench.file_workloads import read_workloads
from vis4d_ops._cli.bench.remote import box_contenders, measure
from vis4d_ops._cli.bench.remote.contenders import MMCV, TORCHVISION, UPRIGHT_NMS, Contender
from vis4d_ops._cli.bench.remote.worker import Worker, forbid_tf32
from vis4d_ops._cli.errors import UsageError
from vis4d_ops._cli.main import main
from vis4d_ops._runtime import threads
from vis4d_ops._testing import exact, plain_boxes
from vis4d_ops._testing.families import CUBE, Rotated, Solid, draw, rotation

pytestmark = pytest.mark.once

STORED = DATA / "bench_format_1.json"


@pytest.fixture
def in_process(monkeypatch, set_threads):
    keep_in_process(monkeypatch)


@pytest.fixture
def small_workloads(monkeypatch):
    """The attention's output is still large enough to show in the peak memory."""
    nms = partial(box_workloads._clusters, 100)
    attention = partial(workloads._attention, [(5, 7)], 1, 1000, False)
    small = [
        cases.Workload("nms", "nms_rotated", "", nms),
        cases.Workload("attention", "ms_deform_attn", "", attention),
    ]
    monkeypatch.setattr(command, "WORKLOADS", small)


def test_info(capsys):
    assert main(["info"]) == 0
    text = capsys.readouterr().out
    for fact in (vis4d_ops.__version__, "instruction set", "threads", "back ends"):
        assert fact in text


@pytest.mark.usefixtures("small_workloads")
def test_a_run_is_checked_timed_stored_and_shown_again(capsys, tmp_path, monkeypatch):
    """In real worker processes, without the peers that take seconds to import."""
    slow = (TORCHVISION, UPRIGHT_NMS, MMCV)
    monkeypatch.setattr(workers, "PEERS", [name for name in workers.PEERS if name not in slow])
    stored = tmp_path / "results.json"
    options = ["--threads", 1, "--dtype", "float64", "--json", stored]
    status, table, progress = bench(capsys, "nms", "attention", *options)
    assert status == 0
    assert "attention: grid_sample" in progress
    report = json.loads(stored.read_text())
    assert (report["format_version"], report["environment"]["threads"]) == (1, 1)
    assert {"vis4d-ops", "grid_sample", "plain PyTorch"} <= rows(report, 1).keys()
    for row in rows(report, 1).values():
        assert row["check"]["wrong"] == 0
        assert row["seconds"]["q1"] <= row["seconds"]["median"] <= row["seconds"]["q3"]
        assert sys.platform != "linux" or row["peak_bytes"] > 0.9 * 8 * row["check"]["checked"]
    assert bench(capsys, "--show", stored)[1] == table


def test_convolution_is_checked_and_set_beside_conv2d(capsys, monkeypatch, in_process):
    small = partial(workloads._convolution, (2, 8, 9, 11), 2)
    monkeypatch.setattr(command, "WORKLOADS", cases.both_ways("conv", "deform_conv2d", "", small))
    status, text, _ = bench(capsys, "conv-backward", "--json")
    contenders = rows(json.loads(text))
    assert status == 0
    assert contenders.pop("conv2d")["seconds"]["median"] > 0
    assert {"vis4d-ops", "plain PyTorch"} <= contenders.keys()
    assert all(row["check"]["wrong"] == 0 for row in contenders.values())


def test_results_of_format_1_open(capsys):
    status, table, _ = bench(capsys, "--show", STORED)
    assert status == 0
    assert table == STORED.with_suffix(".txt").read_text()


def test_stored_results_are_joined_and_picked_by_name(capsys):
    status, text, _ = bench(capsys, "nms-2k", "--show", STORED, "--show", STORED, "--json")
    assert status == 0
    assert json.loads(text)["results"] == json.loads(STORED.read_text())["results"][1:] * 2


@pytest.mark.parametrize("asked", [[], ["--threads", 8]])
def test_no_contender_gets_more_threads_than_the_quota(capsys, monkeypatch, in_process, asked):
    monkeypatch.setattr(threads, "_quota", 1)
    _, text, log = bench(capsys, "--accuracy", "rotated-far", "--quick", *asked, "--json")
    assert json.loads(text)["environment"]["threads"] == torch.get_num_threads() == 1
    assert ("over this process's CPU quota" in log) == bool(asked)


def test_workers_find_a_vendored_copy_that_has_left_the_path(monkeypatch, tmp_path):
    monkeypatch.setattr(process, "__file__", str(tmp_path / "vis4d_ops/_cli/bench/process.py"))
    assert process._own_path() == [str(tmp_path), *sys.path]


@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="no fp32_precision")
def test_tf32_stays_off_whatever_a_peer_asks_of_all_back_ends():
    cudnn = torch.backends.cudnn
    with cudnn.flags(enabled=True):  # This puts the settings back.
        forbid_tf32()
        with torch.backends.flags(fp32_precision="tf32"):
            assert cudnn.conv.fp32_precision == "ieee"
            # torch.export reads this, and it raises if the old and new settings disagree.
            assert not cudnn.allow_tf32


def test_peak_memory_is_absent_without_proc(monkeypatch, tmp_path):
    monkeypatch.setattr(measure, "Path", lambda name: tmp_path / name.lstrip("/"))
    assert measure.with_peak_memory(lambda: 7, torch.device("cpu")) == (7, None)


def test_the_upright_baseline_is_timed_but_not_checked(capsys, monkeypatch, in_process):
    pytest.importorskip("torchvision")
    monkeypatch.setattr(workers, "PEERS", [UPRIGHT_NMS])
    status, text, _ = bench(capsys, "nms-coinciding", "--json")
    contenders = rows(json.loads(text))
    assert (status, list(contenders)) == (0, ["vis4d-ops", UPRIGHT_NMS])
    assert contenders[UPRIGHT_NMS]["check"] is None
    assert contenders[UPRIGHT_NMS]["seconds"]["median"] > 0


def test_the_degenerate_nms_workloads_are_as_described():
    def overlaps(make):
        boxes, scores, _ = make(200, torch.float32).calls[0]
        return vis4d_ops.box_iou_rotated(boxes, boxes), scores.argmax()

    assert (overlaps(box_workloads._copies)[0] == 1).all()
    assert overlaps(box_workloads._lattice)[0].count_nonzero() == 200
    iou, best = overlaps(partial(box_workloads._clusters, giant=True))
    assert (iou[best] > 0).all()
    assert (iou[best] > 0.5).sum() == 1


def test_channels_last_reaches_the_contender(tmp_path):
    case = workloads._convolution((1, 4, 5, 6), 1, True, torch.float32, torch.channels_last)
    torch.save(case.calls, tmp_path / "in.pt")
    worker = Worker()
    worker.contenders["spy"] = Contender(
        "", {"strides": lambda *call: lambda: torch.tensor([t.stride()[:2][-1] for t in call])}
    )
    worker.run("spy", "strides", tmp_path / "in.pt", tmp_path / "out.npz", "cpu", "bfloat16")
    assert worker.calls[0]().tolist() == [1] * 6


def test_kitti_is_right_on_every_pair(data_file):
    case = read_workloads(data_file("kitti.npz"))[0].make(torch.float32)
    results = np.concatenate(
        [vis4d_cuda_ops.iou_box3d(*call)[1].numpy().ravel() for call in case.calls]
    )
    verdict = case.judge([results])
    assert (verdict.checked, verdict.wrong) == (50_250, 0)
    assert case.judge([np.zeros_like(results)]).wrong == 5268


def test_a_wrong_result_of_ours_gets_no_time_and_fails_the_run(capsys, tmp_path, in_process):
    boxes = rectangles(1).numpy()
    np.savez(tmp_path / "a.npz", boxes=boxes, pairs=[[0, 0]], iou=[0.9], tolerance=[1e-6])
    status, text, _ = bench(capsys, "--boxes", tmp_path / "a.npz", "--json")
    ours = rows(json.loads(text))["vis4d-ops"]
    assert (status, ours["check"]["wrong"], ours["seconds"]) == (1, 1, None)


@pytest.mark.usefixtures("in_process", "small_workloads")
def test_a_peer_in_another_environment_may_be_wrong_or_crash(capsys, tmp_path):
    python = python_with_peer(
        tmp_path,
        "print('noise')\n"
        "iou_box3d = nms_rotated = lambda *arguments: os._exit(9)\n"
        "box_iou_rotated = lambda a, b: a.new_zeros(len(a), len(b))\n",
    )
    np.save(tmp_path / "a.npy", rectangles(1).numpy())
    status, text, _ = bench(
        capsys, "nms", "--boxes", tmp_path / "a.npy", "--peer-python", python, "--json"
    )
    crashed, wrong = (rows(json.loads(text), index)["vis4d_cuda_ops"] for index in (0, 1))
    assert status == 0
    assert "ended with status 9" in crashed["error"]
    assert wrong["check"]["wrong"] == 1
    assert wrong["seconds"]["median"] > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nms"], "a workload must be one of"),
        (["nms-2k", "--operator", "box_iou_3d"], "leaves nothing to run"),
        (["--device", "abacus"], "--device abacus can't be used"),
        (["--json", "no/such/folder.json"], "must be a file that can be written"),
        (["--json", "boxes.npz"], "names a file of arrays"),
        (["--json", "nms-2k"], "would take the workload nms-2k for a file"),
        (["--boxes", "missing.npz"], "missing.npz: No such file"),
        (["--peer-python", os.devnull], "must be a Python with"),
        (["--show", __file__], "expected results that"),
        (["--show", STORED, "nms-20k"], "must be one of iou3d-overlapping, nms-2k, got"),
        (["--show", STORED, "--operator", "nms_3d"], "leaves nothing to show"),
        (["--show", STORED, "--json", STORED], "would overwrite"),
        (["--show", STORED, "--show", DATA / "bench_accuracy_1.json"], "results of one kind"),
        (["--plot", "chart.gif"], "must end in one of .png, .svg, .pdf"),
        (["--plot", "no/such/folder.png"], "must be a file that can be written"),
        (["--accuracy", "nms-2k"], "a family must be one of"),
        (["--accuracy", "--operator", "nms_3d"], "leaves nothing to run"),
        (["--accuracy", "--limit"], "--limit is for timing"),
        (["--accuracy", "--scaling"], "--scaling is for timing"),
    ],
)
def test_bad_options(capsys, arguments, message, in_process):
    status, output, error = bench(capsys, *arguments)
    assert (status, output) == (2, "")
    assert message in error


def test_list_follows_the_operator(capsys):
    listing = bench(capsys, "--list", "--operator", "join_3d")[1]
    assert [line.split()[0] for line in listing.splitlines()] == ["join-100k", "join-1m"]


@pytest.mark.parametrize(
    "workload", box_workloads.BOX_WORKLOADS[:4], ids=lambda workload: workload.name
)
def test_box_workloads_are_as_described(workload, monkeypatch):
    monkeypatch.setattr(box_workloads, "iou_case", lambda calls: calls[0])
    iou = getattr(vis4d_ops, workload.operator)(*workload.make(torch.float32))
    overlapping = (iou > 0).double().mean()
    assert overlapping == 1 if "all overlapping" in workload.description else 0 < overlapping < 0.05


@pytest.mark.parametrize(
    "family",
    [
        Rotated.shared_edges,
        Rotated.negative_sizes,
        Solid.shared_faces,
        Solid.thin_cuboids,
        Solid.frustums_with_shared_faces,
        Solid.sheared_on_a_grid,
        Solid.points_on_a_grid,
    ],
)
def test_the_plain_check_agrees_with_exact_arithmetic(family):
    first, second = draw(family, 12, "float32")
    oracle = exact.iou_rotated if first.ndim == 2 else lambda a, b: exact.overlap_3d(a, b)[1]
    iou = plain_boxes.box_iou(torch.from_numpy(first), torch.from_numpy(second)).diagonal()
    assert iou.tolist() == pytest.approx(
        list(map(oracle, first.tolist(), second.tolist())), abs=5e-7
    )


def test_flat_boxes_and_needles_are_not_judged_wrong():
    rng = np.random.default_rng(0)
    flat = np.array([CUBE * [2, 3, 0] @ rotation(rng) + 1 for _ in range(9)], "float32")
    needles = rectangles(30).double() * torch.tensor([1, 1, 1, 1e-12, 1])
    for function, boxes in [
        (vis4d_ops.box_iou_3d, torch.from_numpy(flat)),
        (vis4d_ops.box_iou_rotated, needles),
    ]:
        assert (
            cases.iou_case([(boxes, boxes)]).judge([function(boxes, boxes).numpy().ravel()]).wrong
            == 0
        )


def test_the_checks_notice_one_wrong_entry():
    inputs = attention_inputs()
    case = cases.attention_case(*inputs[:2], *inputs[3:])
    output = vis4d_cuda_ops.ms_deform_attn_forward(*inputs[:5], 1)
    results = [
        t.numpy().ravel() for t in (output, *vis4d_cuda_ops.ms_deform_attn_backward(*inputs, 1))
    ]
    assert case.judge(results).wrong == 0
    for spoilt, result in enumerate(results, 1):
        result[3] += 0.01 if spoilt > 1 else np.nan
        assert case.judge(results).wrong == spoilt

    call = (rectangles(30), torch.linspace(0, 1, 30), 0.3)
    keep = vis4d_ops.nms_rotated(*call).numpy()
    assert [cases.nms_case([call]).judge([k]).wrong for k in (keep, keep[:-1])] == [0, 1]


def test_a_whole_model_from_a_checkpoint_and_a_photo(capsys, monkeypatch, tmp_path, in_process):
    small_detector("DeformableDetr").save_pretrained(tmp_path)
    detector = models._DETECTORS[0]._replace(checkpoint=str(tmp_path), size=(64, 96))
    monkeypatch.setattr(models, "_DETECTORS", [detector])

    def run_and_undo(worker, real=Worker.run, **arguments):
        """Here all contenders share a process, and accelerate() must affect only vis4d-ops."""
        try:
            return real(worker, **arguments)
        finally:
            vis4d_ops.accelerate().undo()

    monkeypatch.setattr(Worker, "run", run_and_undo)
    photo = tmp_path / "grey.png"
    pytest.importorskip("PIL.Image").linear_gradient("L").save(photo)
    options = ["--operator", "accelerate", "--pretrained", "--json", "-", "--image"]
    status, text, _ = bench(capsys, *options, photo)
    assert status == 0
    assert f"weights of {tmp_path}, on grey.png" in json.loads(text)["results"][0]["description"]
    assert {name: row["check"]["wrong"] for name, row in rows(json.loads(text)).items()} == {
        "vis4d-ops": 0,
        "transformers": 0,
    }
    with pytest.raises(UsageError, match="must be a picture that Pillow reads"):
        models.model_workloads([tmp_path / "config.json"], False)[0].make(torch.float32)


def flat(*results):
    return [result.detach().numpy().ravel() for result in results]


@pytest.mark.parametrize("family", [Rotated.general, Solid.general])
def test_the_check_of_aligned_boxes_sees_a_wrong_gradient(family):
    both = [torch.from_numpy(boxes).requires_grad_() for boxes in draw(family, 40, "float32")]
    case = sampled_cases.aligned_case(*(boxes.detach() for boxes in both), torch.ones(40))
    function = vis4d_ops.box_iou_rotated if both[0].dim() == 2 else vis4d_ops.box_iou_3d
    iou = function(*both, aligned=True)
    first, second = torch.autograd.grad(iou.sum(), both)
    assert case.judge(flat(iou, first, second)).wrong == 0
    assert case.judge(flat(iou, first * 1.1, second)).wrong > 20


@pytest.mark.parametrize(
    ("make", "counts"),
    [
        (sampled_cases.matrix_case, (30, 20)),
        (sampled_cases.one_against_many_case, (1, 30)),
        (sampled_cases.one_against_many_case, (30, 1)),
    ],
)
def test_the_checks_of_large_matrices_see_misplaced_results(make, counts):
    both = map(torch.from_numpy, draw(Rotated.general, 30, "float32"))
    first, second = (boxes[:count] for boxes, count in zip(both, counts, strict=True))
    case, iou = make(first, second), vis4d_ops.box_iou_rotated(first, second)
    assert case.judge(flat(iou)).wrong == 0
    assert case.judge(flat(iou.roll(1))).wrong > 20


def test_the_check_of_large_attention_sees_every_head_and_image():
    inputs = attention_inputs()
    case = sampled_cases.large_attention_case(*inputs[:2], *inputs[3:])
    output = vis4d_cuda_ops.ms_deform_attn_forward(*inputs[:5], 1)
    grad_value, *others = vis4d_cuda_ops.ms_deform_attn_backward(*inputs, 1)
    assert case.judge(flat(output, grad_value, *others)).wrong == 0
    for axis in (0, 2):
        for index in torch.arange(grad_value.shape[axis]):
            spoilt = grad_value.index_fill(axis, index, 9)
            assert case.judge(flat(output, spoilt, *others)).wrong > 0


def test_the_checks_of_the_join_and_of_3d_nms_see_one_too_few_or_many():
    first, second = map(torch.from_numpy, draw(Solid.upright, 12, "float32"))
    case = sampled_cases.join_case(first, second)
    pairs, iou = vis4d_ops.overlapping_pairs_3d(first, second)
    picks = (slice(None), slice(1, None), [0, *range(len(iou))])
    assert [case.judge(flat(pairs[pick], iou[pick])).wrong for pick in picks] == [0, 1, 1]
    scores = torch.linspace(0, 1, 12)
    case = sampled_cases.nms_3d_case(first, scores, 0.2)
    results = (vis4d_ops.nms_3d(first, scores, threshold) for threshold in (0.2, 0.01, 0.9))
    assert [case.judge(flat(keep)).wrong > 0 for keep in results] == [False, True, True]


def test_a_file_with_frames_is_joined_and_a_peer_goes_frame_by_frame(data_file):
    case = read_workloads(data_file("linemod.npz"))[1].make(torch.float32)
    ours = box_contenders.in_one_call(vis4d_ops.overlapping_pairs_3d)(*case.calls[0])()
    looped = box_contenders.frame_by_frame(lambda *both: lambda: vis4d_ops.box_iou_3d(*both))
    assert case.judge(flat(*ours)) == case.judge(flat(looped(*case.calls[0])()))
    assert case.judge(flat(*ours)).wrong == 0
    assert case.judge(flat(ours[0].flip(1), ours[1])).wrong > 0
