"""Cuts recordings into windows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas

from toughen.core import Row, ToughenError

from ..shared.classes import class_name, missing_labels
from ..shared.limits import require_series
from ..shared.manifest.columns import folds_of, groups_of, splits_of, targets_of
from ..shared.manifest.reading import Reading
from ..shared.tables.table import Table
from ..shared.targets.kinds import kind_of
from .grid import EvenSteps
from .roles import RecordingColumns, columns_of
from .segments import Segment, segments, split_at_gaps
from .series import fill, require_resolution

NOTES = {
    "short": "{:,} rows in segments shorter than a window were left out.",
    "blank": "{:,} windows in which a channel has no value were left out.",
    "unknown": "{:,} windows with a missing value in or just before their horizon were left out.",
    "mixed": "{:,} windows hold several labels, and got the commonest.",
    "filled": "{:,} missing values were filled by linear interpolation.",
    "breaks": "The timestamps have a gap or go back at {:,} places, which no window crosses.",
    "absent": "{:,} time steps have no row, and count as missing values.",
    "repeated": "{:,} rows have the timestamp of a later row, and were left out.",
}


class Window(NamedTuple):
    """A row's content: the segment that it lies in, shaped (channels, steps), and where it starts.

    Attributes:
        times: Those of the segment's steps, if it has any.
        dates: For a forecast, those of its first step, its first target and its last target.
    """

    piece: np.ndarray
    start: int
    times: np.ndarray | None
    dates: tuple[int, ...] = ()


@dataclass
class Cutter:
    """A window has `size` steps in all, of which a forecast's `horizon` are the last.

    Attributes:
        counts: Of each kind in `NOTES`.
        missing: By channel, its empty cells.
        ends: The last row of each group, with its file.
    """

    reading: Reading
    size: int
    stride: int
    horizon: int
    counts: Counter[str] = field(default_factory=Counter)
    missing: Counter[str] = field(default_factory=Counter)
    ends: set[tuple[str, int]] = field(default_factory=set)

    def cut(self, table: Table, file: Row) -> list[Row]:
        """The table's own columns go before what is known of its `file`."""
        reading, found = self.reading, columns_of(table, self.reading, bool(file.group))
        require_series(len(found.channels) * self.size, "A window")
        values, marks = self._values(table, found), _marks(table, found, file)
        lanes = pandas.factorize(np.ravel_multi_index(marks.codes, marks.levshape))[0]
        parts = self._segments(table, found, values, lanes)
        codes, labels = _labels(table, found, file, reading)
        times, rows = list(map(table.as_text, found.time)), []
        for segment in parts:
            split, fold, group = marks[segment.rows[0]]
            for window in self._windows(values, segment):
                steps = segment.rows[window.start : window.start + self.size]
                target = () if self.horizon else labels[self._vote(codes[steps])]
                rows.append(row := Row(file.source, target, split, fold, group, content=window))
                row.first, row.last = int(steps[0]) + 1, int(steps[-1]) + 1
                row.time = " ".join(str(cells[row.first - 1]) for cells in times)
        if reading.kind == "classes" and (lost := set(labels) - {r.target for r in rows} - {None}):
            table.note(f"no window is mostly of {', '.join(sorted(lost)[:12])}.")
        reading.used(table)
        return rows

    def finish(self, kept: int) -> None:
        """Note what was left out. Stop if that is most windows, and name the likeliest cause."""
        self.reading.notes += [NOTES[kind].format(n) for kind, n in self.counts.items() if n]
        lost, holes = self.counts["blank"] + self.counts["unknown"], self.missing.most_common()
        columns = ", ".join(name for name, count in holes if 10 * count >= holes[0][1] > 0)
        cause, remedy = f"lack values of {columns}", f"Set data.ignore=[{columns}], fill the gaps"
        if self.counts["absent"] > holes[0][1]:
            cause = "lack some of their time steps"
            remedy = "Resample the rows, set data.even_steps=false"
        finding = f"Most windows of {self.reading.path} {cause}"
        self.reading.require_kept(lost, lost + kept, finding, remedy)
        if not kept:
            raise ToughenError(f"{finding}, and none is left. {remedy}.")

    def _values(self, table: Table, found: RecordingColumns) -> np.ndarray:
        values = self.reading.numbers(table, found.channels)
        for column, channel in zip(found.channels, values, strict=True):
            name, gaps = table.names[column], int(np.isnan(channel).sum())
            self.missing[name] += gaps
            if (enormous := np.abs(channel) > np.finfo(np.float32).max).any():
                where = table.where(enormous.argmax())
                raise ToughenError(
                    f"{where}: {name} is infinite or enormous; leave the cell empty."
                )
            if gaps == len(channel):
                self.reading.ask(
                    f"{table.source}: {name} has no value; fill it, or name it in data.ignore."
                )
        return values

    def _segments(
        self, table: Table, found: RecordingColumns, values: np.ndarray, lanes: np.ndarray
    ) -> list[Segment]:
        """Those that are long enough. No segment has rows of two `lanes`."""
        keys = self.reading.keys
        if not found.time:
            self.reading.ignore("there is no column of timestamps", date_format=keys.date_format)
        cut = EvenSteps(table, values) if keys.horizon and keys.even_steps else split_at_gaps
        parts = segments(table, lanes, found.time, self.reading, cut)
        whole = [segment for segment in parts if len(segment.rows) >= self.size]
        self.counts.update(short=_rows(parts) - _rows(whole), repeated=table.rows - _rows(parts))
        self.counts["breaks"] += len(parts) - len(np.unique(lanes))
        ends = {lanes[segment.rows[0]]: segment.rows[-1] for segment in parts}
        self.ends |= {(table.source, end + 1) for end in ends.values()}
        if 2 * _rows(whole) < _rows(parts):
            sort = ", sort the rows by time, or name the time in data.ignore" if found.time else ""
            longest = max(len(segment.rows) for segment in parts)
            raise ToughenError(
                f"{table.source}: most rows lie in segments shorter than the window of {self.size} "
                f"steps; the longest has {longest:,}. Lower data.window{sort}."
            )
        self._check_channels(table, found, [values[:, segment.rows] for segment in whole])
        return whole

    def _check_channels(
        self, table: Table, found: RecordingColumns, pieces: list[np.ndarray]
    ) -> None:
        """Beside timestamps, a forecast's channel that rises is a trend, such as a meter's."""
        rises = np.concatenate([np.diff(piece) > 0 for piece in pieces], 1).mean(1) > 0.95
        is_open = found.guessed and not (self.horizon and (found.time or len(rises) == 1))
        for at in np.flatnonzero(rises) if is_open else ():
            self.reading.ask(
                f"{table.source}: the column {table.names[found.channels[at]]} rises from row to "
                "row, as time does. Name it in data.time or data.ignore or, if the model should "
                "see it, in data.channels."
            )
        require_resolution(pieces, table.source)

    def _windows(self, values: np.ndarray, segment: Segment) -> Iterator[Window]:
        """Those in which every channel has a value."""
        piece = values[:, segment.rows].astype(np.float32)
        piece[:, segment.absent] = np.nan
        starts = np.arange(0, piece.shape[1] - self.size + 1, self.stride)
        known, ends = np.insert((~np.isnan(piece)).cumsum(1), 0, 0, 1), starts + self.size
        measured = (known[:, ends] > known[:, starts]).all(0)
        # Filling a gap at the end of a forecast's inputs would draw on its targets.
        needed = self.horizon and self.horizon + 1
        whole = (known[:, ends] - known[:, ends - needed] == needed).all(0)
        self.counts.update(blank=int((~measured).sum()), unknown=int((measured & ~whole).sum()))
        self.counts.update(absent=len(segment.absent), filled=fill(piece))
        marks = np.array([0, self.size - self.horizon, self.size - 1])
        times = segment.times if self.horizon else None
        for start in starts[measured & whole].tolist():
            dates = () if times is None else (*times[start + marks].tolist(),)
            yield Window(piece, start, segment.times, dates)

    def _vote(self, codes: np.ndarray) -> int:
        """A class is the commonest of the window's steps. Any other target is its last step's."""
        if self.reading.kind != "classes" or (codes == codes[0]).all():
            return codes[-1]
        self.counts["mixed"] += 1
        return int(np.bincount(codes).argmax())


def _rows(parts: Sequence[Segment]) -> int:
    return sum(len(segment.rows) - len(segment.absent) for segment in parts)


def _marks(table: Table, found: RecordingColumns, file: Row) -> pandas.MultiIndex:
    """Each row's split, fold and group."""
    roles = found.roles
    groups = groups_of(table, roles.group) if roles.group else [file.group] * table.rows
    names = set(groups) if roles.group else set()
    gaps = missing_labels(names)
    if blank := [name for name in names if name.lower() in gaps]:
        raise ToughenError(f"{table.where(groups.index(blank[0]))} has no group; add it.")
    folds = [file.fold] * table.rows if roles.fold is None else folds_of(table, roles.fold)
    return pandas.MultiIndex.from_arrays([splits_of(table, roles.split, file.split), folds, groups])


def _labels(
    table: Table, found: RecordingColumns, file: Row, reading: Reading
) -> tuple[np.ndarray, list[Any]]:
    """A number for each row, and the target of each number. The steps' labels decide the task."""
    if not found.roles.label:
        return np.zeros(table.rows, int), [file.target]
    cells = targets_of(table, found.roles.label, reading)
    codes = pandas.factorize(pandas.Series(cells, dtype=object), use_na_sentinel=False)[0]
    counts = Counter(cells)
    if reading.kind is None and any(counts):
        counts.pop(None, 0)
        reading.kind = kind_of(counts, reading, drifts=bool((np.diff(codes) != 0).mean() > 0.2))
    labels = list(dict.fromkeys(cells))
    if reading.kind != "classes":
        return codes, labels
    names = [class_name(label or "") for label in labels]
    gaps = missing_labels(names)
    names = ["" if name.lower() in gaps else name for name in names]
    numbers, distinct = pandas.factorize(np.array(names, object))
    return numbers[codes], [name or None for name in distinct]
