"""A table with a time step in each row, from CSV or Parquet, as named columns."""

import io
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas
import pyarrow
import pyarrow.compute
import pyarrow.csv

from toughen.core import ToughenError

from ..shared.tables.delimited import column_key, read_text, split_rows
from ..shared.tables.parquet import read_parquet
from .cells import BLANKS, MISSING, decimal_mark, is_number, number, separator_of
from .tables import Layout

LINES_LOOKED_AT = 100
SWITCHES = {"true": "1", "false": "0"}
PLAIN_NUMBER = r"^[-+]?(\d+(M\d*)?|M\d+)([eE][-+]?\d+)?$"


class Sheet:
    """Its rows count from 0, below any title and header. Blank lines are no rows.

    Args:
        known: Names by which the header is told from a title.

    Attributes:
        names: The header in lower case.
    """

    def __init__(self, path: Path, layout: Layout, known: Collection[str]) -> None:
        self.path, self.layout, self.notes = path, layout, list[str]()
        self.separator, self.decimal, self.top = "", layout.decimal, 0
        if path.suffix.lower() == ".parquet":
            table = read_parquet(path)
            header, self.columns = table.column_names, table.columns
        else:
            header, self.columns = self._delimited(known)
        self.names = [column_key(name) for name in header]
        self.rows = len(self.columns[0]) if self.columns else 0
        if not self.rows:
            raise ToughenError(f"{path} has no rows; check that it was saved whole.")

    def where(self, row: int) -> str:
        if not self.separator:
            return f"{self.path}, row {row + 1}"
        lines = enumerate(self._lines(), start=1)
        filled = (n for n, line in islice(lines, self.top, None) if _is_filled(line))
        return f"{self.path}, line {next(islice(filled, row, None), '?')}"

    def find(self, name: str, key: str) -> int:
        """A column by its name, or by its number from 1; -1 is the last."""
        if self.names.count(column_key(name)) > 1:
            raise ToughenError(f"{self.path} has two columns named {name}; rename one.")
        if column_key(name) in self.names:
            return self.names.index(column_key(name))
        if re.fullmatch(r"-?\d{1,9}", name) and 0 < abs(int(name)) <= len(self.names):
            return int(name) - 1 if int(name) > 0 else len(self.names) + int(name)
        raise ToughenError(
            f"{self.path} has no column {name}, which {key} names. Its header is "
            f"{', '.join(self.names[:20])}."
        )

    def texts(self, column: int) -> pandas.Categorical:
        """Its categories are in the order in which they first come."""
        try:
            cells = self.columns[column].cast(pyarrow.string())
        except pyarrow.ArrowException as error:
            raise self._unfit(column, "plain values") from error
        if self.columns[column].type == pyarrow.bool_():
            cells = pyarrow.compute.utf8_capitalize(cells)  # As pandas writes them in a CSV file.
        coded = pyarrow.compute.utf8_trim_whitespace(cells.fill_null("")).dictionary_encode()
        coded = coded.combine_chunks()
        return pandas.Categorical.from_codes(coded.indices.to_numpy(), coded.dictionary.to_pylist())

    def numbers(self, column: int) -> np.ndarray:
        """NaN stands for what is missing."""
        cells = self.columns[column]
        if pyarrow.types.is_dictionary(cells.type):
            cells = cells.cast(cells.type.value_type)
        if cells.type in (pyarrow.string(), pyarrow.large_string(), pyarrow.string_view()):
            return self._parsed(column, pyarrow.compute.utf8_trim_whitespace(cells.cast("string")))
        try:
            return cells.cast("float64", safe=False).to_numpy()
        except pyarrow.ArrowException as error:
            raise self._unfit(column, "numbers") from error

    def settle_decimal(self, columns: Sequence[int]) -> None:
        """One mark holds for all numbers, so any cell may show which it is."""
        strings = (self.columns[c] for c in columns if self.columns[c].type == pyarrow.string())
        marked = (c.filter(pyarrow.compute.match_substring_regex(c, "[.,]")) for c in strings)
        cells = (cell.strip() for column in marked for cell in column[:10_000].to_pylist())
        self.decimal = self.decimal or decimal_mark(cells, self.path, self.separator)

    def _parsed(self, column: int, cells: pyarrow.ChunkedArray) -> np.ndarray:
        """Plain numbers are read together, and other spellings one by one."""
        mark = self.decimal or "."
        plain = pyarrow.compute.match_substring_regex(cells, PLAIN_NUMBER.replace("M", f"[{mark}]"))
        pointed = pyarrow.compute.replace_substring(cells, ",", ".")
        values = pyarrow.compute.if_else(plain, pointed, None).cast("float64").to_numpy().copy()
        rest = np.flatnonzero(np.isnan(values))
        others = cells.take(rest).fill_null("").dictionary_encode().combine_chunks()
        codes, read = others.indices.to_numpy(), []
        for code, text in enumerate(others.dictionary.to_pylist()):
            try:
                read.append(number(SWITCHES.get(text.lower(), text), mark))
            except ValueError:
                raise ToughenError(
                    f"{self.where(rest[(codes == code).argmax()])}: {text[:40]!r} in the column "
                    f"{self.names[column]} isn't a number with the decimal mark {mark!r}. Mend "
                    "the cell, or name the column in data.ignore, data.group or data.time."
                ) from None
        values[rest] = np.array(read, float)[codes]
        return values

    def _unfit(self, column: int, wanted: str) -> ToughenError:
        return ToughenError(
            f"{self.path}: the column {self.names[column]} holds {self.columns[column].type}, and "
            f"not {wanted}; leave it out with data.ignore."
        )

    def _lines(self) -> Iterator[str]:
        return iter(io.StringIO(read_text(self.path, self.layout.encoding)))

    def _delimited(self, known: Collection[str]) -> tuple[list[str], list[pyarrow.ChunkedArray]]:
        text = read_text(self.path, self.layout.encoding)
        lines = [found[0] for found in islice(re.finditer(r".*\n|.+", text), LINES_LOOKED_AT)]
        self.separator = separator_of(lines)
        header, self.top = self._header(lines, known)
        body = text[sum(map(len, lines[: self.top])) :]
        if self.separator == " ":
            body = re.sub(r"[ \t]+", " ", re.sub(r"(?m)^[ \t]+|(?<![ \t])[ \t]+$", "", body))
        body = re.sub(rf'(?m)^[{BLANKS}"]+$', "", body)
        return self._split(body.encode(errors="replace"), header)

    def _header(self, lines: list[str], known: Collection[str]) -> tuple[list[str], int]:
        """The header, and the last line before the data."""
        rows = split_rows("".join(lines), self.separator)
        width = sum(map(bool, rows[-1].cells)) if rows else 0
        wordy = [
            row
            for row in rows
            if sum(map(bool, row.cells)) >= max(2, width - 1) and not any(map(is_number, row.cells))
        ]
        named = [row for row in rows if set(map(column_key, row.cells)) & set(known)]
        header = next(iter([row for row in named if len(row.cells) >= width] or wordy), None)
        if header is None or header is rows[-1]:
            raise ToughenError(
                f"{self.path} needs a header that names its columns, and under it a row for each "
                "time step, with its numbers and its label."
            )
        at = rows.index(header)
        pairs = zip(rows[at + 1].cells, rows[-1].cells, strict=False)
        beneath = [cell for cell, last in pairs if is_number(last) and cell.lower() not in MISSING]
        units = bool(beneath) and not any(
            is_number(cell[:1]) or is_number(cell) for cell in beneath
        )
        if skipped := [str(row.line) for row in (*rows[:at], *rows[at + 1 : at + 1 + units])]:
            self.notes.append(
                f"{self.path.name}: the text on line {', '.join(skipped)} was skipped."
            )
        return header.cells, rows[at + units].line

    def _split(
        self, body: bytes, header: list[str]
    ) -> tuple[list[str], list[pyarrow.ChunkedArray]]:
        """Empty columns on the right, which spreadsheets and loggers leave, are dropped."""
        first = body.lstrip(b"\n").partition(b"\n")[0].decode()
        width = max([len(row.cells) for row in split_rows(first, self.separator)], default=1)
        while header and not header[-1]:
            header = header[:-1]
        names, ragged = [str(n) for n in range(max(width, len(header)))], []

        def refuse(row: pyarrow.csv.InvalidRow) -> str:
            ragged.append(row)
            return "error"

        try:
            columns = pyarrow.csv.read_csv(
                pyarrow.py_buffer(body),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=2**24, column_names=names),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator, newlines_in_values=True, invalid_row_handler=refuse
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.string())),
            ).columns
        except pyarrow.ArrowException as error:
            if not ragged:
                raise ToughenError(f"{self.path} can't be read as a table: {error}") from error
            raise ToughenError(
                f"{self.where(ragged[0].number - 1)} has {ragged[0].actual_columns} cells where "
                f"{len(names)} are expected; mend it, or remove it."
            ) from error
        if any(
            cell.strip() for rest in columns[len(header) :] for cell in rest.unique().to_pylist()
        ):
            raise ToughenError(
                f"{self.path} has rows with more cells than its header; name every column. With "
                "a decimal comma, put semicolons between the cells."
            )
        return header, columns[: len(header)]


def _is_filled(line: str) -> bool:
    return bool(line.strip(f'{BLANKS}"\n'))
