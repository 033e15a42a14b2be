"""The vis4d-ops command."""

import argparse
import platform
import sys
from collections.abc import Sequence
from pathlib import Path

from vis4d_ops import __version__, _native
from vis4d_ops._runtime import cuda_library
from vis4d_ops._testing import self_check

from . import info, run, vendor
from .bench import command as bench
from .errors import UsageError, WorkerError

_REFUSED = 2
_INTERRUPTED = 130


def _run_info(options: argparse.Namespace) -> int:
    print(info.summary(), info.stand_ins(), sep="\n\n", flush=True)
    if options.check and (reason := cuda_library.obstacle()):
        raise UsageError(f"there are no CUDA kernels to check: {reason}")
    return self_check.main() if options.check else 0


def _run_vendor(options: argparse.Namespace) -> int:
    vendor.vendor(options.folder)
    system = " ".join(filter(None, [platform.system(), platform.machine(), *platform.libc_ver()]))
    cuda = "with" if cuda_library.PATH.exists() else "without"
    print(
        f"Copied vis4d-ops {__version__} from {vendor.HOME} to {options.folder}, {cuda} CUDA "
        f"kernels, for {system}."
    )
    if not system.startswith("Linux x86_64"):
        print("A Hugging Face Space needs a copy that was made on Linux x86_64.")
    if (stand_in := options.folder / "vis4d_cuda_ops.py").exists():
        print(f"{stand_in} is no longer imported, and can go.")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="vis4d-ops", description="The operators of 3D detection.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    command = commands.add_parser(
        "info", help="show the version, instruction set, threads, back ends and stand-ins"
    )
    command.add_argument(
        "--check", action="store_true", help="compare each CUDA kernel with the CPU's"
    )
    command.set_defaults(run=_run_info)

    command = commands.add_parser(
        "run", usage=run.USAGE, help="run a program on our stand-ins for its compiled modules"
    )
    run.add_arguments(command)
    command.set_defaults(run=run.main)

    command = commands.add_parser("bench", help="time the operators beside their peers")
    bench.add_arguments(command)
    command.set_defaults(run=bench.main)

    command = commands.add_parser("vendor", help="copy the built packages into an app's folder")
    command.add_argument("folder", metavar="DIR", type=Path, help="the folder that holds the app")
    command.set_defaults(run=_run_vendor)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    own, program = run.split(sys.argv[1:] if arguments is None else arguments)
    options = parser.parse_args(own, argparse.Namespace(program=program))
    try:
        _native.info()
    except RuntimeError as error:
        parser.exit(_REFUSED, f"vis4d-ops {error}\n")
    try:
        return int(options.run(options))
    except (UsageError, WorkerError) as error:
        print(f"vis4d-ops {options.command}: {error}", file=sys.stderr)
        return _REFUSED
    except KeyboardInterrupt:
        return _INTERRUPTED
