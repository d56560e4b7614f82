"""Reads timestamps, dates and periods, however they are spelt."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas
import pyarrow
from pandas.tseries.api import guess_datetime_format

from toughen.core import ToughenError

from ..shared.tables.numbers import MISSING, is_number
from ..shared.tables.table import Table

MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = re.compile(
    rf"\d+[-/.]\d+[-/.]\d+|\d+:\d\d|\d{{4}}[-/ ]?([QMW]\d|[HS][12]$)|(Q[1-4]|[1-4]Q)[-/ ]?\d{{4}}"
    rf"|\d{{4}}[-/]\d\d?$|\d\d?/\d{{4}}$|\d{{4}}[-/ ]{MONTH}$"
    rf"|((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(\d{{1,4}}[-/ .]*)?{MONTH}[-/ .,]*\d",
    re.IGNORECASE,
)
# By a column's name, the part of a date that it holds.
CALENDAR = {name: name for name in ("year", "quarter", "month", "week", "day", "hour", "minute")}
CALENDAR |= {"yr": "year", "yyyy": "year", "qtr": "quarter", "mo": "month", "mm": "month"}
CALENDAR |= {"dd": "day", "dy": "day", "hr": "hour"}
CALENDAR |= dict.fromkeys(("doy", "dayofyear", "day_of_year"), "doy")
# Beside a year, the parts that each of these makes needless. The finest comes first.
IMPLIED = {
    "doy": ("quarter", "month", "week", "day"),
    "day": ("week",),
    "week": ("quarter", "month"),
}
# The minutes in each part that counts on from the start of a year or a day.
MINUTES = {"week": 10_080, "doy": 1440, "hour": 60, "minute": 1}
# The first day of a period, as a pattern, its replacement and the format of that.
PERIODS = (
    (r"(?i)^(\d{4})[-/ ]?W(\d\d?)$", r"\1 \2 1", "%G %V %u"),
    (r"(?i)^(\d{4})[-/ ]?M(\d\d?)$", r"\1 \2", "%Y %m"),
    (r"(?i)^(\d{4})[-/ ]?Q([1-4])$", lambda m: f"{m[1]} {3 * int(m[2]) - 2}", "%Y %m"),
    (r"(?i)^(?=.?Q)Q?([1-4])Q?[-/ ]?(\d{4})$", lambda m: f"{m[2]} {3 * int(m[1]) - 2}", "%Y %m"),
    (r"(?i)^(\d{4})[-/ ]?[HS]([12])$", lambda m: f"{m[1]} {6 * int(m[2]) - 5}", "%Y %m"),
    (r"(?i)^([a-z]{3})[a-z]*[-/ ](\d\d)$", r"\1 \2", "%b %y"),
)
CENTURY = 36_525 * 86_400_000_000


def is_date(cell: str) -> bool:
    return bool(DATE.match(cell)) and not _is_count(cell)


def times_of(
    table: Table, columns: Sequence[int], date_format: str | None
) -> tuple[list[np.ndarray], bool]:
    """Each way to read all times as numbers, and whether they are dates."""
    stored = table.columns[columns[0]]
    if len(columns) == 1 and pyarrow.types.is_temporal(stored.type) and not stored.null_count:
        if pyarrow.types.is_timestamp(stored.type) or pyarrow.types.is_date(stored.type):
            stored = stored.cast(pyarrow.timestamp("us"), safe=False)
        return [stored.cast(f"int{stored.type.bit_width}").to_numpy()], True
    texts = [_stamps(table, at) for at in columns]
    if date_format:
        return _readings(texts, date_format, table), True
    parts = [CALENDAR.get(table.title(at)) for at in columns]
    if parts[1:] and all(parts[1:]):
        return _of_parts(dict(zip(parts, texts, strict=True)), table), True
    if written := [text for text in texts if not _is_count(text[0])]:
        return _readings(written, None, table), True
    dates = _compact(texts) or _since_epoch(counts := table.numbers(columns[-1:])[0])
    return dates or [counts], bool(dates)


def _since_epoch(counts: np.ndarray) -> list[np.ndarray]:
    """Unix times of 2001 to 2096, in seconds or in any of their thousandths."""
    units = (u for u in (1, 1e3, 1e6, 1e9) if 1e9 * u <= counts.min() <= counts.max() < 4e9 * u)
    return [np.rint(counts * (1e6 / unit)).astype(np.int64) for unit in units]


def _is_count(cell: str) -> bool:
    return is_number(cell) and cell.count(".") < 2


def _stamps(table: Table, column: int) -> pandas.Series:
    cells = table.texts(column)
    if missing := [row for row, cell in enumerate(cells) if cell.lower() in MISSING]:
        raise ToughenError(f"{table.where(missing[0])} has no timestamp; add it.")
    return pandas.Series(cells, dtype=object)


def _of_parts(parts: dict[str | None, pandas.Series], table: Table) -> list[np.ndarray]:
    """From a date or a year, and columns such as month and hour."""
    finest = next(filter(parts.__contains__, IMPLIED), "day")
    parts = {part: cells for part, cells in parts.items() if part not in IMPLIED[finest]}
    if (days := parts.get(None)) is None and "year" in parts:
        days = parts["year"] + "-" + parts.get("month", "1") + "-" + parts.get("day", "1")
        if "quarter" in parts and "month" not in parts:
            days = parts["year"] + "-Q" + parts["quarter"].str[-1]
    minutes = np.zeros(table.rows)
    for part in MINUTES.keys() & parts.keys():
        minutes += MINUTES[part] * pandas.to_numeric(parts[part], errors="coerce").to_numpy()
    if days is None or np.isnan(minutes).any():
        raise ToughenError(
            f"{table.source}: {', '.join(filter(None, parts))} make no date; set data.time."
        )
    return [day + (60_000_000 * minutes).astype(np.int64) for day in _readings([days], None, table)]


def _readings(
    columns: list[pandas.Series], date_format: str | None, table: Table
) -> list[np.ndarray]:
    joined = columns[0].str.cat(columns[1:], sep=" ") if columns[1:] else columns[0]
    codes, distinct = pandas.factorize(joined)  # Many series share their timestamps.
    stamps = pandas.Series(distinct, dtype=object)
    if not (readings := (not date_format and _periods(stamps)) or _dates(stamps, date_format)):
        raise ToughenError(
            f"{table.source}: the timestamps, which begin with {stamps[0][:40]!r}, can't all be "
            "read. Give their format, as in data.date_format='%d/%m/%Y %H:%M:%S', or name their "
            "column in data.ignore to take the rows as they stand."
        )
    return [times[codes] for times in readings]


def _periods(stamps: pandas.Series) -> list[np.ndarray]:
    """Weeks, months and quarters. Years of two digits run on from the first, across a century."""
    if not (fitting := [period for period in PERIODS if re.match(period[0], stamps[0])]):
        return []
    pattern, replacement, form = fitting[0]
    found = _dates(stamps.astype(object).str.replace(pattern, replacement, regex=True), form)
    return [np.unwrap(d, period=CENTURY).astype(np.int64) if "%y" in form else d for d in found]


def _compact(texts: list[pandas.Series]) -> list[np.ndarray]:
    """Dates of digits alone, such as 202403 or 20240314, perhaps beside times such as 91500."""
    if not re.fullmatch(r"(19|20)\d{4}(\d\d(\d{4}|\d{6})?)?", texts[0][0]):
        return []
    stamps = texts[0].astype(str) + (texts[1].astype(str).str.zfill(6) if texts[1:] else "")
    return _dates(stamps, "%Y%m%d%H%M%S"[: len(stamps[0]) - 2])


def _dates(stamps: pandas.Series, date_format: str | None) -> list[np.ndarray]:
    """By the first kind of format that fits. Reading each date alone is slow, so it comes last."""

    def read(form: str, day_first: bool = False) -> list[np.ndarray]:
        with suppress(ValueError, OverflowError, re.error):
            dates = pandas.to_datetime(stamps, format=form, dayfirst=day_first, utc=True)
            return [] if dates.isna().any() else [dates.dt.as_unit("us").astype("int64").to_numpy()]
        return []

    def guessed(day_first: bool) -> list[np.ndarray]:
        with suppress(ValueError, OverflowError):
            form = guess_datetime_format(stamps[0][:100], day_first)
            return read(form) if form else []
        return []

    # Nobody writes year-day-month, nor month.day.year.
    year_first, dotted = (re.match(start, stamps[0]) for start in (r"\d{4}", r"\d\d?\.\d\d?\."))
    orders = [False] if year_first else [True] if dotted else [False, True]
    with warnings.catch_warnings(action="ignore"):
        if date_format:
            return read(date_format)
        return (
            read("ISO8601")
            or [dates for day_first in orders for dates in guessed(day_first)]
            or [dates for day_first in orders for dates in read("mixed", day_first)]
        )
