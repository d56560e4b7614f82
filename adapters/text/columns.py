"""Finds the texts and the labels among a table's columns."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from toughen.core import ToughenError

from ..shared.classes import class_name, first_few
from ..shared.division import Division, Mark
from ..shared.limits import require_length
from ..shared.outside.whole import NO_LABELS
from ..shared.tables.formats import read_table
from ..shared.tables.header import INDEX_NAMES, LABEL_NAMES, Schema
from ..shared.tables.numbers import is_number
from ..shared.tables.table import Dialect, Table, column_key, column_keys, from_columns, is_position
from ..shared.targets.kinds import parts_of
from ..shared.targets.labeller import JOIN, Labeller
from .lines import labelled_lines

TEXTS = {"text", "sentence", "review", "comment", "message", "content", "tweet", "body", "document"}
PAIRS = (
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("text", "text_pair"),
)
CODE = re.compile(r"\S*\d\S*|")
LABELS = {*LABEL_NAMES, "sentiment", "polarity", "intent", "topic", "gold_label", "is_duplicate"}


class Passage(NamedTuple):
    """One sample. Those of one group stay on one side of any split made here."""

    texts: tuple[str, ...]
    label: str | None = None
    mark: Mark = Mark()
    file: str = ""
    row: int = 0


@dataclass(frozen=True)
class Layout:
    """A table's number of columns and, if it has a header, the names of those that were read.

    Attributes:
        others: The names of its other columns.
        keys: `data.text`, `data.pair` and `data.label`, as they were when it was read.
    """

    width: int
    texts: Sequence[str] = ()
    label: str | None = None
    others: Sequence[str] = ()
    keys: Sequence[str | None] = ()


@dataclass
class Passages:
    """What a table holds. `order` is that of the classes, if the table itself numbers them."""

    rows: list[Passage]
    order: list[str] | None = None
    notes: list[str] = field(default_factory=list)
    layout: Layout | None = None


@dataclass(frozen=True)
class Columns:
    """The columns that the user has chosen, each by its name or by its number from 1.

    `trained` is the layout of the training table, which a later table follows where it can.
    `further` are the other columns of labels, where a sample has several targets.
    """

    text: str | None = None
    pair: str | None = None
    label: str | None = None
    trained: Layout | None = None
    further: Sequence[str] = ()
    labeller: Labeller = field(default_factory=lambda: Labeller("classes"))
    division: Division = field(default_factory=Division)

    @property
    def others(self) -> set[str]:
        """The columns that hold neither texts nor labels."""
        return {*INDEX_NAMES, "idx", *self.division.names}

    @property
    def names(self) -> set[str]:
        """Every name that marks a row as the header."""
        earlier = (*self.trained.texts, self.trained.label) if self.trained else ()
        known = TEXTS | LABELS | {name for pair in PAIRS for name in pair}
        return known | column_keys(self.text, self.pair, self.label, *self.further, *earlier)

    @property
    def keys(self) -> list[str | None]:
        return [self.text, self.pair, self.label]

    def load(self, path: Path, encoding: str) -> Table:
        chosen = any(key and key not in ("text", "label") for key in (self.text, self.label))
        lines = labelled_lines(path, encoding) if self.division.annotated and not chosen else None
        names = self.names | set(filter(None, self.trained.others if self.trained else ()))
        schema = Schema(names)
        return lines or read_table(path, Dialect(encoding), schema)

    def read(self, table: Table, classes: Collection[str] = (), labelled: bool = True) -> Passages:
        """The table's samples. `classes` help to tell a header that has no usual name.

        Args:
            labelled: Whether labels are wanted. A label is None where the table has none at all.
        """
        table, wordy, label = self._located(table, classes, labelled)
        texts = [_texts(table, column) for column in wordy]
        blank: Sequence[str | None] = [None] * table.rows
        columns = self.division.columns(table, {*wordy, label}) if labelled else {}
        marks = self.division.marks(table, columns)
        splits = [mark.split for mark in marks]
        samples, row_each = list(zip(*texts, strict=True)), False
        if labelled and label is not None and self.division.guarded and not self.further:
            cells = table.texts(label) if table.is_plain(label) else [""] * table.rows
            row_each = self.labeller.has_a_row_each(samples, cells)
        labels = blank if label is None or not labelled else self._labels(table, label, splits)
        if labelled:
            free = self._spare(table, {*wordy, label})
            marks = self.division.marks(
                table, self.division.with_sources(table, columns, free, labels)
            )
        rows = zip(samples, labels, marks, strict=True)
        file, lines = Path(table.source).name, table.lines or range(1, table.rows + 1)
        passages = [Passage(*row, file, line) for row, line in zip(rows, lines, strict=True)]
        if row_each and self.labeller.kind == "sets":
            passages = _with_all_labels(passages)
        order = table.class_names.get(label) if label is not None else None
        notes = table.notes + _unread(table, {*wordy, label})
        return Passages(
            passages, order, notes, replace(_layout(table, wordy, label), keys=self.keys)
        )

    def labels(self, table: Table) -> tuple[list[str | None], list[str] | None]:
        """The labels and any order of the classes, of a table that may hold no text."""
        if (label := self.label_column(table, True)) is None:
            raise ToughenError(f"{table.source} has no labels; give it a column named label.")
        return _labels(table, label, [None] * table.rows), table.class_names.get(label)

    def _spare(self, table: Table, taken: set[int | None]) -> list[int]:
        """The columns that may name sources. Beside a text, a subject in words is its topic."""
        taken = taken | set(map(table.lookup, self.further))
        for column in table.named({"subject"}):
            if not table.is_plain(column) or not all(map(CODE.fullmatch, table.texts(column))):
                taken.add(column)
        return [at for at in range(len(table.columns)) if at not in taken]

    def _labels(self, table: Table, column: int, splits: Sequence[str | None]) -> list[str | None]:
        columns = [column, *(table.find(name, "data.label") for name in self.further)]
        self.labeller.settle(table, columns)
        if self.labeller.of_classes:
            return _labels(table, column, splits)
        return [cell or None for cell in self.labeller.cells(table, columns)]

    def _located(
        self, table: Table, classes: Collection[str], labelled: bool
    ) -> tuple[Table, list[int], int | None]:
        """The table below its header, the columns of its texts, and that of its labels."""
        trained, names, chosen = self.trained, table.names, self
        if trained and trained.texts and set(trained.texts) <= set(names):
            label_at = _first_named(table, (trained.label, *sorted(LABELS)))
            if self.division.guarded and self.label == NO_LABELS != trained.label:
                label_at = None
            return table, [names.index(name) for name in trained.texts], label_at
        if trained and trained.width != len(table.columns):
            # A number names a column of the training table, and means nothing in another shape.
            keys = (self.text, self.pair, self.label)
            text, pair, label = (None if key and is_position(key) else key for key in keys)
            chosen = replace(self, text=text, pair=pair, label=label)
        at = chosen.label_column(table, labelled)
        if not table.names and at is not None:
            if not labelled and chosen.label is None:
                _require_labels(table, at, classes)
            wordy = chosen._text_columns(table, at)
            return _with_header(table, table.texts(at), classes), wordy, at
        if not table.names:
            table.notes.append(f"{table.where(0)} has no known name, so it was read as a sample.")
        if trained and trained.texts and table.names and (self.division.guarded or not labelled):
            return table, chosen._other_text_columns(table, at, trained), at
        return table, chosen._text_columns(table, at), at

    def _other_text_columns(self, table: Table, label: int | None, trained: Layout) -> list[int]:
        """Usual names may stand in for the training table's, if no other new column holds prose."""
        lacking = ", ".join(name for name in trained.texts if name not in table.names)
        refusal = ToughenError(
            f"{table.source} has no column {lacking}, which the model reads; add it, or rename "
            f"one of {first_few(list(filter(None, table.names)))}."
        )
        try:
            found = self._text_columns(table, label)
        except ToughenError as error:
            raise refusal from error
        names = tuple(table.names[at] for at in found)
        usual = names in PAIRS or (len(names) == 1 and names[0] in TEXTS)
        rivals = (at for at in table.without(set(trained.others)) if at not in (*found, label))
        if (
            not usual
            or set(names) & set(trained.others)
            or any(_is_prose(table, a) for a in rivals)
        ):
            raise refusal
        table.note(f"it has no column {lacking}, so {' and '.join(names)} is read instead.")
        return found

    def label_column(self, table: Table, required: bool) -> int | None:
        if self.label == NO_LABELS and not table.named({NO_LABELS}):
            return None
        if self.label is not None:
            return table.find(self.label, "data.label") if required else table.lookup(self.label)
        chosen = {table.lookup(name) for name in (self.text, self.pair) if name}
        free = [at for at in table.without(self.others) if at not in chosen]
        for names in ({"label"}, {"labels"}, LABELS):
            found = [at for at in table.named(names) if at in free]
            if len(found) == 1:
                return found[0]
            if found and required:
                raise _unclear(table, "label")
        rest = [at for at in free if at in table.without(self.names)]
        if not rest or len(free) + len(chosen) < 2 or (table.names and not required):
            return None
        if len(rest) > 1 and (table.names or len(free) > 2) and required:
            raise _unclear(table, "label")
        return min(reversed(rest), key=lambda at: sum(map(len, set(table.texts(at)))))

    def _text_columns(self, table: Table, label: int | None) -> list[int]:
        second = [] if self.pair is None else [table.find(self.pair, "data.pair")]
        if self.text is not None:
            return [table.find(self.text, "data.text"), *second]
        for pair in PAIRS if not second else ():
            if set(pair) <= set(table.names):
                return [table.names.index(name) for name in pair]
        taken = (label, *second, *map(table.lookup, self.further))
        free = [at for at in table.without(self.others | LABELS) if at not in taken]
        found = [at for at in table.named(TEXTS) if at in free] or free
        if len(found) != 1:
            raise _unclear(table, "text")
        return [*found, *second]


def from_features(columns: Mapping[Any, Any], features: Mapping[str, Any], source: str) -> Table:
    """The table of a `datasets.Dataset`, with the names that its features give to class labels."""
    table = from_columns(columns, source)
    for name, feature in features.items():
        if names := getattr(getattr(feature, "feature", feature), "names", None):
            table.class_names[table.names.index(column_key(name))] = list(names)
    return table


def _first_named(table: Table, names: Sequence[str | None]) -> int | None:
    return next((table.names.index(name) for name in names if name in table.names), None)


def _unclear(table: Table, key: str) -> ToughenError:
    choices = table.choices(f"data.{key}")
    if key == "label":
        choices += f" To audit without labels, set it to {NO_LABELS}."
    return ToughenError(f"{table.source}: which column holds the {key}s? {choices}")


def _with_header(table: Table, labels: Sequence[str], classes: Collection[str]) -> Table:
    """The table below its first row, if that is a header of unusual names."""
    first, *rest = map(class_name, labels)
    if not rest or first in rest or first in classes or is_number(first):
        return table
    if not (classes or all(map(is_position, rest))):
        if 2 * len(set(rest)) > len(rest):
            return table
        raise ToughenError(
            f"{table.where(0)} could be a header, or the only sample of {first!r}. If it is a "
            "header, set data.label to that name; if not, add the header text,label."
        )
    names = [column_key(column[0].as_py()) for column in table.columns]
    columns = [column[1:] for column in table.columns]
    notes = [*table.notes, f"{table.where(0)} was taken as the header."]
    return Table(table.source, names, columns, table.lines[1:], notes=notes)


def _require_labels(table: Table, column: int, classes: Collection[str]) -> None:
    """A column that is to be ignored mustn't be the second half of texts cut at a comma."""
    cells = [class_name(cell) for cell in table.texts(column)]
    if not all(
        set(parts_of(cell)) <= set(classes) or cell in classes or is_number(cell)
        for cell in cells[len(cells) > 1 :]
    ):
        raise ToughenError(
            f"{table.source} has no header, and its column {column + 1} holds neither classes nor "
            "numbers. Add a header that names the column text, or save one text on each line as "
            ".txt."
        )


def _layout(table: Table, texts: Sequence[int], label: int | None) -> Layout:
    names, width = table.names, len(table.columns)
    if not names or any(not names[at] or names.count(names[at]) > 1 for at in texts):
        return Layout(width)
    others = [name for at, name in enumerate(names) if at not in (*texts, label)]
    return Layout(
        width, [names[at] for at in texts], None if label is None else names[label], others
    )


def _with_all_labels(rows: Sequence[Passage]) -> list[Passage]:
    """One sample for each text, with the labels of all its rows."""
    joined: dict[tuple[tuple[str, ...], Mark], Passage] = {}
    for row in rows:
        first = joined.setdefault((row.texts, row.mark), row)
        parts = JOIN.join(filter(None, (first.label, row.label))).split(JOIN)
        label = JOIN.join(dict.fromkeys(filter(None, parts))) or first.label or row.label
        joined[row.texts, row.mark] = first._replace(label=label)
    return list(joined.values())


def _unread(table: Table, read: Collection[int | None]) -> list[str]:
    """Notes on the columns of prose that were left out."""
    return [
        f"{table.source}: the column {table.title(at)} wasn't read; data.text and data.pair choose "
        "the texts."
        for at in range(len(table.columns))
        if at not in read and _is_prose(table, at)
    ]


def _is_prose(table: Table, column: int) -> bool:
    """Whether most of its cells have three words or more."""
    if not table.is_plain(column):
        return False
    return 2 * sum(cell.count(" ") > 1 for cell in table.texts(column)) > table.rows


def _texts(table: Table, column: int) -> list[str]:
    for row, text in enumerate(texts := table.texts(column)):
        if not text:
            raise ToughenError(f"{table.where(row)} has no text; add it, or remove the row.")
        require_length(text, table.where(row))
    return texts


def _labels(table: Table, column: int, splits: Sequence[str | None]) -> list[str | None]:
    if table.columns[column].type == "float32":  # Stored runs name such classes by all 17 digits.
        table.columns[column] = table.columns[column].cast("float64")
    labels = [class_name(cell) or None for cell in table.texts(column)]
    if names := table.class_names.get(column):
        by_number: dict[str | None, str] = {str(n): name for n, name in enumerate(names)}
        return [by_number.get(label) for label in labels]
    labelled = {split for split, label in zip(splits, labels, strict=True) if label}
    for row, (label, split) in enumerate(zip(labels, splits, strict=True)):
        if label is None and split in labelled:
            raise ToughenError(f"{table.where(row)} needs one label; give it, or remove the row.")
    return labels
