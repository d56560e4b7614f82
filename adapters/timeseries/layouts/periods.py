"""Series to forecast, with one in each row and a column for each period, as in M4 and M5."""

import re

import numpy as np
import pyarrow

from toughen.core import Row, ToughenError

from ...shared.files.walking import folder_of, kind_of
from ...shared.manifest.reading import Layout, Reading, all_files
from ...shared.splits import split_of
from ...shared.tables.table import TEXT, Table
from ..dates import is_date
from ..roles import read_recording
from ..signals import YEAR
from .files import RECORDINGS, data_files, split_files

FEWEST_PERIODS = 8
# As the World Bank and the FAO write them too.
YEARLY = re.compile(rf"y?(?P<year>{YEAR.pattern})(_\[yr\d+\])?")


def _files(reading: Reading) -> dict[str, str]:
    """The split of each table. M4 has a folder for each split."""
    if data_files(reading):
        return split_files(reading)
    found = {f: split_of(folder_of(f)) for f in all_files(reading) if kind_of(f) in RECORDINGS}
    return {
        f: split for f in sorted(found, key=lambda f: found[f] != "train") if (split := found[f])
    }


def fits(reading: Reading) -> bool:
    files = data_files(reading) or list(_files(reading)) if reading.keys.horizon else []
    if not files or kind_of(files[0]) == ".tsf" or reading.keys.time:
        return False
    return bool(_periods(read_recording(files[0], reading), bool(reading.keys.layout)))


def _time(name: str) -> str:
    """The date or the year that a column's name gives, if any."""
    if match := YEARLY.fullmatch(name):
        return match["year"]
    return name.replace("_", " ").upper() if is_date(name.replace("_", " ")) else ""


def _periods(table: Table, stated: bool) -> list[int]:
    """Columns that are dated, or numbered beside a first column that names each row."""
    names, first = dict(enumerate(table.names)), str(table.columns[0][0])
    dated = [at for at in names if _time(names[at])]
    numbered = [at for at in names if at and re.fullmatch(r"\D{0,8}\d+", names[at])]
    is_word = re.search(r"[^\W\deE]", first) and not is_date(first)
    is_named = is_word and len(set(table.texts(0))) == table.rows
    found = dated if 2 * len(dated) > len(table.names) else numbered if is_named or stated else []
    return found if stated or len(found) >= max(FEWEST_PERIODS, len(names) // 2 + 1) else []


def rows(reading: Reading) -> list[Row]:
    files, ends = _files(reading), dict[str, np.ndarray]()
    return [Row(f, split=files[f], content=_long(f, reading, ends)) for f in files]


def _long(file: str, reading: Reading, ends: dict[str, np.ndarray]) -> Table:
    """With a row for each step. Blanks at either end of a series are no steps.

    `ends` has the last window of each series so far. M4's test tables hold only what follows it.
    """
    if not (periods := _periods(table := read_recording(file, reading), stated=True)):
        raise ToughenError(f"{table.source} has no dated or numbered columns; move it away.")
    values = reading.numbers(table, periods).T
    names = table.texts(0) if 0 not in periods and len(set(table.texts(0))) == table.rows else []
    times, window = [_time(table.names[at]) for at in periods], reading.keys.window
    is_short = len(periods) < window + reading.keys.horizon
    if is_short and not all(times) and ends.keys() >= set(names) > set():
        values = np.hstack([[ends[name] for name in names], values])
    for name, own in zip(names, values, strict=False):
        length = np.isfinite(own).cumsum().argmax() + 1
        ends[name] = np.r_[np.full(window, np.nan), own[:length]][-window:]
    known = ~np.isnan(values)
    kept = known.cumsum(1).astype(bool) & known[:, ::-1].cumsum(1)[:, ::-1].astype(bool)
    series, steps = kept.nonzero()
    groups = pyarrow.array(names or [str(row + 1) for row in range(table.rows)], TEXT).take(series)
    columns = {"group": groups, "value": pyarrow.chunked_array([values[kept]])}
    if all(times):
        columns["time"] = pyarrow.array(times, TEXT).take(steps)
    reading.used(table)
    return Table(table.source, list(columns), list(columns.values()), dialect=table.dialect)


LAYOUT = Layout("series-in-rows", fits, rows)
