"""Copies the built packages into an app's folder."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from vis4d_ops import _native

from .errors import UsageError

PACKAGES = ("vis4d_ops", "vis4d_cuda_ops")
#: Lists a copy's files and their hashes, so that only our own unedited copy is ever replaced.
MANIFEST = "vendored.json"
HOME = Path(__file__).parents[2]


def vendor(folder: Path) -> None:
    """If this raises a UsageError, it has changed nothing."""
    if folder.is_dir() and folder.samefile(HOME):
        raise UsageError(
            f"this command is running from the copy in {HOME}, and would copy that over itself. "
            "Run it from another folder, so that Python finds the installed vis4d-ops"
        )
    for package in PACKAGES:
        _check_replaceable(folder / package)
    sources = {package: list(_files(HOME / package)) for package in PACKAGES}
    if not sources["vis4d_cuda_ops"]:
        raise UsageError(f"{HOME} has no vis4d_cuda_ops to copy: install vis4d-ops again")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(
            prefix=".vendor-", dir=folder, ignore_cleanup_errors=True
        ) as staging:
            for package, names in sources.items():
                _copy(HOME / package, names, Path(staging, package))
            _swap_in(Path(staging), folder)
    except OSError as error:
        raise UsageError(f"can't write to {folder}: {error}") from None


def _files(package: Path) -> Iterator[str]:
    for path in sorted(package.rglob("*")):
        name = path.relative_to(package).as_posix()
        is_bytecode = path.parent.name == "__pycache__" and path.suffix == ".pyc"
        if name != MANIFEST and not is_bytecode and (path.is_symlink() or not path.is_dir()):
            yield name


def _digest(file: Path) -> str:
    # git may change the line endings of a copy that it checks out.
    return hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest()


def _check_replaceable(package: Path) -> None:
    if not package.exists() and not package.is_symlink():
        return
    advice = "Move or delete it, and run this again"
    try:
        digests = dict(json.loads((package / MANIFEST).read_text())["sha256"])
    except (OSError, ValueError, LookupError, TypeError):
        digests = {}
    if not digests or package.is_symlink():
        raise UsageError(f"{package} is not a copy that this command made. {advice}")
    for name in _files(package):
        file = package / name
        if file.is_symlink() or not file.is_file() or digests.get(name) != _digest(file):
            change = "changed" if name in digests else "added"
            raise UsageError(f"{file} was {change} after the last copy. {advice}")


def _copy(source: Path, names: list[str], target: Path) -> None:
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, target / name)
    # An app's usual .gitignore would keep the compiled kernels out of its repository.
    (target / ".gitignore").write_text("!*.so\n!*.pyd\n__pycache__/\n")
    with suppress(metadata.PackageNotFoundError):  # A vendored copy already has the licence.
        if terms := metadata.distribution("vis4d-ops").read_text("licenses/LICENSE"):
            (target / "LICENSE").write_text(terms)
    digests = {name: _digest(target / name) for name in _files(target)}
    manifest = {"version": _native.version, "sha256": digests}
    (target / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")


def _swap_in(staging: Path, folder: Path) -> None:
    """Replaces the packages by renaming, which a running app survives and which can be undone."""
    moves = [(folder / p, staging / f"earlier-{p}") for p in PACKAGES if (folder / p).exists()]
    moves += [(staging / package, folder / package) for package in PACKAGES]
    done = []
    try:
        for origin, destination in moves:
            origin.rename(destination)
            done.append((origin, destination))
    except BaseException:
        for origin, destination in reversed(done):
            destination.rename(origin)
        raise
