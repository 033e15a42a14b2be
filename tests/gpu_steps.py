"""`make test-gpu`: builds the package in place, and tests and times it on a GPU.

Each step has a time limit and writes a log. A failure stops the later steps only if it is in the
build. The steps are in order of how much they tell, for when time on a GPU is short.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

CHECKOUT = Path(__file__).resolve().parents[1]
STAGE = CHECKOUT / "build/gpu/stage"

EMULATED_CHECK = """
import sys; sys.path.insert(0, "tests/python")
from devices import operators_on
from vis4d_ops._testing import self_check
with operators_on("emulated"):
    sys.exit(self_check.main())
"""


class Step(NamedTuple):
    command: list[str]
    seconds: int
    environment: tuple[tuple[str, str], ...] = ()
    folder: Path = CHECKOUT


def with_backward(*workloads):
    return [name + suffix for name in workloads for suffix in ("", "-backward")]


def list_steps(device, results):
    real, python = device == "cuda", sys.executable
    check = (
        [python, "-m", "vis4d_ops", "info", "--check"] if real else [python, "-c", EMULATED_CHECK]
    )

    # Where the extension can be built, the torch-free module must not pass for it.
    extension = "1" if tuple(map(int, version("torch").split(".")[:2])) >= (2, 10) else ""

    def pytest(*selection, adapter=extension):
        # Each worker has a CUDA context of its own, which takes memory.
        workers = ["-n", str(min(os.cpu_count(), 8))] if find_spec("xdist") else []
        command = [python, "-m", "pytest", "-q", "--tb=short", "--continue-on-collection-errors"]
        environment = ("OMP_NUM_THREADS", "2"), ("OMP_WAIT_POLICY", "passive")
        return Step(
            [*command, *workers, f"--device={device}", *selection],
            540,
            (*environment, ("CUBLAS_WORKSPACE_CONFIG", ":4096:8"), ("VIS4D_OPS_LIBTORCH", adapter)),
        )

    def sanitizer(tool):
        prefix = [find_sanitizer(), "--error-exitcode", "1", "--tool", tool] if real else []
        # With torch's caching allocator, the tool would not see where a tensor ends.
        return Step([*prefix, *check], 420, (("PYTORCH_NO_CUDA_MEMORY_CACHING", "1"),))

    def bench(name, *workloads):
        options = ["--device", "cuda" if real else "cpu", "--limit", "--seconds", "0.3"]
        options += ["--json", str(results / f"{name}.json")]
        return Step([python, "-m", "vis4d_ops", "bench", *workloads, *options], 480)

    # Only a GPU can run test_cuda.py. The other files test the same code on the emulator.
    cuda_files = ["test_cuda"] if real else ["test_cuda_host", "test_cuda_first_use"]
    cuda_tests = [f"tests/python/{name}.py" for name in cuda_files]
    build = [
        python,
        "setup.py",
        "build_ext",
        "--build-temp",
        "objects",
        "--build-lib",
        str(CHECKOUT),
    ]
    return {
        "build": Step(
            build,
            570,
            (("VIS4D_OPS_CUDA", str(int(real))), ("VIS4D_OPS_LIBTORCH", extension)),
            STAGE,
        ),
        "check": Step(check, 180),
        "cuda-tests": pytest(*cuda_tests),
        "memcheck": sanitizer("memcheck"),
        "attention": bench("attention", *with_backward("attention-encoder", "attention-decoder")),
        "conv": bench("conv", *with_backward("conv-256", "conv-float16")),
        "boxes": bench("boxes", "iou3d-dense", "rotated-overlapping", "nms-20k"),
        "operator-tests": pytest("-m", "kernels"),
        "torch-free": pytest(*cuda_tests, adapter="0"),
        "racecheck": sanitizer("racecheck"),
        "synccheck": sanitizer("synccheck"),
    }


def find_sanitizer():
    """It comes with the toolkit, whose programs are often not on the PATH."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    return shutil.which("compute-sanitizer") or os.path.join(home, "bin", "compute-sanitizer")


def prepare_stage():
    """setup.py runs apart from pyproject.toml, which only a recent setuptools can read."""
    STAGE.mkdir(parents=True, exist_ok=True)
    for name in ("setup.py", "csrc"):
        (STAGE / name).unlink(missing_ok=True)
        (STAGE / name).symlink_to(CHECKOUT / name)


def run(step, log):
    """Returns "ok", or what went wrong."""
    path = os.pathsep.join(filter(None, [str(CHECKOUT), os.environ.get("PYTHONPATH")]))
    # With VIS4D_OPS_CUDA=1, the fallback can't pass for the kernels.
    ours = {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1", "VIS4D_OPS_CUDA": "1"}
    with log.open("w") as output:
        try:
            process = subprocess.Popen(
                step.command,
                cwd=step.folder,
                env=os.environ | ours | dict(step.environment),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            return f"FAILED to start: {error}"
    try:
        status = process.wait(step.seconds)
        return f"FAILED with status {status}" if status else "ok"
    except subprocess.TimeoutExpired:
        return f"STOPPED at its limit of {step.seconds} s"
    finally:
        stop(process)


def stop(process):
    """Interrupts first, so that pytest and the benchmark write what they have."""
    for number in (signal.SIGINT, signal.SIGKILL):
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, number)
            process.wait(15)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "emulated"], default="cuda")
    parser.add_argument("--results", type=Path, required=True)
    parser.add_argument("steps", nargs="*")
    options = parser.parse_args(arguments)
    results = options.results.resolve()
    steps = list_steps(options.device, results)
    if unknown := [name for name in options.steps if name not in steps]:
        parser.error(f"the steps are {', '.join(steps)}, got {', '.join(unknown)}")
    results.mkdir(parents=True, exist_ok=True)
    prepare_stage()
    failed = False
    for name in options.steps or steps:
        start, log = time.monotonic(), results / f"{name}.log"
        outcome = run(steps[name], log)
        line = f"{name:16}{time.monotonic() - start:5.0f} s  {outcome}"
        print(line, flush=True)
        with (results / "summary.txt").open("a") as summary:
            print(line, file=summary)
        if outcome != "ok":
            print(*log.read_text(errors="replace").splitlines()[-20:], sep="\n", flush=True)
            failed = True
            if name == "build":
                break
    return int(failed)


if __name__ == "__main__":
    # The steps have sessions of their own, so they must be stopped when this process is.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.exit(main())
