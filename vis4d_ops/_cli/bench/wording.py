"""Formats the numbers and names that the tables and the charts have in common."""

from typing import Any

# Parts of the stored JSON: a whole run, one workload or family in it, and one contender in that.
Report = dict[str, Any]
Result = dict[str, Any]
Row = dict[str, Any]

_OPERATORS = {
    "box_iou_3d": "3D IoU",
    "box_iou_rotated": "Rotated IoU",
    "aligned_iou_3d": "Aligned 3D IoU",
    "aligned_iou_rotated": "Aligned rotated IoU",
    "join_3d": "3D join",
    "join_rotated": "Rotated join",
    "nms_3d": "3D NMS",
    "nms_rotated": "Rotated NMS",
    "ms_deform_attn": "Deformable attention",
    "onnx_attention": "Attention in ONNX Runtime",
    "deform_conv2d": "Deformable convolution",
    "accelerate": "After accelerate()",
}


def operator_title(operator: str) -> str:
    return _OPERATORS.get(operator, operator)


def three_digits(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:#.3g}".rstrip(".")


def duration(seconds: float) -> str:
    number, units = seconds * 1e6, ["us", "ms", "s"]
    while number >= 1000 and len(units) > 1:
        number, units = number / 1000, units[1:]
    return f"{three_digits(number)} {units[0]}"


def percentage(count: int, total: int) -> str:
    """Shows 0% and 100% only if they are exact."""
    if 0 < count < total / 100:
        return "<1%"
    return ">99%" if 0.99 * total < count < total else f"{count / total:.0%}"


def contender(row: Row) -> str:
    return f"{row['contender']} {row['version'].split('+')[0]}"


def machine(where: dict[str, Any]) -> str:
    return (
        f"vis4d-ops {where['version']}, torch {where['torch']}, {where['processor']}; "
        f"device {where['device']}, {where['instruction_set']}, threads: {where['threads']}"
        + (f", {where['gpu']}" if "gpu" in where else "")
        + (" without the CUDA kernels" if where.get("cuda_kernels") is False else "")
        + (", libtorch extension" if where.get("libtorch") else "")
        + ("" if where["openmp"] or where.get("libtorch") else " (ours could use only 1)")
    )


def page(where: dict[str, Any], lines: list[str | list[str]], legend: str) -> str:
    """Lays out a table. Each line is a title, or a list of cells: a name, numbers and a remark."""
    rows = [line for line in lines if isinstance(line, list)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    def aligned(cells: list[str]) -> str:
        numbers = map(str.rjust, cells[1:-1], widths[1:])
        return "  ".join([cells[0].ljust(widths[0]), *numbers, cells[-1]]).rstrip()

    body = (line if isinstance(line, str) else aligned(line) for line in lines)
    return "\n".join([machine(where), "", *body, "", legend])
