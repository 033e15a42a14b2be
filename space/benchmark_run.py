"""Runs the package's benchmark in the background, up to a deadline."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import vis4d_ops
from vis4d_ops._cli.bench.wording import Report

DEADLINE_SECONDS = 120

_COMMAND = (sys.executable, "-m", "vis4d_ops", "bench", "--seconds", "0.3")
_PROGRESS_LINE = re.compile(r"\] (\d+)/(\d+) (.*)")


def _kill_group(leader: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


class Run:
    """Runs in its own thread, so that it meets the deadline even if every visitor has left.

    Each workload is a separate command, because a killed command writes no results.
    """

    def __init__(
        self,
        workloads: Sequence[str],
        seconds: float = DEADLINE_SECONDS,
        command: Sequence[str] = _COMMAND,
    ) -> None:
        self.reports: list[Report] = []
        self.problems: list[str] = []
        self.fraction, self.step = 0.0, "Starting"
        self.finished = threading.Event()
        self._workloads, self._seconds, self._command = workloads, seconds, command
        self._started = time.monotonic()
        threading.Thread(target=self._run_all, daemon=True).start()

    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def _run_all(self) -> None:
        try:
            for index, workload in enumerate(self._workloads):
                with tempfile.TemporaryDirectory() as folder:
                    self._run(index, workload, Path(folder))
                if self.elapsed() >= self._seconds:
                    self.problems.append(f"Stopped at the limit of {self._seconds:g} seconds.")
                    break
        except (OSError, ValueError) as error:
            self.problems.append(f"The benchmark failed: {error}")
        finally:
            self.finished.set()

    def _run(self, index: int, workload: str, folder: Path) -> None:
        results = folder / "results.json"
        self.step, last_line = f"{workload}: starting the contenders", ""
        with subprocess.Popen(
            [*self._command, workload, "--json", str(results)],
            # On a Space the package isn't installed, and `-m` finds it in the working directory.
            cwd=Path(vis4d_ops.__file__).parents[1],
            # A killed command can't remove its own temporary files.
            env=os.environ | {"TMPDIR": str(folder)},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
        ) as process:
            deadline = threading.Timer(self._seconds - self.elapsed(), _kill_group, [process.pid])
            deadline.daemon = True
            deadline.start()
            for last_line in process.stderr or ():
                if match := _PROGRESS_LINE.search(last_line):
                    done = int(match[1]) / (int(match[2]) + 1)
                    self.fraction, self.step = (index + done) / len(self._workloads), match[3]
            process.wait()
            deadline.cancel()
            _kill_group(process.pid)
        report = json.loads(results.read_bytes()) if results.exists() else None
        if report:
            self.reports.append(report)
        if (not report or report.get("incomplete")) and self.elapsed() < self._seconds:
            self.problems.append(
                f"{workload} failed with status {process.returncode}: {last_line.strip()}"
            )


class SharedRun:
    """Two runs at once would slow each other, so a visitor who comes second watches the first."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._run: Run | None = None

    def start_or_join(self, workloads: Sequence[str], **options: Any) -> tuple[Run, bool]:
        """The run, and whether it was under way already."""
        with self._lock:
            if self._run and not self._run.finished.is_set():
                return self._run, True
            self._run = Run(workloads, **options)
            return self._run, False
