"""Contenders run in a child process, so they can use another Python or torch, or crash safely."""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import IO, Any

from ..errors import WorkerError

# Loads `remote` as a package of its own. Putting its parent on the path would expose this
# environment's other packages to the peer's. The garbage collector would take a fifth of the time
# of the imports, and `serve` turns it on again after them.
_START = """
import gc, importlib.util, sys
gc.disable()
sys.path[:] = sys.argv[2:] or [entry for entry in sys.path if entry]
spec = importlib.util.spec_from_file_location("vis4d_remote", sys.argv[1])
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
importlib.import_module("vis4d_remote.worker").serve()
"""


def _own_path() -> list[str]:
    """A sys.path that finds this copy of the package, even if it is vendored and left the path."""
    package = Path(__file__).absolute().parents[2]
    found = PathFinder.find_spec(package.name)
    if found and found.origin and Path(found.origin).absolute().parent == package:
        return sys.path
    return [str(package.parent), *sys.path]


class WorkerProcess:
    """Starts at the first request, and again after a crash. By default it runs this Python."""

    def __init__(self, python: str | None = None) -> None:
        package = str(Path(__file__).parent / "remote" / "__init__.py")
        path = [] if python else _own_path()
        # Write no bytecode into a peer's environment. In our own, bytecode saves compiling the
        # modules that only workers import on every run.
        flags = ["-B"] if python or sys.dont_write_bytecode else []
        self._command = [python or sys.executable, *flags, "-c", _START, package, *path]
        self._process: subprocess.Popen[str] | None = None
        self._preloading: Future[str] | None = None

    def preload(self, names: list[str], backward: bool) -> None:
        """Returns at once, so that several processes can import their contenders in parallel."""
        with suppress(WorkerError):  # If the process can't start, the next request reports that.
            replies = self._send(json.dumps(["preload", {"names": names, "backward": backward}]))
            self._preloading = ThreadPoolExecutor(1).submit(replies.readline)

    def is_preloading(self) -> bool:
        return self._preloading is not None and not self._preloading.done()

    def request(self, method: str, **arguments: Any) -> dict[str, Any]:
        reply = self._exchange(json.dumps([method, arguments]))
        if "error" in reply:
            raise WorkerError(reply["error"])
        return reply

    def _send(self, request: str) -> IO[str]:
        """Returns the stream on which the reply will come."""
        process = self._process or self._start()
        assert process.stdin
        assert process.stdout
        with suppress(OSError):  # a broken pipe, which Windows calls an invalid argument
            print(request, file=process.stdin, flush=True)
        return process.stdout

    def _exchange(self, request: str) -> dict[str, Any]:
        if self._preloading and self._preloading.result() != "{}\n":
            self.close()  # A new process loads the contenders one by one, to find which crashed.
        self._preloading = None
        replies = self._send(request)
        try:
            reply: dict[str, Any] = json.loads(replies.readline())
        except ValueError:
            raise WorkerError(self._explain_exit()) from None
        return reply

    def close(self) -> None:
        if self._process:
            self._process.kill()
            with suppress(OSError), self._process, self._log:
                self._process = None

    def _start(self) -> "subprocess.Popen[str]":
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                errors="replace",
            )
        except OSError as error:
            self._log.close()
            raise WorkerError(error.strerror) from None
        return self._process

    def _explain_exit(self) -> str:
        process = self._process
        assert process
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)
        self._log.seek(0)
        lines = self._log.read().strip().splitlines()
        self.close()
        return ": ".join([f"the process ended with status {process.returncode}", *lines[-1:]])
