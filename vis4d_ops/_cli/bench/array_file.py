"""Reads a user's .npy or .npz file, and loads only the arrays that are asked for."""

import io
import math
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from vis4d_ops._testing.families import Array

from ..errors import UsageError

MAX_ARRAY_BYTES = 2 << 30
# NumPy refuses longer headers too, but only after it has read as many bytes as one claims to have.
_MAX_HEADER_BYTES = 1 << 14
# Python unpacks the other methods without a bound on the size, and NumPy never writes them.
_COMPRESSIONS = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED
# What a damaged file can raise. A header is a Python literal, so this includes the errors of
# Python's parser. An encrypted archive gives a RuntimeError.
_PARSE_ERRORS = (
    ValueError,
    TypeError,
    EOFError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)

_Opener = Callable[[], IO[bytes]]


class _Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


def _read_header(opener: _Opener) -> _Header | None:
    """None for a damaged header, and for an array of objects, as unpickling could run code."""
    with opener() as stream:
        start = io.BytesIO(stream.read(_MAX_HEADER_BYTES))
    try:
        major, _ = npy.read_magic(start)
        read = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
        shape, _, dtype = read(start)
    except _PARSE_ERRORS:
        return None
    return None if dtype.hasobject or min(shape, default=0) < 0 else _Header(shape, dtype)


class ArrayFile:
    """Knows each array's shape from its header, so that it can be refused before it is loaded."""

    def __init__(self, openers: dict[str, _Opener]) -> None:
        self._openers = openers
        self.headers = {name: _read_header(opener) for name, opener in openers.items()}
        #: The arrays that have not been loaded so far.
        self.unused = list(openers)

    def __contains__(self, name: str) -> bool:
        return name in self.headers

    def shape(self, name: str, kinds: str) -> tuple[int, ...]:
        """Empty unless the array exists and has one of these kinds of NumPy dtype."""
        header = self.headers.get(name)
        return header.shape if header and header.dtype.kind in kinds else ()

    def describe(self, name: str) -> str:
        if name not in self:
            return "no such array"
        header = self.headers[name]
        return f"{header.dtype.name} of shape {header.shape}" if header else "no plain array"

    def check_size(self, name: str) -> None:
        header = self.headers[name]
        assert header
        # Narrower numbers are widened to float32 once they are loaded.
        size = math.prod(header.shape) * max(header.dtype.itemsize, 4)
        if size > MAX_ARRAY_BYTES:
            raise UsageError(
                f"{name} is {self.describe(name)}, which takes more than the "
                f"{MAX_ARRAY_BYTES >> 30} GiB that an array may: use a part of it"
            )

    def load(self, name: str) -> Array:
        self.check_size(name)
        self.unused = [other for other in self.unused if other != name]
        with self._openers[name]() as stream:
            return np.asarray(npy.read_array(stream, allow_pickle=False))


def _list_arrays(path: Path, file: IO[bytes]) -> ArrayFile:
    if file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX:
        file.seek(0)  # This refuses a pipe, which can't be read a second time.
        arrays = ArrayFile({"boxes": lambda: path.open("rb")})
        if arrays.headers["boxes"] is None:
            raise ValueError("not a plain array")
        return arrays
    archive = zipfile.ZipFile(file)
    members = archive.infolist()
    if any(member.compress_type not in _COMPRESSIONS for member in members):
        raise ValueError("not NumPy's compression")
    return ArrayFile({m.filename.removesuffix(".npy"): partial(archive.open, m) for m in members})


@contextmanager
def open_arrays(path: Path) -> Iterator[ArrayFile]:
    """Turns any error with the file, here or in the block, into a UsageError that names it."""
    try:
        with path.open("rb") as file:
            yield _list_arrays(path, file)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror or error}") from None
    except MemoryError:
        raise UsageError(f"{path}: its arrays don't fit in memory: use fewer boxes") from None
    except _PARSE_ERRORS:
        raise UsageError(
            f"{path}: expected a whole .npy or .npz file of numbers, as numpy.save and "
            "numpy.savez write"
        ) from None
