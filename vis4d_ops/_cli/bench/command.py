"""`vis4d-ops bench`: its options, and what it does with them."""

import argparse
import math
import shutil
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

import torch

from vis4d_ops._runtime import threads
from vis4d_ops._testing.hard_cases import HARD_CASES, HardCase

from ..errors import UsageError
from . import accuracy, console, models, report
from .box_file import FILE_FORMATS
from .cases import Workload
from .destinations import STANDARD_OUTPUT, Destinations
from .file_pairs import read_hard_case
from .file_workloads import read_workloads
from .point_workloads import point_workloads
from .run import run
from .scans import Scans
from .sparse_workloads import sparse_workloads
from .wording import Report
from .workers import Settings
from .workloads import WORKLOADS

_Chosen = TypeVar("_Chosen", Workload, HardCase, SimpleNamespace)


def _positive(kind: type[int] | type[float]) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        if not 0 < kind(text) < math.inf:
            raise ValueError(text)
        return kind(text)

    return positive_number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_flag = partial(add, action="store_true")
    add_files = partial(add, action="append", default=[], type=Path, metavar="FILE")
    add(
        "workloads",
        nargs="*",
        metavar="WORKLOAD",
        help="names from --list (default: all but the models)",
    )
    add_flag("--list", help="list the workloads and stop")
    add_flag("--quick", help="a few workloads, briefly")
    add_flag(
        "--accuracy",
        help="measure errors on hard families of boxes, in place of times; --list names them",
    )
    operators = sorted({models.OPERATOR, *(workload.operator for workload in WORKLOADS)})
    add("--operator", action="append", choices=operators, help="only this operator; repeatable")
    add("--device", default="cpu", help="a torch device (default: cpu)")
    dtypes = ["float32", "float64", "float16", "bfloat16"]
    add("--dtype", choices=dtypes, help="default: float32, or that of a --boxes file")
    add("--threads", type=_positive(int), help="for every contender (default: as the kernels use)")
    add(
        "--seconds",
        type=_positive(float),
        help="time to spend on each measurement (default: 1, or 0.1 with --quick)",
    )
    add_flag("--limit", help="show each workload's limit on a GPU, as on the CPU")
    add_flag("--scaling", help="also time vis4d-ops on one thread")
    add(
        "--peer-python",
        action="append",
        default=[],
        metavar="PATH",
        help="also time the peers that this Python has; repeatable",
    )
    add_files(
        "--boxes",
        help="your own boxes in a .npz or .npy file, in place of the default workloads; repeatable",
    )
    add("--fmt", choices=FILE_FORMATS, help="of the --boxes (default: detectron2 or corners)")
    add_files("--image", help="a photo for the whole models, in place of noise; repeatable")
    for name in ("KITTI", "nuScenes"):
        help_text = f"a .bin scan of {name}, in place of a simulated one"
        add(f"--{name.lower()}", type=Path, metavar="FILE", help=help_text)
    add_flag("--pretrained", help="download the whole models' weights")
    add(
        "--json",
        nargs="?",
        const=STANDARD_OUTPUT,
        type=Path,
        metavar="FILE",
        help="also write the results to FILE; without one, print them in place of the table",
    )
    add("--plot", type=Path, metavar="FILE", help="also draw the results, as .png, .svg or .pdf")
    add_files(
        "--show",
        help="take stored results, or the named ones among them, in place of a run; repeatable",
    )


def _named(names: list[str], known: list[_Chosen], noun: str) -> list[_Chosen]:
    choices = dict.fromkeys(each.name for each in known)
    for name in names:
        if name not in choices:
            raise UsageError(f"a {noun} must be one of {', '.join(choices)}, got '{name}'")
    return [each for name in names for each in known if each.name == name]


def _for_operators(chosen: list[_Chosen], options: argparse.Namespace) -> list[_Chosen]:
    matching = [c for c in chosen if not options.operator or c.operator in options.operator]
    if not matching:
        present = ", ".join(sorted({each.operator for each in chosen}))
        verb, noun = ("show", "results") if options.show else ("run", "workloads")
        raise UsageError(f"--operator leaves nothing to {verb}: these {noun} are for {present}")
    return matching


def _is_implied(workload: Workload, options: argparse.Namespace) -> bool:
    if workload.by_default:
        return workload.quick or not options.quick
    return bool(options.list or workload.operator in (options.operator or []))


def _choose_workloads(options: argparse.Namespace) -> list[Workload]:
    detectors = models.model_workloads(options.image, options.pretrained)
    scans = Scans(options.kitti, options.nuscenes)
    on_scans = {each.name: each for each in point_workloads(scans) + sparse_workloads(scans)}
    known = [on_scans.get(each.name, each) for each in WORKLOADS] + detectors
    chosen = _named(options.workloads, known, "workload")
    chosen += [workload for path in options.boxes for workload in read_workloads(path, options.fmt)]
    if not chosen:
        chosen = [each for each in known if _is_implied(each, options)]
    matching = _for_operators(chosen, options)
    if (options.image or options.pretrained) and not set(detectors) & set(matching):
        raise UsageError("--image and --pretrained are for the models: add --operator accelerate")
    if (options.kitti or options.nuscenes) and not set(on_scans.values()) & set(matching):
        raise UsageError("--kitti and --nuscenes are for the workloads on points, such as farthest")
    return matching


def _choose_families(options: argparse.Namespace) -> list[HardCase]:
    for option in ("seconds", "limit", "scaling", "image", "pretrained", "kitti", "nuscenes"):
        if getattr(options, option):
            raise UsageError(f"--{option} is for timing, which --accuracy doesn't do")
    chosen = _named(options.workloads, HARD_CASES, "family")
    chosen += [read_hard_case(path, options.fmt) for path in options.boxes]
    return _for_operators(chosen or HARD_CASES, options)


def _choose_stored(options: argparse.Namespace) -> Report:
    stored = report.load_together(options.show)
    field, results = report.NAME_FIELDS[stored["format"]], stored["results"]
    known = [SimpleNamespace(name=r[field], operator=r["operator"], result=r) for r in results]
    chosen = _named(options.workloads, known, f"stored {field}") or known
    return stored | {"results": [each.result for each in _for_operators(chosen, options)]}


def _choose_destinations(options: argparse.Namespace) -> Destinations:
    if path := options.json:
        if path.suffix in (".npz", ".npy"):
            raise UsageError(f"--json {path} names a file of arrays; results go in a .json file")
        known: list[Any] = [*WORKLOADS, *models.model_workloads([], False), *HARD_CASES]
        if any(str(path) == each.name for each in known):
            raise UsageError(
                f"--json would take the workload {path} for a file: put it before --json"
            )
    destinations = Destinations(options.json, options.plot)
    inputs = {"--show": options.show, "--boxes": options.boxes, "--image": options.image}
    for option in ("kitti", "nuscenes"):
        inputs[f"--{option}"] = [path] if (path := getattr(options, option)) else []
    inputs["--peer-python"] = [Path(shutil.which(name) or name) for name in options.peer_python]
    destinations.check(inputs)
    return destinations


def _thread_count(asked: int | None) -> int:
    """The kernels keep within the CPU quota, so the peers must too."""
    limit = threads.limit()
    if asked and limit and asked > limit:
        console.note(f"--threads {asked} is over this process's CPU quota: using {limit}")
        return limit
    return asked or threads.usable_threads()


def _settings(options: argparse.Namespace) -> Settings:
    try:
        torch.zeros(1, device=options.device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0]
        raise UsageError(f"--device {options.device} can't be used: {reason}") from None
    settings = Settings(
        device=options.device,
        dtype=getattr(torch, options.dtype) if options.dtype else None,
        threads=_thread_count(options.threads),
        seconds=options.seconds or (0.1 if options.quick else 1.0),
        peer_pythons=options.peer_python,
        with_scaling=options.scaling,
        quick=options.quick,
        with_limit=options.limit,
    )
    if settings.with_scaling and not settings.on_cpu:
        raise UsageError(f"--scaling is for the CPU's threads, got --device {settings.device}")
    return settings


def _exit_on_signals(stack: ExitStack) -> None:
    """Makes `kill` and a closed terminal raise as Ctrl-C does, so that finished rows are saved."""
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) == signal.SIG_DFL:
            with suppress(ValueError):  # Only the main thread may set a handler.
                # A shell reports a signal as 128 plus its number.
                signal.signal(number, lambda received, _: sys.exit(128 + received))
                stack.callback(signal.signal, number, signal.SIG_DFL)


def _measure(options: argparse.Namespace, chosen: list[Any], destinations: Destinations) -> Report:
    """If anything ends the run early, this delivers the rows that had finished."""
    settings = _settings(options)
    kind = report.ACCURACY if options.accuracy else report.SPEED
    measured = report.build(kind, settings.device, settings.threads)
    try:
        (accuracy.run if options.accuracy else run)(chosen, settings, measured)
    except BaseException:
        if finished := report.finished_part(measured):
            try:
                destinations.deliver(finished, stopped_early=True)
            except UsageError as error:  # Raising this would hide why the run ended.
                console.note(str(error))
        raise
    return measured


def main(options: argparse.Namespace) -> int:
    """The exit status is 1 if vis4d-ops failed or gave a wrong result in this run."""
    if options.fmt and not options.boxes:
        raise UsageError("--fmt says how the boxes of a file are written: add --boxes FILE")
    destinations = _choose_destinations(options)
    if options.show:
        destinations.deliver(_choose_stored(options))
        return 0
    chosen = _choose_families(options) if options.accuracy else _choose_workloads(options)
    if options.list:
        for each in chosen:
            console.output(f"{each.name:30}{each.operator:21}{each.description}")
        return 0
    with ExitStack() as stack:
        _exit_on_signals(stack)
        results = _measure(options, chosen, destinations)
        destinations.deliver(results)
    return 0 if report.ours_is_right(results) else 1
