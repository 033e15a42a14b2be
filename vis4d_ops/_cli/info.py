"""What this installation does on this machine."""

import platform
import re
import textwrap
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from vis4d_ops import _native
from vis4d_ops._runtime import cuda_library, libtorch, threads
from vis4d_ops._stand_ins import catalog, drop_in
from vis4d_ops._stand_ins.accelerate import answers, targets


def _processor() -> str:
    with suppress(OSError, IndexError):
        return str(re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())[0])
    return platform.processor() or platform.machine()


def describe() -> dict[str, Any]:
    return {
        **_native.info(),
        "openmp": threads.source is not None,
        "libtorch": libtorch.in_use(),
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "processor": _processor(),
    }


def _explain_threads() -> str:
    if threads.source is None:
        return "1 (serial: this torch has no OpenMP that can be shared; 2.10 and later lend a pool)"
    quota = f", up to the CPU quota of {threads.limit()}" if threads.limit() else ""
    count = threads.usable_threads()
    return f"{count} (torch's {threads.source}; follows torch.set_num_threads{quota})"


def summary() -> str:
    facts = describe()
    adapter = "libtorch extension" if facts["libtorch"] else "torch-free module"
    rows = {
        "version": facts["version"],
        "torch": f"{facts['torch']}, on Python {facts['python']}",
        "machine": f"{facts['processor']}, {facts['system']}",
        "instruction set": f"{facts['instruction_set']} (available: {facts['instruction_sets']})",
        "threads": _explain_threads(),
        "back ends": f"cpu: C kernels, through the {adapter}",
        "": "devices without kernels: plain PyTorch, and box operators through the CPU",
        "libtorch": libtorch.explain(),
        "cuda": cuda_library.explain(),
        "vis4d_cuda_ops": drop_in.explain(),
    }
    return "\n".join(f"{name:17}{text}" for name, text in rows.items())


def _listing(label: str, text: str) -> str:
    return textwrap.fill(text, 100, initial_indent=f"  {label:15}", subsequent_indent=" " * 17)


def stand_ins() -> str:
    lines = ["accelerate() and `vis4d-ops run` answer for these compiled modules:"]
    for each in catalog.STAND_INS:
        lines += [f"{each.name.removeprefix('*.')} ({each.users})"]
        lines += [_listing("answered", " ".join(answers.functions_of(each)))]
        lines += [_listing("not answered", each.lacks)] if each.lacks else []
    lines += ["They also replace these Python functions:"]
    lines += [f"  {target.module}.{target.name}" for target in targets.TARGETS]
    return "\n".join(lines)
