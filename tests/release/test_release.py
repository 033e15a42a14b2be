"""The sdist and the wheel at full optimisation, and a Space's build with nothing left out."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
WORKLOADS = ["iou3d-overlapping", "nms-2k", "attention-decoder", "conv-64"]


def run(*command, cwd=None, **settings):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("VIS4D", "PYTHONPATH"))}
    done = subprocess.run(
        command, cwd=cwd, env=inherited | settings, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def assert_the_benchmark_runs(*command, cwd):
    # It checks each result, and fails if one is wrong.
    run(*command, "bench", "--quick", *WORKLOADS, "--json", "results.json", cwd=cwd)
    results = json.loads((cwd / "results.json").read_text())
    assert len(results["results"]) == len(WORKLOADS)
    assert results["environment"]["openmp"]


@pytest.fixture(scope="module")
def space(tmp_path_factory):
    """A fresh environment, with build isolation, a cap on torch and no nvcc. Gives its programs."""
    folder = tmp_path_factory.mktemp("space")
    (folder / "requirements.txt").write_text(f"git+{CHECKOUT.as_uri()}\n")
    run(sys.executable, "-m", "venv", folder / "environment")
    programs = folder / "environment/bin"
    install = [programs / "pip", "install", "--no-compile", "-r", "requirements.txt", "torch<=2.11"]
    run(*install, cwd=folder, CUDA_HOME=str(folder))
    yield programs
    shutil.rmtree(folder)


@pytest.fixture(scope="module", params=["gcc", "clang"])
def dist(request, tmp_path_factory):
    """The wheel is built from the sdist."""
    folder = tmp_path_factory.mktemp("dist")
    run("git", "clone", CHECKOUT, folder / "source")
    run(sys.executable, "-m", "build", cwd=folder / "source", CC=request.param, VIS4D_OPS_CUDA="0")
    return folder / "source/dist"


def test_one_line_of_requirements_is_enough(space, tmp_path):
    assert "torch            2.11" in run(space / "vis4d-ops", "info", cwd=tmp_path)
    assert_the_benchmark_runs(space / "vis4d-ops", cwd=tmp_path)


def test_a_copy_made_there_runs_under_this_torch(space, tmp_path):
    run(space / "vis4d-ops", "vendor", tmp_path, cwd=tmp_path)
    assert "Apache License" in (tmp_path / "vis4d_ops/LICENSE").read_text()
    assert_the_benchmark_runs(sys.executable, "-m", "vis4d_ops", cwd=tmp_path)


def test_the_files_are_fit_to_publish(dist, tmp_path):
    [wheel] = dist.glob("*-cp310-abi3-*.whl")
    run(sys.executable, "-m", "twine", "check", "--strict", *dist.iterdir())
    run(sys.executable, "-m", "abi3audit", "--strict", wheel)
    # auditwheel would bundle any library that the module needs and a system may lack.
    run(sys.executable, "-m", "auditwheel", "repair", "-w", tmp_path, wheel)
    names = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    assert {name for name in names if ".so" in name} == {
        f"vis4d_ops/{name}.abi3.so" for name in ("_native", "_onnxruntime_ops")
    }


def test_the_wheel_runs(dist, space, tmp_path):
    run(space / "pip", "install", "--force-reinstall", "--no-deps", *dist.glob("*.whl"))
    assert_the_benchmark_runs(space / "vis4d-ops", cwd=tmp_path)
