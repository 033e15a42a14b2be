"""Lets a run save its finished rows when it is told to stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


def _exit(number: int, frame: object) -> None:
    raise SystemExit(128 + number)  # as a shell reports a signal


@contextmanager
def exiting_in_order() -> Iterator[None]:
    """`kill` and a lost terminal unwind the block as Ctrl-C does, unless they are ignored."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    # Only the main thread may set a handler.
    in_main = threading.current_thread() is threading.main_thread()
    taken = [number for number in numbers if in_main and signal.getsignal(number) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, _exit)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
