"""Series to forecast, with one in each row and a column for each period, as in M4 and M5."""

import re

import numpy as np
import pyarrow

from toughen.core import Row

from ...shared.files.walking import kind_of
from ...shared.manifest.reading import Layout, Reading
from ...shared.tables.table import TEXT, Table
from ..dates import is_date
from ..roles import read_recording
from .files import data_files, split_files

FEWEST_PERIODS = 8
YEAR = re.compile(r"(19|20)\d\d$")


def fits(reading: Reading) -> bool:
    files = data_files(reading) if reading.keys.horizon else []
    if not files or kind_of(files[0]) == ".tsf" or reading.keys.time:
        return False
    return bool(_periods(read_recording(files[0], reading), bool(reading.keys.layout)))


def _periods(table: Table, stated: bool) -> list[int]:
    """Columns that are dated, or numbered beside a first column that names each row."""
    names, first = dict(enumerate(table.names)), str(table.columns[0][0])
    dated = [at for at in names if is_date(names[at].replace("_", " ")) or YEAR.match(names[at])]
    numbered = [at for at in names if at and re.fullmatch(r"\D{0,8}\d+", names[at])]
    is_word = re.search(r"[^\W\deE]", first) and not is_date(first)
    is_named = is_word and len(set(table.texts(0))) == table.rows
    found = dated if 2 * len(dated) > len(table.names) else numbered if is_named or stated else []
    return found if len(found) >= FEWEST_PERIODS and 2 * len(found) > len(table.names) else []


def rows(reading: Reading) -> list[Row]:
    files = split_files(reading)
    return [Row(f, split=files[f], content=_long(f, reading)) for f in files]


def _long(file: str, reading: Reading) -> Table:
    """With a row for each step. Blanks at either end of a series are no steps."""
    periods = _periods(table := read_recording(file, reading), stated=True)
    values = reading.numbers(table, periods).T
    known = ~np.isnan(values)
    kept = known.cumsum(1).astype(bool) & known[:, ::-1].cumsum(1)[:, ::-1].astype(bool)
    series, steps = kept.nonzero()
    names = table.texts(0) if 0 not in periods and len(set(table.texts(0))) == table.rows else []
    groups = pyarrow.array(names or [str(row + 1) for row in range(table.rows)], TEXT).take(series)
    columns = {"group": groups, "value": pyarrow.chunked_array([values[kept]])}
    if is_date(table.names[periods[0]].replace("_", " ")):
        times = [table.names[at].replace("_", " ").upper() for at in periods]
        columns["time"] = pyarrow.array(times, TEXT).take(steps)
    reading.used(table)
    return Table(table.source, list(columns), list(columns.values()), dialect=table.dialect)


LAYOUT = Layout("series-in-rows", fits, rows)
