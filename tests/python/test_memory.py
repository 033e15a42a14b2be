"""Every function, when each of torch's allocations fails in turn, and over many calls."""

import ctypes
import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from calls import ALL
from inputs import run_python

from vis4d_ops._runtime import libtorch

pytestmark = [
    pytest.mark.once,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="torch may bring its own malloc"),
    pytest.mark.skipif(
        sys.platform != "linux" or not hasattr(ctypes.CDLL(None), "mallinfo2"),
        reason="needs glibc 2.33",
    ),
]

ALLOCATOR = """
#include <errno.h>
#include <malloc.h>

int allocations_to_grant = -1;

int posix_memalign(void **memory, size_t alignment, size_t bytes) {
    if (allocations_to_grant >= 0 && allocations_to_grant-- == 0) {
        return ENOMEM;
    }
    return (*memory = memalign(alignment, bytes)) ? 0 : ENOMEM;
}

size_t bytes_in_use(void) {
    const struct mallinfo2 info = mallinfo2();
    return info.uordblks + info.hblkhd;
}
"""


@pytest.mark.parametrize("extension", [0, 1], ids=["torch-free", "libtorch"])
@pytest.mark.parametrize("calls", [5000, pytest.param(100_000, marks=pytest.mark.stress)])
def test_failures_raise_and_nothing_leaks(tmp_path, extension, calls):
    if extension and not libtorch.in_use():
        pytest.skip(libtorch.explain())
    allocator = tmp_path / "allocator.so"
    command = ["cc", "-shared", "-fPIC", "-o", allocator, "-x", "c", "-"]
    subprocess.run(command, input=ALLOCATOR, text=True, check=True)
    settings = {
        "LD_PRELOAD": str(allocator),
        "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0",  # What it holds would count as in use.
        "VIS4D_OPS_LIBTORCH": str(extension),
    }
    run = run_python(Path(__file__).with_name("memory_trials.py"), calls, env=os.environ | settings)
    assert run.returncode == 0, run.stderr
    report = json.loads(run.stdout)
    for name in ALL:
        assert report["errors"][name]
        assert all("memory" in error for error in report["errors"][name]), report["errors"][name]

    # A leak in any one function is an object, or at least 32 bytes, in every round.
    growth = report["growth"]
    assert min(growth["bytes"]) < 8 * growth["rounds"]
    assert min(growth["objects"]) < growth["rounds"] / 4
