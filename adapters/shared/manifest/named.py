"""Samples from arrays whose names tell their roles, such as x_train, y_train and subject_train.

The arrays with a value for each sample are read as the columns of a table.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow

from toughen.core import Row, ToughenError

from ..classes import first_few
from ..splits import cut_split
from ..tables.table import TEXT, Table, column_key, column_keys, is_position
from .columns import roles_in, rows_of
from .keys import listed
from .reading import Reading
from .sources import rank

INPUTS = re.compile(r"(.*[\W_])?(x|data|(signal|sample|feature|input|window|image)s?|series)|arr_0")
LABELS = re.compile(r"(.*[\W_])?(y|labels?|targets?|class(es)?)")

Arrays = Mapping[str, np.ndarray]


def split_and_role(name: str) -> tuple[str, str]:
    """So train and subject for subjects_train, and for train/subject."""
    split, rest = cut_split(name)
    rest = column_key(rest.strip("/ _-").rpartition("/")[2])
    singular = rest.removesuffix("s")
    return split or "", singular if singular == "group" or rank(singular) is not None else rest


def rows_of_arrays(
    arrays: Arrays, file: str, reading: Reading, shaped: Callable[[np.ndarray], Any]
) -> list[Row]:
    """`shaped` checks an array of inputs, and gives its samples."""
    if any(map(is_position, listed(reading.keys.label))):
        reading.ignore("arrays go by their names", label=True)
        reading.keys.label = None
    by_split: dict[str, dict[str, str]] = {}
    for name in sorted(arrays, key=len):
        split, role = split_and_role(name)
        by_split.setdefault(split, {}).setdefault(role, name)
    rows, read = list[Row](), set[str]()
    for split in sorted(by_split, key=lambda split: (split != "train", split)):
        own = {role: arrays[name] for role, name in by_split[split].items()}
        if (inputs := _inputs(own, file, reading)) is not None:
            found, roles = _rows(own, inputs, file, split, reading, shaped)
            rows, read = rows + found, read | {by_split[split][role] for role in roles}
    if not rows:
        raise ToughenError(
            f"{reading.root / file} holds the arrays {first_few(list(arrays))}; name them x and y, "
            "or x_train, y_train, x_test and y_test. If they are a long recording, set data.window."
        )
    if unread := [name for name in arrays if name not in read]:
        reading.note(f"{file}: {first_few(unread)} went unread.")
    return rows


def _inputs(arrays: Arrays, file: str, reading: Reading) -> str | None:
    """The array that the model was trained on, or one with a usual name, or the only matrix."""
    trained: str = reading.facts.get("array") or (reading.trained or {}).get("array", "")
    stated = column_keys(*listed(reading.keys.label))
    spare = [
        n for n, a in arrays.items() if a.ndim > 1 and not (LABELS.fullmatch(n) or n in stated)
    ]
    found = [trained] if trained in arrays else list(filter(INPUTS.fullmatch, arrays))[:1] or spare
    if len(found) != 1:
        return None
    names = {found[0], trained or found[0]}
    if len(names) > 1 and not (file.endswith(".npy") or all(map(INPUTS.fullmatch, names))):
        raise ToughenError(
            f"{reading.root / file} has no array {trained}, which the model takes; add it, or "
            f"rename {found[0]}."
        )
    if not file.endswith(".npy"):
        reading.facts.setdefault("array", found[0])
    return found[0]


def _rows(
    arrays: Arrays,
    inputs: str,
    file: str,
    split: str,
    reading: Reading,
    shaped: Callable[[np.ndarray], Any],
) -> tuple[list[Row], list[str]]:
    """The rows of one split, and the arrays that were read for them."""
    x, lengths = arrays[inputs], {len(a) for name, a in arrays.items() if LABELS.fullmatch(name)}
    # In MATLAB, the samples often lie along the last axis.
    is_last = file.endswith(".mat") and len(x) not in lengths and x.shape[-1] in lengths
    samples = shaped(np.moveaxis(x, -1, 0) if is_last else x)
    own = {name: array for name, array in arrays.items() if name != inputs}
    table = table_of(own, len(samples), str(reading.root / file))
    rows, taken = rows_in(table, len(samples), file, split, reading)
    for number, (row, sample) in enumerate(zip(rows, samples, strict=True), 1):
        row.part, row.first, row.content = split, number, sample
    return rows, [inputs, *taken]


def table_of(arrays: Arrays, count: int, source: str) -> Table:
    """Of the arrays that have a value or a row of values for each of `count` samples."""
    labels = {name: array.shape for name, array in arrays.items() if LABELS.fullmatch(name)}
    fitting = {name: a for name, a in arrays.items() if a.ndim in (1, 2) and len(a) == count}
    if labels and not labels.keys() & fitting.keys():
        name, shape = next(iter(labels.items()))
        raise ToughenError(
            f"{source}: {name} is shaped {shape}, for {count} samples; give one label each, or one "
            "row of targets."
        )
    return Table(source, list(fitting), list(map(_column, fitting.values())))


def _column(array: np.ndarray) -> Any:
    is_bytes = array.dtype.kind == "S" or isinstance(array.flat[0], bytes)
    words = np.char.decode(array.astype("S"), errors="backslashreplace") if is_bytes else array
    cells = pyarrow.array(np.char.strip(words.astype(str)).ravel().tolist(), TEXT)
    if array.size == len(array):
        return cells
    return pyarrow.FixedSizeListArray.from_arrays(cells, array.shape[1]).cast(pyarrow.list_(TEXT))


def target_names(count: int) -> list[str]:
    return ["target"] if count < 2 else [f"target_{number + 1}" for number in range(count)]


def rows_in(
    table: Table, count: int, file: str, split: str, reading: Reading
) -> tuple[list[Row], list[str]]:
    """The rows that a table of arrays describes, and the names of the arrays that it took."""
    if not table.columns:
        return [Row(file, None, split) for _ in range(count)], []
    named = [at for at, name in enumerate(table.names) if LABELS.fullmatch(name)]
    if len(set(map(table.is_plain, named))) > 1 and not reading.keys.label:
        reading.ask(
            f"{table.source}: {' and '.join(sorted(map(table.title, named)))} could both hold the "
            "labels; choose with data.label."
        )
    is_first = not reading.columns
    roles = roles_in(table, reading, (), lambda free: [at for at in named if at in free])
    rows = rows_of(table, roles, reading, file, split)
    if is_first and len(roles.label) == 1:
        first = rows[0].target
        reading.columns = target_names(len(first) if isinstance(first, tuple) else 1)
    reading.notes += table.notes
    return rows, [name for at, name in enumerate(table.names) if at not in roles.free]
