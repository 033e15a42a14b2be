"""The vis4d-ops command."""

import argparse
import sys
from collections.abc import Sequence

from . import __version__, _cuda_library, _info, _native, _self_check
from .bench import command as bench
from .bench.errors import UsageError, WorkerError

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="vis4d-ops", description="The operators of 3D detection.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    info = commands.add_parser(
        "info", help="show the version, instruction set, threads and back ends"
    )
    info.add_argument(
        "--check", action="store_true", help="compare each CUDA kernel with the CPU's"
    )
    bench.add_arguments(commands.add_parser("bench", help="time the operators beside their peers"))
    options = parser.parse_args(arguments)
    try:
        _native.info()
    except RuntimeError as error:
        parser.exit(2, f"vis4d-ops {error}\n")
    if options.command == "info":
        print(_info.summary(), flush=True)
        if options.check and (reason := _cuda_library.obstacle()):
            parser.exit(2, f"vis4d-ops info: there are no CUDA kernels to check: {reason}\n")
        return _self_check.main() if options.check else 0
    try:
        return bench.main(options)
    except (UsageError, WorkerError) as error:
        print(f"vis4d-ops bench: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return _INTERRUPTED
