"""One pass over a data set: what it was asked, what it has guessed, and what it must ask."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import wraps
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple, Self, TypeVar

import numpy as np

from toughen.core import Row, TableInputs, ToughenError

from ..files.walking import files_under
from ..tables.table import FIX_OR_IGNORE, Table
from .keys import Keys

K = TypeVar("K", bound=Keys)
T = TypeVar("T")
Kind = Literal["classes", "numbers", "sets"]
Purpose = Literal["train", "evaluate", "audit", "predict"]
# The share of the data that may be left out with only a note.
MOST_LOST = 0.5


@dataclass
class Reading(Generic[K]):
    """What a layout is given, and where it leaves all but the rows.

    Attributes:
        trained: The facts that are stored with the model, if it has been trained here.
        gather: Picks the files that are samples from those under a folder.
        suffixes: Those of such files.
        kind: What the targets are, once the task or the data has said so.
        columns: The titles of the columns of targets.
        order: The classes or the outputs, if the data gives them an order.
        known: By key, the columns that had that role in an earlier table or in training.
        facts: What the model is told about the data, and later files are matched by.
        adopted: The keys that came with a manifest.
        stored: Whether the rows are those of a manifest, and weren't found anew.
        declared: Gives what a finished model says of the table that it takes.
    """

    keys: K
    path: Path
    purpose: Purpose = "train"
    model: str = ""
    trained: Mapping[str, Any] | None = None
    gather: Callable[[list[str], Path], list[str]] = lambda files, root: files
    suffixes: Collection[str] = ()
    kind: Kind | None = None
    columns: list[str] = field(default_factory=list)
    order: list[str] = field(default_factory=list)
    known: dict[str, list[str]] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    guesses: dict[str, list[Any]] = field(default_factory=dict)
    adopted: dict[str, Any] = field(default_factory=dict)
    stored: bool = False
    declared: Callable[[], TableInputs] = TableInputs
    memo: dict[object, Any] = field(default_factory=dict)

    @property
    def root(self) -> Path:
        """The folder from which the rows' sources start."""
        return self.path if self.path.is_dir() else self.path.parent

    @property
    def needs_labels(self) -> bool:
        return self.purpose in ("train", "evaluate")

    def note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def ignore(self, reason: str, **keys: object) -> None:
        """Note those of `keys` that are set."""
        if names := ", ".join(f"data.{key}" for key, value in keys.items() if value):
            self.note(f"Ignored {names}: {reason}.")

    def guess(self, key: str, value: Any) -> None:
        if value not in self.guesses.setdefault(key, []):
            self.guesses[key].append(value)

    def ask(self, question: str) -> None:
        """The caller goes on with its likelier answer, so that one error can hold every doubt."""
        if question not in self.doubts:
            self.doubts.append(question)

    @contextmanager
    def asking(self) -> Iterator[None]:
        """An error that follows a doubt may only come from its provisional answer."""
        try:
            yield
        except ToughenError:
            if not self.doubts:
                raise
        if self.doubts:
            lines = ["The data can be read in several ways:", *self.doubts]
            raise ToughenError("\n- ".join(lines) if self.doubts[1:] else self.doubts[0])

    def require_kept(self, lost: int, total: int, finding: str, remedy: str) -> None:
        """Stop if most of the data would be left out, since the rest may not stand for it."""
        if not self.keys.skip_bad and lost > MOST_LOST * total:
            self.ask(
                f"{finding}, so only {total - lost:,} of {total:,} would be used. {remedy} or, to "
                "go on with the rest, set data.skip_bad=true."
            )

    def used(self, table: Table) -> None:
        """Keep the notes on a table that gave samples, and how it was found to be written."""
        self.notes += table.notes
        for key in ("separator", "header", "sheet"):
            self.guess(key, getattr(table.dialect, key))

    def numbers(self, table: Table, at: Sequence[int], remedy: str = FIX_OR_IGNORE) -> np.ndarray:
        """Shaped (columns, rows). One decimal mark holds for all, so any cell may show it."""
        if mark := self.keys.decimal or table.decimal_mark(at, self.ask):
            self.guess("decimal", mark)
            table.decimal = mark
        return table.numbers(at, remedy)

    def trial(self) -> Self:
        """A copy for reading a file that may prove to be about something else."""
        return replace(self, known=dict(self.known), notes=[], doubts=[], guesses={})

    def accept(self, trial: Self, labels: bool) -> None:
        """Take over what a trial has found. Without `labels`, its targets aren't the data's."""
        self.notes += trial.notes
        self.known |= trial.known
        for key in trial.guesses.keys() - (set() if labels else {"label"}):
            for value in trial.guesses[key]:
                self.guess(key, value)
        if labels and trial.columns:
            self.kind, self.columns, self.order = trial.kind, trial.columns, trial.order


class Layout(NamedTuple):
    """One way to lay out a data set.

    Attributes:
        fits: Whether the data is laid out so. A phrase in place of true says what shows that.
        rows: A row for each sample, with its target as it is written.
    """

    name: str
    fits: Callable[[Reading], object]
    rows: Callable[[Reading], list[Row]]


def once(function: Callable[[Reading], T]) -> Callable[[Reading], T]:
    """For what several layouts need to know, or one needs both to fit and to give its rows."""

    @wraps(function)
    def remembered(reading: Reading) -> T:
        if function not in reading.memo:
            reading.memo[function] = function(reading)
        return reading.memo[function]

    return remembered


@once
def all_files(reading: Reading) -> list[str]:
    """Those under the data's folder, from there; or else the data's one file."""
    return list(files_under(reading.path)) if reading.path.is_dir() else [reading.path.name]


@once
def sample_files(reading: Reading) -> list[str]:
    return reading.gather(all_files(reading), reading.root)
