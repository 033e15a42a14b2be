"""The steps of `make test-gpu`, which CI can't run."""

import re
import runpy
import shlex
import signal
import sys
import time
from pathlib import Path
from unittest.mock import MagicMock

import pytest
import torch
from inputs import run_python

from vis4d_ops._cli.bench.remote.contenders import LOADERS, OURS_IN_A_GRAPH
from vis4d_ops._cli.main import main

pytestmark = pytest.mark.once

CHECKOUT = Path(__file__).resolve().parents[2]
SCRIPT = runpy.run_path(str(CHECKOUT / "tests/gpu_steps.py"))
STEPS = SCRIPT["list_steps"]("cuda", Path("results"))
Step = SCRIPT["Step"]


def test_each_step_ends_within_ten_minutes():
    assert all(step.seconds + 30 <= 600 for step in STEPS.values())


@pytest.mark.parametrize("name", [name for name, step in STEPS.items() if "bench" in step.command])
def test_the_benchmark_knows_the_workloads_and_options(name, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = STEPS[name].command[3:-2]
    assert main([*arguments, "--list"]) == 0
    assert len(capsys.readouterr().out.splitlines()) == arguments.index("--device") - 1


def test_pytest_takes_the_options():
    """Before it has read conftest.py, pytest takes an option's bare value for a path."""
    recipe = (CHECKOUT / "Makefile").read_text().partition("\ntest-emulated: ")[2]
    emulated = shlex.split(re.search(r"-m kernels.*", recipe)[0])
    run = run_python(*STEPS["operator-tests"].command[1:], *emulated, "--help", cwd=CHECKOUT)
    assert "where the operator tests run" in run.stdout


def test_a_step_that_hangs_is_stopped_with_its_children(tmp_path, request):
    # A shell's background job ignores interrupts, and the step would inherit that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    late = tmp_path / "late"
    step = Step(["sh", "-c", f"echo begun; (sleep 1.5; touch {late}) & wait"], 1)
    assert SCRIPT["run"](step, tmp_path / "log") == "STOPPED at its limit of 1 s"
    time.sleep(1)
    assert ((tmp_path / "log").read_text(), late.exists()) == ("begun\n", False)


def test_a_failure_is_recorded_and_the_later_steps_run(tmp_path, monkeypatch):
    steps = {
        "missing": Step([str(tmp_path / "missing")], 9),
        "wrong": Step(["false"], 9),
        "right": Step([sys.executable, "-c", "import os; print(os.environ['PYTHONPATH'])"], 9),
    }
    monkeypatch.setitem(SCRIPT["main"].__globals__, "list_steps", lambda *_: steps)
    assert SCRIPT["main"](["--results", str(tmp_path)]) == 1
    summary = (tmp_path / "summary.txt").read_text()
    assert re.findall(r" s  (FAILED \w+|ok)", summary) == ["FAILED to", "FAILED with", "ok"]
    assert (tmp_path / "right.log").read_text().startswith(str(CHECKOUT))


def test_the_graph_contender_captures_once_and_then_only_replays(monkeypatch):
    entries, cuda = LOADERS[OURS_IN_A_GRAPH]().operators, MagicMock()
    assert {"ms_deform_attn+backward", "deform_conv2d"} <= set(entries)
    assert "nms_rotated" not in entries
    monkeypatch.setattr(torch, "cuda", cuda)
    replay = entries["box_iou_rotated"](torch.ones(1, 5), torch.ones(1, 5))
    assert [replay().item() for _ in range(3)] == [1, 1, 1]
    assert (cuda.graph.call_count, cuda.CUDAGraph().replay.call_count) == (1, 3)
