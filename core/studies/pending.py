"""Checks every cell before any runs, and finds what is left to do and what that will cost."""

import traceback
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

from ..config.document import Document
from ..errors import ToughenError
from ..progress import Progress
from ..runs.dry_run import Estimate, estimate_cost
from ..runs.identity import identity_of
from ..runs.plan import Held, Plan
from ..runs.recipe import Recipe
from ..runs.workflow import checked_trainer
from .folder import StudyFolder, is_finished
from .grid import Cell, StudyGrid

# Keys of `train` that would help any method, and so mustn't be one method's advantage.
SHARED = {"optimizer", "average"}


class PendingRun(NamedTuple):
    """A cell that isn't finished. If its first steps failed, the reason is its `estimate`."""

    cell: Cell
    document: Document
    path: Path
    estimate: Estimate | str


@dataclass
class Pending:
    """Each cell's run folder, and the runs still to make. Equal cells share one."""

    places: dict[Cell, Path] = field(default_factory=dict)
    tasks: list[PendingRun] = field(default_factory=list)

    @classmethod
    def of(cls, grid: StudyGrid, folder: StudyFolder, progress: Progress) -> Self:
        pending, held, trust = cls(), Held(), grid.consent.everything
        estimates: dict[tuple[str, str], Estimate | str] = {}
        for cell, document in on_equal_terms(grid, progress, held):
            with _naming(cell, _data_hint(cell, document)):
                plan = Plan.of(document, Progress(), held=held)
                path = folder.place(cell, plan.recipe, identity_of(plan, "run"))
            if not is_finished(path) and path not in pending.places.values():
                if cell[:2] not in estimates:
                    estimates[cell[:2]] = _estimated(plan, trust)
                pending.tasks.append(PendingRun(cell, document, path, estimates[cell[:2]]))
            pending.places[cell] = path
            progress.advance(1)
        return pending


def on_equal_terms(
    grid: StudyGrid, progress: Progress, held: Held
) -> Iterator[tuple[Cell, Document]]:
    """The cells, where each method has the optimiser and the EMA that any on its recipe prefers.

    A key that a cell states stays as it is. Every recipe is checked before any data is read.
    """
    preferring: dict[str, dict[str, Cell]] = defaultdict(dict)
    for cell, document in grid.cells.items():
        with _naming(cell):
            method = Recipe.resolve(document, admit=grid.consent.admit).factories["method"]
        for key in SHARED & getattr(method, "preferred", {}).keys() - document["train"].keys():
            preferring[cell.recipe].setdefault(key, cell)

    @cache
    def settings_of(cell: Cell) -> dict[str, Any]:
        """The adapter's suggestions overrule a method's, so only its plan can tell."""
        with _naming(cell, _data_hint(cell, grid.cells[cell])):
            return dict(Plan.of(grid.cells[cell], Progress(), held=held).recipe.values["train"])

    progress.start("Checking the cells", len(grid.cells))
    for cell, document in grid.cells.items():
        shared = {key: settings_of(first)[key] for key, first in preferring[cell.recipe].items()}
        yield cell, document | {"train": shared | document["train"]}


def explained(error: Exception) -> str:
    """Any other error than ours most likely comes from a user's own code, so its place is given."""
    if isinstance(error, ToughenError):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {Path(frame.filename).name}, line {frame.lineno}: {error}"


def _estimated(plan: Plan, trust: bool) -> Estimate | str:
    """Whatever fails here fails again in the cell, where it stops no other."""
    try:
        checked_trainer(plan, trust=trust)
        return estimate_cost(plan, trust)
    except Exception as error:
        return explained(error)


def _data_hint(cell: Cell, document: Document) -> str:
    """For a cell whose data isn't at hand."""
    path = (document.get("data") or {}).get("path")
    if path and Path(path).expanduser().exists():
        return ""
    return f" To give this recipe alone its data, write {cell.recipe}.data.path=DIR."


@contextmanager
def _naming(cell: Cell, hint: str = "") -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise ToughenError(f"In {cell.recipe}, {cell.method}: {explained(error)}{hint}") from error
