"""Gathers a study's cells, or any finished runs, into rows, and sets each against a baseline."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean, stdev
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.stats import rankdata

from ..errors import ToughenError, listing
from ..evaluation.figures import standing
from ..runs.folder import RunFolder
from ..runs.pairing import Run, differences
from ..runs.significance import Difference, holm
from .folder import StudyFolder, is_finished

# The sections in which the rows of a fair comparison agree, and how far their costs may differ.
EQUAL, LIKE_COST = ("data", "model", "train"), 0.1


class Spread(NamedTuple):
    """The mean over the seeds, and their standard deviation if there are several."""

    mean: float
    deviation: float | None

    @classmethod
    def of(cls, values: list[float]) -> Self:
        return cls(mean(values), stdev(values) if len(values) > 1 else None)


@dataclass
class MethodRow:
    """A method on a recipe.

    Attributes:
        runs: The finished ones, by seed.
        against: Each measure's difference from the baseline's, with its p-value corrected for all
            tests of the study. Empty if no seed has both under one threat and the same suites, on
            the same samples.
        rank: By robust accuracy within the recipe, from 1. A constant model comes last, and a
            row that can't be compared with the baseline has none.
        unlike: Why it can't.
    """

    recipe: str
    method: str
    runs: dict[int, Run] = field(default_factory=dict)
    against: dict[str, Difference] = field(default_factory=dict)
    rank: float | None = None
    unlike: str | None = None

    @property
    def task(self) -> dict[str, Any] | None:
        return next(iter(self.runs.values())).task

    @property
    def figure(self) -> str:
        return next(iter(self.runs.values())).figure

    def accuracy(self, measure: str) -> Spread:
        """Or, under another task, its headline `figure`."""
        return Spread.of([run.value(measure) for run in self.runs.values()])

    def under(self, suite: str) -> Spread | None:
        found = [run.by_suite().get(suite) for run in self.runs.values()]
        return None if None in found else Spread.of([value or 0.0 for value in found])

    @property
    def passes(self) -> float:
        return mean(run.passes for run in self.runs.values())

    @property
    def seconds(self) -> float:
        return float(mean(run.results.cost["train_seconds"] for run in self.runs.values()))

    @property
    def warnings(self) -> list[str]:
        return sorted(set().union(*(run.warnings for run in self.runs.values())))

    @property
    def merit(self) -> float:
        robust = standing(self.task, self.accuracy("robust").mean)
        return robust - (1e9 if self.task else 1) if "constant-model" in self.warnings else robust


@dataclass(frozen=True)
class Comparison:
    """`missing` holds the index's entries for the cells that failed or haven't run."""

    title: str
    baseline: str
    recipes: dict[str, list[MethodRow]]
    missing: list[dict[str, Any]]
    is_study: bool = True

    @classmethod
    def of(cls, folder: StudyFolder) -> Self:
        index, rows, missing = folder.index(), dict[tuple[str, str], MethodRow](), []
        for cell in index["cells"]:
            if is_finished(path := folder.path / cell["folder"]):
                key = cell["recipe"], cell["method"]
                row = rows.setdefault(key, MethodRow(*key))
                row.runs[cell["seed"]] = Run(RunFolder(path), cell["folder"])
            else:
                missing.append(cell)
        return cls(index["title"], index["baseline"], cls._tested(rows, index["baseline"]), missing)

    @classmethod
    def of_runs(cls, folders: Sequence[RunFolder], place: Path) -> Self:
        """Each is set against the first. Links to them start from `place`."""
        if empty := [folder for folder in folders if not folder.evaluations()]:
            raise ToughenError(
                f"{empty[0].path} holds no results; give folders that `toughen run` or `toughen "
                "audit` finished."
            )
        names = [folder.path.resolve().name for folder in folders]
        names = names if len(set(names)) == len(names) else [f.path.as_posix() for f in folders]
        names = [
            f"{name} ({at + 1})" if name in names[:at] else name for at, name in enumerate(names)
        ]
        rows = {
            ("", name): MethodRow("", name, {0: Run(folder, _link(folder.path, place))})
            for name, folder in zip(names, folders, strict=True)
        }
        return cls("Runs side by side", names[0], cls._tested(rows, names[0]), [], False)

    @staticmethod
    def _tested(
        rows: dict[tuple[str, str], MethodRow], baseline: str
    ) -> dict[str, list[MethodRow]]:
        recipes = defaultdict(list)
        for row in rows.values():
            recipes[row.recipe].append(row)
            if row.method != baseline and (other := rows.get((row.recipe, baseline))):
                row.against = differences(_pairs(row, other))
                firsts = [next(iter(one.runs.values())) for one in (row, other)]
                row.unlike = None if row.against else firsts[0].unlike(firsts[1])
        tests = [(row.against, measure) for row in rows.values() for measure in row.against]
        corrected = holm([found[measure].p_value for found, measure in tests])
        for (found, measure), p_value in zip(tests, corrected, strict=True):
            found[measure] = found[measure]._replace(p_value=p_value)
        for recipe, members in recipes.items():
            reference = rows.get((recipe, baseline), members[0])
            among = [row for row in members if _pairs(row, reference)]
            ranks = rankdata(-np.round([row.merit for row in among], 9))
            for row, rank in zip(among, ranks, strict=True):
                row.rank = float(rank)
        return dict(recipes)

    @property
    def rows(self) -> list[MethodRow]:
        return [row for rows in self.recipes.values() for row in rows]

    def inequalities(self, recipe: str) -> str | None:
        """A sentence on what its rows don't share besides their methods, if there is anything."""
        rows = [row for row in self.recipes[recipe] if row.passes]
        recipes = [next(iter(row.runs.values())).folder.identity()["recipe"] for row in rows]
        keys = {(part, key) for own in recipes for part in EQUAL for key in own[part]}
        unequal = [
            f"{part}.{key}"
            for part, key in sorted(keys)
            if any(own[part].get(key) != recipes[0][part].get(key) for own in recipes)
        ]
        trainings = (run.results.training or {} for row in rows for run in row.runs.values())
        if len({training.get("networks", {}).get("chosen") for training in trainings}) > 1:
            unequal.append("the network that their trials chose")
        found = [f"differ in {listing(unequal)}"] if unequal else []
        passes = [row.passes for row in rows]
        if passes and max(passes) > (1 + LIKE_COST) * min(passes):
            found.append(
                f"took from {min(passes):,.0f} to {max(passes):,.0f} passes a sample, which "
                "train.passes would make equal"
            )
        return f"Besides their methods, the rows {' and '.join(found)}." if found else None

    def mean_ranks(self) -> dict[str, float]:
        """Of the methods that have a rank on every recipe, from the best down."""
        ranks: dict[str, list[float]] = defaultdict(list)
        for row in self.rows:
            ranks[row.method] += [] if row.rank is None else [row.rank]
        whole = {method: mean(r) for method, r in ranks.items() if len(r) == len(self.recipes)}
        return dict(sorted(whole.items(), key=lambda item: item[1]))


def _link(folder: Path, place: Path) -> str:
    try:
        return Path(os.path.relpath(folder.resolve(), place.resolve())).as_posix()
    except ValueError:  # They lie on different drives.
        return folder.resolve().as_uri()


def _pairs(row: MethodRow, other: MethodRow) -> list[tuple[Run, Run]]:
    """Their runs of one seed that were put to the same test."""
    shared = [(run, other.runs[seed]) for seed, run in row.runs.items() if seed in other.runs]
    return [(first, second) for first, second in shared if not first.unlike(second)]
