"""The check of a CUDA kernel at its first use, on the emulated kernels."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from unittest.mock import patch

import numpy as np
import pytest
import torch
from calls import ALL, operator_calls, record
from devices import needs_emulation, operators_on
from inputs import run_python

from vis4d_ops._runtime import cuda, first_use
from vis4d_ops._runtime.descriptions import DESCRIPTIONS
from vis4d_ops._runtime.operators import _Kernels
from vis4d_ops._testing import self_check
from vis4d_ops._testing.cases import outcome

pytestmark = needs_emulation

ON_CUDA = [name for name, description in DESCRIPTIONS.items() if description.cuda]


@pytest.fixture
def launches(monkeypatch):
    """Starts with nothing checked, and lists each launch's operator and whether a check made it."""
    for name, empty in [("_verdicts", {}), ("_faults", {})]:
        monkeypatch.setattr(first_use, name, empty)
    monkeypatch.setattr(cuda, "_reported", set())
    self_check._quick_fault.cache_clear()
    made, real = [], _Kernels.launch

    def launch(self, *arguments):
        made.append((self.description.name, first_use.is_checking()))
        return real(self, *arguments)

    monkeypatch.setattr(_Kernels, "launch", launch)
    yield made
    self_check._quick_fault.cache_clear()


@contextmanager
def on_gpu():
    """With the default setting, under which a fault is no error. Yields the warnings."""
    with (
        operators_on("emulated"),
        patch.dict("os.environ", VIS4D_OPS_CUDA=""),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        yield caught


def spoilt(operator, spoil):
    """Passes each result of one operator's kernel through `spoil`."""
    real = _Kernels.launch

    def launch(self, *arguments):
        results = real(self, *arguments)
        if self.description.name != operator:
            return results
        return tuple(map(spoil, results)) if isinstance(results, tuple) else spoil(results)

    return patch.object(_Kernels, "launch", launch)


def fail_to_launch(result):
    raise RuntimeError("CUDA error in launching a kernel: no kernel image is available")


def run(name):
    return outcome(ALL[name].call, ALL[name].leaves())


def assert_right(results, name):
    torch.testing.assert_close(results, run(name), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("operator", ON_CUDA)
def test_every_operator_has_a_few_cases_of_its_family(operator):
    cases = self_check.guards_of(operator)
    assert 1 <= len(cases) <= 3
    for case in cases:
        reached = {DESCRIPTIONS[name].family for name, _ in record(case, case.leaves())}
        assert reached == {DESCRIPTIONS[operator].family}


def test_a_right_kernel_is_checked_once_and_in_silence(launches):
    with on_gpu() as caught:
        run("deform_conv2d")
        checks = launches.count(("deform_conv2d_backward", True))
        launches.clear()
        results = run("deform_conv2d")
    assert (checks, caught) == (2, [])
    assert launches == [("deform_conv2d", False), ("deform_conv2d_backward", False)]
    assert_right(results, "deform_conv2d")


@pytest.mark.parametrize(
    ("name", "operator", "spoil", "words"),
    [
        ("box_iou_3d", "box_iou_3d", lambda t: 1.001 * t, "the result is off by 1.0e-03"),
        ("iou_box3d", "box_iou_3d_backward", torch.neg, "a gradient is off by 2.0e+00"),
        ("box_iou_rotated", "box_iou_rotated", fail_to_launch, "no kernel image"),
        ("nms_rotated", "nms_rotated", lambda t: t[:-1], "differs from the CPU's"),
        ("box_corners", "box_corners", lambda t: t * torch.nan, "is off by nan"),
        ("ms_deform_attn", "ms_deform_attn_backward", torch.zeros_like, "a gradient"),
        ("modulated_deform_conv", "deform_conv2d", lambda t: 1.001 * t, "the result"),
    ],
)
def test_a_wrong_kernel_is_reported_once_and_never_used(name, operator, spoil, words, launches):
    with on_gpu() as caught, spoilt(operator, spoil):
        results = [run(name) for _ in range(2)]
        assert all(by_check for _, by_check in launches)
        other = "nms_3d" if "nms" not in name else "box_corners"
        run(other)
    assert (other, False) in launches
    (message,) = [str(each.message) for each in caught]
    for part in (words, DESCRIPTIONS[operator].family, "the emulator (sm_90)", torch.__version__):
        assert part in message
    for each in results:
        assert_right(each, name)


def test_a_fault_in_another_dtype_stops_the_whole_family(launches):
    case = ALL["ms_deform_attn"]
    with on_gpu() as caught:
        run("ms_deform_attn")
        with spoilt("ms_deform_attn", torch.neg):
            case.call(*case.make(0, torch.float16))
        launches.clear()
        run("ms_deform_attn")
    assert (len(caught), launches) == (1, [])


def test_a_fault_is_an_error_if_the_kernels_are_demanded(launches):
    with operators_on("emulated"), spoilt("nms_3d", lambda t: t.flip(0)):
        for _ in range(2):
            with pytest.raises(RuntimeError, match=r"VIS4D_OPS_CUDA is 1, .* failed their check"):
                run("nms_3d")


def test_a_full_gpu_is_no_fault(launches):
    def run_out(result):
        raise torch.cuda.OutOfMemoryError("CUDA out of memory")

    with on_gpu() as caught:
        with spoilt("nms_3d", run_out), pytest.raises(torch.cuda.OutOfMemoryError):
            run("nms_3d")
        launches.clear()
        run("nms_3d")
    assert (caught, launches) == ([], [("nms_3d", True), ("nms_3d", False)])


def test_it_is_put_off_during_a_capture(launches):
    with on_gpu():
        with patch.object(cuda, "is_capturing", return_value=True):
            run("nms_3d")
        run("nms_3d")
    assert [by_check for _, by_check in launches] == [False, True, False]


@pytest.mark.parametrize("allowed", [False, True])
def test_tf32_is_a_fault_only_where_it_is_not_allowed(allowed, launches):
    def to_tf32(tensor):
        return (tensor.view(torch.int32) & -(1 << 13)).view(torch.float32)

    torch.backends.cuda.matmul.allow_tf32 = allowed
    try:
        with on_gpu() as caught, spoilt("deform_conv2d", to_tf32):
            run("deform_conv2d")
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False
    assert sum("failed their check" in str(each.message) for each in caught) == (not allowed)


@pytest.mark.parametrize(
    "mode",
    [
        torch.inference_mode,
        torch.no_grad,
        lambda: torch.autocast("cpu"),
        lambda: torch.device("meta"),
        nullcontext,
    ],
)
def test_the_callers_modes_neither_hide_a_fault_nor_change(mode, launches, deterministic):
    arguments = operator_calls()["ms_deform_attn"][0]
    deterministic(mode is nullcontext)
    states = torch.get_rng_state(), np.random.get_state()[1].copy()
    with on_gpu() as caught, spoilt("ms_deform_attn_backward", torch.neg), mode():
        torch.ops.vis4d.ms_deform_attn(*arguments)
    assert ["a gradient" in str(each.message) for each in caught] == [True]
    assert torch.are_deterministic_algorithms_enabled() == (mode is nullcontext)
    assert torch.equal(torch.get_rng_state(), states[0])
    assert np.array_equal(np.random.get_state()[1], states[1])


def test_the_cases_stay_on_the_cpu_whatever_the_default_device():
    """torch.set_default_tensor_type would reach the check's own thread."""
    with torch.device("meta"):
        for case in self_check.guards_of("box_iou_3d") + self_check.guards_of("ms_deform_attn"):
            assert self_check._fault(case, 0, torch.float32, "cpu") is None


def test_threads_that_start_together_share_one_check(launches):
    with on_gpu(), ThreadPoolExecutor(4) as pool:
        list(pool.map(run, ["nms_3d"] * 4))
    assert sorted(by_check for _, by_check in launches) == [False] * 4 + [True]


@pytest.mark.once
def test_importing_checks_nothing_and_checking_imports_little():
    script = """
import sys, torch, vis4d_ops
assert "vis4d_ops._testing" not in sys.modules and not torch.cuda.is_initialized()
from vis4d_ops._testing.self_check import CASES, _fault
before = set(sys.modules)
assert not any(_fault(case, 0, case.dtypes[0], "cpu") for case in CASES.values() if case.guards)
print([name for name in set(sys.modules) - before if not name.startswith(("numpy", "vis4d"))])
"""
    done = run_python("-c", script)
    assert "sympy" not in done.stdout
    assert done.returncode == 0, done.stderr
