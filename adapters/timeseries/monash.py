"""The .tsf format of the Monash forecasting archive (Godahewa et al., 2021)."""

import re
from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow

from toughen.core import ToughenError

from ..shared.tables.table import TEXT, Table
from .archives import sections, values_of

# As a count and one of NumPy's units. Any other is written like 10_minutes.
FREQUENCIES = {
    "minutely": (1, "m"),
    "half_hourly": (30, "m"),
    "hourly": (1, "h"),
    "daily": (1, "D"),
    "weekly": (7, "D"),
    "monthly": (1, "M"),
    "quarterly": (3, "M"),
    "yearly": (12, "M"),
}
UNITS = {"second": "s", "minute": "m", "hour": "h", "day": "D", "week": "W", "month": "M"}


def read_tsf(path: Path, encoding: str) -> Table:
    """A row for each step, with the columns group, value and, if the file tells it, time."""
    # The archive's comments are in cp1252 or UTF-8, and Latin-1 decodes either.
    header, rows = sections(path, "latin-1" if encoding == "utf-8" else encoding, comments="#")
    tags = [line.lower().split() for line in header]
    kinds = [words[-1] for words in tags if words[0].endswith("@attribute")]
    step = _step(next((words[-1] for words in tags if words[0] == "@frequency"), ""))
    names, starts, series = zip(
        *(_series(row, kinds, f"{path}, series {n}") for n, row in enumerate(rows, 1)), strict=True
    )
    if len(set(names) - {""}) < len(names):
        names = tuple(f"{name} {n}".strip() for n, name in enumerate(names, 1))
    lengths = list(map(len, series))
    groups = pyarrow.array(names, TEXT).take(np.repeat(np.arange(len(names)), lengths))
    columns = {"group": groups}
    if step and "date" in kinds:
        times = [_times(start, n, *step) for start, n in zip(starts, lengths, strict=True)]
        columns["time"] = pyarrow.chunked_array([np.concatenate(times)])
    columns["value"] = pyarrow.chunked_array([np.concatenate(series)])
    return Table(str(path), list(columns), list(columns.values()))


def _series(row: str, kinds: list[str], where: str) -> tuple[str, datetime | None, np.ndarray]:
    """Its name, its start and its values."""
    *cells, values = map(str.strip, row.split(":"))
    try:
        if len(cells) != len(kinds) or not values:
            raise ValueError(f"it needs {len(kinds)} attributes and values, with colons between")
        attributes = list(zip(kinds, cells, strict=True))
        dates = [datetime.strptime(c, "%Y-%m-%d %H-%M-%S") for k, c in attributes if k == "date"]
        name = " / ".join(cell for kind, cell in attributes if kind != "date")
        return name, next(iter(dates), None), values_of(values)
    except ValueError as error:
        raise ToughenError(f"{where} isn't in Monash's .tsf format: {error}. Fix it.") from error


def _step(frequency: str) -> tuple[int, str] | None:
    if match := re.fullmatch(rf"([1-9]\d{{0,3}})_({'|'.join(UNITS)})s?", frequency):
        return int(match[1]), UNITS[match[2]]
    return FREQUENCIES.get(frequency)


def _times(start: datetime, length: int, count: int, unit: str) -> np.ndarray:
    """In seconds, since yearly series outlast the range of nanoseconds."""
    first, steps = np.datetime64(start, "s"), (np.arange(length) * count).astype(f"m8[{unit}]")
    if unit != "M":
        return first + steps
    months, day = first.astype("M8[M]") + steps, first.astype("M8[D]")
    last_days = (months + 1).astype("M8[D]") - 1
    return np.minimum(months.astype("M8[D]") + (start.day - 1), last_days) + (first - day)
