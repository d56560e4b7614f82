"""Keeps identifiers out of a table's values, and tells a recording from a table of samples."""

import re
from collections.abc import Sequence

import numpy as np

from toughen.core import Row

from ..shared.manifest.identifiers import FEWEST_ROWS
from ..shared.manifest.reading import Reading
from ..shared.manifest.sources import IDENTIFIER
from ..shared.tables.header import LABEL_NAMES
from ..shared.tables.table import Table

MOST_CHANNELS, LONG_RUN = 32, 100


def check_features(table: Table, columns: Sequence[int], reading: Reading) -> None:
    """Ask about each column that may be an identifier or a label, but may as well be a feature."""
    for name in map(table.title, columns):
        if IDENTIFIER.fullmatch(name):
            reading.ask(
                f"{table.source}: the column {name} may say where each row comes from. If so, set "
                f"data.group={name}, so that no source is on both sides of a split. If not, name "
                "it in data.ignore, or with the other features in data.channels."
            )
        if name in LABEL_NAMES and not reading.keys.label:
            reading.ask(
                f"{table.source}: {reading.known['label'][0]} and {name} could both hold the "
                "labels; choose one with data.label, and leave the other out with data.ignore."
            )
    first_two = not table.names and list(columns[:2]) == [0, 1] and table.rows >= FEWEST_ROWS
    if first_two and _counts(table.texts(0)) and not _counts(table.texts(1)):
        reading.ask(
            f"{table.source}: its first column counts the rows. Leave it out with data.ignore=[1] "
            "or, if it is a value, give all columns of values in data.channels."
        )


def _counts(cells: Sequence[str]) -> bool:
    """Whether they are whole numbers that mostly rise and seldom repeat, as serial numbers do."""
    if not all(map(str.isdecimal, cells)) or len(set(cells)) < 0.9 * len(cells):
        return False
    return bool((np.diff(np.array(cells, float)) > 0).mean() > 0.7)


def check_independent(rows: Sequence[Row], table: Table, reading: Reading) -> None:
    """Neighbouring steps of a recording are nearly copies, which a random split would separate."""
    channels, steps = rows[0].content.shape
    if channels > 1 or steps > MOST_CHANNELS:
        return
    labels = [str(row.target) for row in rows]
    is_split = any(row.group or row.fold or row.split not in ("", "train") for row in rows)
    is_open = not (is_split or reading.keys.same_groups)
    if is_open and follow_each_other(np.concatenate([row.content for row in rows]).T, labels):
        reading.ask(
            f"{table.source}: each row is much like the one before, so a random split would test "
            "on near copies of training rows. If each row is a time step, set data.window. If the "
            "rows are samples, name their sources in data.group, or set data.same_groups=true."
        )
    is_numbered = not table.names or any(re.search(r"\d$", name) for name in table.names)
    if not is_numbered and sum(map(str.__ne__, labels, labels[1:])) * LONG_RUN < len(rows):
        reading.note("Each row is taken for a series. If it is a time step, set data.window.")


def follow_each_other(values: np.ndarray, labels: Sequence[str]) -> bool:
    """Whether most columns change from row to row, but far less than within a class.

    Args:
        values: Shaped (columns, rows).
    """
    if len(values) < 2 or len(labels) < 2 * LONG_RUN:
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
