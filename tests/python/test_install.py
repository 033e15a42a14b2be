"""Installs as users do, with build isolation, and runs the result away from the checkout."""

import os
import shutil
import sysconfig
from importlib.machinery import EXTENSION_SUFFIXES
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
import vis4d_cuda_ops, vis4d_ops._native, vis4d_ops._cli.info
boxes = torch.tensor([[0, 0, 4, 2, 0.], [0, 0, 4, 1, 180]] * 200)
print(vis4d_cuda_ops.box_iou_rotated(boxes, boxes).mean().item())
print(vis4d_ops._native.__file__)
print(vis4d_ops._cli.info.summary())
"""


def compiler(folder, refusing="nothing-at-all"):
    """These tests are about packaging, and a full build takes a minute. So this doesn't optimise,
    and it fails the probe for the architecture, which leaves one instruction set to compile.
    """
    script = folder / "cc"
    script.write_text(
        f'#!/bin/sh\ncase "$*" in *probe.c*|*{refusing}*) exit 1;; esac\n'
        f'exec {sysconfig.get_config_var("CC")} "$@" -O0 -DV4D_ONLY_ISA=baseline\n'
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


def with_the_original(folder):
    """A folder of packages that has the original's compiled module. Importing that would fail."""
    (folder / f"vis4d_cuda_ops{EXTENSION_SUFFIXES[0]}").touch()
    return {**os.environ, "PYTHONPATH": str(folder)}


def test_an_editable_install_wins_over_the_original_beside_it(tmp_path):
    installed = Path(sysconfig.get_path("platlib"), "vis4d_cuda_ops")
    if not list(installed.parent.glob("__editable__*vis4d_ops*")):
        pytest.skip("this is no editable install")
    shutil.copytree(installed, tmp_path / installed.name)
    program = "import vis4d_cuda_ops, vis4d_ops._cli.info; print(vis4d_ops._cli.info.summary())"
    run = run_python("-c", program, cwd=tmp_path, env=with_the_original(tmp_path))
    assert f"vis4d_cuda_ops   {CHECKOUT / 'vis4d_cuda_ops/__init__.py'}" in run.stdout, run.stderr
    assert "original" not in run.stderr


def test_the_user_is_told_of_an_original_that_comes_first(tmp_path):
    run = run_python("-m", "vis4d_ops", "info", cwd=tmp_path, env=with_the_original(tmp_path))
    for told in (run.stdout, run.stderr):
        assert f"{EXTENSION_SUFFIXES[0]} is the original package" in told


@pytest.mark.parametrize("action", ["import vis4d_ops", "runpy.run_path('setup.py')"])
def test_free_threaded_python_is_refused(action):
    program = (
        f"import runpy, sysconfig; sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1; {action}"
    )
    run = run_python("-c", program, cwd=CHECKOUT)
    assert run.returncode == 1
    assert "free-threaded Python" in run.stderr.splitlines()[-1]
