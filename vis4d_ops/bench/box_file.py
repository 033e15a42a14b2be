"""Workloads from a user's .npz or .npy file of boxes. docs/benchmarks.md gives the layout."""

import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from .cases import Array, Case, Verdict, Workload, iou_case, nms_case
from .errors import UsageError
from .hard_cases import HardCase, Pairs

# Checking takes about 40 bytes a pair.
MAX_PAIRS = 100_000_000
NMS_THRESHOLD = 0.5
# --accuracy makes a call for each pair, so it samples this many: in a whole run, and a quick one.
_MOST_SINGLE_PAIRS = 10_000, 500


@dataclass(frozen=True)
class _Frame:
    """The indices of one call's boxes in each set."""

    rows: Array
    columns: Array


def read_workloads(path: Path) -> list[Workload]:
    try:
        return _workloads(path.name, _read_arrays(path))
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def read_hard_case(path: Path) -> HardCase:
    try:
        return _hard_case(path.name, _read_arrays(path))
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _read_arrays(path: Path) -> dict[str, Array | None]:
    """An array of Python objects is None: unpickling it could run code."""
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return {"boxes": loaded}
            return {name: _read_member(loaded, name) for name in loaded.files}
    except OSError as error:
        raise UsageError(error.strerror or str(error)) from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise UsageError(
            "expected a whole .npy or .npz file of numbers, as numpy.save and numpy.savez write"
        ) from None


def _read_member(archive: "np.lib.npyio.NpzFile", name: str) -> Array | None:
    try:
        member = archive[name]
    except ValueError:
        return None
    return member if isinstance(member, np.ndarray) else None


def _describe(array: Array | None) -> str:
    return "no plain array" if array is None else f"{array.dtype.name} of shape {array.shape}"


def _is_boxes(array: Array | None) -> bool:
    return array is not None and array.dtype.kind in "fiu" and array.shape[1:] in [(5,), (8, 3)]


def _floats(array: Array) -> Array:
    """In this machine's byte order, and as float32 if that loses nothing."""
    return np.ascontiguousarray(array, np.float32 if np.can_cast(array.dtype, "f4") else np.float64)


def _find_boxes(arrays: dict[str, Array | None]) -> list[Array]:
    """One set of boxes, or two."""
    names: list[str] = [name for name in ("boxes1", "boxes2") if name in arrays] or [
        name for name, array in arrays.items() if _is_boxes(array)
    ]
    if len(names) > 2:
        raise UsageError(f"{', '.join(names)} could all be boxes: name two boxes1 and boxes2")
    sets = [array for name in names if (array := arrays[name]) is not None and _is_boxes(array)]
    if not sets or len(sets) < len(names):
        found = "; ".join(f"{name}: {_describe(arrays[name])}" for name in names or arrays)
        raise UsageError(
            "expected numbers of shape (N, 5) as (cx, cy, w, h, degrees) or (N, 8, 3) as corners, "
            f"got {found or 'no arrays'}"
        )
    if sets[0].shape[1:] != sets[-1].shape[1:]:
        shapes = f"{sets[0].shape} and {sets[1].shape}"
        raise UsageError(f"{' and '.join(names)} must be one kind of box, got {shapes}")
    return [_floats(boxes) for boxes in sets]


def _column(arrays: dict[str, Array | None], name: str, count: int, kinds: str) -> Array:
    array = arrays.get(name)
    if array is None or array.shape not in [(count,), (count, 1)] or array.dtype.kind not in kinds:
        raise UsageError(f"{name} must have {count} entries, got {_describe(array)}")
    return array.ravel()


def _frame_ids(arrays: dict[str, Array | None], sets: list[Array]) -> tuple[Array, Array]:
    """Each box's frame, numbered from 0 over both sets."""
    names = (
        ["frame1", "frame2"] if len(sets) == 2 else ["frame1" if "frame1" in arrays else "frame"]
    )
    if not any(name in arrays for name in names):
        return np.zeros(len(sets[0]), np.int64), np.zeros(len(sets[-1]), np.int64)
    ids = [_column(arrays, name, len(s), "iufUS") for name, s in zip(names, sets, strict=True)]
    numbers = np.unique(np.concatenate([ids[0], ids[-1]]), return_inverse=True)[1]
    return numbers[: len(ids[0])], numbers[len(ids[0]) :]


def _groups(ids: Array, count: int) -> list[Array]:
    order = np.argsort(ids, kind="stable")
    return np.split(order, np.searchsorted(ids[order], np.arange(1, count)))


def _places(pairs: Array, frames: list[_Frame], width: int) -> tuple[Array, Array, int]:
    """Each pair's place in the frames' joined matrices, whether it has none, and their size."""
    keys = np.concatenate([(f.rows[:, None] * width + f.columns).ravel() for f in frames])
    listed = pairs.astype(np.int64) @ [width, 1]
    order = np.argsort(keys)
    places = order[np.searchsorted(keys[order], listed).clip(max=len(keys) - 1)]
    return places, (keys[places] != listed) | (pairs[:, 1] < 0) | (pairs[:, 1] >= width), len(keys)


def _listed(arrays: dict[str, Array | None]) -> tuple[Array, Array, Array] | None:
    """The pairs whose answers the file gives, their IoUs and their tolerances."""
    if not {"pairs", "iou", "tolerance"} <= arrays.keys():
        return None
    pairs = arrays["pairs"]
    if pairs is None or pairs.shape[1:] != (2,) or pairs.dtype.kind not in "iu":
        raise UsageError(f"pairs must be integers of shape (K, 2), got {_describe(pairs)}")
    iou, tolerance = (_column(arrays, name, len(pairs), "fiu") for name in ("iou", "tolerance"))
    if not np.isfinite(iou).all() or not (tolerance >= 0).all():
        raise UsageError("iou must be finite, and tolerance 0 or more")
    return pairs, iou, tolerance


def _hard_case(name: str, arrays: dict[str, Array | None]) -> HardCase:
    sets, listed = _find_boxes(arrays), _listed(arrays)
    if listed is None or not len(listed[0]):
        raise UsageError("--accuracy needs exact answers, in the arrays pairs, iou and tolerance")
    pairs, iou, tolerance = listed
    stray = ((pairs < 0) | (pairs >= [len(sets[0]), len(sets[-1])])).any(1)
    if stray.any():
        raise UsageError(f"pairs must name a box of each set, got {pairs[stray][0].tolist()}")
    first, second = torch.from_numpy(sets[0][pairs[:, 0]]), torch.from_numpy(sets[-1][pairs[:, 1]])
    own_dtype = torch.promote_types(first.dtype, second.dtype)

    def make(dtype: torch.dtype, quick: bool) -> Pairs:
        if dtype not in (own_dtype, torch.float64):
            raise UsageError(f"{name}: its exact answers don't hold for boxes rounded to {dtype}")
        kept = np.random.default_rng(0).permutation(len(iou))[: _MOST_SINGLE_PAIRS[quick]]
        return Pairs(first[kept].to(dtype), second[kept].to(dtype), iou[kept], tolerance[kept])

    operator = "box_iou_rotated" if first.dim() == 2 else "box_iou_3d"
    text = f"of the {len(iou):,} pairs with exact answers"
    return HardCase(name, operator, text, "from files", make, dtype=own_dtype)


def _exact_answers(
    arrays: dict[str, Array | None], sets: list[Array], frames: list[_Frame]
) -> tuple[Array, Array] | None:
    """The file's IoU and tolerance for every pair of every call. Unlisted pairs must give 0."""
    listed = _listed(arrays)
    if listed is None:
        return None
    pairs = listed[0]
    places, stray, size = _places(pairs, frames, len(sets[-1]))
    if stray.any():
        raise UsageError(f"pairs must name two boxes of one frame, got {pairs[stray][0].tolist()}")
    iou, tolerance = np.zeros((2, size))
    iou[places], tolerance[places] = listed[1:]
    return iou, tolerance


def _workloads(name: str, arrays: dict[str, Array | None]) -> list[Workload]:
    sets = _find_boxes(arrays)
    first, second = torch.from_numpy(sets[0]), torch.from_numpy(sets[-1])
    ids = _frame_ids(arrays, sets)
    count = int(np.concatenate(ids).max(initial=0)) + 1
    rows, columns = (_groups(each, count) for each in ids)
    frames = [_Frame(r, c) for r, c in zip(rows, columns, strict=True) if len(r) and len(c)]
    pairs = sum(len(frame.rows) * len(frame.columns) for frame in frames)
    if pairs == 0:
        raise UsageError("no pairs to measure: a set is empty, or the two share no frame")
    if pairs > MAX_PAIRS:
        raise UsageError(
            f"{pairs:,} pairs are more than the {MAX_PAIRS:,} that can be checked: "
            "use fewer boxes, or give their frames in frame1 and frame2"
        )
    exact = _exact_answers(arrays, sets, frames)
    own_dtype = torch.promote_types(first.dtype, second.dtype)

    def workload(
        label: str, operator: str, text: str, make: Callable[[torch.dtype], Case]
    ) -> Workload:
        return Workload(label, operator, text, make, quick=True, dtype=own_dtype)

    def make_iou(dtype: torch.dtype) -> Case:
        calls = [(first[f.rows].to(dtype), second[f.columns].to(dtype)) for f in frames]
        # The file's answers don't hold for boxes that have been rounded again.
        return iou_case(calls, exact if dtype in (own_dtype, torch.float64) else None)

    operator = "box_iou_rotated" if first.dim() == 2 else "box_iou_3d"
    text = f"{pairs:,} pairs in {len(frames):,} {'call' if len(frames) == 1 else 'calls'}"
    workloads = [workload(name, operator, text, make_iou)]

    def make_join(dtype: torch.dtype) -> Case:
        matrices = make_iou(dtype)

        def judge(results: Sequence[Array]) -> Verdict:
            """A peer gives the frames' matrices, and the join a list of pairs."""
            if len(results) == 1:
                return matrices.judge(results)
            places, stray, size = _places(results[0].reshape(-1, 2), frames, len(second))
            if stray.any():
                return Verdict(size, int(stray.sum()), None)
            return matrices.judge([np.bincount(places, results[1], size)])

        call = (first.to(dtype), second.to(dtype), *map(torch.from_numpy, ids))
        return Case([call], judge, matrices.remark)

    if count > 1:
        text = f"{pairs:,} pairs in one call, and for peers frame by frame"
        workloads.append(
            workload(f"{name}-join", operator.replace("box_iou", "join"), text, make_join)
        )

    score_name = next((key for key in ("score1", "scores", "score") if key in arrays), None)
    if score_name and first.dim() == 2:
        scores = torch.from_numpy(_floats(_column(arrays, score_name, len(first), "fiu")))

        def make_nms(dtype: torch.dtype) -> Case:
            return nms_case(
                [(first[r].to(dtype), scores[r].to(dtype), NMS_THRESHOLD) for r in rows if len(r)]
            )

        text = f"{len(first):,} boxes, frame by frame, threshold {NMS_THRESHOLD}"
        workloads.append(workload(f"{name}-nms", "nms_rotated", text, make_nms))
    return workloads
