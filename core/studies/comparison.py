"""Gathers a study's cells, or any finished runs, into rows, and sets each against a baseline."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import mean, stdev
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.stats import rankdata

from ..errors import ToughenError
from ..evaluation.figures import headline_name, standing
from ..evaluation.outcomes import Outcomes
from ..evaluation.records import Results
from ..runs.folder import RunFolder
from ..runs.results_file import results_of, worst_case
from .folder import StudyFolder, is_finished
from .significance import Difference, holm, paired

MEASURES = ("clean", "robust")


class Spread(NamedTuple):
    """The mean over the seeds, and their standard deviation if there are several."""

    mean: float
    deviation: float | None

    @classmethod
    def of(cls, values: list[float]) -> Self:
        return cls(mean(values), stdev(values) if len(values) > 1 else None)


@dataclass
class Run:
    """A finished cell. `link` is its folder within the study's."""

    folder: RunFolder
    link: str

    @cached_property
    def results(self) -> Results:
        return results_of(self.folder)

    @cached_property
    def worst(self) -> Outcomes:
        return worst_case(self.folder, self.results.evaluations, 1)

    def by_sample(self, measure: str) -> np.ndarray:
        """Whether each sample is right or, under another task, its harm negated."""
        worst, clean = self.worst, measure == "clean"
        if worst.measured is None:
            return (worst.correct if clean else worst.survived).long().numpy()
        return -worst.measured.harm_within(0 if clean else self.results.first.level).numpy()

    def value(self, measure: str) -> float:
        """The headline figure, when "clean" or when attacked."""
        return float(getattr(getattr(self.results, measure), self.figure))

    @property
    def task(self) -> dict[str, Any] | None:
        return self.results.first.task

    @property
    def figure(self) -> str:
        return headline_name(self.task)

    @property
    def samples(self) -> tuple[str, bytes]:
        return self.results.data["test_sha256"], self.worst.index.numpy().tobytes()

    def same_samples(self, other: "Run") -> bool:
        """Two models may each scale the same files their own way."""
        files = [run.worst.places.get("file", ()) for run in (self, other)]
        paths = {run.folder.identity()["recipe"]["data"].get("path") for run in (self, other)}
        own_files = (
            len(paths) == 1 and files[0] == files[1] and 1 < len({*files[0]}) == len(files[0])
        )
        return self.samples == other.samples or own_files

    def unlike(self, other: "Run", suites: bool = True) -> str | None:
        """What keeps the two from being compared sample by sample, if anything does."""
        reasons = {
            "other test samples": not self.same_samples(other),
            "another threat": self.threat != other.threat,
            "another attacker": self.attacker != other.attacker,
            "other suites": suites and self.suites != other.suites,
            "another measure": self.measure != other.measure,
        }
        return " and ".join(reason for reason, holds in reasons.items() if holds) or None

    @property
    def attacker(self) -> tuple[Any, ...]:
        """What it sees of a black box and how often, and which errors it is after."""
        queries = self.results.first.queries
        direction = self.task["settings"].get("direction") if self.task else None
        return queries and (queries.gives, queries.limit), direction

    @property
    def measure(self) -> tuple[str, bool]:
        return self.figure, self.results.first.labelled

    @property
    def threat(self) -> dict[str, Any]:
        return dict(self.results.first.threat)

    @property
    def suites(self) -> list[str]:
        """Those that the headline rests on."""
        return sorted({evaluation.label for evaluation in self.results.headline})

    @property
    def passes(self) -> float:
        """Forward and backward together, for each training sample over all epochs."""
        training, n = self.results.training, self.results.data["train"]
        return sum(training["passes"].values()) / n if training else 0.0

    def by_suite(self) -> dict[str, float]:
        """The headline figure under each suite alone, on the most samples that it attacked."""
        own = sorted(self.results.headline, key=lambda e: (e.clean.n, -e.standing()))
        return {evaluation.label: getattr(evaluation.robust, self.figure) for evaluation in own}

    @property
    def warnings(self) -> set[str]:
        found = [warning for e in self.results.evaluations for warning in e.warnings]
        return {warning.code for warning in (*self.results.training_warnings, *found)}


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
                row.against = _against(row, other)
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

    def mean_ranks(self) -> dict[str, float]:
        """Of the methods that have a rank on every recipe, from the best down."""
        ranks: dict[str, list[float]] = defaultdict(list)
        for row in self.rows:
            ranks[row.method] += [] if row.rank is None else [row.rank]
        whole = {method: mean(r) for method, r in ranks.items() if len(r) == len(self.recipes)}
        return dict(sorted(whole.items(), key=lambda item: item[1]))


def gain_of(folder: RunFolder) -> tuple[Run, dict[str, Difference]] | None:
    """The undefended twin of a run, if it has one, and the run's differences from it."""
    if not folder.twin.evaluations():
        return None
    run, twin = Run(folder, ""), Run(folder.twin, folder.twin.path.name)
    # Further attacks on the defended model can only make its gain look smaller.
    if run.unlike(twin, suites=False):
        return None
    return twin, _differences([(run, twin)], MethodRow("", "", {0: run}))


def _link(folder: Path, place: Path) -> str:
    try:
        return Path(os.path.relpath(folder.resolve(), place.resolve())).as_posix()
    except ValueError:  # They lie on different drives.
        return folder.resolve().as_uri()


def _pairs(row: MethodRow, other: MethodRow) -> list[tuple[Run, Run]]:
    """Their runs of one seed that were put to the same test."""
    shared = [(run, other.runs[seed]) for seed, run in row.runs.items() if seed in other.runs]
    return [(first, second) for first, second in shared if not first.unlike(second)]


def _against(row: MethodRow, baseline: MethodRow) -> dict[str, Difference]:
    return _differences(_pairs(row, baseline), row)


def _differences(pairs: list[tuple[Run, Run]], row: MethodRow) -> dict[str, Difference]:
    same, found = len({run.samples for run, _ in pairs}) == 1, {}
    for measure in MEASURES if pairs else ():
        differences = [a.by_sample(measure) - b.by_sample(measure) for a, b in pairs]
        size = mean(a.value(measure) - b.value(measure) for a, b in pairs)
        found[measure] = paired(differences, same)
        if row.task:
            # The test is of each sample's harm, so it is void if the figure went the other way.
            agree = standing(row.task, size) * found[measure].size > 0
            found[measure] = Difference(size, found[measure].p_value if agree else 1.0)
    return found
