"""Checks every cell before any runs, and finds what is left to do and what that will cost."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from ..errors import ToughenError
from ..progress import Progress
from ..recipes.document import Document
from ..recipes.recipe import Recipe
from ..runs.plan import Held, Plan
from ..runs.rehearsal import Estimate, rehearse
from ..runs.workflow import identity_of
from .folder import StudyFolder, is_finished
from .grid import Cell, Grid


class Task(NamedTuple):
    """A cell that isn't finished. It has no estimate if its first steps failed."""

    cell: Cell
    document: Document
    path: Path
    estimate: Estimate | None


@dataclass
class Agenda:
    """Each cell's run folder, and the runs still to make. Equal cells share one."""

    places: dict[Cell, Path] = field(default_factory=dict)
    tasks: list[Task] = field(default_factory=list)

    @classmethod
    def of(cls, grid: Grid, folder: StudyFolder, progress: Progress, trust: bool) -> Self:
        agenda, held = cls(), Held()
        estimates: dict[tuple[str, str], Estimate | None] = {}
        for cell, document in grid.cells.items():
            with _blamed(cell):
                Recipe.resolve(document)
        progress.start("Checking the cells", len(grid.cells))
        for cell, document in grid.cells.items():
            with _blamed(cell):
                plan = Plan.of(document, Progress(), held=held)
                path = folder.place(cell, plan.recipe.values, identity_of(plan, "run"))
            if not is_finished(path) and path not in agenda.places.values():
                if cell[:2] not in estimates:
                    estimates[cell[:2]] = None
                    # Whatever fails here fails again in the cell, where it stops no other.
                    with suppress(Exception):
                        estimates[cell[:2]] = rehearse(plan, trust)
                agenda.tasks.append(Task(cell, document, path, estimates[cell[:2]]))
            agenda.places[cell] = path
            progress.advance(1)
        return agenda


@contextmanager
def _blamed(cell: Cell) -> Iterator[None]:
    try:
        yield
    except ToughenError as error:
        raise ToughenError(
            f"In {cell.recipe}, {cell.method}: {error} A label before a key sets it for those "
            f"cells alone, as in {cell.recipe}.data.path=DIR."
        ) from error
