"""A process in which contenders run, so that they may need another Python or torch, or crash."""

import json
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from .errors import WorkerError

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
    """Leads to this very copy of the package, even if a vendored one is no longer on the path."""
    package = Path(__file__).absolute().parents[2]
    found = PathFinder.find_spec(package.name)
    if found and found.origin and Path(found.origin).absolute().parent == package:
        return sys.path
    return [str(package.parent), *sys.path]


class WorkerProcess:
    """Starts at the first request, and again after a crash. By default it is like this process."""

    def __init__(self, python: str | None = None) -> None:
        package = str(Path(__file__).parent / "remote" / "__init__.py")
        path = [] if python else _own_path()
        # Another environment is left as it is. In this one, modules that only workers import would
        # otherwise be compiled afresh on every run.
        flags = ["-B"] if python or sys.dont_write_bytecode else []
        self._command = [python or sys.executable, *flags, "-c", _START, package, *path]
        self._process: subprocess.Popen[str] | None = None
        self._preloading: threading.Thread | None = None
        self._preloaded = False

    def preload(self, names: list[str], backward: bool) -> None:
        """Returns at once, so that several processes can import their contenders side by side."""
        with suppress(WorkerError):  # The next request meets it again, and reports it.
            process = self._send(json.dumps(["preload", {"names": names, "backward": backward}]))
            self._preloading = threading.Thread(
                target=self._await_preload, args=[process], daemon=True
            )
            self._preloading.start()

    def is_preloading(self) -> bool:
        return self._preloading is not None and self._preloading.is_alive()

    def request(self, method: str, **arguments: Any) -> dict[str, Any]:
        reply = self._exchange(json.dumps([method, arguments]))
        if "error" in reply:
            raise WorkerError(reply["error"])
        return reply

    def _send(self, request: str) -> "subprocess.Popen[str]":
        process = self._process or self._start()
        assert process.stdin
        with suppress(OSError):  # a broken pipe, which Windows calls an invalid argument
            print(request, file=process.stdin, flush=True)
        return process

    def _await_preload(self, process: "subprocess.Popen[str]") -> None:
        assert process.stdout
        with suppress(OSError, ValueError):  # It may have been closed meanwhile.
            self._preloaded = json.loads(process.stdout.readline()) == {}

    def _finish_preloading(self) -> None:
        if self._preloading:
            self._preloading.join()
            self._preloading = None
            if not self._preloaded:
                # A new process loads the contenders one by one, and so tells which has crashed.
                self.close()

    def _exchange(self, request: str) -> dict[str, Any]:
        self._finish_preloading()
        process = self._send(request)
        assert process.stdout
        try:
            reply: dict[str, Any] = json.loads(process.stdout.readline())
        except ValueError:
            raise WorkerError(self._last_words(process)) from None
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
