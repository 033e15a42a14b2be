"""What this installation does on this machine."""

import platform
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from . import _native


def _processor() -> str:
    with suppress(OSError, IndexError):
        return str(re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())[0])
    return platform.processor() or platform.machine()


def describe() -> dict[str, Any]:
    return {
        **_native.info(),
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "processor": _processor(),
    }


def summary() -> str:
    facts = describe()
    threads = f"{torch.get_num_threads()} (OpenMP; follows torch.set_num_threads)"
    rows = {
        "version": facts["version"],
        "torch": f"{facts['torch']}, on Python {facts['python']}",
        "machine": f"{facts['processor']}, {facts['system']}",
        "instruction set": f"{facts['instruction_set']} (available: {facts['instruction_sets']})",
        "threads": threads if facts["openmp"] else "1 (serial: built without OpenMP)",
        "back ends": "cpu: C kernels, through the torch-free module",
        "": "other devices: plain PyTorch, and box operators through the CPU",
    }
    return "\n".join(f"{name:17}{text}" for name, text in rows.items())
