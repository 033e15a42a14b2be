import json

import pytest
import torch
from bench_runs import DATA, bench, keep_in_process, rows
from inputs import rectangles

from vis4d_ops import _native
from vis4d_ops._cli.bench import limits, work
from vis4d_ops._cli.bench.cases import Case, Workload
from vis4d_ops._cli.bench.limits import Loop
from vis4d_ops._cli.bench.workers import Settings
from vis4d_ops._testing.families import CUBE

pytestmark = pytest.mark.once


def least_work(operator, *call, calls=1, **options):
    return work.least_work(Workload("", operator, "", None, **options), Case([call] * calls, None))


def test_limit_and_scaling_are_columns(capsys, tmp_path, monkeypatch, set_threads):
    keep_in_process(monkeypatch)
    stored = tmp_path / "results.json"
    names = "aligned-rotated", "nms-coinciding"
    status, table, _ = bench(capsys, *names, "--limit", "--scaling", "--json", stored)
    report = json.loads(stored.read_text())
    modelled, other = report["results"]
    assert status == 0
    assert list(report["ceilings"]) == ["float32_fmas", "float64_fmas", "cached_bytes"]
    assert modelled["limit_seconds"] == max(modelled["limit_parts"].values()) > 0
    assert other["limit_seconds"] is None
    assert rows(report)["vis4d-ops"]["one_thread_seconds"]["median"] > 0
    assert table.splitlines()[2].split()[3:5] == ["limit", "scaling"]
    assert table.count("x)") == 1
    assert bench(capsys, "--show", stored)[1] == table


def test_a_stored_limit_without_ceilings_is_shown(capsys, tmp_path):
    report = json.loads((DATA / "bench_format_1.json").read_text())
    report["results"][0]["limit_seconds"] = rows(report)["vis4d-ops"]["seconds"]["median"] / 2
    (tmp_path / "old.json").write_text(json.dumps(report))
    status, table, _ = bench(capsys, "--show", tmp_path / "old.json")
    assert status == 0
    assert " us (2.00x)" in table


@pytest.mark.parametrize("backward", [False, True])
def test_attention_counts_only_taps_on_the_map(backward):
    inside, edge, corner, outside = [0.5, 0.5], [0.01, 0.5], [0.99, 0.99], [0.5, 4.8]
    locations = torch.tensor([inside, edge, corner, outside]).view(1, 1, 1, 1, 4, 2)
    call = torch.ones(1, 24, 1, 16), torch.tensor([[4, 6]]), locations, torch.ones(1, 1, 1, 1, 4)
    needed = least_work("ms_deform_attn", *call, backward=backward)
    elements = (4 + 2 + 1) * 16 * (3 if backward else 1)
    assert (needed.fmas, needed.loaded_bytes) == ({torch.float32: elements}, 4 * elements)
    assert needed.output_bytes == ([64, 24 * 64, 32, 16] if backward else [64])


def test_convolution_counts_its_product():
    call = (torch.ones(shape).bfloat16() for shape in [(2, 8, 5, 7), (2, 18, 5, 7), (6, 4, 3, 3)])
    needed = least_work("deform_conv2d", *call)
    assert (needed.fmas, needed.output_bytes) == ({torch.float32: 70 * 6 * 36}, [70 * 6 * 2])


def test_boxes_count_the_pairs_that_overlap_and_all_bounds():
    cubes = torch.from_numpy(CUBE).float() + torch.tensor([0, 0.5, 9])[:, None, None]
    needed = least_work("box_iou_3d", cubes, cubes, any_rotation=True)
    assert needed.fmas == {torch.float64: 5 * 3500 / 2, torch.float32: 9 * 6}
    assert needed.output_bytes == [36, 36]
    boxes = rectangles(3)
    needed = least_work("aligned_iou_rotated", boxes, boxes)
    assert needed.fmas == {torch.float64: 3 * 110 / 2, torch.float32: 0}
    assert least_work("box_iou_rotated", boxes, boxes, calls=2) is None


def test_a_gpus_limit_moves_each_tensor_once(monkeypatch):
    needed = work.Work([torch.ones(5)], [10], {torch.float32: 8, torch.float64: 3})
    rates = {"float32_fmas": 4, "float64_fmas": 1, "copied_bytes": 10}
    monkeypatch.setattr(limits, "_gpu_ceilings", lambda settings: rates)
    times = limits.Limits(Settings("cuda", None, 1, 1, [])).add(needed)()
    assert times == {"arithmetic": 5, "copy": 3}


def test_every_limit_has_the_best_ceilings_of_the_run(monkeypatch):
    rates = iter({"float32_fmas": rate, "cached_bytes": 12 / rate} for rate in (1, 2, 4, 3))
    monkeypatch.setattr(limits, "_cpu_ceilings", lambda settings, fraction: next(rates))
    run = limits.Limits(Settings("cpu", None, 1, 0.001, []))
    first, *_ = [run.add(work.Work([], [], {torch.float32: 8}, 36)) for _ in range(3)]
    assert (first()["arithmetic"], first()["loads"]) == (2, 3)


@pytest.mark.parametrize("loop", Loop)
@pytest.mark.parametrize("size", [0, 5, 300_001])
def test_only_the_fill_writes_and_only_its_own_bytes(loop, size):
    memory = torch.ones(size + 2, dtype=torch.uint8)
    _native.run_ceiling(2, loop, size, memory.data_ptr() + 1)
    assert memory.sum() == 2 + (0 if loop == Loop.MEMORY_FILLS else size)
    assert memory[0] == memory[-1] == 1


@pytest.mark.parametrize(
    ("loop", "amount", "message"),
    [
        (len(Loop), 1, "ceiling must be a v4d_ceiling, got 5"),
        (Loop.FLOAT32_FMAS, -1, "amount must be 0 or more, got -1"),
        (Loop.MEMORY_READS, 8, "memory must point to 8 bytes, got NULL"),
    ],
)
def test_bad_arguments_of_a_ceiling(loop, amount, message):
    with pytest.raises(RuntimeError, match=message):
        _native.run_ceiling(1, loop, amount, 0)
