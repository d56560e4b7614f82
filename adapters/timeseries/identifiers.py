"""Keeps identifiers out of a table's values, and tells a recording from a table of samples."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from toughen.core import ToughenError

from ..shared.sources import FEWEST_ROWS, IDENTIFIER, numbers_the_rows, rank
from ..shared.tables.table import Table

MOST_CHANNELS, LONG_RUN = 32, 100


def identifiers(table: Table, columns: Sequence[int]) -> list[int]:
    """Those that name a row or its source. A model could learn the labels from them by heart."""
    if not table.names:
        return []
    forms = {at: re.sub(r"\d+", "", table.names[at]) for at in columns}
    counts = Counter(forms.values())
    single = (at for at in columns if counts[forms[at]] == 1)  # The others are time steps.
    return [at for at in single if rank(table.names[at]) is not None or numbers_the_rows(table, at)]


def require_features(table: Table, columns: Sequence[int]) -> None:
    """Ask about a column that may be an identifier, but may as well be a feature."""
    for name in (name for name in map(table.title, columns) if IDENTIFIER.fullmatch(name)):
        raise ToughenError(
            f"{table.source}: the column {name} may say where each row comes from. If so, set "
            f"data.group={name}, so that no source is on both sides of a split. If not, name it "
            "in data.ignore, or with the other features in data.channels."
        )
    first_two = not table.names and list(columns[:2]) == [0, 1] and table.rows >= FEWEST_ROWS
    if first_two and _counts(table.texts(0)) and not _counts(table.texts(1)):
        raise ToughenError(
            f"{table.source}: its first column counts the rows. Leave it out with data.ignore=[1] "
            "or, if it is a value, give all columns of values in data.channels."
        )


def _counts(cells: Sequence[str]) -> bool:
    """Whether they are whole numbers that mostly rise and seldom repeat, as serial numbers do."""
    if not all(map(str.isdecimal, cells)) or len(set(cells)) < 0.9 * len(cells):
        return False
    return bool((np.diff(np.array(cells, float)) > 0).mean() > 0.7)


def looks_like_steps(table: Table, label: int, columns: Sequence[int]) -> bool:
    """A few columns that aren't numbered, and a label that stays the same for many rows."""
    numbered = not table.names or any(re.search(r"\d$", table.names[at]) for at in columns)
    if numbered or len(columns) > MOST_CHANNELS or not table.is_plain(label):
        return False
    codes = table.categories(label).codes
    return int((codes[1:] != codes[:-1]).sum()) * LONG_RUN < table.rows


def follow_each_other(values: np.ndarray, labels: Sequence[str]) -> bool:
    """Whether most columns change from row to row, but far less than within a class.

    Args:
        values: Shaped (columns, rows).
    """
    if not 2 <= len(values) <= MOST_CHANNELS or len(labels) < 2 * LONG_RUN:
        return False
    codes = np.unique(labels, return_inverse=True)[1]
    if 10 * (codes.max() + 1) > len(codes):  # Numeric targets.
        codes = np.zeros_like(codes)
    shuffled = np.lexsort((np.random.default_rng(0).random(len(codes)), codes))
    near, far = (
        np.quantile(np.abs(np.nan_to_num(np.diff(values[:, rows]))), 0.75, axis=1)
        for rows in (codes.argsort(kind="stable"), shuffled)
    )
    return 2 * int(((near > 0) & (3 * near < far)).sum()) > len(values)
