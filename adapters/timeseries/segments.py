"""Finds the contiguous segments of a recording. Timestamps sort the rows and split them at gaps."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from toughen.core import ToughenError

from ..shared.manifest.reading import Reading
from ..shared.tables.table import Table
from .dates import times_of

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
    reading: Reading,
    cut: Callable[[np.ndarray, np.ndarray, bool], list[Segment]],
) -> list[Segment]:
    """`columns` together give the time, which a forecast's segments keep only if it is a date.

    In a forecast, which is split in time, a group's dates may not keep recurring. `cut` gives
    one group's segments from its rows, their times, and whether those are dates.
    """
    order = groups.argsort(kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    if not columns:
        return list(map(Segment, members))
    readings, dated = times_of(table, columns, reading.keys.date_format)
    if reading.keys.horizon and dated:
        _require_distinct(readings[0], members, table)
    # Of two readings of 01/02/2024, one that runs forwards in every group is the likelier.
    forwards = [t for t in readings if all(_direction(t[rows]) for rows in members)]
    first, *others = (
        [part for rows in members for part in cut(rows, times[rows], dated)]
        for times in forwards or readings
    )
    _check(first, others, readings[0], table, columns[0], reading)
    if not reading.keys.horizon:
        return [part._replace(times=readings[0][part.rows]) for part in first]
    has_days = dated and not _is_clock(table, columns)
    return first if has_days else [part._replace(times=None) for part in first]


def _is_clock(table: Table, columns: Sequence[int]) -> bool:
    first = str(table.columns[columns[0]][0]).strip()
    return len(columns) == 1 and bool(TIME_OF_DAY.fullmatch(first))


def _require_distinct(times: np.ndarray, members: list[np.ndarray], table: Table) -> None:
    if sum(len(np.unique(times[rows])) for rows in members) < 0.6 * table.rows:
        raise ToughenError(
            f"{table.source}: many rows share a timestamp, so they are of several series. Name the "
            "columns that tell those apart, as in data.group=[store,item]. If it is one series "
            "with coarse timestamps, name their column in data.ignore."
        )


def _check(
    found: list[Segment],
    others: list[list[Segment]],
    times: np.ndarray,
    table: Table,
    column: int,
    reading: Reading,
) -> None:
    own = (np.delete(part.rows, part.absent) for part in found)
    if np.mean([(np.diff(times[rows]) == 0).mean() for rows in own if len(rows) > 1] or 0) > 0.4:
        table.note(
            "many rows share a timestamp. If they come from several sources in turn, name that "
            "column as data.group."
        )
    if not all(_are_alike(found, other) for other in others):
        reading.ask(
            f"{table.source}: in dates such as {table.texts(column)[0]}, the day or the month "
            "may come first. Say which, as in data.date_format='%d/%m/%Y %H:%M:%S'."
        )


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
