"""Cuts one table into windows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from toughen.core import ToughenError

from ..shared.classes import class_name, missing_labels
from ..shared.division import Division, Mark
from ..shared.tables.table import Table
from ..shared.targets.labeller import Labeller
from .grid import Grid
from .roles import Roles
from .segments import Segment, segments, split_at_gaps
from .series import fill, require_resolution

NOTES = {
    "short": "{:,} rows in segments shorter than a window were left out.",
    "blank": "{:,} windows in which a channel has no value were left out.",
    "unlabelled": "{:,} windows without a label were left out.",
    "unknown": "{:,} windows with a missing value in or just before their horizon were left out.",
    "mixed": "{:,} windows hold several labels, and got the commonest.",
    "filled": "{:,} missing values were filled by linear interpolation.",
    "breaks": "The timestamps have a gap or go back at {:,} places, which no window crosses.",
    "absent": "{:,} time steps have no row, and count as missing values.",
    "repeated": "{:,} rows have the timestamp of a later row, and were left out.",
}
LOST = ("blank", "unlabelled", "unknown")


class Span(NamedTuple):
    """The dates of a forecast's first step, its first target and its last target."""

    first: int
    ahead: int
    last: int


class Window(NamedTuple):
    """`group` is the cell of the column of groups, and `first` and `last` are rows, from 1."""

    start: int
    label: str
    group: str | None
    file: int
    segment: int
    first: int
    last: int
    time: str
    mark: Mark = Mark()
    span: Span | None = None


@dataclass
class Windowed:
    """The windows of the files of one split. `names` are those of the columns, by role.

    Attributes:
        counts: Of each kind in `NOTES`.
        missing: By channel, its empty cells.
        ends: The last row of each group, with its file.
    """

    names: dict[str, list[str]]
    pieces: list[np.ndarray] = field(default_factory=list)
    steps: int = 0
    windows: list[Window] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    missing: Counter[str] = field(default_factory=Counter)
    ends: set[tuple[int, int]] = field(default_factory=set)

    def require_most(self, source: object, division: Division) -> None:
        """Stop if most windows were left out, and name the likeliest cause."""
        lost = sum(self.counts[kind] for kind in LOST)
        holes = self.missing.most_common()
        columns = ", ".join(name for name, count in holes if 10 * count >= holes[0][1] > 0)
        if 2 * self.counts["unlabelled"] > lost:
            cause, remedy = "have no label", "Label every row"
        elif self.counts["absent"] > (holes[0][1] if holes else 0):
            cause = "lack some of their time steps"
            remedy = "Resample the rows, or name the timestamps in data.ignore,"
        else:
            cause = f"lack values of {columns}"
            remedy = f"Set data.ignore=[{columns}], fill the gaps"
        finding = f"Most windows of {source} {cause}"
        division.require_kept(lost, lost + len(self.windows), finding, remedy)

    def followed_by(self, other: "Windowed") -> "Windowed":
        moved = [
            w._replace(
                start=w.start + self.steps,
                file=w.file + len(self.files),
                segment=w.segment + len(self.pieces),
            )
            for w in other.windows
        ]
        pieces, steps = self.pieces + other.pieces, self.steps + other.steps
        return Windowed(
            self.names, pieces, steps, self.windows + moved, self.notes, self.files + other.files
        )


@dataclass(frozen=True)
class Cutter:
    """A window has `size` steps in all, of which a forecast's `horizon` are the last.

    Attributes:
        even: Whether the steps must be evenly spaced and in time order, as a forecast's must.
        bare: Whether windows without a label are kept.
    """

    size: int
    stride: int
    date_format: str | None
    horizon: int = 0
    even: bool = False
    bare: bool = False

    def cut(
        self, table: Table, found: Roles, marks: Sequence[Mark], part: Windowed, labeller: Labeller
    ) -> None:
        """`marks` are those of the rows, or one for all. No window has two."""
        file = len(part.files) - 1
        values = np.stack([_channel(table, column) for column in found.channels])
        labels, classes = _labels(table, found, labeller)
        groups, sources = _names(table, found.group)
        if found.group is not None and "" in sources:
            row = (groups == sources.index("")).argmax()
            raise ToughenError(f"{table.where(row)} has no group; add it.")
        kinds = {mark: number for number, mark in enumerate(dict.fromkeys(marks))}
        lanes = groups * len(kinds) + np.array([kinds[mark] for mark in marks])
        cut = Grid(table, values) if self.even else split_at_gaps
        parts = segments(table, lanes, found.time, self.date_format, bool(self.horizon), cut)
        whole = [segment for segment in parts if len(segment.rows) >= self.size]
        counts = Counter(short=_rows(parts) - _rows(whole), repeated=table.rows - _rows(parts))
        if 2 * counts["short"] > _rows(parts):
            longest = max(len(segment.rows) for segment in parts)
            sort = ", sort the rows by time, or name the time in data.ignore" if found.time else ""
            raise ToughenError(
                f"{table.source}: most rows lie in segments shorter than the window of {self.size} "
                f"steps; the longest has {longest:,}. Lower data.window{sort}."
            )
        # Beside timestamps, a forecast's channel that rises is a trend, such as a meter's.
        guessed = found.guessed and not (self.horizon and found.time)
        for column, channel in zip(found.channels, values, strict=True) if guessed else ():
            if (np.concatenate([np.diff(channel[s.rows]) for s in whole]) > 0).mean() > 0.95:
                raise ToughenError(
                    f"{table.source}: the column {table.names[column]} rises from row to row, as "
                    "time does. Name it in data.time or data.ignore or, if the model should see "
                    "it, in data.channels."
                )
        require_resolution([values[:, segment.rows] for segment in whole], table.source)
        times, before = [table.categories(column) for column in found.time], len(part.windows)
        for rows, dates, absent in whole:
            piece = values[:, rows].astype(np.float32)
            piece[:, absent] = np.nan
            counts["absent"] += len(absent)
            named = None if found.label is None else (labels[rows], classes)
            if not (kept := self._windows(piece, named, counts, labeller.of_classes)):
                continue
            counts["filled"] += fill(piece)
            group, mark = sources[groups[rows[0]]] or None, marks[rows[0] % len(marks)]
            for start, label in kept:
                first, last = int(rows[start]), int(rows[start + self.size - 1])
                time = " ".join(column[first] for column in times)
                where = (
                    file,
                    len(part.pieces),
                    first + 1,
                    last + 1,
                    time,
                    mark,
                    self._span(dates, start),
                )
                part.windows.append(Window(part.steps + start, label, group, *where))
            part.pieces.append(piece)
            part.steps += len(rows)
        counts["breaks"] = len(parts) - len(np.unique(lanes))
        part.counts += counts
        part.missing.update(
            dict(
                zip(map(table.title, found.channels), np.isnan(values).sum(1).tolist(), strict=True)
            )
        )
        part.ends.update({lanes[s.rows[0]]: (file, int(s.rows[-1]) + 1) for s in parts}.values())
        notes = [NOTES[kind].format(n) for kind, n in counts.items() if n]
        if len(part.windows) == before:
            empty = ", ".join(name for name, count in part.missing.most_common(6) if count)
            notes += [f"Values are missing in {empty}; see data.ignore."] if empty else []
            raise ToughenError(f"{table.source} gives no window. {' '.join(notes)}")
        lost = set(classes) - {window.label for window in part.windows[before:]} - {""}
        if lost and labeller.of_classes:
            notes.append(f"No window is mostly of {', '.join(sorted(lost)[:12])}.")
        for note in notes:
            table.note(note)
        part.notes += table.notes

    def _span(self, dates: np.ndarray | None, start: int) -> Span | None:
        if dates is None or not self.horizon:
            return None
        end = start + self.size
        return Span(*dates[[start, end - self.horizon, end - 1]].tolist())

    def _windows(
        self,
        piece: np.ndarray,
        named: tuple[np.ndarray, list[str]] | None,
        counts: Counter[str],
        voted: bool,
    ) -> list[tuple[int, str]]:
        """The start and the label of each window of a segment that can be used.

        A class is `voted` for by the window's steps. Any other target is that of its last step.
        """
        starts = np.arange(0, piece.shape[1] - self.size + 1, self.stride)
        known = np.insert((~np.isnan(piece)).cumsum(1), 0, 0, 1)
        measured = (known[:, starts + self.size] > known[:, starts]).all(0)
        counts["blank"] += int((~measured).sum())
        if self.horizon:
            # Filling a gap at the end of the inputs would draw on the targets.
            ends, needed = starts + self.size, self.horizon + 1
            whole = (known[:, ends] - known[:, ends - needed] == needed).all(0)
            counts["unknown"] += int((measured & ~whole).sum())
            measured &= whole
        if named is None:
            return [(start, "") for start in starts[measured].tolist()]
        (labels, classes), kept = named, []
        for start in starts[measured].tolist():
            first = start if voted else start + self.size - 1
            found, votes = np.unique(labels[first : start + self.size], return_counts=True)
            if (label := classes[found[votes.argmax()]]) or self.bare:
                kept.append((start, label))
                counts["mixed"] += len(found) > 1
            else:
                counts["unlabelled"] += 1
        return kept


def _rows(parts: Sequence[Segment]) -> int:
    return sum(len(segment.rows) - len(segment.absent) for segment in parts)


def _channel(table: Table, column: int) -> np.ndarray:
    values = table.numbers([column])[0]
    if (enormous := np.abs(values) > np.finfo(np.float32).max).any():
        raise ToughenError(
            f"{table.where(enormous.argmax())}: {table.names[column]} is infinite or enormous; "
            "leave the cell empty."
        )
    if np.isnan(values).all():
        raise ToughenError(
            f"{table.source}: the column {table.names[column]} has no value; fill it, or name it "
            "in data.ignore."
        )
    return values


def _labels(table: Table, found: Roles, labeller: Labeller) -> tuple[np.ndarray, list[str]]:
    if found.label is not None:
        labeller.settle(table, columns := [found.label, *found.further], in_time=True)
    if found.label is None or labeller.of_classes:
        return _names(table, found.label)
    numbers: dict[str, int] = {}
    cells = labeller.cells(table, columns, found.channels)
    return np.array([numbers.setdefault(cell, len(numbers)) for cell in cells]), list(numbers)


def _names(table: Table, column: int | None) -> tuple[np.ndarray, list[str]]:
    """A number for each row, and the name of each number. That of a missing value is empty."""
    if column is None:
        return np.zeros(table.rows, int), [""]
    cells = table.categories(column)
    names = [class_name(cell) for cell in cells.categories]
    gaps = missing_labels(names)
    names = ["" if name.lower() in gaps else name for name in names]
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    return np.array([numbers[name] for name in names])[cells.codes], list(numbers)
