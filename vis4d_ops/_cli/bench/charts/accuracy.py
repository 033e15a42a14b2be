"""The chart of an `--accuracy` run: a row for each family, and a column for each contender."""

from vis4d_ops._testing.hard_cases import GROSS_ERROR

from .. import wording
from ..accuracy_table import Result, Tally, grouped, tallies
from ..remote.contenders import OURS
from ..report import Report
from .sheet import AMBER, BLUE, GREY, INK, LINE, MARGIN, PALE, RED, Sheet, wrapped

_DESCRIPTIONS, _CELLS = 142, 345
_CELL, _BAR = 128, 44
_ROW = LINE + 1


def _draw_cell(sheet: Sheet, left: float, tally: Tally, is_ours: bool) -> None:
    wrong = tally.off + tally.not_finite
    sheet.bar(left, left + _BAR, sheet.y, PALE)
    start = left
    for count, color in [(wrong, RED), (tally.refused, AMBER), (tally.crashed, INK)]:
        end = start + _BAR * count / tally.pairs
        if count:
            sheet.bar(start, end, sheet.y, color)
        start = end
    if wrong:
        sheet.text(left + _BAR + 30, sheet.y, wording.share(wrong, tally.pairs), RED, ha="right")
    broken = is_ours and not tally.keeps_our_promise
    style = {"color": RED, "weight": "bold"} if broken else {"color": GREY}
    sheet.text(left + _CELL - 14, sheet.y, tally.largest_error, ha="right", **style)


def _draw_operator(sheet: Sheet, operator: str, results: list[Result]) -> None:
    columns = {name: _CELLS + index * _CELL for index, name in enumerate(tallies(results))}
    sheet.y += LINE
    sheet.text(MARGIN, sheet.y, wording.operator_title(operator), size=10.5, weight="bold")
    for name, left in columns.items():
        color = BLUE if name.startswith(f"{OURS} ") else INK
        sheet.text(left, sheet.y, wrapped(name, _CELL - 20, 1)[0], color, weight="bold")
        sheet.text(left, sheet.y + LINE, "share of pairs", GREY, size=7.5)
        sheet.text(left + _CELL - 14, sheet.y + LINE, "max error", GREY, size=7.5, ha="right")
    sheet.y += LINE + _ROW + 2
    for group, members in grouped(results, "group").items():
        sheet.rule(sheet.y - LINE * 0.75)
        sheet.text(MARGIN, sheet.y, str(group), style="italic")
        sheet.y += _ROW
        for result in members:
            sheet.text(MARGIN + 8, sheet.y, wrapped(result["family"], _DESCRIPTIONS - 24, 1)[0])
            about = wrapped(result["description"], _CELLS - _DESCRIPTIONS, 1)[0]
            sheet.text(_DESCRIPTIONS, sheet.y, about, GREY)
            for name, tally in tallies([result]).items():
                _draw_cell(sheet, columns[name], tally, name.startswith(f"{OURS} "))
            sheet.y += _ROW
        sheet.y += 5


def draw(report: Report) -> Sheet:
    operators = grouped(report["results"], "operator")
    columns = max(2, *(len(tallies(results)) for results in operators.values()))
    dtypes = ", ".join(grouped(report["results"], "dtype"))
    sheet = Sheet(
        _CELLS + columns * _CELL + MARGIN / 2,
        "The share of pairs that go wrong, and the largest error",
        f"{wording.machine(report['environment'])}; {dtypes}",
    )
    for operator, results in operators.items():
        _draw_operator(sheet, operator, results)
    sheet.y += LINE / 2
    sheet.legend({f"over {GROSS_ERROR} from exact, or NaN": RED, "refused": AMBER, "crashed": INK})
    return sheet
