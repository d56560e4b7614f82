"""Tells a table of features from one of series or of texts, by its first rows."""

import re
from collections import Counter
from collections.abc import Sequence
from statistics import mean, pstdev

from ..shared.tables.numbers import MISSING, is_number

TEXT_NAMES = re.compile(r"(.*[\W_])?(text|sentence|review|tweet|comment|message|content|body)s?\d?")
MONTH = re.compile(r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[\W_]*\d")
# The steps of a series share their scale: no deviation is so many times another.
UNLIKE = 10


def holds_features(
    names: Sequence[str], columns: Sequence[Sequence[str]], takes_rows: bool
) -> bool:
    """Without `names`, the first row may have them.

    Args:
        takes_rows: Whether the model is of a kind that takes flat rows. Only then do the values
            decide about columns that are numbered, or have no names.
    """
    if not names and _is_header(columns):
        names, columns = [column[0] for column in columns], [column[1:] for column in columns]
    names = [name.strip().lower() for name in names]
    cells = [[cell for cell in column if cell.lower() not in MISSING] for column in columns]
    words = [own for own in cells if 2 * sum(map(is_number, own)) < len(own)]
    numbers = [own for own in cells if own and own not in words]
    if len(numbers) <= len(words) and (len(cells) < 3 or any(map(_is_prose, words))):
        return False
    if any(map(TEXT_NAMES.fullmatch, names)) and len(numbers) < 3:
        return False
    forms = Counter(
        "#" if MONTH.match(name) else re.sub(r"-?\d+([.,]\d+)?", "#", name) for name in names
    )
    if names and 2 * sum(n for n in forms.values() if n == 1) > len(names):
        return True
    channels = [count for count in forms.values() if count > 1]
    if not takes_rows or (len(channels) > 1 and len(set(channels)) == 1):
        return False
    return len(words) > 1 or _are_unlike(numbers)


def _is_header(columns: Sequence[Sequence[str]]) -> bool:
    """Its cells are mostly no numbers, and none comes again."""
    firsts = [column[0] for column in columns]
    is_new = all(column[0] not in column[1:] for column in columns if column[0])
    return len(columns[0]) > 1 and is_new and 2 * sum(map(is_number, firsts)) < len(firsts)


def _is_prose(cells: Sequence[str]) -> bool:
    return 2 * len(set(cells)) > len(cells) and mean(len(cell) for cell in cells) > 15


def _are_unlike(columns: Sequence[Sequence[str]]) -> bool:
    """Whether some of the columns between the ends are whole numbers, or their scales differ."""
    plain = (
        [cell for cell in own if re.fullmatch(r"-?\d+(\.\d*)?(e[-+]?\d+)?", cell)]
        for own in columns
    )
    values = [list(map(float, own)) for own in plain if own]
    inner = [own for own in (values[1:-1] if len(values) > 3 else values) if len(set(own)) > 1]
    spreads, whole = (
        sorted(map(pstdev, inner)),
        [own for own in inner if not any(v % 1 for v in own)],
    )
    is_mixed = 0 < len(whole) < len(inner) or any(
        len(set(own)) <= 10 for own in whole[:60] if len(inner) <= 60
    )
    return bool(inner) and (is_mixed or (len(inner) <= 60 and spreads[-1] > UNLIKE * spreads[0]))
