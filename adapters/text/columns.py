"""Finds the texts and the labels among a table's columns."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from toughen.core import ToughenError

from ..classes import LABEL_NAMES, class_name
from ..parts import SPLIT_NAMES, part_of
from ..text_files import column_key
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


@dataclass
class Passages:
    """What a table holds. `order` is that of the classes, if the table itself numbers them."""

    rows: list[Passage]
    order: list[str] | None = None
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Columns:
    """The columns that the user has chosen, each by its name or by its number from 1."""

    text: str | None = None
    pair: str | None = None
    label: str | None = None

    @property
    def names(self) -> set[str]:
        """Every name that marks a row as the header."""
        chosen = {column_key(name) for name in (self.text, self.pair, self.label) if name}
        known = TEXTS | LABELS | {name for pair in PAIRS for name in pair}
        return known | {name for name in chosen if not _is_position(name)}

    def read(self, table: Table, classes: Collection[str] = (), labelled: bool = True) -> Passages:
        """The table's samples. `classes` help to tell a header that has no usual name.

        Args:
            labelled: Whether labels are wanted. A label is None where the table has none at all.
        """
        label = self._label_column(table, labelled)
        if table.names is None and label is not None:
            table = _with_header(table, table.columns[label], classes)
        texts = [_texts(table, column) for column in self._text_columns(table, label)]
        blank = [None] * len(texts[0])
        named = dict(zip(table.names or (), table.columns, strict=False))
        groups = [_cell(value) or None for value in named.get("group", blank)]
        split = next((named[name] for name in SPLIT_NAMES if name in named), None)
        parts = blank if split is None or not labelled else _parts(table, split)
        labels = blank if label is None or not labelled else _labels(table, label, parts)
        rows = zip(zip(*texts, strict=True), labels, groups, parts, strict=True)
        order = None if label is None else table.label_names.get(label)
        return Passages([Passage(*row) for row in rows], order, table.notes)

    def labels(self, table: Table) -> Passages:
        """As `read`, for a table that may hold no text."""
        if (label := self._label_column(table, True)) is None:
            raise ToughenError(f"{table.source} has no labels; give it a column named label.")
        labels = _labels(table, label, [None] * len(table.columns[0]))
        return Passages([Passage((), name) for name in labels], table.label_names.get(label))

    def has_text(self, table: Table) -> bool:
        return bool((self.names - LABELS) & set(table.names or ()))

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
    return bool(re.fullmatch(r"-?\d+", name))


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
    columns = [column[1:] for column in table.columns]
    return replace(table, columns=list(columns), lines=table.lines[1:], notes=[*table.notes, note])


def _cell(value: Any) -> str:
    return "" if value is None or value != value else str(value).strip()


def _texts(table: Table, column: int) -> list[str]:
    texts = []
    for row, value in enumerate(table.columns[column]):
        if isinstance(value, list | dict | bytes) or not (text := _cell(value)):
            raise ToughenError(f"{table.where(row)} has no text; add it, or remove the row.")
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
