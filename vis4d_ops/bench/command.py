"""`vis4d-ops bench`: its options, and what it does with them."""

import argparse
import json
import math
import os
from collections.abc import Callable
from pathlib import Path

import torch

from . import box_file, models, report
from .cases import Workload
from .errors import UsageError
from .run import Settings, run
from .workloads import WORKLOADS

_STANDARD_OUTPUT = Path("-")


def _positive(kind: type[int] | type[float]) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        if not 0 < kind(text) < math.inf:
            raise ValueError(text)
        return kind(text)

    return positive_number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "workloads",
        nargs="*",
        metavar="WORKLOAD",
        help="names from --list (default: all but the models)",
    )
    add("--list", action="store_true", help="list the workloads and stop")
    add("--quick", action="store_true", help="a few workloads, briefly")
    operators = sorted({models.OPERATOR, *(workload.operator for workload in WORKLOADS)})
    add("--operator", action="append", choices=operators, help="only this operator; repeatable")
    add("--device", default="cpu", help="a torch device (default: cpu)")
    dtypes = ["float32", "float64", "float16", "bfloat16"]
    add("--dtype", choices=dtypes, help="default: float32, or that of a --boxes file")
    add("--threads", type=_positive(int), help="for every contender (default: torch's)")
    add("--seconds", type=_positive(float), help="time to spend on each measurement (default: 1)")
    add("--limit", action="store_true", help="measure the device, and show our share of its limit")
    add(
        "--peer-python",
        action="append",
        default=[],
        metavar="PATH",
        help="also time the peers that this Python has; repeatable",
    )
    add(
        "--boxes",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="your own boxes in a .npz or .npy file, in place of the default workloads; repeatable",
    )
    add(
        "--image",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="a photo for the whole models, in place of noise; repeatable",
    )
    add("--pretrained", action="store_true", help="download the whole models' weights")
    add(
        "--json",
        nargs="?",
        const=_STANDARD_OUTPUT,
        type=Path,
        metavar="FILE",
        help="also write the results to FILE; without one, print them in place of the table",
    )
    add("--show", type=Path, metavar="FILE", help="print the table of stored results and stop")


def _choose_workloads(options: argparse.Namespace) -> list[Workload]:
    detectors = models.model_workloads(options.image, options.pretrained)
    named = {workload.name: workload for workload in WORKLOADS + detectors}
    for name in options.workloads:
        if name not in named:
            raise UsageError(f"a workload must be one of {', '.join(named)}, got '{name}'")
    chosen = [named[name] for name in options.workloads]
    chosen += [workload for path in options.boxes for workload in box_file.read_workloads(path)]
    if not chosen:
        chosen = [workload for workload in WORKLOADS if workload.quick or not options.quick]
        # The models need transformers, and minutes, so they run only on request.
        if options.list or models.OPERATOR in (options.operator or []):
            chosen += detectors
    matching = [w for w in chosen if not options.operator or w.operator in options.operator]
    if not matching:
        present = ", ".join(sorted({workload.operator for workload in chosen}))
        raise UsageError(f"--operator leaves nothing to run: these workloads are for {present}")
    if (options.image or options.pretrained) and not set(detectors) & set(matching):
        raise UsageError("--image and --pretrained are for the models: add --operator accelerate")
    return matching


def _check_device(name: str) -> None:
    try:
        torch.zeros(1, device=name).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UsageError(f"--device {name} can't be used: {str(error).splitlines()[0]}") from None


def _check_destination(path: Path) -> None:
    """Before the run, which may take minutes."""
    if path.suffix in (".npz", ".npy"):
        raise UsageError(f"--json {path} names a file of arrays; results go in a .json file")
    if any(
        str(path) == workload.name for workload in WORKLOADS + models.model_workloads([], False)
    ):
        raise UsageError(f"--json would take the workload {path} for a file: put it before --json")
    writable = os.access(path if path.exists() else path.parent, os.W_OK)
    if path.is_dir() or not path.parent.is_dir() or not writable:
        raise UsageError(f"--json {path} must be a file that can be written, in an existing folder")


def main(options: argparse.Namespace) -> int:
    """The exit status is 1 if vis4d-ops failed or gave a wrong result."""
    if options.show:
        print(report.table(report.load(options.show)))
        return 0
    workloads = _choose_workloads(options)
    if options.list:
        for workload in workloads:
            print(f"{workload.name:30}{workload.operator:21}{workload.description}")
        return 0
    _check_device(options.device)
    if options.json not in (None, _STANDARD_OUTPUT):
        _check_destination(options.json)
    settings = Settings(
        device=options.device,
        dtype=getattr(torch, options.dtype) if options.dtype else None,
        threads=options.threads or torch.get_num_threads(),
        seconds=options.seconds or (0.3 if options.quick else 1.0),
        peer_pythons=options.peer_python,
        with_limits=options.limit,
    )
    results = report.build(run(workloads, settings), settings.device, settings.threads)
    stored = json.dumps(results, indent=1)
    print(stored if options.json == _STANDARD_OUTPUT else report.table(results))
    if options.json not in (None, _STANDARD_OUTPUT):
        options.json.write_text(stored + "\n")
    return 0 if report.ours_is_right(results) else 1
