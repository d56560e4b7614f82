"""Puts the rows of a series that is to be forecast in time order, one for each step."""

from dataclasses import dataclass

import numpy as np

from toughen.core import ToughenError

from ..shared.tables.table import Table
from .segments import LONGEST_GAP, Segment, split_at_gaps

# The share of the rows that may give other values for a time that has some, as when clocks go back.
MOST_CONFLICTS = 0.02
DAY = 86_400_000_000


@dataclass
class EvenSteps:
    """Cuts one source's rows into segments of even steps. `values` are shaped (channels, rows)."""

    table: Table
    values: np.ndarray

    def __call__(self, rows: np.ndarray, times: np.ndarray, dated: bool) -> list[Segment]:
        order = times.argsort(kind="stable")
        repeated = np.diff(times[order]) == 0
        earlier, later = rows[order][:-1][repeated], rows[order][1:][repeated]
        alike = np.isclose(self.values[:, earlier], self.values[:, later], 0, 0, equal_nan=True)
        conflicts = later[~alike.all(0)]
        if len(conflicts) and not dated and _counts_anew(times):
            return split_at_gaps(rows, times, dated)
        if len(conflicts) > max(1, MOST_CONFLICTS * len(rows)):
            raise ToughenError(
                f"{self.table.where(conflicts[0])} has the timestamp of an earlier row and other "
                f"values, as {len(conflicts):,} rows do. If they are of several series, name the "
                "columns that tell those apart in data.group. If not, keep one row for each time, "
                "or set data.even_steps=false to take the rows as they stand."
            )
        kept = order[np.append(~repeated, True)]
        return _even(rows[kept], times[kept], dated)


def _counts_anew(times: np.ndarray) -> bool:
    """Whether a count only ever goes back to its start, as it does for each run of a machine."""
    steps = np.diff(times)
    return bool((steps <= 0).all() or (times[1:][steps < 0] <= times[0]).all())


def _even(rows: np.ndarray, times: np.ndarray, dated: bool) -> list[Segment]:
    """A short gap gets a step without values for each that it lacks. A long one ends a segment."""
    if len(rows) < 2:
        return [Segment(rows, times)]
    usual = np.quantile(np.diff(times), 0.25, method="lower")
    steps = np.maximum(1, np.rint(np.diff(times) / usual)).astype(int)
    ends = np.flatnonzero(steps > LONGEST_GAP) + 1
    if dated and round(usual / DAY, 1) == 1 and _skips_weekdays(times):
        steps[:] = 1
    segments = []
    for own in np.split(np.arange(len(rows)), ends):
        slots = np.repeat(own, np.append(steps[own[:-1]], 1))
        absent = np.flatnonzero(np.diff(slots) == 0) + 1
        segments.append(Segment(rows[slots], times[slots], absent))
    return segments


def _skips_weekdays(times: np.ndarray) -> bool:
    """Whether only working days count, as on an exchange, so that a holiday is no step either."""
    days = np.rint((times - times[0]) / DAY)
    return bool(days[-1] >= 14 and len(np.unique(days % 7)) < 7)
