"""Finds the texts and the labels among a table's columns."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import pandas

from toughen.core import ToughenError

from ..shared.classes import LABEL_NAMES, class_name
from ..shared.limits import require_length
from ..shared.splits import SPLIT_NAMES, part_of
from ..shared.tables.delimited import column_key
from .tables import Table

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
LABELS = {*LABEL_NAMES, "sentiment", "polarity", "intent", "topic", "gold_label", "is_duplicate"}
OTHERS = {"", "id", "idx", "index", "unnamed:_0", "group", *SPLIT_NAMES}


class Passage(NamedTuple):
    """One sample. Those with one `group` stay on one side of any split made here."""

    texts: tuple[str, ...]
    label: str | None = None
    group: str | None = None
    part: str | None = None


@dataclass(frozen=True)
class Layout:
    """A table's number of columns and, if it has a header, the names of those that were read."""

    width: int
    texts: Sequence[str] = ()
    label: str | None = None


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
    """

    text: str | None = None
    pair: str | None = None
    label: str | None = None
    trained: Layout | None = None

    @property
    def names(self) -> set[str]:
        """Every name that marks a row as the header."""
        earlier = (*self.trained.texts, self.trained.label) if self.trained else ()
        chosen = {column_key(n) for n in (self.text, self.pair, self.label, *earlier) if n}
        known = TEXTS | LABELS | {name for pair in PAIRS for name in pair}
        return known | {name for name in chosen if not _is_position(name)}

    def read(self, table: Table, classes: Collection[str] = (), labelled: bool = True) -> Passages:
        """The table's samples. `classes` help to tell a header that has no usual name.

        Args:
            labelled: Whether labels are wanted. A label is None where the table has none at all.
        """
        table, wordy, label = self._located(table, classes, labelled)
        texts = [_texts(table, column) for column in wordy]
        blank = [None] * len(texts[0])
        named = dict(zip(table.names or (), table.columns, strict=False))
        groups = [_cell(value) or None for value in named.get("group", blank)]
        split = next((named[name] for name in SPLIT_NAMES if name in named), None)
        parts = blank if split is None or not labelled else _parts(table, split)
        labels = blank if label is None or not labelled else _labels(table, label, parts)
        rows = zip(zip(*texts, strict=True), labels, groups, parts, strict=True)
        order = None if label is None else table.label_names.get(label)
        notes = table.notes + _unread(table, {*wordy, label})
        return Passages([Passage(*row) for row in rows], order, notes, _layout(table, wordy, label))

    def labels(self, table: Table) -> Passages:
        """As `read`, for a table that may hold no text."""
        if (label := self._label_column(table, True)) is None:
            raise ToughenError(f"{table.source} has no labels; give it a column named label.")
        labels = _labels(table, label, [None] * len(table.columns[0]))
        return Passages([Passage((), name) for name in labels], table.label_names.get(label))

    def has_text(self, table: Table) -> bool:
        return bool((self.names - LABELS) & set(table.names or ()))

    def _located(
        self, table: Table, classes: Collection[str], labelled: bool
    ) -> tuple[Table, list[int], int | None]:
        """The table below its header, the columns of its texts, and that of its labels."""
        trained, names, chosen = self.trained, table.names or [], self
        if trained and trained.texts and set(trained.texts) <= set(names):
            found = [
                names.index(name) for name in (trained.label, *sorted(LABELS)) if name in names
            ]
            return table, [names.index(name) for name in trained.texts], next(iter(found), None)
        if trained and trained.width != len(table.columns):
            # A number names a column of the training table, and means nothing in another shape.
            keys = (self.text, self.pair, self.label)
            text, pair, label = (None if key and _is_position(key) else key for key in keys)
            chosen = replace(self, text=text, pair=pair, label=label)
        at = chosen._label_column(table, labelled)
        if table.names is None and at is not None:
            if not labelled and chosen.label is None:
                _require_labels(table, at, classes)
            wordy = chosen._text_columns(table, at)
            return _with_header(table, table.columns[at], classes), wordy, at
        if table.names is None:
            table.notes.append(f"{table.where(0)} has no known name, so it was read as a sample.")
        return table, chosen._text_columns(table, at), at

    def _label_column(self, table: Table, required: bool) -> int | None:
        if self.label is not None:
            return _column(table, self.label, "label") if required else _find(table, self.label)
        chosen = {_find(table, name) for name in (self.text, self.pair) if name}
        free = [at for at in _unnamed(table, OTHERS) if at not in chosen]
        for names in ({"label"}, {"labels"}, LABELS) if table.names else ():
            found = [at for at in free if table.names and table.names[at] in names]
            if len(found) == 1:
                return found[0]
            if found and required:
                raise _unclear(table, "label")
        rest = [at for at in free if at in _unnamed(table, self.names)]
        if not rest or len(free) + len(chosen) < 2 or (table.names and not required):
            return None
        if len(rest) > 1 and (table.names or len(free) > 2) and required:
            raise _unclear(table, "label")
        return min(reversed(rest), key=lambda at: _wordiness(table.columns[at]))

    def _text_columns(self, table: Table, label: int | None) -> list[int]:
        names = table.names or []
        second = [] if self.pair is None else [_column(table, self.pair, "pair")]
        if self.text is not None:
            return [_column(table, self.text, "text"), *second]
        for pair in PAIRS if not second else ():
            if set(pair) <= set(names):
                return [names.index(name) for name in pair]
        free = [at for at in _unnamed(table, OTHERS | LABELS) if at not in (label, *second)]
        found = [at for at in free if names and names[at] in TEXTS] or free
        if len(found) != 1:
            raise _unclear(table, "text")
        return [*found, *second]


def _unnamed(table: Table, names: Collection[str]) -> list[int]:
    """The columns that have none of these names."""
    columns = range(len(table.columns))
    return [at for at in columns if not table.names or table.names[at] not in names]


def _is_position(name: str) -> bool:
    return bool(re.fullmatch(r"-?\d{1,9}", name))


def _find(table: Table, name: str) -> int | None:
    width = len(table.columns)
    if _is_position(name):
        return (int(name) - (int(name) > 0)) % width if 0 < abs(int(name)) <= width else None
    key = column_key(name)
    return table.names.index(key) if table.names and key in table.names else None


def _column(table: Table, name: str, key: str) -> int:
    if (found := _find(table, name)) is None:
        raise ToughenError(f"{table.source} has no column {name}. {_choices(table, key)}")
    return found


def _unclear(table: Table, key: str) -> ToughenError:
    return ToughenError(f"{table.source}: which column holds the {key}s? {_choices(table, key)}")


def _choices(table: Table, key: str) -> str:
    names = f"one of {', '.join(filter(None, table.names[:12]))}" if table.names else "its name"
    return f"Set data.{key} to {names}, or to a number from 1 to {len(table.columns)}."


def _wordiness(column: Sequence[Any]) -> float:
    return sum(map(len, {_cell(value) for value in column}))


def _with_header(table: Table, labels: Sequence[str], classes: Collection[str]) -> Table:
    """The table below its first row, if that is a header of unusual names."""
    first, *rest = map(class_name, labels)
    if not rest or first in rest or first in classes or _is_position(first):
        return table
    if not (classes or all(map(_is_position, rest))):
        if 2 * len(set(rest)) > len(rest):
            return table
        raise ToughenError(
            f"{table.where(0)} could be a header, or the only sample of {first!r}. If it is a "
            "header, set data.label to that name; if not, add the header text,label."
        )
    assert table.lines is not None
    note = f"{table.where(0)} was taken as the header."
    names = [column_key(column[0]) for column in table.columns]
    columns: list[Sequence[Any]] = [column[1:] for column in table.columns]
    return Table(table.source, names, columns, table.lines[1:], notes=[*table.notes, note])


def _require_labels(table: Table, column: int, classes: Collection[str]) -> None:
    """A column that is to be ignored mustn't be the second half of texts cut at a comma."""
    cells = [class_name(_cell(value)) for value in table.columns[column]]
    if not all(cell in classes or _is_position(cell) for cell in cells[len(cells) > 1 :]):
        raise ToughenError(
            f"{table.source} has no header, and its column {column + 1} holds neither classes nor "
            "numbers. Add a header that names the column text, or save one text on each line as "
            ".txt."
        )


def _layout(table: Table, texts: Sequence[int], label: int | None) -> Layout:
    names, width = table.names or [], len(table.columns)
    if not names or any(not names[at] or names.count(names[at]) > 1 for at in texts):
        return Layout(width)
    return Layout(width, [names[at] for at in texts], None if label is None else names[label])


def _unread(table: Table, read: Collection[int | None]) -> list[str]:
    """Notes on the columns of prose that were left out."""
    return [
        f"{table.source}: the column {table.names[at] if table.names else at + 1} wasn't read; "
        "data.text and data.pair choose the texts."
        for at, column in enumerate(table.columns)
        if at not in read
        and 2 * sum(isinstance(v, str) and v.count(" ") > 1 for v in column) > len(column)
    ]


def _cell(value: Any) -> str:
    return "" if pandas.isna(value) is True else str(value).strip()


def _texts(table: Table, column: int) -> list[str]:
    texts = []
    for row, value in enumerate(table.columns[column]):
        if isinstance(value, list | dict | bytes) or not (text := _cell(value)):
            raise ToughenError(f"{table.where(row)} has no text; add it, or remove the row.")
        require_length(text, table.where(row))
        # JSON can hold half of an emoji, which no tokenizer takes.
        texts.append(text.encode("utf-8", "replace").decode())
    return texts


def _parts(table: Table, column: Sequence[Any]) -> list[str | None]:
    parts = [part_of(_cell(value)) for value in column]
    if None in parts:
        row = parts.index(None)
        raise ToughenError(
            f"{table.where(row)}: the split is {column[row]!r}; write train, validation or test."
        )
    return parts


def _labels(table: Table, column: int, parts: Sequence[str | None]) -> list[str | None]:
    values = table.columns[column]
    if names := table.label_names.get(column):
        return [None if value is None or value < 0 else names[value] for value in values]
    labels = [class_name(_cell(value)) or None for value in values]
    labelled = {part for part, label in zip(parts, labels, strict=True) if label}
    for row, (value, label, part) in enumerate(zip(values, labels, parts, strict=True)):
        if isinstance(value, list | dict) or (label is None and part in labelled):
            raise ToughenError(f"{table.where(row)} needs one label; give it, or remove the row.")
    return list(labels)
