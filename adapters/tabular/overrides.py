"""`data.columns`: the types and ranges that overrule those of the data."""

from os.path import expanduser
from pathlib import Path
from typing import Any, NamedTuple

from toughen.core import TableSchema, ToughenError

from ..shared.tables.formats import read_table
from ..shared.tables.header import Schema
from ..shared.tables.table import Dialect, column_key

NAMES = ("column", "name", "feature")
NO = ("false", "no", "0")


class Overruling(NamedTuple):
    """`fixed` are the columns that a file marks as not mutable."""

    columns: dict[str, Any]
    fixed: list[str]
    is_file: bool = False

    def for_schema(self, schema: TableSchema) -> dict[str, Any]:
        """A file may also describe columns that the model doesn't take."""
        known = set(map(column_key, schema.names))
        found = {
            k: v for k, v in self.columns.items() if not self.is_file or column_key(k) in known
        }
        if self.columns and not found:
            raise ToughenError("The file of data.columns names none of the table's columns.")
        return found


def overrides_of(given: dict[str, Any] | Path | None, dialect: Dialect) -> Overruling:
    """A file has a row for each column: its name, and some of type, min, max and mutable."""
    if given is None or isinstance(given, dict):
        for name in (k for k, keys in (given or {}).items() if not isinstance(keys, str | dict)):
            raise ToughenError(
                f"data.columns gives no type for {name}. Write it as in {{age: integer}}, with a "
                "space after the colon."
            )
        return Overruling(given or {}, [])
    if not (path := Path(expanduser(given))).is_file():
        raise ToughenError(f"There is no file {path}; fix data.columns.")
    table = read_table(path, Dialect(dialect.encoding), Schema({*NAMES, "type", "min", "max"}))
    if (named := table.first_named(NAMES, range(len(table.columns)))) is None:
        raise ToughenError(
            f"{path} needs a header with the column name, and some of type, min, max and mutable."
        )
    names, found = table.texts(named), dict[str, list[Any]]()
    for at in table.named({"type", "mutable"}):
        found[table.names[at]] = table.mapped(at, str.lower)
    ends = table.named({"min", "max"})
    table.decimal = table.decimal_mark(ends, lambda _: None) or "."
    found |= {
        table.names[at]: own
        for at, own in zip(ends, table.numbers(ends, "Fix it").tolist(), strict=True)
    }
    mutable = found.pop("mutable", [""] * len(names))
    columns = {
        name: {key: own[row] for key, own in found.items() if own[row] == own[row] != ""}
        for row, name in enumerate(names)
    }
    return Overruling(
        columns, [n for n, cell in zip(names, mutable, strict=True) if cell in NO], True
    )
