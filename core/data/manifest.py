"""The table that says what each sample of a data set is, and where it lies."""

from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from ..task import TargetKind

# The split of a row that is neither trained nor reported on.
UNUSED = "unused"


@dataclass(slots=True)
class Row:
    """One sample. Whatever the data doesn't say is empty.

    Attributes:
        source: Its file, from the data's folder.
        target: A class's name, a tuple of numbers or of labels, or None. A layout gives the cell
            as it is written, or a tuple of cells.
        split: train, validation, test or the data's own name for another.
        group: The patient, speaker or machine that it comes from.
        part: Which table or array of the file, if that has several.
        first: Its line or row there, from 1. It is 0 for a sample that is a whole file.
        last: The last row of a sample that spans several.
        time: The timestamp of its first row.
        content: What finding it has read already, so that no file is read twice. It isn't stored.
        block: What a split must keep whole, if that isn't the group. It isn't stored.
        line: Its line in a table, for messages. It isn't stored.
    """

    source: str
    target: Any = None
    split: str = ""
    fold: str = ""
    group: str = ""
    part: str = ""
    first: int = 0
    last: int = 0
    time: str = ""
    _: KW_ONLY
    content: Any = None
    block: Hashable = None
    line: int = 0

    @property
    def where(self) -> str:
        if self.line:
            return f"{self.source}, line {self.line}"
        return f"{self.source}, row {self.first}" if self.first else self.source


@dataclass
class Manifest:
    """A row for each sample: first those for training, then those for testing, then the rest.

    Attributes:
        layout: The name of the layout that found them.
        outputs: The classes or the outputs, if the data gives them an order.
        keys: The `data` keys, besides the recipe's, under which the sources hold these rows.
        guesses: By its `data` key, whatever was found from the data.
        held_out: Whether the test rows were drawn from the training rows, and lie among them.
    """

    rows: list[Row]
    layout: str = ""
    kind: TargetKind = "classes"
    outputs: list[str] = field(default_factory=list)
    keys: dict[str, Any] = field(default_factory=dict)
    guesses: dict[str, Any] = field(default_factory=dict)
    held_out: bool = False

    @staticmethod
    def counts_rows(groups: Sequence[str | None]) -> bool:
        """Whether they number the samples from 0 or 1, as a row's id does anew in each file."""
        runs = ({str(start + row) for row in range(len(groups))} for start in (0, 1))
        is_numbered = len(groups) > 1 and str(groups[0]).isdecimal()
        return is_numbered and any(set(groups) == run for run in runs)
