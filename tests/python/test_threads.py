import itertools
import multiprocessing
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from conv_cases import legacy, make
from inputs import attention_inputs, cuboids, rectangles, run_python

import vis4d_cuda_ops as ops
import vis4d_ops
from vis4d_ops import _native

RECTANGLES, CUBOIDS = rectangles(1500), cuboids(60)
SLOPES = torch.ones(60, 60)
ATTENTION = attention_inputs(queries=700, channels=32)
CONV = make(channels=40, size=(16, 24), dtype=torch.float32)


def everything(_=None):
    """Large enough to be threaded, and with no threaded operator of torch's own."""
    results = [
        ops.box_iou_rotated(RECTANGLES, RECTANGLES[:100]),
        *ops.iou_box3d(CUBOIDS, CUBOIDS),
        ops.nms_rotated(RECTANGLES, RECTANGLES[:, 0], 0.6),
        ops.ms_deform_attn_forward(*ATTENTION[:5], 1),
        *ops.ms_deform_attn_backward(*ATTENTION, 1),
        *legacy(CONV),
        *vis4d_ops.overlapping_pairs_rotated(RECTANGLES, RECTANGLES[:100]),
        *torch.ops.vis4d.box_iou_3d_backward(SLOPES, CUBOIDS, CUBOIDS, False, 0, True, True),
    ]
    return b"".join(result.numpy().tobytes() for result in results)


@pytest.fixture
def expected(set_threads):
    set_threads(2)
    return everything()


def test_results_are_the_same_bits_for_every_thread_count(expected, set_threads):
    for threads in (1, 2, 3, 16):
        set_threads(threads)
        assert everything() == expected


def test_calls_from_many_python_threads(expected):
    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(everything, range(24))) == {expected}


@pytest.mark.skipif(sys.platform != "linux", reason="reads its memory from /proc")
def test_a_steady_loop_does_not_grow():
    def pages_after(calls):
        for _ in range(calls):
            legacy(CONV)
        return int(Path("/proc/self/statm").read_text().split()[1])

    # A call's scratch is some 200 pages. A leak shows in every stretch; malloc settles in a few.
    stretches = [pages_after(100) for _ in range(6)]
    assert min(after - before for before, after in itertools.pairwise(stretches)) < 100


def test_data_loader_workers(expected):
    loader = torch.utils.data.DataLoader(
        range(4), num_workers=2, collate_fn=everything, timeout=120
    )
    assert set(loader) == {expected}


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
                _native.box_overlap_forward(1, (0, *capsules[:2], False, 0), capsules[2])
        assert ran
    finally:
        sys.setswitchinterval(interval)
        other.join()


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads through /proc")
@pytest.mark.skipif(not _native.info()["openmp"], reason="built without OpenMP")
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
