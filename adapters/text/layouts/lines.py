"""A .txt file with a text on each line, and no labels. A pair has a tab between its texts."""

import re
from typing import Any

from toughen.core import Row, ToughenError

from ...shared.files.walking import kind_of
from ...shared.layouts.split_tables import split_files
from ...shared.limits import require_length
from ...shared.manifest.reading import Layout, Reading
from ...shared.tables.formats import read_text
from ...shared.tables.table import column_key
from ..columns import INDICES, header_names


def lines_of(file: str, reading: Reading) -> dict[int, str]:
    """Those that aren't blank, by their numbers."""
    lines = map(str.strip, read_text(reading.root / file, reading.keys.encoding).split("\n"))
    return {number: line for number, line in enumerate(lines, 1) if line}


def row_of(file: str, number: int, text: str, target: Any = None) -> Row:
    row = Row(file, target, first=number, content=(text,))
    if not text:
        raise ToughenError(f"{row.where} has no text; add it, or remove the line.")
    require_length(text, row.where)
    return row


def fits(reading: Reading) -> bool:
    """Unless it has tabs throughout, or a header."""
    if reading.needs_labels or not reading.path.is_file() or kind_of(reading.path.name) != ".txt":
        return False
    lines = list(lines_of(reading.path.name, reading).values())[:100]
    if reading.purpose == "predict" or reading.keys.layout or not lines:
        return True
    header = set(map(column_key, re.split(r"[\t,;|]", lines[0])))
    return not (all("\t" in line for line in lines) or header <= header_names(reading) | INDICES)


def rows(reading: Reading) -> list[Row]:
    ((split, (file,)),) = split_files(reading).items()
    found = [row_of(file, number, line) for number, line in lines_of(file, reading).items()]
    if not found:
        raise ToughenError(f"{reading.path} holds no text; give it one on each line.")
    are_pairs = reading.trained and reading.trained["pairs"]
    for row in found:
        row.split = split
        row.content = tuple(row.content[0].split("\t")) if are_pairs else row.content
    return found


LAYOUT = Layout("lines", fits, rows)
