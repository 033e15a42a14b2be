"""Installs as users do, with build isolation, and runs the result away from the checkout."""

import os
import shutil
import sysconfig
from pathlib import Path

import pytest
from inputs import run_python
from test_cuda_build import toolkit

pytestmark = pytest.mark.once

CHECKOUT = Path(__file__).resolve().parents[2]

USE = """
import subprocess, sys, torch
def forbid(*arguments, **options):
    raise AssertionError("importing must neither compile nor touch CUDA")
subprocess.Popen.__init__ = torch.cuda._lazy_init = torch.cuda.is_available = forbid
import vis4d_cuda_ops, vis4d_ops._native, vis4d_ops._info
boxes = torch.tensor([[0, 0, 4, 2, 0.], [0, 0, 4, 1, 180]] * 200)
print(vis4d_cuda_ops.box_iou_rotated(boxes, boxes).mean().item())
print(vis4d_ops._native.__file__)
print(vis4d_ops._info.summary())
"""


def compiler(folder, refusing="nothing-at-all"):
    """These tests are about packaging, and an optimising build takes a minute."""
    script = folder / "cc"
    script.write_text(
        f'#!/bin/sh\ncase "$*" in *{refusing}*) exit 1;; esac\n'
        f'exec {sysconfig.get_config_var("CC")} "$@" -O0\n'
    )
    script.chmod(0o755)
    return str(script)


def install_and_use(source, target, *options, **environment):
    environment = {**os.environ, "VIS4D_OPS_LIBTORCH": "", "VIS4D_OPS_CUDA": "", **environment}
    command = ["pip", "install", "-v", "--no-deps", "--no-cache-dir", *options]
    install = run_python("-m", *command, "--target", target, source, env=environment)
    assert install.returncode == 0, install.stdout + install.stderr
    use = run_python("-c", USE, cwd=target, env=environment)
    assert use.stdout.startswith(f"0.75\n{target}/vis4d_ops/_native.abi3"), use.stdout + use.stderr
    return install.stdout + install.stderr, use.stdout


@pytest.mark.skipif(not (CHECKOUT / ".git").exists(), reason="not a git checkout")
def test_from_a_git_url(tmp_path):
    _, info = install_and_use(
        f"git+{CHECKOUT.as_uri()}", tmp_path, CC=compiler(tmp_path), CUDA_HOME=str(tmp_path)
    )
    assert "extension not in use: it wasn't built" in info
    assert "kernels not in use: they weren't built" in info
    assert all((tmp_path / name / "py.typed").exists() for name in ("vis4d_ops", "vis4d_cuda_ops"))
    bench = run_python(
        "bin/vis4d-ops",
        "bench",
        "--quick",
        "nms-2k",
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(tmp_path), "VIS4D_OPS_LIBTORCH": ""},
    )
    assert bench.returncode == 0, bench.stderr


def test_from_an_sdist_with_no_openmp_no_cxx_and_a_broken_nvcc(tmp_path):
    source = shutil.copytree(
        CHECKOUT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info")
    )
    assert run_python("-m", "build", "--sdist", "-n", "-o", tmp_path, source).returncode == 0
    log, info = install_and_use(
        next(tmp_path.glob("*.tar.gz")),
        tmp_path / "site",
        "--no-build-isolation",
        CC=compiler(tmp_path, refusing="-fopenmp*|*.cpp"),
        CXX="false",
        CUDA_HOME=toolkit(tmp_path, status=1),
    )
    assert "goes without its libtorch extension" in log
    assert "goes without its CUDA kernels" in log
    assert "(torch's OpenMP; follows torch.set_num_threads" in info


def test_an_unbuilt_checkout_says_what_to_do(tmp_path):
    shutil.copytree(
        CHECKOUT / "vis4d_ops", tmp_path / "vis4d_ops", ignore=shutil.ignore_patterns("*.so")
    )
    # Without site, so that an editable install can't supply the module.
    packages = {**os.environ, "PYTHONPATH": sysconfig.get_path("platlib")}
    error = run_python("-S", "-c", "import vis4d_ops", cwd=tmp_path, env=packages).stderr
    assert "has no compiled kernels" in error
