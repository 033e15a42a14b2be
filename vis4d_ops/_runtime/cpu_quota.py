"""Reads a container's CPU quota. torch often ignores it, and counts all of the host's CPUs."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def read(root: Path = Path("/")) -> int | None:
    """The lowest of the cgroups' quotas and a Space's CPU_CORES, in whole CPUs and at least 1."""
    quotas = []
    with suppress(KeyError, ValueError):
        quotas.append(float(os.environ["CPU_CORES"]))
    for folder in _cgroups(root):
        # Where there is no quota, a file is missing or holds "max" or -1.
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError, ZeroDivisionError):
                time, period = " ".join((folder / name).read_text() for name in names).split()
                quotas.append(int(time) / int(period))
    return min((max(1, int(quota)) for quota in quotas if 0 < quota < 2**31), default=None)


def _cgroups(root: Path) -> Iterator[Path]:
    """The folders of this process's cgroups and their ancestors, whose quotas also apply."""
    try:
        memberships = (root / "proc/self/cgroup").read_text(errors="replace").splitlines()
    except OSError:
        return
    for membership in memberships:
        controllers, _, path = membership.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        # In a container, the cgroup is mounted at the root even if `path` is the host's path.
        group = PurePosixPath(path.lstrip("/"))
        for mount in {controllers, "cpu"} if controllers else {""}:
            for each in (group, *group.parents):
                yield root / "sys/fs/cgroup" / mount / each
