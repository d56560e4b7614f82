"""Finds the texts among a table's columns. Later tables follow the training table's names."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from toughen.core import Row, ToughenError

from ..shared.classes import class_name, first_few
from ..shared.limits import require_length
from ..shared.manifest.columns import role_names, roles_in, rows_of
from ..shared.manifest.keys import listed
from ..shared.manifest.reading import Reading
from ..shared.tables.formats import read_table
from ..shared.tables.header import INDEX_NAMES, LABEL_NAMES, Schema
from ..shared.tables.numbers import is_number
from ..shared.tables.table import Table, column_key, column_keys, is_position
from ..shared.targets.kinds import MEANINGS, parts_of
from ..shared.targets.values import have_a_row_each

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
TEXT_NAMES = TEXTS.union(*PAIRS)
LABELS = {*LABEL_NAMES, "sentiment", "polarity", "intent", "topic", "gold_label", "is_duplicate"}
INDICES = {*INDEX_NAMES, "idx"}
PEEKED_ROWS, FEWEST_TEXTS = 20_000, 20
CODE = re.compile(r"\S*\d\S*|")


def earlier(reading: Reading) -> Mapping[str, Any]:
    """The training table's `width`, and the names of its `texts`, its `label` and its `others`."""
    return reading.facts.get("layout") or {}


def header_names(reading: Reading) -> set[str]:
    known = [*earlier(reading).get("texts", ()), *earlier(reading).get("others", ())]
    chosen = column_keys(reading.keys.text, reading.keys.pair, *known)
    return TEXT_NAMES | LABELS | chosen | (role_names(reading) - {"set", "group"})


def load(file: str, reading: Reading) -> Table:
    return read_table(reading.root / file, reading.keys.dialect, Schema(header_names(reading)))


def rows_in(table: Table, reading: Reading, file: str, split: str) -> list[Row]:
    """Each row's content is its text, or its pair of texts."""
    if earlier(reading).get("width", len(table.columns)) != len(table.columns):
        # A number names a column of the training table, and means nothing in another shape.
        stated = {key: listed(getattr(reading.keys, key)) for key in ("text", "pair", "label")}
        numbered = [key for key, names in stated.items() if any(map(is_position, names))]
        reading = replace(reading, keys=reading.keys.without(numbered))
    chosen, by_place = _chosen(table, reading), []
    if not table.names:
        by_place = _by_place(table, chosen, reading)
        table = _with_header(table, by_place, reading)
    taken = [*chosen, *table.named(INDICES - column_keys(*listed(reading.keys.label)))]
    topics, candidates = _topics(table, reading), partial(_candidates, table, chosen, by_place)
    roles = roles_in(table, reading, taken + topics, partial(candidates, reading))
    wordy = _text_columns(table, chosen, sorted(roles.free + topics), reading)
    rows = rows_of(table, roles, reading, file, split)
    for at, texts in enumerate(zip(*map(partial(_texts, table), wordy), strict=True)):
        line = table.lines[at] if table.lines else 0
        rows[at].first, rows[at].content, rows[at].line = line or at + 1, texts, line
    _remember(table, wordy, roles.label, reading)
    _check_repeats(rows[:PEEKED_ROWS], table, reading)
    return rows


def _check_repeats(rows: list[Row], table: Table, reading: Reading) -> None:
    is_open = reading.kind is None and reading.purpose == "train"
    is_varied = len({row.content for row in rows}) > FEWEST_TEXTS
    if is_open and is_varied and have_a_row_each(rows, lambda row: row.content):
        reading.ask(
            f"{table.source}: many texts recur with another label. Set {MEANINGS['sets']}, with a "
            "row for each. If each row is a sample, set task=classification or task=regression."
        )


def _topics(table: Table, reading: Reading) -> list[int]:
    """A column `subject` with words is that of an email, and names no person."""
    stated = column_keys(*listed(reading.keys.label), *listed(reading.keys.group))
    named = table.named({"subject"} - stated)
    return [at for at in named if not all(map(CODE.fullmatch, table.texts(at)))]


def _chosen(table: Table, reading: Reading) -> list[int]:
    """The columns of texts that the training table or the keys name."""
    trained, keys = earlier(reading).get("texts"), reading.keys
    if trained and set(trained) <= set(table.names):
        return [table.names.index(name) for name in trained]
    if trained and table.names:
        return []
    return [table.find(getattr(keys, k), f"data.{k}") for k in ("text", "pair") if getattr(keys, k)]


def _by_place(table: Table, chosen: list[int], reading: Reading) -> list[int]:
    """Without a header, the labels are those that a key names, or the shorter of two columns."""
    free = [at for at in range(len(table.columns)) if at not in chosen]
    if stated := listed(reading.keys.label):
        return [at for at in map(table.lookup, stated) if at is not None][:1]
    if len(table.columns) < 2 or not free:
        table.notes.append(f"{table.where(0)} has no known name, so it was read as a sample.")
        return []
    if len(free) > 2 and reading.purpose != "predict":
        return free
    column = min(reversed(free), key=lambda at: sum(map(len, set(table.texts(at)))))
    if reading.purpose == "predict":
        _require_labels(table, column, reading.order)
    return [column]


def _candidates(
    table: Table, chosen: list[int], by_place: list[int], reading: Reading, free: list[int]
) -> list[int]:
    named = [at for at in table.named(LABELS) if at in free]
    if named or by_place or earlier(reading).get("texts") or reading.purpose == "predict":
        return named or [at for at in by_place if at in free]
    return [at for at in free if table.title(at) not in TEXT_NAMES and len(free + chosen) > 1]


def _text_columns(table: Table, chosen: list[int], free: list[int], reading: Reading) -> list[int]:
    keys, trained = reading.keys, earlier(reading).get("texts")
    if chosen and (trained or keys.text):
        return chosen
    free = [at for at in free if table.title(at) not in LABELS]
    pair = [] if chosen else _pair(table)
    found = pair or [at for at in table.named(TEXTS) if at in free] or free
    if trained and table.names:
        _require_stand_ins(table, found, free, reading)
    elif len(found) != 1 and not pair:
        reading.ask(f"{table.source}: which column holds the texts? {table.choices('data.text')}")
        found = [*found, 0][:1]
    return found + chosen


def _pair(table: Table) -> list[int]:
    names = next((pair for pair in PAIRS if set(pair) <= set(table.names)), ())
    return list(map(table.names.index, names))


def _require_stand_ins(table: Table, found: list[int], free: list[int], reading: Reading) -> None:
    """Usual names may stand in for the training table's, if no other new column holds prose."""
    lacking = ", ".join(name for name in earlier(reading)["texts"] if name not in table.names)
    names, others = tuple(table.names[at] for at in found), set(earlier(reading)["others"])
    usual = names in PAIRS or (len(names) == 1 and names[0] in TEXTS)
    rivals = (at for at in free if at not in found and table.names[at] not in others)
    if not usual or others & set(names) or any(_is_prose(table, at) for at in rivals):
        raise ToughenError(
            f"{table.source} has no column {lacking}, which the model reads; add it, or rename "
            f"one of {first_few(list(filter(None, table.names)))}."
        )
    table.note(f"it has no column {lacking}, so {' and '.join(names)} is read instead.")


def _with_header(table: Table, label: list[int], reading: Reading) -> Table:
    """The table below its first row, if that is a header of unusual names."""
    if len(label) != 1 or reading.keys.header is not None:
        return table
    first, *rest = map(class_name, table.texts(label[0]))
    classes = reading.order or reading.memo.setdefault("classes", rest and {first, *rest})
    is_first = not (reading.order or earlier(reading))
    if not rest or first in rest or is_number(first) or (first in classes and not is_first):
        return table
    if is_first and not all(map(is_position, rest)):
        if 2 * len(set(rest)) <= len(rest):
            reading.ask(
                f"{table.where(0)} could be a header, or the only sample of {first!r}. Set "
                f"data.header={table.lines[0]} if it is one, or data.header=0 if not."
            )
        return table
    table.notes.append(f"{table.where(0)} was taken as the header.")
    names = [column_key(column[0].as_py()) for column in table.columns]
    columns, dialect = [cells[1:] for cells in table.columns], replace(table.dialect, header=None)
    return replace(table, names=names, columns=columns, lines=table.lines[1:], dialect=dialect)


def _require_labels(table: Table, column: int, classes: Collection[str]) -> None:
    """A column that is to be ignored mustn't be the second half of texts cut at a comma."""
    cells = [class_name(cell) for cell in table.texts(column)]
    others = (cell for cell in cells[1:] or cells if cell not in classes and not is_number(cell))
    if not all(set(parts_of(cell)) <= set(classes) for cell in others):
        raise ToughenError(
            f"{table.source} has no header, and its column {column + 1} holds neither classes nor "
            "numbers. Add a header that names the column text, or save one text on each line as "
            ".txt."
        )


def _remember(table: Table, texts: Sequence[int], label: list[int], reading: Reading) -> None:
    names, keys = table.names, reading.keys
    found = {"width": len(table.columns), "texts": [], "label": None, "others": []}
    if names and all(names[at] and names.count(names[at]) == 1 for at in texts):
        found |= {"texts": [names[at] for at in texts], "label": names[label[0]] if label else None}
        found["others"] = [name for at, name in enumerate(names) if at not in (*texts, *label)]
    reading.facts.setdefault("layout", found | {"keys": stated_columns(keys)})
    for at in range(len(table.columns)):
        if at not in (*texts, *label) and _is_prose(table, at):
            table.note(f"the column {table.title(at)} wasn't read; see data.text and data.pair.")
    reading.used(table)


def stated_columns(keys: Any) -> list[str | None]:
    return [keys.text, keys.pair, next(iter(listed(keys.label)), None)]


def _is_prose(table: Table, column: int) -> bool:
    """Whether most of its cells have three words or more."""
    if not table.is_plain(column):
        return False
    return 2 * sum(cell.count(" ") > 1 for cell in table.texts(column)) > table.rows


def _texts(table: Table, column: int) -> list[str]:
    texts = table.texts(column)
    if "" in texts:
        raise ToughenError(
            f"{table.where(texts.index(''))} has no text; add it, or remove the row."
        )
    longest = max(texts, key=len)
    require_length(longest, table.where(texts.index(longest)))
    return texts
