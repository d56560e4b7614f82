"""A file of labels or subjects, and how its rows are matched to those of a file of series."""

from dataclasses import replace

from toughen.core import Row, ToughenError

from ...shared.arrays import read_arrays
from ...shared.classes import class_name
from ...shared.files.walking import kind_of
from ...shared.manifest.columns import role_names, roles_in, rows_of
from ...shared.manifest.identifiers import ID_NAMES
from ...shared.manifest.keys import Columns
from ...shared.manifest.named import rows_in, table_of, target_names
from ...shared.manifest.reading import Reading
from ...shared.manifest.sources import is_identifier, rank
from ...shared.tables.header import INDEX_NAMES
from ...shared.tables.table import Table, column_key
from ..signals import read_labels

# What pandas calls the index that it writes, which needn't mean the same in two files.
UNNAMED = INDEX_NAMES - {"id"}


def rows_beside(
    file: str, role: str, series: list[Row], theirs: Table | None, reading: Reading
) -> list[Row]:
    """In the order of the series: by an id that both files have, or else as they stand."""
    path, count = reading.root / file, len(series)
    if kind_of(file) == ".npy":
        table = table_of({role: next(iter(read_arrays(path).values()))}, count, str(path))
        unkeyed = replace(reading, keys=replace(reading.keys, label=None))
        rows, reading.columns = rows_in(table, count, file, "", unkeyed)[0], unkeyed.columns
        return rows
    table = read_labels(path, reading.keys.dialect, {*ID_NAMES - {""}, *role_names(reading)})
    rows = _rows(table, role, reading)
    if (order := _order(table, theirs, series[0].source, reading)) is not None:
        return [rows[at] for at in order]
    # pandas numbers the columns that have no names.
    is_numbered = not table.names and all(str(c[0]) == str(n) for n, c in enumerate(table.columns))
    is_headed = is_numbered or rank(column_key(str(table.columns[0][0]))) is not None
    if len(rows := rows[1:] if is_headed and len(rows) == count + 1 else rows) != count:
        raise ToughenError(
            f"{path} has {len(rows):,} rows, for {count:,} series; give one for each."
        )
    return rows


def _rows(table: Table, role: str, reading: Reading) -> list[Row]:
    ids = list(_ids(table).values())
    free = [at for at in range(len(table.columns)) if at not in ids]
    if not free:
        raise ToughenError(f"{table.source} holds only the numbers of the rows; add its labels.")
    if not free[1:] and (role != "y" or not table.names):
        table = replace(table, names=[""] * len(table.columns))
        table.names[free[0]] = role
    own = replace(reading, known=dict(reading.known), guesses={})
    own.known.pop("label", None)
    if role == "y":
        own.keys = replace(own.keys, label=_label(table, free, reading))
    roles = roles_in(table, own, ids, list if role == "y" else None)
    rows = rows_of(table, roles, own, "", "")
    reading.known |= own.known
    if roles.label and not reading.columns:
        reading.columns = target_names(len(roles.label))
    reading.notes += table.notes[:3]
    for key in ("separator", "header"):  # A key would hold for all files, which differ.
        reading.guess(key, None)
    return rows


def _label(table: Table, free: list[int], reading: Reading) -> Columns:
    """In a file of labels without a usual name, each column that has no other role is a target."""
    names = role_names(reading)
    if table.named(names - {"split", "fold", "group"}):
        return None if table.names == ["y"] else reading.keys.label
    plain = [at for at in free if rank(table.title(at)) is None and table.title(at) not in names]
    return [str(at + 1) for at in plain or free]


def _ids(table: Table) -> dict[str, int]:
    """The columns that may identify the rows, such as customer_id with another value in each."""
    names = ID_NAMES if table.columns[1:] else INDEX_NAMES
    return {
        name: at
        for at, name in enumerate(table.names)
        if name in names or (is_identifier(name) and len(set(table.texts(at))) == table.rows)
    }


def _order(table: Table, other: Table | None, series: str, reading: Reading) -> list[int] | None:
    own = _ids(table)
    if other is None:
        _require_sorted(table, list(own.values()))
    shared = sorted(own.keys() & _ids(other).keys(), key=UNNAMED.__contains__) if other else []
    if not (other and shared):
        return None
    name = shared[0]
    ours, theirs = table.mapped(own[name], class_name), other.mapped(_ids(other)[name], class_name)
    if ours == theirs or (name in UNNAMED and set(ours) != set(theirs)):
        return None
    places = {cell: row for row, cell in enumerate(ours)}
    if name in UNNAMED or len(places) < len(ours):
        raise ToughenError(
            f"{table.source} numbers its rows otherwise than {series} does. To match them, give "
            "both a column id with one row for each; to keep their order, remove it."
        )
    if lacking := [cell for cell in theirs if cell not in places]:
        raise ToughenError(
            f"{table.source} has no row for the {name} {lacking[0]} of {series}; add it."
        )
    table.note(f"it was matched to {series} by the column {name}.")
    reading.note(table.notes[-1])
    return [places[cell] for cell in theirs]


def _require_sorted(table: Table, ids: list[int]) -> None:
    """Shuffled tables of series keep their index, but an array has none to match it by."""
    numbers = [int(cell) for at in ids[:1] for cell in table.texts(at) if cell.isdecimal()]
    if numbers != sorted(numbers) and max(numbers) <= len(numbers):
        raise ToughenError(
            f"{table.source} numbers its rows out of order. If those are the array's rows, sort "
            "it by them; if its own order is right, remove that column."
        )
