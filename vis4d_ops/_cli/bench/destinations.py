"""Where results go: the files of `--json` and `--plot`, and standard output."""

import errno
import itertools
import json
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from vis4d_ops._runtime.files import replacing

from ..errors import UsageError
from . import charts, console, report
from .wording import Report

STANDARD_OUTPUT = Path("-")


def _is_same_file(path: Path, other: Path) -> bool:
    """Sees through links. Pipes and devices don't count, since they hold no data to overwrite."""
    try:
        return path.samefile(other) and path.is_file()
    except OSError:
        return os.path.normcase(os.path.realpath(path)) == os.path.normcase(os.path.realpath(other))


def _try_writing(path: Path) -> None:
    """Raises the error that writing the file would, but leaves the file as it is."""
    with suppress(FileNotFoundError):
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode) or stat.S_ISSOCK(mode):
            raise OSError(errno.EINVAL, "it is not a file")
        # A pipe can't be tried, since opening and closing it would end its reader's input.
        if not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    with replacing(path):
        pass


def _path_for_incomplete(path: Path) -> Path:
    """A free name beside `path`, so that incomplete results never replace an older file."""
    if not path.is_file() or path.stat().st_size == 0:
        return path
    folder = Path(os.path.realpath(path)).parent if path.is_symlink() else path.parent
    marks = itertools.chain(["incomplete"], (f"incomplete-{n}" for n in itertools.count(2)))
    places = (folder / f"{path.stem}.{mark}{path.suffix}" for mark in marks)
    return next(place for place in places if not os.path.lexists(place))


def _write_json(results: Report, path: Path) -> None:
    path.write_text(json.dumps(results, indent=1) + "\n")


@dataclass(frozen=True)
class Destinations:
    json: Path | None
    plot: Path | None

    def _files(self) -> Iterator[tuple[str, Path, Callable[[Report, Path], None]]]:
        """The JSON comes first, because the chart can be drawn from it later."""
        if self.json and self.json != STANDARD_OUTPUT:
            yield "--json", self.json, _write_json
        if self.plot:
            yield "--plot", self.plot, charts.draw

    def check(self, inputs: dict[str, list[Path]]) -> None:
        """Refuses unusable paths before a long run. `inputs` has the files that it will read."""
        taken = [(option, path) for option, paths in inputs.items() for path in paths]
        if self.plot:
            charts.check(self.plot)
        for option, path, _ in self._files():
            for other_option, other in taken:
                if _is_same_file(path, other):
                    raise UsageError(
                        f"{option} {path} would overwrite the file of {other_option} {other}"
                    )
            taken.append((option, path))
            try:
                _try_writing(path)
            except OSError as error:
                raise UsageError(
                    f"{option} {path} must be a file that can be written, in a folder that can "
                    f"be written too: {error.strerror}"
                ) from None

    def deliver(self, results: Report, stopped_early: bool = False) -> None:
        """Writes the files and then prints. If one of these fails, the others still happen."""
        notes, failures = [], []
        try:
            for option, path, write in self._files():
                try:
                    place = _path_for_incomplete(path) if stopped_early else path
                    with replacing(place) as temporary:
                        write(results, temporary)
                except Exception as error:  # matplotlib raises many types.
                    reason = getattr(error, "strerror", None) or repr(error)
                    failures.append(f"{option} {path} could not be written: {reason}")
                    continue
                if stopped_early:
                    kept = f", and {path} is unchanged" if place != path else ""
                    notes.append(f"The run stopped early. Its finished rows are in {place}{kept}.")
        finally:  # The table is printed even after Ctrl-C.
            try:
                as_json = self.json == STANDARD_OUTPUT
                console.output(json.dumps(results, indent=1) if as_json else report.table(results))
            except UsageError as error:
                failures.append(str(error))
            for note in notes:
                console.note(note)
        if failures:
            raise UsageError("; ".join(failures))
