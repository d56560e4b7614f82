"""Finds the contiguous segments of a recording. Timestamps sort the rows and split them at gaps."""

import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas
import pyarrow
from pandas.tseries.api import guess_datetime_format

from toughen.core import ToughenError

from ..shared.tables.numbers import MISSING, is_number
from ..shared.tables.table import Table

# A gap of more than so many median time steps ends a segment.
LONGEST_GAP = 5
TIME_OF_DAY = re.compile(r"\d\d?:\d\d[\d:.,]*( ?[ap]m)?", re.IGNORECASE)


class Segment(NamedTuple):
    """The row and the time of each step. Dates are in microseconds.

    Attributes:
        absent: The steps that have no row of their own, and stand at the one before.
    """

    rows: np.ndarray
    times: np.ndarray | None = None
    absent: np.ndarray = np.empty(0, int)


def segments(
    table: Table,
    groups: np.ndarray,
    columns: Sequence[int],
    date_format: str | None,
    distinct: bool,
    cut: Callable[[np.ndarray, np.ndarray, bool], list[Segment]],
) -> list[Segment]:
    """The segments, with their times if those are dates. `columns` together give the time.

    With `distinct`, as a split in time needs, a group's dates may not keep recurring. `cut` gives
    one group's segments from its rows, their times, and whether those are dates.
    """
    order = groups.argsort(kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    if not columns:
        return list(map(Segment, members))
    readings, dated = _times(table, columns, date_format)
    if distinct and dated and sum(len(set(readings[0][r])) for r in members) < 0.6 * table.rows:
        raise ToughenError(
            f"{table.source}: many rows share a timestamp, so they are of several series. Name the "
            "columns that tell those apart, as in data.group=[store,item]. If it is one series "
            "with coarse timestamps, name their column in data.ignore."
        )
    # Of two readings of 01/02/2024, one that runs forwards in every group is the likelier.
    forwards = [t for t in readings if all(_direction(t[rows]) for rows in members)]
    first, *others = (
        [part for rows in members for part in cut(rows, times[rows], dated)]
        for times in forwards or readings
    )
    own = (np.delete(part.rows, part.absent) for part in first)
    repeats = [(np.diff(readings[0][rows]) == 0).mean() for rows in own if len(rows) > 1]
    if np.mean(repeats or 0) > 0.4:
        table.note(
            "many rows share a timestamp. If they come from several sources in turn, name that "
            "column as data.group."
        )
    if not all(_are_alike(first, other) for other in others):
        raise ToughenError(
            f"{table.source}: in dates such as {table.texts(columns[0])[0]}, the day or the month "
            "may come first. Say which, as in data.date_format='%d/%m/%Y %H:%M:%S'."
        )
    clock = len(columns) == 1 and TIME_OF_DAY.fullmatch(table.categories(columns[0])[0])
    return first if dated and not clock else [part._replace(times=None) for part in first]


def _are_alike(ours: Sequence[Segment], theirs: Sequence[Segment]) -> bool:
    pairs = zip(ours, theirs, strict=False)
    return len(ours) == len(theirs) and all(np.array_equal(a.rows, b.rows) for a, b in pairs)


def _direction(times: np.ndarray) -> int:
    steps = np.diff(times)
    return 1 if (steps >= 0).all() else -1 if (steps <= 0).all() else 0


def split_at_gaps(rows: np.ndarray, times: np.ndarray, dated: bool) -> list[Segment]:
    """Only shuffled dates are sorted. Long runs, or a count that starts anew, may be sources."""
    if len(rows) < 2:
        return [Segment(rows)]
    if _direction(times) < 0:
        rows, times = rows[::-1], times[::-1]
    elif dated and (np.diff(times) < 0).mean() > 0.1 and len(np.unique(times)) == len(times):
        rows, times = rows[times.argsort()], np.sort(times)
    steps = np.diff(times)
    usual = np.median(steps[steps > 0]) if (steps > 0).any() else 0
    ends = np.flatnonzero((steps < 0) | (steps > LONGEST_GAP * usual)) + 1
    return list(map(Segment, np.split(rows, ends)))


def _times(
    table: Table, columns: Sequence[int], date_format: str | None
) -> tuple[list[np.ndarray], bool]:
    """Each way to read all times as numbers, and whether they are dates."""
    stored = table.columns[columns[0]]
    if len(columns) == 1 and pyarrow.types.is_temporal(stored.type) and not stored.null_count:
        if pyarrow.types.is_timestamp(stored.type) or pyarrow.types.is_date(stored.type):
            stored = stored.cast(pyarrow.timestamp("us"), safe=False)
        return [stored.cast(f"int{stored.type.bit_width}").to_numpy()], True
    texts = [pandas.Series(table.categories(column)) for column in columns]
    for text in texts:
        missing = text.isin([cell for cell in text.cat.categories if cell.lower() in MISSING])
        if missing.any():
            raise ToughenError(f"{table.where(missing.argmax())} has no timestamp; add it.")
    counted = [is_number(text[0]) and text[0].count(".") < 2 for text in texts]
    if all(counted) and not date_format:
        if dates := _compact(texts):
            return dates, True
        return [table.numbers(columns[-1:])[0]], False
    joined = [text.astype(str) for at, text in enumerate(texts) if date_format or not counted[at]]
    stamps = joined[0].str.cat(joined[1:], sep=" ") if joined[1:] else joined[0]
    if not (readings := _dates(stamps, date_format)):
        raise ToughenError(
            f"{table.source}: the timestamps, which begin with {stamps[0][:40]!r}, can't all be "
            "read. Give their format, as in data.date_format='%d/%m/%Y %H:%M:%S', or name their "
            "column in data.ignore to take the rows as they stand."
        )
    return readings, True


def _compact(texts: list[pandas.Series]) -> list[np.ndarray]:
    """Dates of digits alone, such as 20240314, perhaps beside times such as 91500."""
    if not re.fullmatch(r"(19|20)\d{6}(\d{4}|\d{6})?", texts[0][0]):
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
