"""Writes to the standard streams, whose reader may close them at any time, as `head` does."""

import errno
import os
import shutil
import sys
from contextlib import suppress
from typing import TextIO

from ..errors import UsageError

# Windows calls a broken pipe an invalid argument.
_CLOSED_PIPE = errno.EPIPE, errno.ECONNRESET, errno.EINVAL
_BAR_WIDTH = 20


def _write(stream: TextIO | None, text: str) -> None:
    if stream is None:  # It was closed before Python started.
        return
    try:
        stream.write(text)
        stream.flush()
    except OSError:
        # Discard the rest. Python would flush it at exit, fail again, and change the exit status.
        with suppress(OSError), open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        raise


def output(text: str) -> None:
    """Writes a line to standard output. A closed pipe is ignored, but a full disk is an error."""
    try:
        _write(sys.stdout, text + "\n")
    except OSError as error:
        if error.errno not in _CLOSED_PIPE:
            raise UsageError(f"standard output can't be written: {error.strerror}") from None


def note(text: str, end: str = "\n") -> None:
    """Writes a line to standard error. Failures are ignored, so that they don't end a run."""
    with suppress(OSError):
        _write(sys.stderr, text + end)


class Progress:
    """A bar that is redrawn in place on a terminal. In a log, each step adds a line."""

    def __init__(self, steps: int) -> None:
        self._steps, self._done = steps, 0
        self._on_terminal = sys.stderr is not None and sys.stderr.isatty()

    def begin(self, label: str) -> None:
        filled = _BAR_WIDTH * self._done // self._steps
        self._done += 1
        line = f"[{'#' * filled:.<{_BAR_WIDTH}}] {self._done}/{self._steps} {label}"
        (_redraw if self._on_terminal else note)(line)

    def show(self, row: str) -> None:
        """Writes a finished row above the bar."""
        self.close()
        note(row)

    def close(self) -> None:
        if self._on_terminal:
            _redraw("")


def _redraw(line: str) -> None:
    # Spaces wipe the old line, as not every Windows console knows the escape code for that.
    width = shutil.get_terminal_size().columns - 1
    note(f"\r{line[:width]:{width}}\r", end="")
