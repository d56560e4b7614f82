"""Recognises the columns that name a row or its source, and so are no features."""

import re
from collections import Counter
from collections.abc import Sequence

from ..tables.header import INDEX_NAMES
from ..tables.table import Table
from .sources import is_identifier, rank

ID_NAMES = {*INDEX_NAMES, "row", "name", "sample", "sample_id", "series_id"}
# A column in which no value repeats says something only in a table of so many rows.
FEWEST_ROWS = 20


def identifiers(table: Table, columns: Sequence[int]) -> list[int]:
    """Those that name a row or its source. A model could learn the labels from them by heart."""
    if not table.names:
        return []
    forms = {at: re.sub(r"\d+", "", table.names[at]) for at in columns}
    counts = Counter(forms.values())
    single = (at for at in columns if counts[forms[at]] == 1)  # The others are time steps.
    return [at for at in single if rank(table.names[at]) is not None or numbers_the_rows(table, at)]


def numbers_the_rows(table: Table, column: int) -> bool:
    """Whether it has a different whole number or code in each row, and rises or is named so."""
    if table.rows < FEWEST_ROWS or not table.is_plain(column):
        return False
    cells, name = table.texts(column), table.title(column)
    if any(re.search(r"\d[.,]\d*[1-9]", cell) for cell in cells) or len(set(cells)) < len(cells):
        return False
    if is_identifier(name):
        return True
    numbers = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 20]
    return len(numbers) == len(cells) and numbers == sorted(numbers)
