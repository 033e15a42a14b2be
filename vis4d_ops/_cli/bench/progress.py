"""A progress bar on standard error, with each finished row above it."""

import shutil
import sys

from . import console

_WIDTH = 20


class Progress:
    """Redraws one line on a terminal. In a log it adds a line for each step."""

    def __init__(self, steps: int) -> None:
        self._steps, self._done = steps, 0
        self._live = sys.stderr is not None and sys.stderr.isatty()

    def begin(self, label: str) -> None:
        filled = _WIDTH * self._done // self._steps
        self._done += 1
        line = f"[{'#' * filled:.<{_WIDTH}}] {self._done}/{self._steps} {label}"
        if self._live:
            self._redraw(line)
        else:
            console.note(line)

    def show(self, row: str) -> None:
        self.close()
        console.note(row)

    def close(self) -> None:
        if self._live:
            self._redraw("")

    @staticmethod
    def _redraw(line: str) -> None:
        # Spaces wipe the old line, as not every Windows console knows the escape code for that.
        width = shutil.get_terminal_size().columns - 1
        console.note(f"\r{line[:width]:{width}}\r", end="")
