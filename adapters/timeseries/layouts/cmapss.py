"""The files of C-MAPSS (Saxena et al., 2008), whose engines' remaining lives they only imply."""

import re
from pathlib import Path

import numpy as np
import pyarrow

from toughen.core import Row, ToughenError

from ...shared.manifest.reading import Layout, Reading, all_files
from ...shared.tables.formats import read_table, read_text
from ...shared.tables.header import Schema
from ...shared.tables.numbers import is_number
from ...shared.tables.table import Dialect, Table

NAME = re.compile(r"(train|test)_(FD\d{3})\.txt", re.IGNORECASE)
COLUMNS = ["unit", "cycle", *(f"setting{n}" for n in (1, 2, 3)), *(f"s{n}" for n in range(1, 22))]


def files(reading: Reading) -> list[str]:
    return list(filter(NAME.fullmatch, all_files(reading))) if reading.keys.window else []


def rows(reading: Reading) -> list[Row]:
    """The training and the test file of one subset."""
    subsets, stated = sorted({file[-9:-4].upper() for file in files(reading)}), reading.keys.name
    if (chosen := stated.upper() if stated else subsets[0]) not in subsets:
        raise ToughenError(
            f"{reading.path} has no {stated}; set data.name to one of {', '.join(subsets)}."
        )
    if subsets[1:]:
        reading.note(f"Read {chosen}; data.name chooses another subset.")
    found = []
    for file in sorted((f for f in files(reading) if chosen in f.upper()), key=str.lower)[::-1]:
        split = file.partition("_")[0].lower() if reading.path.is_dir() else ""
        table = read(reading.root / file, reading.keys.encoding)
        found.append(Row(file, split=split, content=table))
    return found


def read(file: Path, encoding: str) -> Table:
    """With a header, and a column `rul` if the remaining lives are known.

    Training engines run until they fail. RUL_*.txt has the cycles that each test engine has left.
    """
    table = read_table(file, Dialect(encoding), Schema((), is_number, wide=True))
    columns = [column for at, column in enumerate(table.columns) if any(table.texts(at))]
    if len(columns) != len(COLUMNS):
        raise ToughenError(f"{file} has {len(columns)} columns, and C-MAPSS has 26; get it again.")
    table.columns, table.names = columns, list(COLUMNS)
    (unit, cycle), testing = table.numbers([0, 1]), file.name.lower().startswith("test")
    engines, rows = np.unique(unit, return_inverse=True)
    ends = np.zeros(len(engines))
    np.maximum.at(ends, rows, cycle)
    if testing:  # Both files number their engines from 1.
        table.columns[0] = pyarrow.array([f"test {n:g}" for n in unit], pyarrow.large_string())
        if not (lives := file.with_name(f"RUL_{file.name[5:]}")).is_file():
            return table
        left = read_text(lives, encoding).split()
        if len(left) != len(engines) or not all(map(str.isdecimal, left)):
            raise ToughenError(f"{lives} needs a whole number for each of {len(engines)} engines.")
        ends += np.array(left, float)
    table.columns.append(pyarrow.chunked_array([ends[rows] - cycle]))
    table.names.append("rul")
    return table


LAYOUT = Layout("c-mapss", files, rows)
