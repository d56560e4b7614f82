"""CSV in which users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable

from ..recipes.schema import NUMBER


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_inert(cell) for cell in row] for row in rows)
    return text.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula, unless an apostrophe comes first."""
    if (
        isinstance(cell, str)
        and cell.startswith(tuple("=+-@\t\r"))
        and not re.fullmatch(NUMBER, cell)
    ):
        return f"'{cell}"
    return cell
