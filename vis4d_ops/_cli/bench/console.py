"""Writes to the standard streams, whose readers may leave at any time, as `head` does."""

import errno
import os
import sys
from contextlib import suppress
from typing import TextIO

from .errors import UsageError

# Windows calls a broken pipe an invalid argument.
_READER_HAS_GONE = errno.EPIPE, errno.ECONNRESET, errno.EINVAL


def _write(stream: TextIO | None, text: str) -> None:
    if stream is None:  # It was closed before Python started.
        return
    try:
        stream.write(text)
        stream.flush()
    except OSError:
        # Python would flush the rest at exit, fail again, and change the exit status.
        with suppress(OSError), open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        raise


def output(text: str) -> None:
    """A line on standard output. A reader that has gone is no error, but a full disk is."""
    try:
        _write(sys.stdout, text + "\n")
    except OSError as error:
        if error.errno not in _READER_HAS_GONE:
            raise UsageError(f"standard output can't be written: {error.strerror}") from None


def note(text: str, end: str = "\n") -> None:
    """A line on standard error. None is worth ending a run for."""
    with suppress(OSError):
        _write(sys.stderr, text + end)
