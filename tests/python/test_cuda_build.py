"""Which GPUs a build is for, and what a failing nvcc does to it, with pip and with CMake."""

import os
import re
import runpy
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.once

CHECKOUT = Path(__file__).resolve().parents[2]
TOOLKIT = runpy.run_path(str(CHECKOUT / "csrc/runtime/cuda/toolkit.py"))


def toolkit(folder, status=0):
    """A CUDA_HOME whose nvcc knows sm_52 to sm_90, and notes what it is asked to compile."""
    nvcc = folder / "bin" / "nvcc"
    nvcc.parent.mkdir()
    nvcc.write_text(
        "#!/bin/sh\n"
        '[ "$1" = --list-gpu-arch ] && exec printf "compute_%s\\n" 52 70 75 80 86 87 89 90\n'
        f'echo "$@" >{folder}/arguments\nexit {status}\n'
    )
    nvcc.chmod(0o755)
    return str(folder)


def by_python(folder):
    TOOLKIT["build"](TOOLKIT["find_command"](), str(folder / "library"), str(folder))


def by_cmake(folder, forced="1"):
    cmake = Path(pytest.importorskip("cmake").CMAKE_BIN_DIR, "cmake")
    options = ["-DV4D_BUILD_TESTS=OFF", "-DV4D_OPENMP=OFF", "-B", folder / f"build{forced}"]
    environment = {**os.environ, "VIS4D_OPS_CUDA": forced}
    run = subprocess.run([cmake, *options], env=environment, capture_output=True, text=True)
    if run.returncode != 0:
        raise TOOLKIT["ToolkitError"](" ".join(run.stderr.split()))
    return run.stderr


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path):
    monkeypatch.chdir(CHECKOUT)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "")


@pytest.mark.parametrize(
    ("build", "wanted", "codes"),
    [
        (by_python, "", "sm_75 sm_80 sm_86 sm_90 compute_90"),
        (by_python, "5.2 7.0;8.6+PTX 12.0", "sm_70 sm_86 compute_86"),
        (by_python, "Ampere;8.0;9.0a", "sm_80 sm_86 compute_86 sm_90a"),
        (
            by_python,
            "Maxwell Kepler+Tesla Volta+Tegra;Ampere+Tegra+PTX Blackwell+Tegra",
            "sm_87 compute_87",
        ),
        (by_python, "Hopper;Maxwell+Tegra;Rubin;Blackwell", "sm_90 compute_90"),
        (by_python, "native", "native"),
        (by_cmake, "5.2 7.0;8.6+PTX 12.0", "sm_70 sm_86 compute_86"),
    ],
)
def test_the_cards(build, wanted, codes, monkeypatch, tmp_path):
    toolkit(tmp_path)
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", wanted)
    build(tmp_path)
    assert (
        re.findall(r"(?:,code| -arch)=(\w+)", (tmp_path / "arguments").read_text()) == codes.split()
    )


@pytest.mark.parametrize(
    ("build", "wanted", "status", "message"),
    [
        (by_python, "sm_80", 0, "must be native or like"),
        (by_python, "12.0", 0, "builds for none of 12.0"),
        (by_python, "", 1, "failed"),
        (by_cmake, "", 1, "failed"),
    ],
)
def test_failures(build, wanted, status, message, monkeypatch, tmp_path):
    toolkit(tmp_path, status)
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", wanted)
    with pytest.raises(TOOLKIT["ToolkitError"], match=message):
        build(tmp_path)
    if build is by_cmake:
        assert "goes without its CUDA kernels" in by_cmake(tmp_path, forced="")
