"""The vis4d-ops command."""

import argparse
import sys
from collections.abc import Sequence

from . import __version__, _info, _native
from .bench import command as bench
from .bench.errors import UsageError, WorkerError

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="vis4d-ops", description="The operators of 3D detection.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="show the version, instruction set, threads and back ends")
    bench.add_arguments(commands.add_parser("bench", help="time the operators beside their peers"))
    options = parser.parse_args(arguments)
    try:
        _native.info()
    except RuntimeError as error:
        parser.exit(2, f"vis4d-ops {error}\n")
    if options.command == "info":
        print(_info.summary())
        return 0
    try:
        return bench.main(options)
    except (UsageError, WorkerError) as error:
        print(f"vis4d-ops bench: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return _INTERRUPTED
