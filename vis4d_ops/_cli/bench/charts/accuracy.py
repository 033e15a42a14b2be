"""The chart of an `--accuracy` run: a row for each family, and a column for each contender."""

from vis4d_ops._testing.hard_cases import GROSS_ERROR

from .. import wording
from ..accuracy_table import Totals, grouped, is_ours, totals_by_contender
from ..wording import Report, Result
from .canvas import AMBER, BLUE, GREY, INK, LINE, MARGIN, PALE, RED, Canvas, wrapped

# The x at which the descriptions and the cells start, and the widths of a cell and of its bar.
_DESCRIPTIONS, _CELLS = 142, 345
_CELL, _BAR = 128, 44
_ROW = LINE + 1


def _draw_cell(canvas: Canvas, left: float, totals: Totals, name: str) -> None:
    wrong = totals.off + totals.not_finite
    canvas.bar(left, left + _BAR, canvas.y, PALE)
    start = left
    for count, color in [(wrong, RED), (totals.refused, AMBER), (totals.crashed, INK)]:
        end = start + _BAR * count / totals.pairs
        if count:
            canvas.bar(start, end, canvas.y, color)
        start = end
    if wrong:
        label = wording.percentage(wrong, totals.pairs)
        canvas.text(left + _BAR + 30, canvas.y, label, RED, ha="right")
    broken = is_ours(name) and not totals.is_within_tolerance
    style = {"color": RED, "weight": "bold"} if broken else {"color": GREY}
    canvas.text(left + _CELL - 14, canvas.y, totals.largest_error, ha="right", **style)


def _draw_operator(canvas: Canvas, operator: str, results: list[Result]) -> None:
    columns = {name: _CELLS + k * _CELL for k, name in enumerate(totals_by_contender(results))}
    canvas.y += LINE
    canvas.text(MARGIN, canvas.y, wording.operator_title(operator), size=10.5, weight="bold")
    for name, left in columns.items():
        color = BLUE if is_ours(name) else INK
        canvas.text(left, canvas.y, wrapped(name, _CELL - 20, 1)[0], color, weight="bold")
        canvas.text(left, canvas.y + LINE, "share of pairs", GREY, size=7.5)
        canvas.text(left + _CELL - 14, canvas.y + LINE, "max error", GREY, size=7.5, ha="right")
    canvas.y += LINE + _ROW + 2
    for group, members in grouped(results, "group").items():
        canvas.rule(canvas.y - LINE * 0.75)
        canvas.text(MARGIN, canvas.y, str(group), style="italic")
        canvas.y += _ROW
        for result in members:
            canvas.text(MARGIN + 8, canvas.y, wrapped(result["family"], _DESCRIPTIONS - 24, 1)[0])
            about = wrapped(result["description"], _CELLS - _DESCRIPTIONS, 1)[0]
            canvas.text(_DESCRIPTIONS, canvas.y, about, GREY)
            for name, totals in totals_by_contender([result]).items():
                _draw_cell(canvas, columns[name], totals, name)
            canvas.y += _ROW
        canvas.y += 5


def draw(report: Report) -> Canvas:
    operators = grouped(report["results"], "operator")
    columns = max(2, *(len(totals_by_contender(results)) for results in operators.values()))
    title = "The share of pairs that go wrong, and the largest error"
    canvas = Canvas(_CELLS + columns * _CELL + MARGIN / 2, title, report)
    for operator, results in operators.items():
        _draw_operator(canvas, operator, results)
    canvas.y += LINE / 2
    canvas.legend({f"over {GROSS_ERROR} from exact, or NaN": RED, "refused": AMBER, "crashed": INK})
    return canvas
