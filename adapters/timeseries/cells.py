"""Finds a table's separator, and reads its numbers as people write them."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from toughen.core import ToughenError

from ..shared.tables.delimited import SEPARATORS, Row, split_rows

Decimal = Literal[".", ","]

MISSING = {"", "?", "nan", "na", "n/a", "#n/a", "null", "none"}
BLANKS = " \t,;|"
NUMERIC = re.compile(r"[-+−]?(\d[\d.,'\u00a0\u202f]*|[.,]\d+)([eE][-+]?\d+)?")


def separator_of(lines: Sequence[str]) -> str:
    """The one that yields the most numbers in the middle of the lines that aren't blank."""
    lines = [line for line in lines if line.strip(BLANKS)]
    sample = "\n".join(line[:10_000] for line in lines[len(lines) // 2 :][:5])

    def numeric_share(separator: str) -> float:
        rows = split_rows(sample, separator) if separator in sample else []
        cells = [cell for row in rows for cell in row.cells if cell]
        return sum(map(is_number, cells)) / len(cells) if cells else -1

    return max(SEPARATORS, key=numeric_share)


def is_number(cell: str) -> bool:
    return bool(NUMERIC.fullmatch(cell)) or cell.lower() in ("nan", "?", "inf", "-inf")


def label_gaps(labels: Iterable[str]) -> set[str]:
    """The spellings of no label. Among numbers NA is one, but among words it may be a place."""
    numeric = all(is_number(label) or label.lower() in MISSING for label in labels)
    return MISSING if numeric else {"", "?", "nan"}


def numbers(
    rows: Sequence[Row], columns: Sequence[int], path: Path, separator: str, decimal: Decimal | None
) -> np.ndarray:
    """The chosen columns as floats, with NaN for what is missing."""
    cells = [[row.cells[column] for column in columns] for row in rows]
    decimal = decimal or decimal_mark((cell for row in cells for cell in row), path, separator)
    values = np.empty((len(rows), len(columns)))
    for row, texts, target in zip(rows, cells, values, strict=True):
        for at, text in enumerate(texts):
            try:
                target[at] = number(text, decimal)
            except ValueError:
                raise ToughenError(
                    f"{path}, line {row.line}, column {columns[at] + 1}: {text[:40]!r} isn't a "
                    f"number with the decimal mark {decimal!r}. Mend the cell, or leave its column "
                    "out with data.ignore."
                ) from None
    return values


def number(text: str, decimal: Decimal) -> float:
    grouping = "," if decimal == "." else "."
    try:
        if grouping not in text:
            return float(text.replace(",", "."))
    except ValueError:
        if text.lower() in MISSING:
            return np.nan
    text = text.replace("−", "-")
    marks = rf"[{grouping}' \u00a0\u202f]"
    if re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}({marks}\d{{3}})+([{decimal}]\d*)?", text):
        text = re.sub(marks, "", text)
    if grouping in text:
        raise ValueError(text)
    return float(text.replace(",", "."))


def decimal_mark(cells: Iterable[str], path: Path, separator: str) -> Decimal:
    """The first cell that can be read only one way decides. 1,234 could be read either way."""
    doubtful = None
    for cell in cells:
        if ("," not in cell and "." not in cell) or not NUMERIC.fullmatch(cell.replace(" ", "")):
            continue
        last: Decimal = "," if cell.rfind(",") > cell.rfind(".") else "."
        if cell.count(last) > 1:
            return "." if last == "," else ","
        if not re.fullmatch(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}", cell):
            return last
        # Only where semicolons separate the cells might a point stand between thousands.
        if last == "," or separator == ";":
            doubtful = doubtful or cell
    if doubtful:
        raise ToughenError(
            f"{path}: {doubtful} could hold a decimal mark or a thousands separator; "
            "set data.decimal=. or data.decimal=, to say which mark is the decimal one."
        )
    return "."
