"""`vis4d-ops run`: starts an unmodified program with `accelerate()` in effect."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from vis4d_ops._stand_ins import startup

from .errors import UsageError

USAGE = "vis4d-ops run [-h] [--cpu] (SCRIPT | -m MODULE | COMMAND) [ARGS ...]"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cpu",
        action="store_true",
        help='also send .cuda(), device="cuda" and torch.cuda.FloatTensor to the CPU',
    )


def split(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Our arguments, and the program's. argparse would take some of the program's for ours."""
    count = 1 if arguments and arguments[0] == "run" else len(arguments)
    while count < len(arguments) and arguments[count].startswith("-"):
        if arguments[count].startswith("-m"):
            break
        if arguments[count] == "--":
            return list(arguments[:count]), list(arguments[count + 1 :])
        count += 1
    return list(arguments[:count]), list(arguments[count:])


def _search_path() -> str:
    """This environment's commands come first, even if it is not activated."""
    return os.pathsep.join(dict.fromkeys([str(Path(sys.executable).parent), *os.get_exec_path()]))


def _command(program: Sequence[str]) -> list[str]:
    if not program or list(program) == ["-m"]:
        raise UsageError(f"name a program to run. Usage: {USAGE}")
    name, path = program[0], Path(program[0])
    executable = shutil.which(name, path=_search_path())
    if path.suffix == ".sh" and path.exists() and not executable:
        raise UsageError(f"{name} is not executable. Put `bash` before it")
    if name.startswith("-m") or (path.exists() and (path.suffix == ".py" or not executable)):
        return [sys.executable, *program]
    if not executable:
        raise UsageError(f"there is no script or command called {name}")
    return [executable, *program[1:]]


def _environment(cpu: bool) -> dict[str, str]:
    """The children of the program inherit it. startup/sitecustomize.py reads it."""
    folders = filter(None, [str(Path(startup.__file__).parent), os.environ.get("PYTHONPATH")])
    changes = {"PYTHONPATH": os.pathsep.join(folders), "VIS4D_OPS_RUN": sys.prefix}
    changes["PATH"] = _search_path()
    if cpu:
        changes |= {"VIS4D_OPS_RUN_CPU": "1", "CUDA_VISIBLE_DEVICES": "-1"}
    return os.environ | changes


def main(options: argparse.Namespace) -> int:
    command, environment = _command(options.program), _environment(options.cpu)
    if sys.platform == "win32":
        # Windows can't replace a process. Its console sends Ctrl+C to the program as well.
        signal.signal(signal.SIGINT, lambda *_: None)
        return subprocess.call(command, env=environment)
    # Python ignores these two signals, and a command that is not Python would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    # The program becomes this process, so its signals and its exit status need no passing on.
    try:
        os.execve(command[0], command, environment)
    except OSError as error:
        raise UsageError(f"can't start {command[0]}: {error.strerror}") from None
