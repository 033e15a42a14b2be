"""The choice between the libtorch extension and the torch-free module."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from calls import assert_same, operator_calls, run_operator
from inputs import run_python

import vis4d_ops
from vis4d_ops._runtime import libtorch
from vis4d_ops._runtime.descriptions import DESCRIPTIONS
from vis4d_ops._runtime.operators import torch_free_kernels

needs_extension = pytest.mark.skipif(not libtorch.in_use(), reason=libtorch.explain())

USE = """
import torch, vis4d_ops, vis4d_ops._cli.info
print(vis4d_ops.box_iou_rotated(torch.ones(1, 5), torch.ones(1, 5)).item())
print(vis4d_ops._cli.info.summary())
"""


@needs_extension
def test_it_supplies_every_operator():
    assert len(torch_free_kernels) == len(DESCRIPTIONS)
    for operator in torch_free_kernels:
        table = torch._C._dispatch_dump(operator.name()).splitlines()
        assert "operators.cpp" in next(line for line in table if line.startswith("CPU:"))


@needs_extension
@pytest.mark.parametrize("name", DESCRIPTIONS)
def test_both_give_the_same_bits(name):
    operator = getattr(torch.ops.vis4d, name).default
    for arguments in operator_calls()[name]:
        expected = run_operator(torch_free_kernels[operator], arguments)
        assert_same(run_operator(operator, arguments), expected)


@needs_extension
def test_scratch_comes_from_torchs_allocator_and_is_kept():
    arguments = operator_calls()["box_iou_3d"][0]

    def allocations():
        with torch.profiler.profile(profile_memory=True) as profile:
            result = torch.ops.vis4d.box_iou_3d(*arguments)
        return sum(event.self_cpu_memory_usage for event in profile.events()) - result.nbytes

    libtorch.free_idle_memory()
    assert allocations() > 0
    assert allocations() == 0


def use_with_extension(folder, source, **environment):
    """Runs a copy of the package whose extension is built from `source`, or missing."""
    package = shutil.copytree(
        Path(vis4d_ops.__file__).parent,
        folder / "vis4d_ops",
        ignore=shutil.ignore_patterns("_libtorch_kernels*"),
    )
    if source:
        library = package / "_libtorch_kernels.abi3.so"
        command = ["cc", "-shared", "-fPIC", "-o", library, "-x", "c", "-"]
        subprocess.run(command, input=source, text=True, check=True)
    variables = {**os.environ, "VIS4D_OPS_LIBTORCH": "", **environment}
    return run_python("-c", USE, cwd=folder, env=variables)


def stand_in(version):
    return f"""
        typedef struct {{ int code; char message[252]; }} status;
        status v4d_get_info(const char **info) {{ *info = "{version}"; return (status){{0}}; }}
        status v4d_torch_implement(const char *schema) {{ return (status){{3}}; }}
        status v4d_torch_define_for_gpu(const char *schema) {{ return (status){{3}}; }}
        void v4d_torch_limit_threads(void) {{}}
    """


@needs_extension
@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (None, "not in use: it wasn't built"),
        ("void of_another_torch(void); void f(void) { of_another_torch(); }", "it doesn't load"),
        (stand_in("0.0.1"), "not in use: it is left over from vis4d-ops 0.0.1"),
        (stand_in(vis4d_ops.__version__), "is too old for ms_deform_attn"),
    ],
    ids=["missing", "undefined symbol", "other release", "other schemas"],
)
def test_a_mismatch_falls_back_and_says_why(tmp_path, source, reason):
    run = use_with_extension(tmp_path, source)
    assert run.stdout.startswith("1.0\n"), run.stderr
    assert reason in run.stdout


@needs_extension
def test_it_can_be_turned_off_or_demanded(tmp_path):
    off = run_python("-c", USE, env={**os.environ, "VIS4D_OPS_LIBTORCH": "0"}).stdout
    assert "through the torch-free module" in off
    assert "not in use: VIS4D_OPS_LIBTORCH is 0" in off
    error = use_with_extension(tmp_path, None, VIS4D_OPS_LIBTORCH="1").stderr
    assert "ImportError: VIS4D_OPS_LIBTORCH is 1, but the libtorch extension can't be used" in error


@pytest.mark.skipif(torch.__version__ >= "2.10", reason="this torch can load the extension")
def test_an_older_torch_is_named_as_the_reason():
    assert f"needs torch 2.10 or later, and this is {torch.__version__}" in libtorch.explain()
