"""Tables of any format as columns, before it is known which of them hold what."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from toughen.core import ToughenError

from ..shared.tables.delimited import column_key, read_text
from ..shared.tables.parquet import read_parquet
from .delimited import read_rows

SUFFIXES = (".csv", ".tsv", ".jsonl", ".json", ".parquet", ".txt")


@dataclass
class Table:
    """Columns of equal length.

    Attributes:
        source: Where the table is from, for messages.
        names: The header in lower case, if there is one.
        lines: Each row's line, if the table is a text file.
        label_names: By column, the names that its class numbers stand for.
    """

    source: str
    names: list[str] | None
    columns: list[Sequence[Any]]
    lines: Sequence[int] | None = None
    label_names: dict[int, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def where(self, row: int) -> str:
        place = f"line {self.lines[row]}" if self.lines else f"row {row + 1}"
        return f"{self.source}, {place}"


def read_table(path: Path, encoding: str, names: Collection[str]) -> Table:
    """`names` are those by which a header can be told from a row."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise ToughenError(f"{path} isn't a table; give one of {', '.join(SUFFIXES)}.")
    if suffix == ".parquet":
        return _parquet(path)
    if suffix in (".jsonl", ".json"):
        return _json(path, encoding)
    title, header, rows = read_rows(path, encoding, names)
    columns: list[Sequence[Any]] = list(zip(*(row.cells for row in rows), strict=True))
    keys = [column_key(cell) for cell in header.cells[: len(columns)]] if header else None
    table = Table(str(path), keys, columns, [row.line for row in rows])
    if title:
        lines = ", ".join(str(row.line) for row in title)
        table.notes.append(f"{path.name}: the text on line {lines} was skipped.")
    return table


def from_dataset(dataset: Any, source: str) -> Table:
    """A `datasets.Dataset`, with the names of its class labels."""
    columns = dataset.with_format(None)[:]
    table = from_columns(columns, source)
    for at, name in enumerate(columns):
        if names := getattr(dataset.features[name], "names", None):
            table.label_names[at] = list(names)
    return table


def from_columns(columns: Mapping[Any, Any], source: str) -> Table:
    values = [part.tolist() if hasattr(part, "tolist") else list(part) for part in columns.values()]
    if len({len(column) for column in values}) != 1 or not values[0]:
        sizes = ", ".join(f"{len(v):,} of {name}" for name, v in zip(columns, values, strict=True))
        raise ToughenError(
            f"{source} needs one value in each column for each text, but has {sizes or 'none'}."
        )
    return Table(source, [column_key(str(name)) for name in columns], list(values))


def from_records(records: Sequence[Mapping[str, Any]], source: str) -> Table:
    names = dict.fromkeys(name for record in records for name in record)
    return from_columns({name: [record.get(name) for record in records] for name in names}, source)


def _parquet(path: Path) -> Table:
    import datasets

    return from_dataset(datasets.Dataset(read_parquet(path)), str(path))


def _json(path: Path, encoding: str) -> Table:
    text = read_text(path, encoding)
    whole = text.lstrip().startswith("[") or text.lstrip().partition("\n")[0].strip() == "{"
    parts = [
        (n, line) for n, line in enumerate([text] if whole else text.split("\n"), 1) if line.strip()
    ]
    records: list[Any] = []
    for number, part in parts:
        try:
            value = json.loads(part)
        except json.JSONDecodeError as error:
            raise ToughenError(
                f"{path}, line {number + error.lineno - 1} isn't JSON ({error.msg}); mend it."
            ) from error
        except (RecursionError, ValueError) as error:
            raise ToughenError(
                f"{path}, line {number} can't be read ({error}); mend it."
            ) from error
        records += value if whole and isinstance(value, list) else [value]
    nested = len(records) == 1 and isinstance(records[0], dict)
    nested = nested and not any(isinstance(value, str) for value in records[0].values())
    if nested or not all(isinstance(record, dict) for record in records):
        raise ToughenError(
            f'{path} must hold objects, such as {{"text": "…", "label": "…"}}, in one list or one '
            "on each line. In pandas, save it with orient='records'."
        )
    table = from_records(records, str(path))
    table.lines = None if whole else [number for number, _ in parts]
    return table
