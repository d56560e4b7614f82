"""Reads a file of any supported format as a table."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow
import pyarrow.parquet

from toughen.core import ToughenError

from ..limits import MOST_BYTES, require_values, require_within
from .delimited import parse_delimited
from .header import Schema
from .sheets import read_sheet
from .table import Dialect, Table, column_key, from_columns, transposed

SUFFIXES = (".csv", ".tsv", ".jsonl", ".json", ".parquet", ".txt")
SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
# By their suffixes, what other files that people take for tables really are.
OTHERS = {
    **dict.fromkeys((".zip", ".tar", ".tgz", ".7z", ".rar", ".bz2"), "an archive; unpack it"),
    **dict.fromkeys((".pkl", ".pickle", ".pt"), "pickled, which could run code; save it as .csv"),
    **dict.fromkeys((".mat", ".h5", ".hdf5", ".npy", ".npz"), "a file of arrays; save it as .csv"),
    **dict.fromkeys(
        (".edf", ".tdms", ".xml", ".db", ".sqlite"), "in no format that is read; save it as .csv"
    ),
    ".tsf": "in Monash's format for forecasting; set data.window and data.horizon",
}


def suffix_of(path: Path) -> str:
    """That of the format, so .csv for both a.CSV and a.csv.gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def unpacked_first(files: list[Path]) -> list[Path]:
    """Gzipped files and spreadsheets count only where there are no others, being often copies."""
    plain = [file for file in files if suffix_of(file) not in SPREADSHEETS] or files
    return [file for file in plain if file.suffix.lower() != ".gz"] or plain


def is_delimited(path: Path) -> bool:
    return suffix_of(path) not in (".json", ".jsonl", ".parquet", *SPREADSHEETS, *OTHERS)


def read_table(path: Path, dialect: Dialect, schema: Schema) -> Table:
    """A file of an unknown suffix, such as log.dat, is taken for delimited text."""
    suffix, encoding = suffix_of(path), dialect.encoding
    if suffix in OTHERS:
        raise ToughenError(f"{path} isn't a table, but {OTHERS[suffix]}.")
    match suffix:
        case ".parquet":
            table = _parquet(path)
        case ".json" | ".jsonl":
            table = _json(read_text(path, encoding), path)
        case _ if suffix in SPREADSHEETS:
            table = read_sheet(path, dialect, schema)
        case _:
            table = parse_delimited(partial(read_lines, path, encoding), path, dialect, schema)
    if not table.rows:
        raise ToughenError(f"{path} has no rows; check that it was saved whole.")
    return replace(table, dialect=replace(table.dialect, encoding=encoding))


def read_text(path: Path, encoding: str) -> str:
    return "".join(read_lines(path, encoding))


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    """One at a time, each with its line end as "\\n"."""
    remedy = "set data.encoding, such as to cp1252 or utf-16, or save it as UTF-8"
    stream = _opened(path)
    try:
        with stream, io.TextIOWrapper(stream, encoding) as file:
            for line in chain([file.readline().removeprefix("\ufeff")], file):
                if "\0" in line:
                    raise ToughenError(
                        f"{path} holds a NUL byte, so it isn't {encoding} text; {remedy}."
                    )
                yield line
    except UnicodeError as error:
        raise ToughenError(f"{path} isn't {encoding} text; {remedy}.") from error
    except ToughenError:
        raise
    except (LookupError, ValueError) as error:
        raise ToughenError(f"There is no encoding {encoding}; {remedy}.") from error


def read_bytes(path: Path) -> bytes:
    with _opened(path) as stream:
        return stream.read()


def class_names_in(features: Mapping[str, Any], columns: Sequence[str]) -> dict[int, list[str]]:
    """By column, from the features of a data set of the `datasets` library."""
    classes = [features.get(name, {}) for name in columns]
    classes = [c.get("feature", c) if isinstance(c, dict) else c for c in classes]
    return {at: c["names"] for at, c in enumerate(classes) if isinstance(c, dict) and "names" in c}


def _opened(path: Path) -> BinaryIO:
    require_within(path.stat().st_size, MOST_BYTES, str(path), "bytes", "use a part of it")
    if path.suffix.lower() != ".gz":
        return path.open("rb")
    try:
        with gzip.open(path) as file:
            content = file.read(MOST_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ToughenError(f"{path} isn't a whole gzip file ({error}); get it again.") from error
    require_within(len(content), MOST_BYTES, f"Unpacked, {path}", "bytes", "use a part of it")
    return io.BytesIO(content)


def _parquet(path: Path) -> Table:
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            stated = file.metadata
            size = sum(stated.row_group(n).total_byte_size for n in range(stated.num_row_groups))
            require_values(stated.num_rows * stated.num_columns, str(path))
            require_within(size, 4 * MOST_BYTES, f"Unpacked, {path}", "bytes", "use a part of it")
            stored = file.read()
            stored.validate(full=True)
        # The datasets library keeps the names of its class labels here.
        described = json.loads((stored.schema.metadata or {}).get(b"huggingface", "{}"))
        features = described.get("info", {}).get("features", {})
        names = class_names_in(features, stored.column_names)
    except (pyarrow.ArrowException, OSError, ValueError, AttributeError) as error:
        raise ToughenError(
            f"{path} isn't a whole Parquet file ({str(error).strip()}); save it again."
        ) from error
    keys = list(map(column_key, stored.column_names))
    return Table(str(path), keys, stored.columns, (), names, written=stored.column_names)


def _json(text: str, path: Path) -> Table:
    """A list of objects, or an object on each line."""
    whole = text.lstrip().startswith("[") or text.lstrip().partition("\n")[0].strip() == "{"
    parts = {n: p for n, p in enumerate([text] if whole else text.split("\n"), 1) if p.strip()}
    records: list[Any] = []
    for number, part in parts.items():
        try:
            value = json.loads(part)
        except (RecursionError, ValueError) as error:
            line, cause = number + getattr(error, "lineno", 1) - 1, getattr(error, "msg", error)
            raise ToughenError(f"{path}, line {line} isn't JSON ({cause}); fix it.") from error
        records += value if whole and isinstance(value, list) else [value]
    if not all(isinstance(record, dict) for record in records) or (
        len(records) == 1 and not any(isinstance(value, str) for value in records[0].values())
    ):
        raise ToughenError(
            f"{path} must hold an object for each row, in one list or one on each line. In pandas, "
            "save it with orient='records'."
        )
    table = from_columns(transposed(records), str(path))
    table.lines = () if whole else list(parts)
    return table
