"""Reads one recording of any format as a table with a time step in each row."""

import posixpath
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow

from toughen.core import ToughenError

from ..shared.arrays import ARRAYS, read_arrays
from ..shared.classes import first_few
from ..shared.extras import first_line, needing
from ..shared.files.walking import folder_of
from ..shared.limits import require_values
from ..shared.tables.formats import read_table, suffix_of
from ..shared.tables.header import FIGURES, LABEL_NAMES, Rows, Schema, filled_length
from ..shared.tables.numbers import MISSING, is_number
from ..shared.tables.table import TEXT, Dialect, Table, column_key
from .monash import read_tsf

SIGNALS = (".hea", ".tsf", *ARRAYS)
MOST_CHANNELS = 1024
YEAR = re.compile(r"(1[5-9]|2[01])\d\d")
# The symbols that annotate a heartbeat in WFDB.
BEATS = frozenset("NLRBAaJSVrFejnE/fQ?")
# In usual intervals between beats. A step farther than this from any beat has no label.
FARTHEST_BEAT = 3


def read_signals(path: Path, dialect: Dialect, names: Collection[str], headed: bool) -> Table:
    """`names` mark the header. Unless it must be `headed`, columns without one are numbered."""
    if (suffix := suffix_of(path)) == ".tsf":
        return read_tsf(path, dialect.encoding)
    if suffix in SIGNALS:
        return _of_record(path) if suffix == ".hea" else _of_arrays(path)
    table = read_table(path, dialect, _of_numbers(names, headed))
    if not table.names and headed:
        raise ToughenError(
            f"{path} needs a header that names its columns, and under it a row for each time "
            "step. If it has one, set data.header to its line."
        )
    if not table.names and table.rows == 1:  # One series, along its only row.
        table = replace(table, columns=[pyarrow.concat_arrays(table.columns)], lines=())
    table.names = table.names or [f"channel_{at + 1}" for at in range(len(table.columns))]
    return table


def without_segments(files: list[str], root: Path) -> list[str]:
    """The segments of a WFDB record have headers too, and are read through the record's."""
    segments = set[str]()
    for file in (file for file in files if file.endswith(".hea")):
        names = re.findall(r"(?m)^\s*([^#\s]+)", (root / file).read_text("latin-1"))
        if names and "/" in names[0]:
            segments |= {posixpath.join(folder_of(file), f"{name}.hea") for name in names[1:]}
    return [file for file in files if file not in segments]


def read_labels(path: Path, dialect: Dialect, names: Collection[str]) -> Table:
    """A file of labels or subjects. Above numbers, any word is a header."""
    known = {*LABEL_NAMES, "subject", *names}
    return read_table(path, dialect, Schema(known, is_header=_heads_numbers))


def _of_numbers(names: Collection[str], headed: bool) -> Schema:
    def is_header(rows: Rows, row: int) -> bool:
        named = rows.count_names(row, names) > 0 or _heads_an_index(rows, row)
        return named or _numbers_the_columns(rows, row, headed)

    return Schema(names, is_number, is_header=is_header)


def _numbers_the_columns(rows: Rows, row: int, headed: bool) -> bool:
    """Whether a row is a header such as `0,1,2,3`, `date,0,1,2,OT` or `country,1990,1991,1992`.

    Unless the table must be `headed`, a mere `0,1` is likelier its first time step.
    """
    numbers = list(filter(is_number, rows[row]))
    words = [at for at, cell in enumerate(rows[row]) if cell and not is_number(cell)]
    least = 1 if headed else 2 if words else 3
    if row + 1 == len(rows) or len(numbers) < least:
        return False
    if any(rows.recurs(row, at) or FIGURES.match(rows[row][at]) for at in words):
        return False
    if numbers[2:] and all(map(YEAR.fullmatch, numbers)):
        return set(np.diff(np.array(numbers, int))) in ({1}, {-1}, {5}, {10})
    return numbers == list(map(str, range(len(numbers))))


def _heads_numbers(rows: Rows, row: int) -> bool:
    last = [cells[filled_length(cells) - 1] for cells in rows[row : row + 2]]
    titled = list(map(is_number, last)) == [False, True] and last[0].lower() not in MISSING
    return titled or _heads_an_index(rows, row)


def _heads_an_index(rows: Rows, row: int) -> bool:
    """Whether a row has the empty cell that pandas writes above an index from 0."""
    return [cells[0] for cells in rows[row : row + 2]] == ["", "0"]


def _of_arrays(path: Path) -> Table:
    """The longest arrays are the channels."""
    arrays = {name: np.atleast_1d(array.squeeze()) for name, array in read_arrays(path).items()}
    plain = {name: a for name, a in arrays.items() if a.ndim <= 2 and a.dtype.kind in "fiubSU"}
    steps = max((max(array.shape) for array in plain.values()), default=0)
    longest = [name for name, array in plain.items() if max(array.shape) == steps > 1]
    columns: dict[str, np.ndarray] = {}
    for name in longest:
        columns |= _channels(name, plain[name], columns, path)
    if not columns:
        raise ToughenError(
            f"{path} holds no array of one or two axes, only {first_few(list(arrays)) or 'none'}; "
            "give a recording shaped (steps, channels), or leave out data.window."
        )
    table = Table(str(path), list(columns), list(map(_column, columns.values())))
    if unread := [name for name, a in arrays.items() if a.size > 1 and name not in longest]:
        table.note(f"{first_few(unread)} went unread, not being as long as the recording.")
    return table


def _channels(
    name: str, array: np.ndarray, taken: Collection[str], path: Path
) -> dict[str, np.ndarray]:
    """By their column keys. Time runs along a matrix's longer axis."""
    # CWRU's bearings have each file's number in front of every name.
    short = re.sub(r"^X\d+_(?=\D)", "", name.rpartition("/")[2])
    short = "channel" if suffix_of(path) == ".npy" else short
    name = name if column_key(short) in taken else short
    rows = np.atleast_2d(array.T if len(array) == max(array.shape) else array)
    if len(rows) > MOST_CHANNELS:
        raise ToughenError(
            f"{path}: {name} is shaped {array.shape}, which is too many channels for a "
            "recording. If each row is a series, leave out data.window."
        )
    numbered = len(rows) > 1 or name == "channel"
    return {column_key(f"{name}_{n}" if numbered else name): r for n, r in enumerate(rows, 1)}


def _of_record(path: Path) -> Table:
    """WFDB's signals in their physical units, with the labels of any .atr file beside them."""
    try:
        record, notes = _read_record(path)
        values = record.p_signal.T
    except ToughenError:
        raise
    except Exception as error:  # It raises many kinds, and Exception itself.
        raise ToughenError(
            f"{path} isn't a whole WFDB record: {first_line(error)} Get it again, with its signals."
        ) from error
    given = [column_key(name or "channel") for name in record.sig_name]
    names = [
        f"{name}_{n}" if name == "channel" or given.count(name) > 1 else name
        for n, name in enumerate(given, 1)
    ]
    table = Table(str(path), names, list(map(_column, values)))
    if notes is not None and len(labels := _labels(notes, values.shape[1])):
        table.names.append("label")
        table.columns.append(_column(labels))
    return table


def _read_record(path: Path) -> tuple[Any, Any]:
    """The record with its segments joined, and any annotations at the signals' sample rate."""
    with needing("formats", "A WFDB record"):
        import wfdb

    name = str(path.absolute().with_suffix(""))
    header = wfdb.rdheader(name)
    require_values((header.sig_len or 0) * header.n_sig, str(path))
    listed = [True] * header.n_sig if isinstance(header, wfdb.MultiRecord) else header.sig_name
    if len(listed) != header.n_sig or len(set(map(bool, listed))) > 1:
        raise ValueError("its header ends within the list of signals.")
    record = wfdb.rdrecord(name)
    if not (marked := path.with_suffix(".atr")).is_file():
        return record, None
    if not marked.read_bytes().endswith(b"\0\0"):
        raise ValueError(f"{marked.name} lacks the mark that ends it.")
    notes = wfdb.rdann(name, "atr")
    notes.sample = np.rint(notes.sample * (record.fs / (notes.fs or record.fs))).astype(int)
    return record, notes


def _labels(notes: Any, steps: int) -> np.ndarray:
    """For each step, the nearest beat's kind; or without beats, the rhythm that has begun."""
    marks = list(zip(notes.sample, notes.symbol, notes.aux_note, strict=True))
    if beats := [(at, symbol) for at, symbol, _ in marks if symbol in BEATS]:
        places, kinds = map(np.array, zip(*beats, strict=True))
        nearest = ((places[1:] + places[:-1]) / 2).searchsorted(np.arange(steps))
        reach = FARTHEST_BEAT * np.median(np.diff(places)) if len(places) > 1 else steps
        return np.where(np.abs(places[nearest] - np.arange(steps)) <= reach, kinds[nearest], "")
    rhythms = [(at, note.strip("(\0 ")) for at, _, note in marks if note.startswith("(")]
    places, kinds = np.array([at for at, _ in rhythms]), np.array(["", *(r for _, r in rhythms)])
    return kinds[places.searchsorted(np.arange(steps), "right")] if rhythms else np.empty(0)


def _column(values: np.ndarray) -> Any:
    if values.dtype.kind in "SU":
        words = np.char.decode(values, errors="replace") if values.dtype.kind == "S" else values
        return pyarrow.array(np.char.strip(words).tolist(), TEXT)
    return pyarrow.chunked_array([values.astype(float)])
