"""Tables with a series in each row: UCR's .tsv and .txt files, and CSV."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from toughen.core import ToughenError

from ..shared.classes import LABEL_NAMES, class_name
from ..shared.limits import require_series
from ..shared.tables.delimited import Row, column_key, read_text, split_rows
from .cells import MISSING, Decimal, is_number, numbers, separator_of
from .headers import channels_of, first_series
from .series import Panel

ID_NAMES = {"", "id", "index", "row", "name", "sample", "sample_id", "series_id", "unnamed:_0"}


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

    Args:
        training: Whether this is the training table, which must have every ignored column.
    """

    def __init__(self, path: Path, layout: Layout, training: bool = False) -> None:
        self.path, self.layout, self.notes = path, layout, list[str]()
        text = read_text(path, layout.encoding)
        lines = text.split("\n")
        self.separator, longest = separator_of(lines), max(lines, key=len)
        cells = len(longest.split()) if self.separator == " " else longest.count(self.separator)
        require_series(cells, f"A row of {path}")
        rows = split_rows(text, self.separator)
        first = first_series(rows, self._label_names())
        if first is None:
            raise ToughenError(
                f"{path} has no row of numbers; give each series a row, with its label and values. "
                "If each row is a time step, set data.window."
            )
        self.rows = rows[first:]
        width = self._width()
        headers = [
            row
            for row in rows[:first]
            if 2 * sum(map(bool, row.cells)) > width <= len(row.cells) + 1
        ]
        named = [row for row in headers if self._label_names() & set(map(column_key, row.cells))]
        header = next(reversed(named or headers), None)
        self.names = self._names(header, width) if header else None
        if skipped := [row.line for row in rows[:first] if row is not header]:
            self.notes.append(
                f"{path.name}: the text on line {', '.join(map(str, skipped))} was skipped."
            )
        ignored = {
            self._column(name, "data.ignore", width, required=training) for name in layout.ignore
        }
        self.columns = [column for column in range(width) if column not in ignored]
        self.width = width
        if len(self._without_ids(self.columns)) < 2:
            raise ToughenError(f"{path} has no columns left for the series; check data.ignore.")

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
        filled = [c for c in whole if not any(label.lower() in MISSING for label in ends[c])]
        repeating = [c for c in filled if len(set(ends[c])) < len(self.rows)]
        texts = [c for c in repeating if not any(map(is_number, ends[c]))]
        # UCR's own files have their labels first. Other tables follow no rule.
        if len(texts or repeating) > 1 and self.path.suffix.lower() not in (".tsv", ".txt"):
            raise ToughenError(
                f"{self.path}: the first column and the last could both hold the labels; set "
                "data.label=1 or data.label=-1."
            )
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
        channels = {"": columns}
        if self.names:
            channels = channels_of({column: self.names[column] for column in columns}, self.path)
        ordered = [column for channel in channels.values() for column in channel]
        values = numbers(self.rows, ordered, self.path, self.separator, self.layout.decimal)
        labels = None if label is None else [row.cells[label] for row in self.rows]
        panel = Panel(
            self.path, list(values.reshape(len(values), len(channels), -1)), labels, self.notes
        )
        if label is not None:
            panel.label_column = 0 if label < columns[0] else -1
        if len(channels) > 1:
            panel.names = list(channels)
            self.notes.append(f"{self.path.name}: the channels are {', '.join(channels)}.")
        elif self.names and "" in channels:
            panel.names = [self.names[column] for column in ordered]
        return panel

    def _label_names(self) -> set[str]:
        if self.layout.label is None:
            return LABEL_NAMES
        return (
            set() if re.fullmatch(r"-?\d+", self.layout.label) else {column_key(self.layout.label)}
        )

    def _without_ids(self, columns: list[int]) -> list[int]:
        return [c for c in columns if not self.names or self.names[c] not in ID_NAMES]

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
        return [column_key(cell) for cell in header.cells[:width]]

    def _column(self, name: str, key: str, width: int, required: bool) -> int | None:
        """A column by its name, or by its number from 1; -1 is the last."""
        if self.names and column_key(name) in self.names and not re.fullmatch(r"-?\d+", name):
            return self.names.index(column_key(name))
        if re.fullmatch(r"-?\d{1,9}", name) and 0 < abs(int(name)) <= width:
            return int(name) - 1 if int(name) > 0 else width + int(name)
        if required:
            has = f"starts {', '.join(self.names[:6])}" if self.names else "is missing"
            raise ToughenError(
                f"{self.path} has no column {name}; its header {has}. Set {key} to a column's "
                f"name, or to its number from 1 to {width}."
            )
        return None


def _is_fraction(label: str) -> bool:
    return is_number(label) and not re.fullmatch(r"[-+]?\d+", label)
