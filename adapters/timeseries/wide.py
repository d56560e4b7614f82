"""Wide tables, with a series in each row: UCR's .tsv and .txt files, CSV and Parquet."""

import re
from dataclasses import asdict
from functools import partial

import numpy as np

from toughen.core import Row, ToughenError

from ..shared.classes import class_name, first_few
from ..shared.files.walking import kind_of
from ..shared.manifest.columns import Roles, roles_in, rows_of
from ..shared.manifest.identifiers import ID_NAMES, identifiers
from ..shared.manifest.keys import NO_LABELS, listed
from ..shared.manifest.reading import Reading
from ..shared.manifest.sources import rank
from ..shared.tables.formats import read_table
from ..shared.tables.header import LABEL_NAMES, Schema, numbers_the_steps
from ..shared.tables.numbers import MISSING, is_number
from ..shared.tables.table import FIX_OR_IGNORE, Table, column_keys
from .channels import channels_of
from .identifiers import check_features, check_independent
from .trained import Header, expected, features_in, require_names, require_width

FIX_OR_WINDOW = f"{FIX_OR_IGNORE} or, if each row is a time step, set data.window"
MOST_GUESSED_CLASSES = 10


def load(file: str, reading: Reading) -> Table:
    if kind_of(file) in (".hea", ".tsf"):
        raise ToughenError(f"{file} is a long recording; set data.window to a sample's steps.")
    names = column_keys(*listed(reading.keys.label)) or LABEL_NAMES
    schema = Schema(
        names, is_number, is_header=partial(numbers_the_steps, label_names=names), wide=True
    )
    table = read_table(reading.root / file, reading.keys.dialect, schema)
    while len(table.columns) > 1 and table.is_plain(-1) and not any(table.texts(-1)):
        table.columns, table.names = table.columns[:-1], table.names[:-1]
    return table


def read_wide(file: str, split: str, reading: Reading, is_alone: bool) -> list[Row]:
    table = load(file, reading)
    rows = series_of(table, file, split, reading, labelled=True)
    if is_alone and reading.purpose == "train":
        check_independent(rows, table, reading)
    return rows


def series_of(table: Table, file: str, split: str, reading: Reading, labelled: bool) -> list[Row]:
    """Each row's content is shaped (channels, steps), with NaN for whatever is missing."""
    ignored = _ignored(table, reading)
    features = features_in(table, reading)
    chosen = features or _chosen(table, ignored, reading)
    taken, stated = {*ignored, *chosen}, column_keys(*listed(reading.keys.label))
    indices = [at for at in table.named(ID_NAMES - stated) if at not in taken]
    candidates = partial(_candidates, table, chosen, bool(features), reading) if labelled else None
    roles = roles_in(table, reading, taken.union(indices), candidates)
    for column in indices:
        table.note(f"column {column + 1} is an index, and was left out.")
    if chosen and roles.free and not reading.keys.channels:
        unused = first_few(list(map(table.title, roles.free)))
        table.note(f"the model doesn't take {unused}, which was left out.")
    channels = _channels(table, chosen or _values(table, roles, reading), bool(features), reading)
    ordered = [column for channel in channels.values() for column in channel]
    values = reading.numbers(table, ordered, FIX_OR_WINDOW)
    rows = rows_of(table, roles, reading, file, split)
    series = values.T.reshape(table.rows, len(channels), -1)
    for at, (row, x) in enumerate(zip(rows, series, strict=True)):
        row.first, row.content, row.line = at + 1, x, table.lines[at] if table.lines else 0
    _remember(table, channels, roles.label, bool(np.isnan(values[-1]).any()), reading)
    return rows


def _ignored(table: Table, reading: Reading) -> set[int | None]:
    """Only the training table must have them. One to predict on may hold the values alone."""
    names, is_bare = listed(reading.keys.ignore), reading.purpose == "predict" and not table.names
    if is_bare and len(table.columns) == expected(reading)["size"]:
        return set()
    if reading.purpose == "train" and not reading.facts:
        return {table.find(name, "data.ignore") for name in names}
    return set(map(table.lookup, names))


def _chosen(table: Table, ignored: set[int | None], reading: Reading) -> list[int]:
    """The columns of values that the training table has, or that `data.channels` names."""
    stated, header = listed(reading.keys.channels), Header.of(expected(reading) | reading.facts)
    free = [] if stated else [at for at in table.without(LABEL_NAMES) if at not in ignored]
    if header and (found := header.columns_in(table, free)):
        return found
    found = [table.find(name, "data.channels") for name in stated]
    if set(found) & set(map(table.lookup, listed(reading.keys.label))):
        raise ToughenError("data.channels names the column of the labels; fix it.")
    return found


def _candidates(
    table: Table, chosen: list[int], features: bool, reading: Reading, free: list[int]
) -> list[int]:
    """Without a name, the labels are at one end: where training had them, or where they look so."""
    if features:
        spare = [at for at in free if at not in identifiers(table, free)]
        return [] if spare[1:] else spare
    is_matched = chosen and not reading.keys.channels
    free = [at for at in free if rank(table.title(at)) is None or table.title(at) == "speaker"]
    if is_matched or not free or (not chosen and _are_values(table, free, reading)):
        return []
    if reading.purpose == "predict":
        return _ignored_labels(table, free, reading)
    end = reading.facts.get("label_column")
    return _ends(table, free, reading) if end is None else [free[end]]


def _ignored_labels(table: Table, free: list[int], reading: Reading) -> list[int]:
    """A table to predict on may have labels where the training table had them."""
    told = expected(reading)
    column = free[told["label_column"] or 0]
    is_known = all(c in reading.order or c.lower() in MISSING for c in _cells(table, column))
    return [column] if is_known or (told["fixed"] and len(free) == told["size"] + 1) else []


def _are_values(table: Table, free: list[int], reading: Reading) -> bool:
    """Whether a table that needs no labels has none, by the model's size or by its ends."""
    if reading.needs_labels:
        return False
    size = expected(reading)["size"]
    fits = size in (len(free), len(free) - len(identifiers(table, free)))
    if reading.purpose == "predict":
        lacks_label = table.names and reading.keys.label and len(free) != (size or 0) + 1
        return bool(lacks_label or (fits and expected(reading)["fixed"]))
    return fits or all(any(map(_is_fraction, _cells(table, at))) for at in (free[0], free[-1]))


def _ends(table: Table, free: list[int], reading: Reading) -> list[int]:
    ends = {column: _cells(table, column) for column in (free[0], free[-1])}
    whole = [c for c, labels in ends.items() if not any(map(_is_fraction, labels))]
    repeating = [c for c in whole if _repeats(ends[c], table.rows)]
    likely = [c for c in repeating if not any(map(is_number, ends[c]))] or repeating
    if question := _doubt(table, free, whole, likely, reading):
        reading.ask(f"{table.source}: {question}")
        return free[-1:]
    column = (likely or whole)[0]
    if column or table.names or not reading.needs_labels:
        hint = "" if reading.needs_labels else f"; data.label={NO_LABELS} says that none holds any"
        table.note(f"the labels were taken from column {column + 1}{hint}.")
    return [column]


def _repeats(labels: set[str], rows: int) -> bool:
    return len(labels) < rows and MISSING.isdisjoint(map(str.lower, labels))


def _doubt(
    table: Table, free: list[int], whole: list[int], likely: list[int], reading: Reading
) -> str | None:
    """UCR's own files have their labels first. Other tables follow no rule."""
    if reading.kind == "numbers":
        return f"which column holds the targets? {table.choices('data.label')}"
    if likely[1:] and (table.names or kind_of(table.source) not in (".tsv", ".txt")):
        remedy = "set data.label=1 or data.label=-1"
        return f"the first column and the last could both hold the labels; {remedy}."
    if not whole:
        return (
            "neither the first column nor the last holds class labels; set data.label to the name "
            "or number of the column that does, or that holds numeric targets. If each row is a "
            "time step, set data.window."
        )
    # Features come in any order, and a count such as an age often comes first.
    column = (likely or whole)[0]
    is_featured = not all(re.search(r"\d", table.title(at)) for at in free if at != column)
    is_unlikely = column == free[0] or len(_cells(table, column)) > MOST_GUESSED_CLASSES
    if is_featured and is_unlikely and all(map(is_number, _cells(table, column))):
        return f"which column holds the labels? {table.choices('data.label')}"
    return None


def _values(table: Table, roles: Roles, reading: Reading) -> list[int]:
    """The columns without a role, less words and identifiers, unless a model takes just so many."""
    columns = roles.free
    if len(columns) != expected(reading)["size"]:
        reasons = {at: "has no numbers" for at in columns if table.names and table.holds_words(at)}
        reasons |= dict.fromkeys(identifiers(table, columns), "names a row or its source")
        for column, reason in reasons.items():
            table.note(f"the column {table.title(column)} {reason}, and was left out.")
        columns = [column for column in columns if column not in reasons]
    numbered = (all(map(is_number, _cells(table, at))) for at in roles.label if table.is_plain(at))
    if len(columns) < (1 if any(numbered) else 2):
        raise ToughenError(
            f"{table.source} has too few columns for a label and a series in each row; check "
            "data.ignore. If each row is a time step, set data.window."
        )
    if reading.purpose == "train" and not reading.facts:
        check_features(table, columns, reading)
    return columns


def _channels(
    table: Table, columns: list[int], features: bool, reading: Reading
) -> dict[str, list[int]]:
    """An estimator's features are each a channel with a scale of its own, unless numbered."""
    names = {column: table.names[column] for column in columns if table.names}
    if features:
        are_steps = 2 * len({re.sub(r"\d+", "", name) for name in names.values()}) <= len(names)
        return {"": columns} if are_steps else {name: [column] for column, name in names.items()}
    if not names and (header := Header.of(expected(reading) | reading.facts)):
        require_width(table.source, len(columns), header.values)
    return channels_of(names, reading.root / table.source) if names else {"": columns}


def _remember(
    table: Table, channels: dict[str, list[int]], label: list[int], ragged: bool, reading: Reading
) -> None:
    """Leave the facts by which later files are read alike."""
    columns = [column for channel in channels.values() for column in channel]
    titles = list(map(table.names.__getitem__, columns)) if table.names else []
    names = list(channels) if len(channels) > 1 else titles if "" in channels else []
    facts, end = reading.facts, next((0 if at < columns[0] else -1 for at in label), None)
    require_names(table.source, names, facts.get("names") or (reading.trained or {}).get("names"))
    facts.setdefault("names", names or None)
    facts.setdefault("label_column", end)
    if 0 < len(set(titles)) == len(titles):
        header = Header(titles, table.names[label[0]] if label else None, ragged)
        facts.setdefault("header", asdict(header))
    if len(channels) > 1 and len(columns) > len(channels):
        table.note(f"the channels are {', '.join(channels)}.")
    reading.used(table)


def _cells(table: Table, column: int) -> set[str]:
    return set(map(class_name, table.categories(column).categories))


def _is_fraction(label: str) -> bool:
    return is_number(label) and not label.lstrip("-+").isdecimal()
