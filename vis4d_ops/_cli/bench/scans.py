"""The LiDAR scans of the workloads: simulated ones, or real ones from files."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from vis4d_ops._testing.point_inputs import simulated_scan

from ..errors import UsageError
from .cases import Array

# The arguments of `voxelize` after the points, from the detectors' own configs.
SECOND_VOXELS = [0.05, 0.05, 0.1], [0, -40, -3, 70.4, 40, 1], 5, 40000
PILLARS = [0.16, 0.16, 4], [0, -39.68, -3, 69.12, 39.68, 1], 32, 40000
CENTERPOINT_VOXELS = [0.1, 0.1, 0.2], [-51.2, -51.2, -5, 51.2, 51.2, 3], 10, 120000


def _read(path: Path, columns: int) -> Array:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UsageError(f"can't read the scan {path}: {error.strerror}") from None
    expected = f"{path} must be a scan's .bin file, with rows of {columns} float32 numbers"
    if not content or len(content) % (4 * columns):
        raise UsageError(f"{expected}, got {len(content):,} bytes")
    rows = np.frombuffer(content, "<f4").reshape(-1, columns)
    # KITTI's reflectance is at most 1, and nuScenes' ring is a whole number.
    last = rows[:, -1]
    fits = (last >= 0) & (last <= 1 if columns == 4 else last == np.floor(last))
    # The characters of numbers in a text file read as floats below 0.001.
    if not (fits.all() and 0.001 < np.abs(rows).max() < 1e4):
        raise UsageError(f"{expected}, got numbers that no such scan has")
    return rows.astype(np.float64)


class Scans(NamedTuple):
    """Files of float32 rows. Without one, a simulated scan of about its size takes its place."""

    kitti: Path | None = None
    nuscenes: Path | None = None

    def names(self) -> tuple[str, str]:
        kitti, sweep = (path.name if path else "a simulated scan" for path in self)
        return kitti, f"ten sweeps of {sweep}"

    def kitti_scan(self) -> Array:
        rng = np.random.default_rng(0)
        return _read(self.kitti, 4) if self.kitti else simulated_scan(rng, 48, 400, 80)

    def ten_sweeps(self) -> Array:
        """One sweep ten times, as if the car moved half a metre between them."""
        rng = np.random.default_rng(0)
        sweep = _read(self.nuscenes, 5) if self.nuscenes else simulated_scan(rng, 32, 1084, 360)
        sweeps = np.zeros((10, len(sweep), 5))
        sweeps[..., :4] = sweep[:, :4]
        sweeps[..., :3] += rng.normal(0, 0.02, (10, len(sweep), 3))
        sweeps += np.arange(10)[:, None, None] * [0, 0.5, 0, 0, 0.05]
        return sweeps.reshape(-1, 5)
