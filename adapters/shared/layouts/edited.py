"""A manifest that `toughen check --manifest` wrote, and that a user may have edited since."""

import json
import re
from dataclasses import fields
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from toughen.core import Manifest, Row, ToughenError

from ..classes import class_name
from ..files.walking import MANIFEST, is_manifest
from ..manifest.columns import fold_name
from ..manifest.reading import Kind, Reading
from ..splits import split_of
from ..tables.formats import read_table
from ..tables.header import Schema
from ..tables.table import Dialect, Table

NAME = "manifest"
WITHOUT_KEYS = frozenset({"source", "target", "split", "fold", "group"})
SPLITS = "train, validation, test or unused"
WRITE_AGAIN = "Write it again with `toughen check --manifest`."


def read(reading: Reading) -> Manifest | None:
    """With its targets as they are written. None if the data is no manifest."""
    path = reading.path
    has_columns = (is_manifest(path.parent, path.name, own) for own in (MANIFEST, WITHOUT_KEYS))
    if reading.keys.layout not in (None, NAME) or not any(has_columns):
        return None
    table = _table(path)
    keys = _keys(table)
    if lost := [name for name in ("keys", *keys.get("places", ())) if name not in table.names]:
        raise ToughenError(f"{path} is a manifest without its column {lost[0]}. {WRITE_AGAIN}")
    rows, reading.order = _rows(table), keys.get("classes", [])
    _require_one_side(rows, table)
    kind, layout = reading.kind or keys.get("targets", "classes"), keys.get("layout", "")
    names = _targets(table, rows, kind)
    if reading.needs_labels and not names:
        raise ToughenError(f"{path} has no column target. {WRITE_AGAIN}")
    return Manifest(rows, layout, kind, names, _checked(keys, reading))


def _table(path: Path) -> Table:
    """It is always UTF-8, since `data.encoding` is that of its sources."""
    try:
        return read_table(path, Dialect(), Schema(MANIFEST))
    except ToughenError as error:
        if isinstance(error.__cause__, UnicodeError):
            raise ToughenError(f"{path} isn't UTF-8 text; save it as CSV UTF-8.") from error
        raise


def _rows(table: Table) -> list[Row]:
    cells = [_cells(table, name) for name in ("source", "split", "fold", "group", "part", "first")]
    cells[-1] = list(map(class_name, cells[-1]))  # A spreadsheet may write 2.0.
    rows, number = [], r"\d{1,18}" if any(cells[-1]) else ""
    for at, (source, split, fold, group, part, first) in enumerate(zip(*cells, strict=True)):
        if not source or not re.fullmatch(number, first):
            raise ToughenError(f"{table.where(at)} needs the source and the row of its sample.")
        if split.lower() not in ("", "unused") and not split_of(split):
            raise ToughenError(f"{table.where(at)}: the split is {split!r}; write {SPLITS}.")
        marks = split_of(split) or split.lower(), fold_name(fold), class_name(group)
        rows.append(Row(source, None, *marks, part, int(first or 0)))
    return rows


def _require_one_side(rows: list[Row], table: Table) -> None:
    tested = {(row.source, row.part, row.first) for row in rows if row.split == "test"}
    for at, row in enumerate(rows):
        if row.split in ("train", "") and (row.source, row.part, row.first) in tested:
            raise ToughenError(
                f"{table.where(at)}: {row.where} is in the test split too; remove one of its rows."
            )


def _cells(table: Table, name: str) -> list[str]:
    """Less the apostrophe that keeps a spreadsheet from running a cell as a formula."""
    if not (found := table.named({name})):
        return [""] * table.rows
    return table.mapped(found[0], lambda cell: re.sub(r"^'(?='*[-=+@\t\r])", "", cell))


def _targets(table: Table, rows: list[Row], kind: str) -> list[str]:
    """Gives the rows their cells, and returns the names of those columns."""
    titles = [name for name in table.names if re.fullmatch(r"target(\(.*\))?", name)]
    for row, cells in zip(
        rows, zip(*(_cells(table, t) for t in titles), strict=True), strict=False
    ):
        if kind == "sets" and not cells[1:] and cells[0] != "?":
            row.target = tuple(filter(None, map(str.strip, cells[0].split(";"))))
        elif row.split != "unused" or any(cells):
            row.target = cells if cells[1:] else cells[0]
    return [title[7:-1] or "target" for title in titles]


def _keys(table: Table) -> dict[str, Any]:
    cells = set(_cells(table, "keys")) - {""}
    if len(cells) > 1:
        raise ToughenError(f"The rows of {table.source} differ in their keys. {WRITE_AGAIN}")
    try:
        keys = dict(json.loads(cells.pop() if cells else "{}"))
        TypeAdapter(Kind).validate_python(keys.get("targets", "classes"))
        TypeAdapter(list[list[str]]).validate_python(
            [keys.get(k, []) for k in ("classes", "places")]
        )
    except (TypeError, ValueError) as error:
        raise ToughenError(f"The keys of {table.source} are damaged. {WRITE_AGAIN}") from error
    return keys


def _checked(keys: dict[str, Any], reading: Reading) -> dict[str, Any]:
    """Where files are written is for the recipe alone to say."""
    known = {field.name for field in fields(reading.keys)} - {"cache", "layout"}
    keys = {key: value for key, value in keys.items() if key in known}
    try:
        checked = TypeAdapter(type(reading.keys)).validate_python(keys)
    except ValidationError as error:
        key = error.errors()[0]["loc"][0]
        raise ToughenError(f"{reading.path} has a faulty key {key}. {WRITE_AGAIN}") from error
    if (data := keys.get("path")) and not (reading.root / data).exists():
        raise ToughenError(
            f"When {reading.path} was written, its data lay at {data} from there. Move them "
            "together, or change the path in its column keys."
        )
    return {"path": "."} | {
        key: keys[key] if key == "path" else getattr(checked, key) for key in keys
    }
