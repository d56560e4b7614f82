"""Reads a text file, and splits it into cells."""

import csv
import io
import re
from pathlib import Path
from typing import NamedTuple

from toughen.core import ToughenError

from ..limits import MOST_BYTES, require_within

SEPARATORS = ("\t", ";", "|", ",", " ")


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_text(path: Path, encoding: str) -> str:
    remedy = "set data.encoding, such as to cp1252 or utf-16, or save it as UTF-8"
    require_within(path.stat().st_size, MOST_BYTES, str(path), "bytes", "use a part of it")
    try:
        text = path.read_text(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        raise ToughenError(f"{path} isn't {encoding} text; {remedy}.") from error
    except (LookupError, ValueError) as error:
        raise ToughenError(f"There is no encoding {encoding}; {remedy}.") from error
    if "\0" in text:
        raise ToughenError(f"{path} isn't {encoding} text; {remedy}.")
    return text


def split_rows(text: str, separator: str) -> list[Row]:
    """The rows that aren't blank. A space as the separator stands for any run of blanks."""
    if separator == " ":
        text = "\n".join(line.strip() for line in text.replace("\t", " ").split("\n"))
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error:
        return []  # An endless cell: this is the wrong separator, or a quote is never closed.
    return [row for row in rows if any(row.cells)]


def column_key(name: str) -> str:
    """A column's name, whatever its case and spacing."""
    return re.sub(r"\s+", "_", name.lstrip("# ").strip().casefold())
