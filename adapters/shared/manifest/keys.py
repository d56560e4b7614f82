"""The `data` keys that mean the same for every adapter."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any, Self

from ..tables.numbers import Decimal
from ..tables.table import Dialect

# Values of `data.label` and `data.group` that name no column.
FOLDER, FILE, NO_LABELS = "folder", "file", "none"

Columns = str | Sequence[str] | None


@dataclass(eq=False)
class Keys:
    """A column is given by its name, or by its number from 1, with -1 for the last.

    Args:
        path: The data's folder or file.
        name: A published data set to fetch, if there is no path.
        layout: How the data is laid out, where several layouts fit.
        label: The column of the labels, or several columns of targets; or `folder` or `file`.
        group: The columns that name each sample's source, which stays on one side of a split.
        split: The split to report on, or the column that holds the splits.
        fold: The fold to report on. The others are trained on.
        use_validation: Whether a validation split joins the training data beside a test split.
        same_groups: Whether a source may be on both sides of a split, and none is looked for.
        skip_bad: Whether to go on without corrupt files, and however much of the data is lost.
        encoding: The encoding of text files.
        separator: The character between a table's cells.
        header: The line of a table's column names, or 0 if it has none.
        sheet: The one sheet of a workbook to read.
        decimal: The decimal mark.
    """

    path: Path | None = None
    _: KW_ONLY
    name: str | None = None
    layout: str | None = None
    label: Columns = None
    group: Columns = None
    split: str | None = None
    fold: int | str | None = None
    use_validation: bool = True
    same_groups: bool = False
    skip_bad: bool = False
    encoding: str = "utf-8"
    separator: str | None = None
    header: int | None = None
    sheet: str | None = None
    decimal: Decimal | None = None

    def without(self, keys: Iterable[str]) -> Self:
        """A copy in which these keys have no value."""
        unset: dict[str, Any] = dict.fromkeys(keys)
        return replace(self, **unset)

    @property
    def dialect(self) -> Dialect:
        return Dialect(self.encoding, self.separator, self.header, self.sheet)

    @property
    def by_path(self) -> str | None:
        """The part of the path that `data.label` names, if it does."""
        return next((part for part in (FOLDER, FILE) if listed(self.label) == [part]), None)


def listed(columns: Columns) -> list[str]:
    return [columns] if isinstance(columns, str) else list(columns or ())
