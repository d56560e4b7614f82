"""CSV in which users' strings stay inert."""

import csv
import io
import re
from collections.abc import Iterable

from ..config.schema import NUMBER


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    return "".join(map(_line, rows))


def _line(row: Iterable[object]) -> str:
    """The writer quotes a cell that holds either line break only if its own lines end in both."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\r\n").writerow(map(_inert, row))
    return text.getvalue().removesuffix("\r\n") + "\n"


def _inert(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula, unless an apostrophe leads."""
    formula = isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r"))
    return f"'{cell}" if formula and not re.fullmatch(NUMBER, str(cell)) else cell
