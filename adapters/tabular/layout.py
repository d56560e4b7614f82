"""One table, or one for each split, with a sample in each row."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas

from toughen.core import Row, TableInputs, TableSchema, ToughenError

from ..shared.classes import first_few
from ..shared.layouts.split_tables import note_unread, split_files
from ..shared.manifest.columns import role_names, rows_of
from ..shared.manifest.reading import Layout, Reading
from ..shared.tables.formats import read_table
from ..shared.tables.header import Schema, numbers_the_steps
from ..shared.tables.numbers import BOOLEANS, MISSING, is_number
from ..shared.tables.table import Table, column_key, column_keys
from .overrides import overrides_of
from .roles import columns_in, is_worded

LIBSVM = re.compile(r"[-+\d.]+( +\d+:[-+\d.e]+){2,}( +(None|))*")
FIX_THE_CELL = "Fix the cell, or make its column a category in data.columns"


def fits(reading: Reading) -> str | None:
    return next((f"{own[0]} has the rows" for own in split_files(reading).values()), None)


def rows(reading: Reading) -> list[Row]:
    """Each row's content is a vector, with NaN in its gaps. The schema goes into the facts."""
    taken, found, frames = _expected(reading), list[Row](), []
    for split, files in split_files(reading).items():
        for file in files:
            table = _load(file, reading, taken.names)
            roles, features = columns_in(table, reading, taken.names, taken.width)
            frames.append((table, features))
            own = rows_of(table, roles, reading, file, split)
            for at, row in enumerate(own):
                row.first, row.line = at + 1, table.lines[at] if table.lines else 0
            found += own
            taken = taken._replace(
                names=taken.names or _titles(table, features), width=len(features)
            )
    note_unread(reading)
    frame = _frame(frames, taken, reading)
    schema = taken.schema or _schema(frame, taken, reading)
    x, mask = schema.encode(frame, lenient=taken.is_lenient)
    values = x.numpy() if mask is None else np.where(mask.numpy(), x.numpy(), np.nan)
    if unknown := int(np.isnan(values).sum() - frame.isna().to_numpy().sum()):
        reading.note(f"{unknown:,} cells hold a category that the model lacks, and count as gaps.")
    if mask is not None and reading.trained and not reading.trained.get("has_gaps", True):
        reading.note("These rows have gaps, and those that the run was made from had none.")
    for row, content in zip(found, values, strict=True):
        row.content = content
    for table, _ in frames:
        reading.used(table)
    reading.facts |= {
        "schema": schema.as_json(),
        "has_header": bool(taken.names),
        "has_gaps": mask is not None,
    }
    return found


def _expected(reading: Reading) -> TableInputs:
    """What a run has stored with its model, or else what the model itself declares."""
    taken = reading.declared()
    if not (reading.trained and "schema" in reading.trained):
        return taken
    schema = TableSchema.from_json(reading.trained["schema"])
    return taken.with_schema(schema, reading.trained["has_header"])


def _load(file: str, reading: Reading, names: list[str] | None) -> Table:
    marks = role_names(reading) | column_keys(*(names or ()))
    schema = Schema(marks, is_number, is_header=partial(numbers_the_steps, label_names=marks))
    table = read_table(reading.root / file, reading.keys.dialect, schema)
    if table.rows and LIBSVM.fullmatch(
        " ".join(str(column[0]) for column in table.columns).strip()
    ):
        raise ToughenError(
            f"{table.source} is in the LIBSVM format, which doesn't say whether a value that it "
            "leaves out is 0 or a gap. Save the rows as CSV, with gaps as empty cells."
        )
    while len(table.columns) > 1 and _is_blank(table):
        table.columns, table.names = table.columns[:-1], table.names[:-1]
    return table


def _is_blank(table: Table) -> bool:
    """Whether its last column has neither a name nor a cell, as a trailing separator leaves."""
    return not any(table.names[-1:]) and table.is_plain(-1) and not any(table.texts(-1))


def _titles(table: Table, columns: Sequence[int]) -> list[str] | None:
    return [table.as_written(at) for at in columns] if table.names else None


def _frame(
    parts: Sequence[tuple[Table, list[int]]], taken: TableInputs, reading: Reading
) -> pandas.DataFrame:
    """All tables end to end. A column holds words if most of its cells do, or the model says so."""
    table, features = parts[0]
    names = taken.names or [f"column_{at + 1}" for at in features]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ToughenError(f"{table.source} has two columns named {twice}; rename one.")
    given = overrides_of(reading.keys.columns, reading.keys.dialect).columns
    stated = {column_key(name) for name, keys in given.items() if _is_category(keys)}
    words = [
        _holds_words(
            parts, at, names[at], taken.categories.get(at), column_key(names[at]) in stated
        )
        for at in range(len(names))
    ]
    frames = [_cells(*part, words, taken.categories, reading) for part in parts]
    return pandas.concat(frames, ignore_index=True).set_axis(names, axis=1)


def _is_category(keys: Any) -> bool:
    keys = {"type": keys} if isinstance(keys, str) else keys
    return "categories" in keys or keys.get("type") in ("category", "cat")


def _holds_words(
    parts: Sequence[tuple[Table, list[int]]],
    at: int,
    name: str,
    known: Sequence[Any] | None,
    stated: bool,
) -> bool:
    if known and any(isinstance(value, str) for value in known):
        return True
    found = any(
        table.holds_text(features[at], 0) if stated else is_worded(table, features[at])
        for table, features in parts
    )
    if found and known:
        raise ToughenError(
            f"The column {name} holds words, but the model knows only the codes "
            f"{first_few(list(map(str, known)))} for it; give the column as it was in training."
        )
    return found


def _cells(
    table: Table,
    features: list[int],
    words: list[bool],
    known: Mapping[int, Sequence[Any]],
    reading: Reading,
) -> pandas.DataFrame:
    numeric = [column for column, is_words in zip(features, words, strict=True) if not is_words]
    numbers = dict(zip(numeric, reading.numbers(table, numeric, FIX_THE_CELL), strict=True))
    found: dict[int, Any] = {}
    for at, column in enumerate(features):
        if words[at]:
            # What a model was fitted to as a category stays one, though it looks like a gap.
            gaps = MISSING - {str(value).strip().lower() for value in known.get(at, ())}
            cells = table.mapped(column, lambda c, gaps=gaps: None if c.lower() in gaps else c)  # type: ignore[misc, arg-type]
            found[at] = pandas.Series(cells, dtype=object)
            continue
        values = numbers[column]
        is_whole = (np.abs(values) < 2**53).all() and not (values % 1).any()
        is_flag = is_whole and str(table.columns[column][0]).lower() in BOOLEANS
        found[at] = values.astype(bool if is_flag else np.int64) if is_whole else values
    return pandas.DataFrame(found)


def _schema(frame: pandas.DataFrame, taken: TableInputs, reading: Reading) -> TableSchema:
    schema = TableSchema.of(frame).with_known(taken.categories, frame)
    given = overrides_of(reading.keys.columns, reading.keys.dialect)
    return schema.overruled(given.for_schema(schema), frame)


LAYOUT = Layout("table", fits, rows)
