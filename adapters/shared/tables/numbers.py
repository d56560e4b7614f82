"""Numbers as people and spreadsheets write them."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Literal

import numpy as np
import pyarrow
import pyarrow.compute as pc

Decimal = Literal[".", ","]

MISSING = {"", "?", "nan", "na", "n/a", "#n/a", "null", "none"}
BOOLEANS = {"true": "1", "false": "0"}
NUMERIC = re.compile(r"[-+−(]?(\d[\d.,\uff0e'\u00a0\u202f]*|[.,]\d+)([eE][-+]?\d+)?[-)]?")
CHUNK = 10_000


def is_number(cell: str) -> bool:
    return bool(NUMERIC.fullmatch(cell)) or cell.lower() in ("nan", "?", "inf", "-inf")


def parse_numbers(cells: pyarrow.Array, mark: Decimal) -> tuple[np.ndarray, np.ndarray]:
    """The values, with NaN for missing ones, and the indices of the cells that aren't numbers.

    Plain numbers are parsed together by Arrow, and each other spelling once in Python.
    """
    if mark == ".":
        with suppress(pyarrow.ArrowInvalid):
            return cells.cast("float64").to_numpy(), np.empty(0, int)
    plain = rf"^[-+]?(\d+([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"
    pointed = cells if mark == "." else pc.replace_substring(cells, ",", ".")
    parsed = pc.if_else(pc.match_substring_regex(cells, plain), pointed, None).cast("float64")
    values = parsed.to_numpy(zero_copy_only=False, writable=True)
    rest = np.flatnonzero(np.isnan(values))
    coded = cells.take(rest).dictionary_encode()
    codes, others = coded.indices.to_numpy(), [_number(c, mark) for c in coded.dictionary.tolist()]
    values[rest] = np.array(others, float)[codes]
    return values, rest[np.array([other is None for other in others], bool)[codes]]


def _number(cell: str, mark: Decimal) -> float | None:
    if cell.lower() in MISSING:
        return np.nan
    cell, grouping = BOOLEANS.get(cell.lower(), _normalised(cell)), "," if mark == "." else "."
    thousands = rf"[{grouping}' ]"
    if re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}({thousands}\d{{3}})+([{mark}]\d*)?", cell):
        cell = re.sub(thousands, "", cell)
    with suppress(ValueError):
        return None if grouping in cell else float(cell.replace(",", "."))
    return None


def _normalised(cell: str) -> str:
    """With ASCII for full-width forms and spaces, and -5 for −5 and the accountants' (5) and 5-."""
    cell = re.sub(r"[\s\uff01-\uff5e]", lambda c: unicodedata.normalize("NFKC", c[0]), cell)
    return re.sub(r"^\((\d.*)\)$|^(\d.*)-$", r"-\1\2", cell.replace("−", "-"))


def decimal_mark(
    cells: pyarrow.Array, source: str, separator: str | None, ask: Callable[[str], None]
) -> Decimal | None:
    """The first cell that can be read only one way decides. 1,234 could be read either way."""
    ambiguous = None
    for cell in _with_marks(cells):
        last: Decimal = "," if cell.rfind(",") > cell.rfind(".") else "."
        if cell.count(last) > 1:
            return "." if last == "," else ","
        if not re.fullmatch(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}", cell):
            return last
        # Only where semicolons separate the cells might a point stand between thousands.
        if last == "," or separator == ";":
            ambiguous = ambiguous or cell
    if ambiguous:
        ask(
            f"{source}: {ambiguous} could hold a decimal mark or a thousands separator; "
            "set data.decimal=. or data.decimal=, to say which mark is the decimal one."
        )
    return None


def _with_marks(cells: pyarrow.Array) -> Iterator[str]:
    for start in range(0, len(cells), CHUNK):
        chunk = cells[start : start + CHUNK]
        marked = chunk.filter(pc.match_substring_regex(chunk, "[.,]")).unique().tolist()
        yield from (c for c in map(_normalised, marked) if NUMERIC.fullmatch(c.replace(" ", "")))
