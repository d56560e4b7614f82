"""Tells a table's title and header from its rows, and reads what the header says."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import pairwise
from pathlib import Path

from toughen.core import ToughenError

from ..shared.tables.delimited import Row, column_key
from .cells import MISSING, is_number

STEP_NUMBERS = (r"([^\W\d].*?|)(\d+)(\D*)", r"([^\W\d]\D*)(\d+)(\D.*)")
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[\W_]*\d"
TIME_NAMES = {"t", "time", "timestamp", "date", "datetime", "step"}


def first_series(rows: Sequence[Row], label_names: Collection[str]) -> int | None:
    """Which row is the first that holds a series."""
    first = next((at for at, row in enumerate(rows) if _holds_values(row)), None)
    if first is None:
        return None
    if _numbers_the_steps(rows[first], rows[first + 1 :], label_names):
        return first + 1
    # A series that is very short, or has faulty cells, must not pass for a header.
    while first and _belongs_with(rows[first - 1], rows[first:]):
        first -= 1
    return first


def _holds_values(row: Row) -> bool:
    filled = [cell for cell in row.cells if cell.lower() not in MISSING]
    numeric = sum(map(is_number, filled))
    return numeric >= 2 and 2 * numeric >= len(filled)


def _belongs_with(row: Row, rows: Sequence[Row]) -> bool:
    if len(row.cells) != len(rows[0].cells):
        return False
    numeric = all(is_number(cell) or cell.lower() in MISSING for cell in row.cells)
    return numeric or any(row.cells[end] and _recurs(row, end, rows) for end in (0, -1))


def _recurs(row: Row, column: int, rows: Sequence[Row]) -> bool:
    return any(
        len(o.cells) == len(row.cells) and o.cells[column] == row.cells[column] for o in rows
    )


def _rising(row: Row) -> list[float]:
    """The row's plain numbers, if each is greater than the last."""
    plain = [cell for cell in row.cells if re.fullmatch(r"-?\d+([.,]\d+)?", cell)]
    steps = [float(cell.replace(",", ".")) for cell in plain]
    return steps if all(a < b for a, b in pairwise(steps)) else []


def _numbers_the_steps(row: Row, below: Sequence[Row], label_names: Collection[str]) -> bool:
    """Whether a row is a header such as `label,0,1,2` or `species,400,410,420,430`."""
    steps = _rising(row)
    words = [at for at, cell in enumerate(row.cells) if cell and not is_number(cell)]
    if not below or len(steps) < 2 or any(_recurs(row, at, below) for at in words):
        return False
    counted = [[str(start + n) for n in range(len(steps))] for start in (0, 1)]
    if [cell for cell in row.cells if is_number(cell)] in counted:
        return True
    if any(column_key(row.cells[at]) in label_names for at in words):
        return True
    even = len({round(b - a, 6) for a, b in pairwise(steps)}) == 1
    return len(steps) >= 4 and (even or bool(words)) and not all(map(_rising, below[:5]))


def channels_of(names: dict[int, str], path: Path) -> dict[str, list[int]]:
    """Each channel's columns in the order of time. x_0, x_1, …, y_0, y_1, … are x_# and y_#."""
    if times := TIME_NAMES & set(names.values()):
        raise ToughenError(
            f"{path} has a column {times.pop()}, so it may hold a time step in each row. If so, "
            "set data.window to the steps of a sample; if not, name the column in data.ignore."
        )
    if not names or all(re.match(MONTH, name) for name in names.values()):
        return {"": list(names)}
    forms = {column: re.sub(r"-?\d+([.,]\d+)?", "#", name) for column, name in names.items()}
    counts = Counter(forms.values())
    strays = [names[column] for column, form in forms.items() if counts[form] == 1]
    if strays and len(strays) < len(names) / 2:
        raise ToughenError(
            f"{path}: the column {strays[0]} isn't named like the time steps. Leave it out with "
            f"data.ignore=[{', '.join(strays)}], or name it as data.label."
        )
    # Of two numbers in a name, as in t5_c1, the one that runs further is the time step.
    if readings := [found for pattern in STEP_NUMBERS if (found := _grouped(names, pattern))]:
        return min(readings, key=len)
    if not strays and len(counts) > 1 and not any(form.startswith("#") for form in counts):
        raise ToughenError(
            f"{path}: the channels {', '.join(counts)} have different steps; give each the same "
            "columns, with NaN where it has no value."
        )
    return {"": list(names)}


def _grouped(names: dict[int, str], pattern: str) -> dict[str, list[int]] | None:
    """Each channel's columns, if `pattern` finds the same step numbers in all of them."""
    groups: dict[str, dict[float, int]] = defaultdict(dict)
    for column, name in names.items():
        if match := re.fullmatch(pattern, name):
            groups[f"{match[1]}#{match[3]}"][float(match[2])] = column
    steps = {tuple(sorted(group)) for group in groups.values()}
    if len(steps) != 1 or len(*steps) < 2 or len(*steps) * len(groups) != len(names):
        return None
    return {key: [group[step] for step in sorted(group)] for key, group in sorted(groups.items())}
