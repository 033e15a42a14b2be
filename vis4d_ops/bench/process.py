"""A process in which contenders run, so that they may need another Python or torch, or crash."""

import json
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from .errors import WorkerError

# Loads `remote` as a package of its own. Putting its parent on the path would expose this
# environment's other packages to the peer's.
_START = """
import importlib.util, sys
sys.path[:] = sys.argv[2:] or [entry for entry in sys.path if entry]
spec = importlib.util.spec_from_file_location("vis4d_remote", sys.argv[1])
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
importlib.import_module("vis4d_remote.worker").serve()
"""


class WorkerProcess:
    """Starts at the first request, and again after a crash. By default it is like this process."""

    def __init__(self, python: str | None = None) -> None:
        package = str(Path(__file__).parent / "remote" / "__init__.py")
        path = [] if python else sys.path
        self._command = [python or sys.executable, "-B", "-c", _START, package, *path]
        self._process: subprocess.Popen[str] | None = None

    def request(self, method: str, **arguments: Any) -> dict[str, Any]:
        process = self._process or self._start()
        assert process.stdin
        assert process.stdout
        with suppress(BrokenPipeError):
            print(json.dumps([method, arguments]), file=process.stdin, flush=True)
        try:
            reply: dict[str, Any] = json.loads(process.stdout.readline())
        except ValueError:
            raise WorkerError(self._last_words(process)) from None
        if "error" in reply:
            raise WorkerError(reply["error"])
        return reply

    def close(self) -> None:
        if self._process:
            self._process.kill()
            with suppress(BrokenPipeError), self._process, self._log:
                self._process = None

    def _start(self) -> "subprocess.Popen[str]":
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                text=True,
            )
        except OSError as error:
            self._log.close()
            raise WorkerError(error.strerror) from None
        return self._process

    def _last_words(self, process: "subprocess.Popen[str]") -> str:
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)
        self._log.seek(0)
        lines = self._log.read().strip().splitlines()
        self.close()
        return ": ".join([f"the process ended with status {process.returncode}", *lines[-1:]])
