"""The package's side of a CUDA call, with no GPU: on the emulated kernels, and on none."""

import functools
import re
import shlex
import warnings
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from calls import ALL
from conv_cases import legacy_calls, make, new_targets
from devices import CUDA_KEYS, EMULATED, as_if_on_a_gpu, operators_on
from inputs import rectangles, run_python

from vis4d_ops import _native
from vis4d_ops._cli.main import main
from vis4d_ops._runtime import cuda, cuda_library
from vis4d_ops._runtime.shared_libraries import Status
from vis4d_ops._testing import self_check
from vis4d_ops._testing.cases import CASES, outcome

BY_NVCC = EMULATED.parents[2] / "csrc/runtime/cuda/libvis4d_ops_cuda.so"

needs_emulation = pytest.mark.skipif(not EMULATED.exists(), reason="`make libraries` builds it")


@pytest.fixture
def deterministic():
    yield torch.use_deterministic_algorithms
    torch.use_deterministic_algorithms(False)


@needs_emulation
@pytest.mark.parametrize("name", ALL)
def test_every_function_is_right_and_is_repeatable_or_says_so(name, deterministic):
    case = ALL[name]
    expected = outcome(case.call, case.leaves())
    complaint = "does not have a deterministic implementation"
    with operators_on("emulated"), torch.autocast("cpu"):
        deterministic(True)
        with pytest.raises(RuntimeError, match=complaint) if case.atomics else nullcontext():
            outcome(case.call, case.leaves())
        deterministic(True, warn_only=True)
        with pytest.warns(UserWarning, match=complaint) if case.atomics else nullcontext():
            results = outcome(case.call, case.leaves())
    torch.testing.assert_close(results, expected, rtol=1e-5, atol=1e-4)


@needs_emulation
@pytest.mark.parametrize("service", ["allocate", "multiply"])
def test_torchs_own_error_comes_through(service, monkeypatch):
    def refuse(*arguments):
        raise torch.cuda.OutOfMemoryError("no room")

    conv = make()
    function, arguments = legacy_calls(conv, new_targets(conv))[0]
    monkeypatch.setattr(cuda._Scratch, service, refuse)
    with operators_on("emulated"), pytest.raises(torch.cuda.OutOfMemoryError, match="no room"):
        function(*arguments)
    assert arguments[6].isnan().all()


@needs_emulation
@pytest.mark.once
def test_the_self_check_passes_what_is_right_and_fails_what_is_not(monkeypatch, capsys):
    run = self_check._outcome
    on_cpu = functools.cache(run)
    count = sum(len(case.dtypes) for case in CASES.values())

    def emulated(case, dtype, device):
        if device == "cpu":
            return on_cpu(case, dtype, "cpu")
        with operators_on("emulated"):
            return run(case, dtype, "cpu")

    def spoilt(case, dtype, device):
        *rest, last = on_cpu(case, dtype, "cpu")
        return [*rest, last if device == "cpu" else last.flip(0)]

    monkeypatch.setattr(cuda_library, "obstacle", lambda: None)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "a card")
    for stand_in, status, words in [
        (emulated, 0, f"{count} of {count} agree"),
        (spoilt, 1, f"\n0 of {count} agree"),
    ]:
        monkeypatch.setattr(self_check, "_outcome", stand_in)
        assert main(["info", "--check"]) == status
        assert words in capsys.readouterr().out


def test_the_self_check_does_not_pass_without_kernels(monkeypatch, capsys):
    monkeypatch.setenv("VIS4D_OPS_CUDA", "0")
    assert main(["info", "--check"]) == 2
    assert "no CUDA kernels to check: VIS4D_OPS_CUDA is 0" in capsys.readouterr().err


@needs_emulation
def test_a_full_card_is_an_error_that_passes():
    boxes, operator = rectangles(3), torch.ops.vis4d.box_iou_rotated.default
    full = Status(4, b"cuda_open: CUDA error in loading the kernels: out of memory")
    with as_if_on_a_gpu(EMULATED):
        with (
            patch.object(cuda_library._library(EMULATED), "v4d_cuda_open", return_value=full),
            pytest.raises(torch.cuda.OutOfMemoryError, match="can't start on cuda:0"),
        ):
            operator.redispatch(CUDA_KEYS, boxes, boxes)
        assert cuda.kernels_on(torch.device("cpu", 0))


@pytest.mark.once
@pytest.mark.parametrize("target", ["test-emulated", "test-gpu"])
def test_pytest_takes_the_options_of(target):
    """CI runs neither. Before it has read conftest.py, pytest takes a bare value for a path."""
    checkout = Path(__file__).parents[2]
    recipe = (checkout / "Makefile").read_text().partition(f"\n{target}: ")[2]
    options = shlex.split(re.search(r"-m ('kernels|kernels).*--device[= ]\w+", recipe)[0])
    run = run_python("-m", "pytest", *options, "--help", cwd=checkout)
    assert "where the operator tests run" in run.stdout


def warnings_of_two_calls(library):
    boxes, operator = rectangles(3), torch.ops.vis4d.box_iou_rotated.default
    with as_if_on_a_gpu(library), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            assert torch.equal(operator.redispatch(CUDA_KEYS, boxes, boxes), operator(boxes, boxes))
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize(
    ("library", "reason"),
    [
        (Path("missing.so"), "they weren't built. Put nvcc on PATH"),
        (Path(__file__), "their library doesn't load"),
        (Path(_native.__file__), "their library doesn't load"),
        pytest.param(
            BY_NVCC,
            "they can't run on cuda:0 (CUDA error in finding the device",
            marks=pytest.mark.skipif(
                torch.cuda.is_available() or not BY_NVCC.exists(),
                reason="needs the real library, and no GPU",
            ),
        ),
    ],
    ids=["missing", "broken", "another", "no driver"],
)
def test_without_kernels_results_are_right_and_one_warning_says_why(library, reason, monkeypatch):
    monkeypatch.setattr(cuda, "_reported", set())
    monkeypatch.setenv("VIS4D_OPS_CUDA", "0")
    assert warnings_of_two_calls(library) == []
    monkeypatch.delenv("VIS4D_OPS_CUDA")
    (warning,) = warnings_of_two_calls(library)
    assert reason in warning
    assert "install vis4d-ops again" in warning
    monkeypatch.setenv("VIS4D_OPS_CUDA", "1")
    with pytest.raises(RuntimeError, match="VIS4D_OPS_CUDA is 1, but"):
        warnings_of_two_calls(library)
