"""The .ts and ARFF formats, through sktime, and files of arrays."""

import re
import tempfile
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from toughen.core import ToughenError

from ..shared.limits import require_series, require_values
from ..shared.tables.formats import read_text, suffix_of

# All of a line of ARFF that stands before any comment.
BEFORE_A_COMMENT = re.compile(r"""(?:[^%'"]|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|['"])*+""")


class Archive(NamedTuple):
    """Series shaped (channels, steps), with NaN for what is missing, and any labels as spelt.

    Attributes:
        numeric: Whether the file says that its labels are numeric targets.
    """

    series: list[np.ndarray]
    labels: list[str] | None
    numeric: bool = False


def parse_archive(path: Path, encoding: str) -> Archive:
    return (_read_ts if suffix_of(path) == ".ts" else _read_arff)(path, encoding)


def _read_ts(path: Path, encoding: str) -> Archive:
    from sktime.datasets import load_from_tsfile_to_dataframe

    header, rows = _sections(path, encoding, comments="#%")
    tags = {words[0]: words[1:2] for words in (line.lower().split() for line in header)}
    labels, numeric = None, tags.get("@targetlabel") == ["true"]
    # sktime lower-cases labels and insists on some tags, so it gets the values alone.
    if numeric or tags.get("@classlabel", tags.get("@targetlabel")) != ["false"]:
        rows, labels = _cut_labels(rows, ":", path)
    timestamps = "true" if tags.get("@timestamps") == ["true"] else "false"
    tagged = ["@problemName x", f"@timeStamps {timestamps}", "@univariate false"]
    lines = [*tagged, "@classLabel false", "@data", *rows]
    return Archive(_parsed(load_from_tsfile_to_dataframe, lines, path), labels, numeric=numeric)


def _read_arff(path: Path, encoding: str) -> Archive:
    from sktime.datasets import load_from_arff_to_dataframe

    header, rows = _sections(path, encoding, comments="%", trailing=True)
    attributes = [line.lower() for line in header if line.lower().startswith("@attribute")]
    relational = any(line.split()[-1] == "relational" for line in attributes)
    first, last = (attributes[0], attributes[-1]) if attributes else ("", " numeric")
    if re.match(r"@attribute\s+\W?(id|index|class|label|target)\W?\s", first):
        raise ToughenError(
            f"{path}: its first attribute isn't a time step. Remove any id, and put the class last."
        )
    labels = None
    names_class = re.match(r"@attribute\s+\W?(class|target|label)", last)
    if names_class or not re.search(r"\s(numeric|real)$", last):
        rows, labels = _cut_labels(rows, ",", path)
    rows = [row.strip("'\"") for row in rows]
    declared = len(attributes) - (labels is not None)
    for number, row in enumerate([] if relational else rows, start=1):
        if row.count(",") + 1 != declared:
            raise ToughenError(
                f"{path} is ragged: series {number} has {row.count(',') + 1} values, but "
                f"{declared} are declared. Fix it, or pad a shorter series with ?."
            )
    lines = ["@attribute x relational", "@data", *rows] if relational else ["@data", *rows]
    load = partial(load_from_arff_to_dataframe, has_class_labels=False)
    return Archive(_parsed(load, lines, path), labels)


def _sections(
    path: Path, encoding: str, comments: str, trailing: bool = False
) -> tuple[list[str], list[str]]:
    """The lines before and after @data, without comments and blank lines."""
    lines = [line.strip() for line in read_text(path, encoding).split("\n")]
    lines = [line for line in lines if line and line[0] not in comments]
    if trailing:
        lines = [
            BEFORE_A_COMMENT.findall(line)[0].strip() if "%" in line else line for line in lines
        ]
    start = next((at for at, line in enumerate(lines) if line.lower() == "@data"), None)
    if start is None or start == len(lines) - 1:
        raise ToughenError(f"{path} has no series after @data; check that it was saved whole.")
    longest = max(map(str.count, lines[start:], repeat(","))) + 1
    require_series(longest, f"A series of {path}")
    require_values(longest * (len(lines) - start - 1), f"Padded to its longest series, {path}")
    return lines[:start], lines[start + 1 :]


def _cut_labels(rows: Sequence[str], mark: str, path: Path) -> tuple[list[str], list[str]]:
    values, labels = [], []
    for number, row in enumerate(rows, start=1):
        match = re.fullmatch(rf"""(.*){mark}\s*(?:'([^']*)'|"([^"]*)")""", row)
        head, label = (match[1], match[2] or match[3] or "") if match else row.rpartition(mark)[::2]
        if not head or (not match and "," in label):
            raise ToughenError(f"{path}: series {number} has no label after a '{mark}'; add one.")
        values.append(head.strip())
        labels.append(label)
    return values, labels


def _parsed(load: Callable[[str], Any], lines: Sequence[str], path: Path) -> list[np.ndarray]:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pandas warns of the way that sktime builds wide frames.
        clean = Path(folder) / f"series{suffix_of(path)}"
        clean.write_text("\n".join(lines), encoding="utf-8")
        try:
            rows = load(str(clean)).to_numpy()
            return [stacked([cell.sort_index().to_numpy(float) for cell in row]) for row in rows]
        except (OSError, ValueError, IndexError) as error:
            raise ToughenError(
                f"{path} isn't a valid {suffix_of(path)} file: {error}. Give every series the same "
                "channels, of numbers with a decimal point."
            ) from error


def stacked(channels: Sequence[np.ndarray]) -> np.ndarray:
    """Channels of any lengths as one array, with NaN after the shorter ones."""
    values = np.full((len(channels), max(map(len, channels), default=0)), np.nan)
    for row, channel in zip(values, channels, strict=True):
        row[: len(channel)] = channel
    return values
