"""The files of a study: an index, and a run folder for each cell."""

import re
from collections.abc import Mapping
from contextlib import AbstractContextManager
from itertools import count
from os.path import expanduser
from pathlib import Path
from typing import Any

from ..errors import ToughenError
from ..runs.folder import RunFolder, exclusively, is_run_of, read_json, write_json
from ..runs.recipe import Recipe
from ..runtime.files import FORMAT
from .grid import Cell, StudyGrid


class StudyFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(expanduser(path))
        self.index_file = self.path / "study.json"
        self.report_file = self.path / "report.html"
        self._runs: dict[Path, dict[str, Any]] | None = None

    def locked(self) -> AbstractContextManager[None]:
        return exclusively(self.path, self.index_file, "study")

    def place(self, cell: Cell, recipe: Recipe, identity: Mapping[str, Any]) -> Path:
        """The run that has this recipe and data, whatever its labels were, or else a new path.

        So a changed setting runs anew only the cells that it changes, and loses none.
        """
        if self._runs is None:
            files = sorted(self.path.glob("cells/*/*/*/run.json"))
            self._runs = {file.parent: RunFolder(file.parent).identity() for file in files}
        for path, stored in self._runs.items():
            if is_run_of(stored, recipe, identity):
                return path
        parent = self.path / "cells" / _file_name(cell.recipe) / _file_name(cell.method)
        names = (f"seed-{cell.seed}" + (f"-take-{n}" if n > 1 else "") for n in count(1))
        path = next(parent / name for name in names if parent / name not in self._runs)
        self._runs[path] = {**identity, "recipe": recipe.values}
        return path

    def write_index(
        self, grid: StudyGrid, places: Mapping[Cell, Path], failures: Mapping[Path, str]
    ) -> None:
        cells = [
            cell._asdict()
            | {"folder": path.relative_to(self.path).as_posix(), "failure": failures.get(path)}
            for cell, path in places.items()
        ]
        index = {"format": FORMAT, "title": grid.title, "baseline": grid.baseline, "cells": cells}
        write_json(self.index_file, index)

    def index(self) -> dict[str, Any]:
        if not self.index_file.is_file():
            raise ToughenError(f"{self.path} holds no study; make one with `toughen study`.")
        return read_json(self.index_file, "cells")


def is_finished(run: Path) -> bool:
    """The report is the last file that a run writes."""
    return RunFolder(run).report_file.exists()


def _file_name(label: str) -> str:
    """In lower case, since some file systems ignore it."""
    return re.sub(r"[^\w.=-]+", "-", label.lower()).strip(".-")[:60] or "unnamed"
