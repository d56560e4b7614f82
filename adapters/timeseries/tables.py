"""Tables with a series in each row: UCR's .tsv and .txt files, and CSV."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from toughen.core import ToughenError

from .cells import MISSING, Decimal, Row, is_number, numbers, read_text, rows_of
from .series import Panel, class_name

LABEL_NAMES = {"label", "labels", "class", "classes", "target", "category", "y", "class_label"}
ID_NAMES = {"", "id", "index", "row", "name", "sample", "sample_id", "series_id", "unnamed:_0"}
STEP_NUMBERS = (r"([^\W\d].*?|)(\d+)(\D*)", r"([^\W\d]\D*)(\d+)(\D.*)")


@dataclass(frozen=True)
class Layout:
    """What the user has said about their tables."""

    label: str | None = None
    ignore: Sequence[str] = ()
    decimal: Decimal | None = None
    encoding: str = "utf-8"


class Table:
    """A table's rows, below any title and header.

    Attributes:
        names: The header in lower case, if there is one.
        columns: The columns that aren't ignored, counted from 0.
    """

    def __init__(self, path: Path, layout: Layout) -> None:
        self.path, self.layout, self.notes = path, layout, list[str]()
        rows, self.separator = rows_of(read_text(path, layout.encoding))
        first = next((at for at, row in enumerate(rows) if _holds_values(row)), None)
        if first is None:
            raise ToughenError(
                f"{path} has no row of numbers; give each series a row, with its label and values."
            )
        first += self._is_numbered_header(rows[first:])
        self.rows = rows[first:]
        width = self._width()
        headers = [
            row
            for row in rows[:first]
            if 2 * sum(map(bool, row.cells)) > width <= len(row.cells) + 1
        ]
        named = [row for row in headers if self._label_names() & set(map(_key, row.cells))]
        header = next(reversed(named or headers), None)
        self.names = self._names(header, width) if header else None
        if skipped := [row.line for row in rows[:first] if row is not header]:
            self.notes.append(
                f"{path.name}: the text on line {', '.join(map(str, skipped))} was skipped."
            )
        ignored = {
            self._column(name, "data.ignore", width, required=False) for name in layout.ignore
        }
        self.columns = [column for column in range(width) if column not in ignored]
        self.width = width

    def label_column(self, like: int | None = None) -> int:
        """Where the labels are: as set, by the header, as in a table `like` it, or at an end."""
        if (column := self.named_label_column()) is not None:
            return column
        if self.layout.label is not None:
            return self._column(self.layout.label, "data.label", self.width, required=True) or 0
        columns = self._without_ids(self.columns)
        if like is not None:
            return columns[like]
        ends = {
            c: [class_name(row.cells[c]) for row in self.rows] for c in (columns[0], columns[-1])
        }
        whole = [c for c, labels in ends.items() if not any(map(_is_fraction, labels))]
        repeating = [c for c in whole if len(set(ends[c])) < len(self.rows)]
        texts = [c for c in repeating if not any(map(is_number, ends[c])) and all(ends[c])]
        if not whole:
            raise ToughenError(
                f"{self.path}: neither the first column nor the last holds class labels; set "
                "data.label to the name or number of the column that does."
            )
        column = (texts or repeating or whole)[0]
        if column != 0:
            self.notes.append(f"{self.path.name}: the labels were taken from column {column + 1}.")
        return column

    def named_label_column(self) -> int | None:
        found = [c for c in self.columns if self.names and self.names[c] in self._label_names()]
        if len(found) > 1:
            raise ToughenError(
                f"{self.path}: columns {found[0] + 1} and {found[1] + 1} could both hold the "
                "labels; choose one with data.label, and leave the other out with data.ignore."
            )
        return found[0] if found else None

    def value_columns(self, label: int | None) -> list[int]:
        return self._without_ids([column for column in self.columns if column != label])

    def panel(self, label: int | None) -> Panel:
        """The series, with labels from column `label` if there is one."""
        columns = self.value_columns(label)
        for column in set(self.columns) - {label, *columns}:
            self.notes.append(
                f"{self.path.name}: column {column + 1} names the rows, and was left out."
            )
        channels = self._channels(columns)
        ordered = [column for channel in channels for column in channel]
        values = numbers(self.rows, ordered, self.path, self.separator, self.layout.decimal)
        series = list(values.reshape(len(values), len(channels), -1))
        if label is None:
            return Panel(self.path, series, None, self.notes)
        labels = [row.cells[label] for row in self.rows]
        end = 0 if not columns or label < columns[0] else -1
        return Panel(self.path, series, labels, self.notes, end)

    def _label_names(self) -> set[str]:
        return LABEL_NAMES if self.layout.label is None else {_key(self.layout.label)}

    def _without_ids(self, columns: list[int]) -> list[int]:
        return [c for c in columns if not self.names or self.names[c] not in ID_NAMES]

    def _is_numbered_header(self, rows: Sequence[Row]) -> bool:
        """Whether the first row numbers the time steps, as in `label,0,1,2`."""
        cells = rows[0].cells
        steps = [float(cell) for cell in cells if re.fullmatch(r"-?\d+(\.\d+)?", cell)]
        words = [(at, cell) for at, cell in enumerate(cells) if cell and not is_number(cell)]
        recurs = any(row.cells[at : at + 1] == [word] for row in rows[1:] for at, word in words)
        if len(rows) < 2 or recurs or len(steps) < 2 or any(a >= b for a, b in pairwise(steps)):
            return False
        counted = [cell for cell in cells if is_number(cell)] in (
            [str(start + n) for n in range(len(steps))] for start in (0, 1)
        )
        return counted or any(_key(word) in self._label_names() for _, word in words)

    def _width(self) -> int:
        widths = Counter(len(row.cells) for row in self.rows)
        usual = widths.most_common(1)[0][0]
        for row in self.rows:
            if len(row.cells) < usual or any(row.cells[usual:]):
                raise ToughenError(
                    f"{self.path} is ragged: line {row.line} has {len(row.cells)} cells, but most "
                    f"lines have {usual}. Mend the line or, if the series do differ in length, pad "
                    "the shorter ones with NaN."
                )
        while not any(row.cells[usual - 1] for row in self.rows):
            usual -= 1
        return usual

    def _names(self, header: Row, width: int) -> list[str]:
        if len(header.cells) < width:
            raise ToughenError(
                f"{self.path} is ragged: the header on line {header.line} has {len(header.cells)} "
                f"cells, but the rows have {width}; name every column."
            )
        return [_key(cell) for cell in header.cells[:width]]

    def _column(self, name: str, key: str, width: int, required: bool) -> int | None:
        """A column by its name, or by its number from 1; -1 is the last."""
        if self.names and _key(name) in self.names and not re.fullmatch(r"-?\d+", name):
            return self.names.index(_key(name))
        if re.fullmatch(r"-?\d+", name) and 0 < abs(int(name)) <= width:
            return int(name) - 1 if int(name) > 0 else width + int(name)
        if required:
            has = f"starts {', '.join(self.names[:6])}" if self.names else "is missing"
            raise ToughenError(
                f"{self.path} has no column {name}; its header {has}. Set {key} to a column's "
                f"name, or to its number from 1 to {width}."
            )
        return None

    def _channels(self, columns: list[int]) -> list[list[int]]:
        """Columns named x_0, x_1, …, y_0, y_1, … are channels x and y, each in numerical order."""
        names = {column: self.names[column] for column in columns} if self.names else {}
        strays = [name for name in names.values() if not re.search(r"\d", name)]
        if strays and len(strays) < len(columns) / 4:
            raise ToughenError(
                f"{self.path}: the column {strays[0]} isn't numbered like the time steps. Leave it "
                f"out with data.ignore=[{', '.join(strays)}], or name it as data.label."
            )
        # Of two numbers in a name, as in t5_c1, the one that runs further is the time step.
        readings = [found for pattern in STEP_NUMBERS if (found := _grouped(names, pattern))]
        if not readings:
            return [columns]
        channels = min(readings, key=len)
        if len(channels) > 1:
            self.notes.append(f"{self.path.name}: the channels are {', '.join(channels)}.")
        return list(channels.values())


def _grouped(names: dict[int, str], pattern: str) -> dict[str, list[int]] | None:
    """Each channel's columns, if `pattern` finds the same step numbers in all of them."""
    groups: dict[str, dict[int, int]] = defaultdict(dict)
    for column, name in names.items():
        if match := re.fullmatch(pattern, name):
            groups[f"{match[1]}#{match[3]}"][int(match[2])] = column
    steps = {tuple(sorted(group)) for group in groups.values()}
    if len(steps) != 1 or len(*steps) < 2 or len(*steps) * len(groups) != len(names):
        return None
    return {key: [group[step] for step in sorted(group)] for key, group in sorted(groups.items())}


def _key(name: str) -> str:
    return re.sub(r"\s+", "_", name.lstrip("# ").strip().casefold())


def _holds_values(row: Row) -> bool:
    filled = [cell for cell in row.cells if cell.lower() not in MISSING]
    numeric = sum(map(is_number, filled))
    return numeric >= 2 and 2 * numeric >= len(filled)


def _is_fraction(label: str) -> bool:
    return is_number(label) and not re.fullmatch(r"[-+]?\d+", label)
