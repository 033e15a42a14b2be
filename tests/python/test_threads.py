import itertools
import json
import multiprocessing
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from conv_cases import legacy, make
from inputs import attention_inputs, run_python
from threaded_calls import RECTANGLES, everything

import vis4d_cuda_ops
from vis4d_ops import _native
from vis4d_ops._runtime import cpu_quota
from vis4d_ops._runtime import threads as thread_source
from vis4d_ops._runtime.descriptions import DESCRIPTIONS

IOU = DESCRIPTIONS["box_iou_rotated"].number

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork or /proc")


@pytest.fixture
def expected(set_threads):
    set_threads(2)
    return everything()


def test_results_are_the_same_bits_for_every_thread_count(expected, set_threads):
    for threads in (1, 2, 3, 16):
        set_threads(threads)
        assert everything() == expected


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_head_in_parts_gives_the_same_bits_for_any_channels(dtype, set_threads):
    for channels in range(8, 120, 8):
        inputs = attention_inputs(batch=1, heads=1, queries=600, channels=channels, dtype=dtype)
        gradients = []
        for threads in (1, 2):
            set_threads(threads)
            gradients.append(vis4d_cuda_ops.ms_deform_attn_backward(*inputs, 1))
        torch.testing.assert_close(*gradients, rtol=0, atol=0)


def test_calls_from_many_python_threads(expected):
    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(everything, range(24))) == {expected}


@linux_only
def test_a_steady_loop_does_not_grow():
    conv = make(channels=40, size=(16, 24), dtype=torch.float32)

    def pages_after(calls):
        for _ in range(calls):
            legacy(conv)
        return int(Path("/proc/self/statm").read_text().split()[1])

    # A call's scratch is some 200 pages. A leak shows in every stretch; malloc settles in a few.
    stretches = [pages_after(100) for _ in range(6)]
    assert min(after - before for before, after in itertools.pairwise(stretches)) < 100


def test_data_loader_workers(expected):
    loader = torch.utils.data.DataLoader(
        range(4), num_workers=2, collate_fn=everything, timeout=120
    )
    assert set(loader) == {expected}


@linux_only
def test_a_fork_that_keeps_its_thread_count(expected):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(everything).get(timeout=120) == expected


def test_the_gil_is_released():
    capsules = [
        torch.utils.dlpack.to_dlpack(t) for t in (RECTANGLES, RECTANGLES, torch.empty(1500, 1500))
    ]
    ready, ran = threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(ready.wait()))
    other.start()
    # With no forced switches, the other thread runs only if the kernel lets it.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        ready.set()
        for _ in range(200):
            if not ran:
                _native.run(IOU, 1, capsules[:2], lambda *outline: capsules[2])
        assert ran
    finally:
        sys.setswitchinterval(interval)
        other.join()


@linux_only
@pytest.mark.kernels
def test_under_zero_gpu_and_a_cpu_quota():
    run = run_python(Path(__file__).with_name("zero_gpu.py"), env={**os.environ, "CPU_CORES": "3"})
    assert run.returncode == 0, run.stderr
    helpers = min(3, cpu_quota.read() or 3) - 1
    assert json.loads(run.stdout) == {"same": True, "started": [helpers] * 2, "loaded_cuda": False}


def test_torchs_pool_serves_where_its_openmp_cannot(expected, monkeypatch):
    find = thread_source._find_in_torch
    try:
        monkeypatch.setattr(
            thread_source,
            "_find_in_torch",
            lambda *names: [] if "GOMP" in names[0] else find(*names),
        )
        source = thread_source._borrow()
        assert source == ("pool" if torch.__version__ >= "2.10" else None)
        iou = torch.zeros(1500, 100)
        capsules = [*map(torch.utils.dlpack.to_dlpack, (RECTANGLES, RECTANGLES[:100], iou))]
        _native.run(IOU, 3, capsules[:2], lambda *outline: capsules[2])
        assert expected.startswith(iou.numpy().tobytes())
    finally:
        monkeypatch.undo()
        thread_source._borrow()


@linux_only
@pytest.mark.skipif((thread_source.limit() or 5) < 5, reason="the CPU quota is below five threads")
def test_threads_follow_set_num_threads():
    script = """
import os, torch, vis4d_ops
boxes = torch.ones(500, 5)
for threads in (1, 3, 5):
    torch.set_num_threads(threads)
    before = len(os.listdir("/proc/self/task"))
    vis4d_ops.box_iou_rotated(boxes, boxes)
    print(len(os.listdir("/proc/self/task")) - before)
"""
    assert run_python("-c", script).stdout.split() == ["0", "2", "2"]
