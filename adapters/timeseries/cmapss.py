"""The files of C-MAPSS (Saxena et al., 2008), whose engines' remaining lives they only imply."""

import re
from pathlib import Path

import numpy as np
import pyarrow

from toughen.core import ToughenError

from ..shared.tables.formats import read_table, read_text
from ..shared.tables.header import Schema
from ..shared.tables.numbers import is_number
from ..shared.tables.table import Dialect, Table
from .files import Files

NAME = re.compile(r"(train|test)_(FD\d{3})\.txt", re.IGNORECASE)
COLUMNS = ["unit", "cycle", *(f"setting{n}" for n in (1, 2, 3)), *(f"s{n}" for n in range(1, 22))]


def is_cmapss(file: Path) -> bool:
    return bool(NAME.fullmatch(file.name))


def find(path: Path, name: str | None) -> Files | None:
    """The training and the test file of one subset, if the folder holds any."""
    files = sorted(filter(is_cmapss, path.iterdir())) if path.is_dir() else []
    subsets = sorted({file.stem[-5:].upper() for file in files})
    if not subsets:
        return None
    if (chosen := name.upper() if name else subsets[0]) not in subsets:
        raise ToughenError(f"{path} has no {name}; set data.name to one of {', '.join(subsets)}.")
    own = {file.name[:2].lower(): [file] for file in files if file.stem[-5:].upper() == chosen}
    if "tr" not in own:
        raise ToughenError(
            f"{path} has no train_{chosen}.txt; add it, or give the test file itself."
        )
    notes = [f"Read {chosen}; data.name chooses another subset."] if len(subsets) > 1 else []
    return Files(own["tr"], own.get("te", []), notes)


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
