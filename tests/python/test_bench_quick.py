"""What `vis4d-ops bench --quick` saves, and what it must not."""

import itertools
import json
import sys
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from bench_runs import bench, keep_in_process, rows

import vis4d_cuda_ops
from vis4d_ops._cli.bench import cases, models, run
from vis4d_ops._cli.bench.process import WorkerProcess
from vis4d_ops._cli.bench.remote import worker
from vis4d_ops._cli.bench.workers import Settings
from vis4d_ops._cli.bench.workloads import WORKLOADS
from vis4d_ops._testing import plain_boxes

pytestmark = pytest.mark.once


@pytest.fixture
def measure(capsys, monkeypatch, tmp_path, set_threads):
    """A run on two boxes, in which every first call seems to take a second."""
    keep_in_process(monkeypatch, peers=[])
    monkeypatch.setattr(worker, "time", SimpleNamespace(perf_counter=itertools.count().__next__))
    np.save(tmp_path / "a.npy", [[0, 0, 4, 2, 0], [0, 0, 4, 1, 0]])

    def with_options(*options):
        stored = tmp_path / "a.json"
        status, table, _ = bench(capsys, "--boxes", tmp_path / "a.npy", "--json", stored, *options)
        return status, table, rows(json.loads(stored.read_text()))

    return with_options


def spy_on_plain(monkeypatch, before):
    real = plain_boxes.box_iou
    monkeypatch.setattr(plain_boxes, "box_iou", lambda *boxes: (before(), real(*boxes))[1])


def test_one_call_of_a_slow_peer_gives_its_time_and_the_right_answer(measure, monkeypatch):
    calls = []
    spy_on_plain(monkeypatch, lambda: calls.append(None))
    status, table, found = measure("--quick")
    assert (status, len(calls), list(found)) == (0, 1, ["vis4d-ops", "plain PyTorch"])
    assert [row.get("first_call") for row in found.values()] == [None, True]
    assert "cold: --quick timed only this peer's first call" in table


def test_a_whole_run_never_times_a_first_call(measure):
    _, table, found = measure()
    assert found["plain PyTorch"]["seconds"]["median"] != 1
    assert "cold" not in table


def test_a_first_call_that_imports_is_not_timed(measure, monkeypatch):
    spy_on_plain(monkeypatch, lambda: monkeypatch.setitem(sys.modules, "loaded_late", sys))
    assert "first_call" not in measure("--quick")[2]["plain PyTorch"]


@pytest.mark.parametrize("plain_fails", [False, True])
def test_a_quick_run_sees_a_wrong_result_of_ours(measure, monkeypatch, plain_fails):
    divisors = itertools.count(0 if plain_fails else 1)
    spy_on_plain(monkeypatch, lambda: 1 / next(divisors))
    monkeypatch.setattr(vis4d_cuda_ops, "box_iou_rotated", lambda *boxes: torch.eye(2))
    status, _, found = measure("--quick")
    assert (status, found["vis4d-ops"]["check"]["wrong"]) == (1, 2)
    assert bool(found["plain PyTorch"]["error"]) == plain_fails


def test_ours_shares_a_process_only_in_a_quick_run_without_models():
    whole, quick = (Settings("cpu", None, 1, 1, [], quick=quick) for quick in (False, True))
    assert run._needs_own_process(WORKLOADS, whole)
    assert not run._needs_own_process(WORKLOADS, quick)
    assert run._needs_own_process(models.model_workloads([], False), quick)


def test_cases_that_are_made_ahead_go_to_their_own_workloads(capsys, monkeypatch, set_threads):
    keep_in_process(monkeypatch, peers=[])
    loading = iter([True, True, False])
    monkeypatch.setattr(run.Workers, "are_loading", lambda self: next(loading))

    def make(workload, settings):
        boxes = torch.ones(names.index(workload.name) + 1, 5)
        return cases.iou_case([(boxes, boxes)])

    monkeypatch.setattr(run, "_make", make)
    names = ["rotated-overlapping", "rotated-apart", "rotated-row"]
    report = json.loads(bench(capsys, *names, "--quick", "--json")[1])
    assert [rows(report, i)["vis4d-ops"]["check"]["checked"] for i in range(3)] == [1, 4, 9]


@pytest.mark.parametrize("on_preload", ["print('{}', flush=True)", "sys.exit(9)"])
def test_a_request_gets_its_own_reply_even_if_preloading_crashes(on_preload):
    source = f"""import sys
for line in sys.stdin:
    {on_preload} if 'preload' in line else print('{{"found": 1}}', flush=True)
"""
    with closing(WorkerProcess()) as process:
        process._command = [sys.executable, "-S", "-c", source]
        process.preload(["a peer"], backward=False)
        assert process.request("find") == {"found": 1}
        assert not process.is_preloading()
