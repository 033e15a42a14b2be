"""The package's side of a CUDA call, with no GPU: on the emulated kernels, and on none."""

import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from calls import ALL, LEGACY, PUBLIC, assert_same
from conv_cases import legacy_calls, make, new_targets
from devices import CUDA_KEYS, EMULATED, as_if_on_a_gpu, needs_emulation, operators_on
from inputs import rectangles

import vis4d_ops
from vis4d_ops import _native
from vis4d_ops._cli.main import main
from vis4d_ops._runtime import cuda, cuda_library, libtorch
from vis4d_ops._runtime.operators import _Kernels
from vis4d_ops._runtime.shared_libraries import Status
from vis4d_ops._testing import self_check
from vis4d_ops._testing.cases import CASES, outcome
from vis4d_ops._testing.families import random_cuboids

BY_NVCC = EMULATED.parents[2] / "csrc/runtime/cuda/libvis4d_ops_cuda.so"
WITH_ATOMICS = [
    "box_iou_rotated",
    "box_iou_3d",
    "ms_deform_attn",
    "ms_deform_attn_backward",
    "deform_conv2d",
    "modulated_deform_conv",
]


@needs_emulation
@pytest.mark.parametrize("name", ALL)
def test_every_function_is_right(name):
    case = ALL[name]
    expected = outcome(case.call, case.leaves())
    with operators_on("emulated"), torch.autocast("cpu"):
        results = outcome(case.call, case.leaves())
    torch.testing.assert_close(results, expected, rtol=1e-5, atol=1e-4)


@needs_emulation
@pytest.mark.parametrize("name", WITH_ATOMICS)
def test_deterministic_mode_gives_the_cpus_sums_or_warns(name, deterministic):
    case = ALL[name]
    expected = outcome(case.call, case.leaves())
    with operators_on("emulated"):
        deterministic(True, warn_only=True)
        with pytest.warns(UserWarning, match="is not deterministic on CUDA"):
            outcome(case.call, case.leaves())
        deterministic(True)
        results = outcome(case.call, case.leaves())
    forward = name != "ms_deform_attn_backward"
    assert_same(results[forward:], expected[forward:])


@needs_emulation
@pytest.mark.skipif(not libtorch.in_use(), reason=libtorch.explain())
@pytest.mark.parametrize("name", PUBLIC | LEGACY)
def test_the_extension_needs_no_call_back_into_python(name):
    with operators_on("emulated"), patch.object(cuda, "call_from_python") as from_python:
        outcome(ALL[name].call, ALL[name].leaves())
    from_python.assert_not_called()


def refuse(*arguments, **keywords):
    raise torch.cuda.OutOfMemoryError("no room")


@needs_emulation
@pytest.mark.filterwarnings("ignore:Warning only once")
@pytest.mark.parametrize("name", ["deform_conv2d", "modulated_deform_conv"])
def test_torchs_own_error_comes_through_from_a_product(name):
    case = ALL[name]
    with operators_on("emulated"), torch.library._scoped_library("aten", "IMPL") as aten:
        case.call(*case.make())
        for product in ["bmm.out", "baddbmm_"]:
            aten.impl(product, refuse, "CPU")
        with pytest.raises(torch.cuda.OutOfMemoryError, match="no room"):
            case.call(*case.make())


@needs_emulation
def test_torchs_own_error_comes_through_from_an_allocation():
    boxes = rectangles(1).expand(1 << 28, 5)
    with operators_on("emulated"), pytest.raises(RuntimeError, match="DefaultCPUAllocator"):
        vis4d_ops.box_iou_rotated(boxes, boxes)


@needs_emulation
@pytest.mark.parametrize("service", ["allocate", "multiply"])
def test_a_failure_leaves_the_callers_output_alone(service):
    conv = make()
    function, arguments = legacy_calls(conv, new_targets(conv))[0]
    with (
        operators_on("emulated"),
        patch.object(_Kernels, "extension_on_gpu", property(lambda _: None), create=True),
        patch.object(cuda._Scratch, service, refuse),
        pytest.raises(torch.cuda.OutOfMemoryError, match="no room"),
    ):
        function(*arguments)
    assert arguments[6].isnan().all()


@needs_emulation
@pytest.mark.skipif(torch.__version__ < "2.8", reason="its products of 16 bits are rounded")
@pytest.mark.parametrize("weight_dtype", [None, torch.float32])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_convolution_multiplies_in_16_bits_and_sums_in_32(dtype, weight_dtype):
    case, products = CASES["deform_conv2d-32"], []
    tensors = case.leaves(0, dtype)
    tensors[2] = tensors[2].detach().to(weight_dtype or dtype).requires_grad_()
    real = torch.bmm

    def noting(left, right, *, out):
        products.append(out.dtype)
        return real(left, right, out=out)

    with operators_on("emulated"):
        outcome(case.call, tensors)  # The first use makes products of its own.
        with patch.object(torch, "bmm", noting):  # Only the emulated 16-bit product calls it.
            results = outcome(case.call, tensors)
    assert products == [torch.float32] * 3
    for result, right in zip(results, outcome(case.call, tensors), strict=True):
        assert (result - right).abs().max() <= torch.finfo(dtype).eps * right.abs().max()


@needs_emulation
def test_float16_convolution_avoids_the_product_that_a_setting_forbids():
    case = CASES["deform_conv2d-32"]
    tensors = case.make(0, torch.float16)
    with (
        operators_on("emulated"),
        patch.object(cuda, "sums_in_float16", return_value=True),
        patch.object(torch, "bmm", refuse),
    ):
        result = case.call(*tensors)
    torch.testing.assert_close(result, case.call(*tensors), rtol=1e-3, atol=1e-4)


@needs_emulation
def test_a_call_that_torch_compile_leaves_out_of_its_graph(fresh_compiler):
    """Dynamo then sees the Python functions that the dispatcher calls."""
    operator = torch.ops.vis4d.box_iou_rotated.default
    call = torch.compiler.disable(lambda b: operator.redispatch(CUDA_KEYS, b, b), recursive=False)
    compiled = torch.compile(lambda boxes: call(boxes) + 0, backend="eager")
    sets = [rectangles(count) for count in range(1, 4)]
    expected = [operator(boxes, boxes) for boxes in sets]
    with operators_on("emulated"), warnings.catch_warnings():
        warnings.filterwarnings("error", "Dynamo")
        torch.testing.assert_close([*map(compiled, sets)], expected)


@needs_emulation
@pytest.mark.once
def test_the_self_check_passes_what_is_right_and_fails_what_is_not(monkeypatch, capsys):
    count = sum(len(case.dtypes) for case in CASES.values())
    monkeypatch.setattr(cuda_library, "obstacle", lambda: None)
    with operators_on("emulated"):
        assert main(["info", "--check"]) == 0
        assert f"{count} of {count} agree" in capsys.readouterr().out
        run = self_check._outcome

        def spoilt(case, size, dtype, device):
            *rest, last = run(case, 0, dtype, "cpu")
            return [*rest, last if device == "cpu" else last.flip(0)]

        with patch.object(self_check, "_outcome", spoilt):
            assert main(["info", "--check"]) == 1
        assert f"\n0 of {count} agree" in capsys.readouterr().out


@needs_emulation
@pytest.mark.parametrize("seed", range(4))
def test_a_flat_face_is_split_as_on_the_cpu(seed):
    """The emulated kernels fuse multiply-adds, and the CPU's hull code doesn't."""
    rng = np.random.default_rng(seed)
    cuboids, warped = (random_cuboids(rng, 30, 1.5) for _ in range(2))
    warped += rng.uniform(-0.2, 0.2, warped.shape)
    boxes = [torch.tensor(each, requires_grad=True) for each in (cuboids, warped)]
    expected = outcome(vis4d_ops.box_iou_3d, boxes)
    with operators_on("emulated"):
        results = outcome(vis4d_ops.box_iou_3d, boxes)
    torch.testing.assert_close(results, expected, rtol=0, atol=1e-12)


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
        assert cuda.open_gpu(0)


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
