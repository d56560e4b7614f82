"""Wide tables, with a series in each row: UCR's .tsv and .txt files, CSV and Parquet."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from toughen.core import ToughenError

from ..shared.classes import class_name, first_few
from ..shared.outside.whole import NO_LABELS
from ..shared.tables.formats import read_table, suffix_of
from ..shared.tables.header import LABEL_NAMES, Schema
from ..shared.tables.numbers import MISSING, is_number
from ..shared.tables.table import FIX_OR_IGNORE, Dialect, column_key, column_keys
from ..shared.targets.labeller import Labeller
from .channels import TIME_NAMES, channels_of, numbers_the_steps
from .identifiers import follow_each_other, identifiers, looks_like_steps, require_features
from .roles import ID_NAMES, SUBJECT, TableKeys, marks_of_rows
from .series import Panel
from .trained import Header, features_of, require_columns, require_width

FIX_OR_WINDOW = f"{FIX_OR_IGNORE} or, if each row is a time step, set data.window"
MOST_GUESSED_CLASSES = 10


@dataclass
class WideTable:
    """`training` says that this is the training table, which must have every ignored column.

    Without a `labeller`, any labels are only kept apart from the values.
    """

    path: Path
    keys: TableKeys
    training: bool = False
    labeller: Labeller | None = None

    def __post_init__(self) -> None:
        keys = self.keys
        self.label_names = names = LABEL_NAMES if keys.label is None else column_keys(keys.label)
        is_header = partial(numbers_the_steps, label_names=names)
        schema = Schema(names, is_number, is_header=is_header, wide=True)
        if suffix_of(self.path) == ".hea":
            raise ToughenError(
                f"{self.path} is a long recording; set data.window to a sample's steps."
            )
        self.table = table = read_table(self.path, Dialect(keys.encoding), schema)
        while len(table.columns) > 1 and table.is_plain(-1) and not any(table.texts(-1)):
            table.columns, table.names = table.columns[:-1], table.names[:-1]
        find = partial(table.find, key="data.ignore") if self.training else table.lookup
        self.ignored = {*map(find, keys.ignore), *map(table.lookup, keys.further)}
        free = (
            [] if keys.channels else [at for at in table.without(names) if at not in self.ignored]
        )
        self.matched = keys.header.columns_in(table, free) if keys.header else None
        self.chosen = self.matched or self._named_channels()
        taken = {*self.ignored, *table.named(names), *(self.chosen or ())}
        if keys.division.guarded and keys.label:
            taken.add(table.lookup(keys.label))
        self.marks_at = marks_of_rows(table, keys, taken, not (keys.label or table.named(names)))
        self.ignored |= set(self.marks_at.values())
        if keys.division.guarded:
            sources = (at for at, name in enumerate(table.names) if SUBJECT.fullmatch(name))
            self._leave_out([at for at in sources if at not in {*taken, *self.ignored}])
        # Where no name marks the labels, a column of words may be theirs.
        for column in table.without({*names, *ID_NAMES, *TIME_NAMES}) if table.named(names) else ():
            if column not in self.ignored and table.holds_words(column):
                self.ignored.add(column)
                table.note(f"the column {table.title(column)} has no numbers, and was left out.")
        if len(self._values(None)) < 2 and not self.matched:
            raise self._too_narrow()

    def labelled(self, like: int | None, size: int | None = None) -> Panel:
        """`like` is the end, 0 or -1, at which the training table has its labels."""
        if self.matched:
            return self._by_name()
        label = self._label_column(like)
        if len(self._values(label)) < 2 and not all(map(is_number, self._labels(label))):
            raise self._too_narrow()
        return self._panel(label, size)

    def without_labels(self) -> Panel:
        return self._panel(None)

    def unlabelled(self, classes: Sequence[str], facts: Mapping[str, Any]) -> Panel:
        """A table to predict on may have labels, which must not be taken for a time step."""
        if self.matched:
            return self._by_name()
        if (features := features_of(facts)) and (panel := self.of_features(features)):
            return panel
        size, table = facts["channels"] * facts["steps"], self.table
        if not table.names and len(table.columns) == size:
            self.ignored = set()  # It holds the values alone.
        if (named := self._named_label_column()) is not None:
            return self._panel(named)
        spare, fixed_length = len(self._values(None)) - size, facts["shortest"] == facts["steps"]
        if (fixed_length and spare == 0) or (table.names and self.keys.label and spare != 1):
            return self._panel(None)
        column = self._label_column(facts["label_column"] or 0)
        labelled = all(cell in classes or cell.lower() in MISSING for cell in self._labels(column))
        return self._panel(column if labelled or (fixed_length and spare == 1) else None)

    def as_it_is(self, size: int | None) -> Panel:
        """With labels if it has any. `size` is how many values the model takes, if known."""
        if self.matched:
            return self._by_name()
        if self.keys.label == NO_LABELS and not self.table.named({NO_LABELS}):
            return self._panel(None, size)
        if self.keys.label is None and self._named_label_column() is None:
            columns = self._values(None)
            ends = [self._labels(column) for column in (columns[0], columns[-1])]
            if len(columns) == size or all(any(map(_is_fraction, end)) for end in ends):
                return self._panel(None, size)
            if (
                self.keys.division.guarded
                and len(columns) - len(identifiers(self.table, columns)) == size
            ):
                return self._panel(None, size)
            self.table.note(
                f"one column is read as labels; data.label={NO_LABELS} says that none is."
            )
        return self.labelled(None, size)

    def of_features(self, features: Sequence[str], labelled: bool = False) -> Panel | None:
        """The columns that an estimator was fitted on, in its order, if the table has a header.

        Unless their names number them as time steps, each is a channel with a scale of its own.

        Args:
            labelled: Whether it must have the column that `data.label` names.
        """
        table, names = self.table, [column_key(name) for name in features]
        if not table.names:
            return None
        require_columns(table, names)
        columns = [table.names.index(name) for name in names]
        for column in filter(table.holds_words, columns):
            raise ToughenError(
                f"The estimator takes the column {table.title(column)}, which holds words, and "
                "only numbers can be attacked. Audit its last step on the transformed table, with "
                "0 in threat.eps for each column that must stay."
            )
        self.ignored |= set(columns)
        label, spare = self._named_label_column(), self._values(None)
        if self.keys.division.guarded:
            spare = [at for at in spare if at not in identifiers(table, spare)]
        if self.keys.label:
            find = partial(table.find, key="data.label") if labelled else table.lookup
            label = None if self.keys.label == NO_LABELS else find(self.keys.label)
        elif label is None and len(spare) == 1:
            label = spare[0]
            table.note(f"the labels were taken from the column {table.title(label)}.")
        table.settle_decimal(columns, self.keys.decimal)
        steps = 2 * len({re.sub(r"\d+", "", name) for name in names}) <= len(names)
        values = table.numbers(columns).T
        series = list(values[:, None] if steps else values[:, :, None])
        panel = Panel(self.path, series, self._cells(label, columns), table.notes, names=names)
        if self.keys.division.guarded and self.labeller:
            marks_at = {key: at for key, at in self.marks_at.items() if at not in columns}
            panel.marks = self.keys.division.marks(table, marks_at)
        return panel

    def _named_channels(self) -> list[int] | None:
        """The columns of values, if `data.channels` names columns and not files of channels."""
        channels, table = self.keys.channels, self.table
        if not self.keys.division.guarded or all(table.lookup(name) is None for name in channels):
            return None
        return [table.find(name, "data.channels") for name in channels]

    def _by_name(self) -> Panel:
        """With the training table's columns of values, and with labels if it has any."""
        table, given, trained = self.table, self.keys.label, self.keys.header
        self.ignored |= set(self.matched or ())
        known = table.named({trained.label} if trained and trained.label else ())
        label = self._named_label_column()
        if given == NO_LABELS:
            label = None
        elif label is None and known and not column_keys(given):
            label = known[0]
        elif label is None and given and self.labeller:
            expected = trained and column_keys(given) <= column_keys(trained.label)
            label = table.lookup(given) if expected else table.find(given, "data.label")
            label = None if label in self.ignored else label
        if extra := [table.title(at) for at in self._values(label) if at not in known]:
            table.note(f"the model doesn't take {first_few(extra)}, which was left out.")
        return self._panel(label)

    def _leave_out(self, columns: Sequence[int]) -> None:
        for column in columns:
            self.ignored.add(column)
            self.table.note(
                f"the column {self.table.title(column)} names a row or its source, and was left "
                "out; data.channels chooses the columns of values."
            )

    def _features(self, label: int | None, cells: Sequence[str], size: int | None) -> list[int]:
        """The columns of values, less identifiers, unless a model takes just so many values."""
        table, division, columns = self.table, self.keys.division, self._values(label)
        if not division.guarded or len(columns) == size:
            return columns
        self.marks_at = division.with_sources(table, self.marks_at, columns, cells)
        self.ignored |= set(self.marks_at.values())
        self._leave_out(identifiers(table, self._values(label)))
        if not (columns := self._values(label)):
            raise self._too_narrow()
        if self.training:
            require_features(table, columns)
        return columns

    def _label_column(self, like: int | None) -> int:
        """Where the labels are: as set, by the header, as in the training table, or at an end."""
        if (named := self._named_label_column()) is not None:
            return named
        if self.keys.label is not None:
            return self.table.find(self.keys.label, "data.label")
        columns = self._values(None)
        if like is not None:
            return columns[like]
        if self.labeller and self.labeller.kind == "numbers":
            raise ToughenError(
                f"{self.path}: which column holds the targets? {self.table.choices('data.label')}"
            )
        ends = {column: self._labels(column) for column in (columns[0], columns[-1])}
        whole = [c for c, labels in ends.items() if not any(map(_is_fraction, labels))]
        filled = [c for c in whole if not any(label.lower() in MISSING for label in ends[c])]
        repeating = [c for c in filled if len(ends[c]) < self.table.rows]
        likely = [c for c in repeating if not any(map(is_number, ends[c]))] or repeating
        # UCR's own files have their labels first. Other tables follow no rule.
        headed = self.keys.division.guarded and bool(self.table.names)
        if len(likely) > 1 and (headed or suffix_of(self.path) not in (".tsv", ".txt")):
            raise ToughenError(
                f"{self.path}: the first column and the last could both hold the labels; set "
                "data.label=1 or data.label=-1."
            )
        if not whole:
            raise ToughenError(
                f"{self.path}: neither the first column nor the last holds class labels; set "
                "data.label to the name or number of the column that does, or that holds numeric "
                "targets. If each row is a time step, set data.window."
            )
        column = (likely or whole)[0]
        # Features come in any order, and a count such as an age often comes first.
        others = (self.table.title(at) for at in columns if at != column)
        featured = headed and not all(re.search(r"\d", name) for name in others)
        unlikely = column == columns[0] or len(ends[column]) > MOST_GUESSED_CLASSES
        if featured and unlikely and all(map(is_number, ends[column])):
            raise ToughenError(
                f"{self.path}: which column holds the labels? {self.table.choices('data.label')}"
            )
        if column or headed:
            self.table.note(f"the labels were taken from column {column + 1}.")
        return column

    def _named_label_column(self) -> int | None:
        found = [c for c in self.table.named(self.label_names) if c not in self.ignored]
        if len(found) > 1:
            raise ToughenError(
                f"{self.path}: columns {found[0] + 1} and {found[1] + 1} could both hold the "
                "labels; choose one with data.label, and leave the other out with data.ignore."
            )
        return found[0] if found else None

    def _panel(self, label: int | None, size: int | None = None) -> Panel:
        table = self.table
        plain = label is not None and table.is_plain(label)
        columns = self.chosen or self._features(
            label, table.texts(label) if plain and label is not None else (), size
        )
        if label in columns:
            raise ToughenError("data.channels names the column of the labels; fix it.")
        if self.keys.header and not table.names:
            require_width(self.path, len(columns), self.keys.header.values)
        for column in sorted(set(table.named(ID_NAMES)) - {label, *self.ignored, *columns}):
            table.note(f"column {column + 1} is an index, and was left out.")
        channels = {"": columns}
        if table.names:
            channels = channels_of({column: table.names[column] for column in columns}, self.path)
        ordered = [column for channel in channels.values() for column in channel]
        table.settle_decimal(ordered, self.keys.decimal)
        values = table.numbers(ordered, FIX_OR_WINDOW)
        series = list(values.T.reshape(table.rows, len(channels), -1))
        panel = Panel(self.path, series, self._cells(label, ordered), table.notes)
        if self.marks_at and self.labeller:
            panel.marks = self.keys.division.marks(table, self.marks_at)
        if table.names and len(set(names := [table.names[at] for at in ordered])) == len(names):
            title = None if label is None else table.names[label]
            panel.header = Header(names, title, bool(np.isnan(values[-1]).any()))
        if self.training and panel.labels and len(channels) == 1:
            panel.in_time = follow_each_other(values, panel.labels)
        if label is not None and not self.matched and looks_like_steps(table, label, ordered):
            table.note("each row is taken for a series. If it is a time step, set data.window.")
        if label is not None:
            panel.label_column = 0 if label < columns[0] else -1
        if len(channels) > 1:
            panel.names = list(channels)
            self.table.note(f"the channels are {', '.join(channels)}.")
        elif table.names and "" in channels:
            panel.names = [table.names[column] for column in ordered]
        return panel

    def _cells(self, label: int | None, values: Sequence[int]) -> list[str] | None:
        if label is None or self.labeller is None:
            return None
        further = (self.table.find(name, "data.label") for name in self.keys.further)
        return self.labeller.cells(self.table, [label, *further], values)

    def _too_narrow(self) -> ToughenError:
        return ToughenError(
            f"{self.path} has too few columns for a label and a series in each row; check "
            "data.ignore. If each row is a time step, set data.window."
        )

    def _values(self, label: int | None) -> list[int]:
        return [c for c in self.table.without(ID_NAMES) if c != label and c not in self.ignored]

    def _labels(self, column: int) -> set[str]:
        return set(map(class_name, self.table.texts(column)))


def _is_fraction(label: str) -> bool:
    return is_number(label) and not label.lstrip("-+").isdecimal()
