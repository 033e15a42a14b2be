"""Writes a user's file so that a failed write leaves the old one whole."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a temporary path with the same file name, which replaces `path` if the block succeeds.

    Other files that the block writes beside it, such as a model's weights, move with it. A link
    is followed, and a replaced file's permissions are kept.
    """
    path = Path(path)
    if path.exists() and not path.is_file():
        yield path  # A pipe or a device is written directly, and must not be replaced.
        return
    _check_writable(path)
    # Stage the file in its real folder, because a rename can't cross file systems.
    folder = Path(os.path.realpath(path)).parent
    try:
        staging = tempfile.TemporaryDirectory(prefix=".vis4d-ops-", dir=folder)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(folder)) from None
    with staging:
        yield Path(staging.name, path.name)
        # Move `path` last, so that the files that it refers to are already in place.
        written = sorted(Path(staging.name).iterdir(), key=lambda file: file.name == path.name)
        moves = [(file, Path(os.path.realpath(path.with_name(file.name)))) for file in written]
        for file, target in moves:
            _check_writable(target)
            with file.open("rb+") as opened:
                os.fsync(opened.fileno())  # Some file systems report a full disk only now.
            if target.exists():
                shutil.copymode(target, file)
        for file, target in moves:
            file.replace(target)


def _check_writable(path: Path) -> None:
    """A rename would replace even a file that its owner has made read-only."""
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
