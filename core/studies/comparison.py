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
from ..evaluation.figures import standing
from ..runs.folder import RunFolder
from ..runs.results_file import Outcomes, label_of, level_of, worst_case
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
    def results(self) -> Any:
        return self.folder.results()

    @cached_property
    def worst(self) -> Outcomes:
        return worst_case(self.folder, self.results["evaluations"], 1)

    @cached_property
    def outcomes(self) -> dict[str, np.ndarray]:
        """For each sample: whether it is right or, under another task, its harm negated."""
        worst = self.worst
        found = {"index": worst["index"], "clean": worst["correct"], "robust": worst["survived"]}
        if (measured := worst.get("measured")) is None:
            return {name: values.long().numpy() for name, values in found.items()}
        levels = {"clean": 0, "robust": level_of(self.results["evaluations"][0])}
        harms = {
            k: measured.harm.gather(1, measured.worst_within(v)[:, None]) for k, v in levels.items()
        }
        return {"index": worst["index"].numpy()} | {k: -v[:, 0].numpy() for k, v in harms.items()}

    @property
    def task(self) -> dict[str, Any] | None:
        return self.results["evaluations"][0].get("task")

    @property
    def figure(self) -> str:
        return self.task["figures"][0] if self.task else "accuracy"

    @property
    def samples(self) -> tuple[str, bytes]:
        return self.results["data"]["test_sha256"], self.outcomes["index"].tobytes()

    def same_samples(self, other: "Run") -> bool:
        """Two models may each scale the same files their own way."""
        files = [run.worst["places"].get("file", ()) for run in (self, other)]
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
        queries = self.results["evaluations"][0]["queries"] or {}
        direction = self.task["settings"].get("direction") if self.task else None
        return queries.get("gives"), queries.get("limit"), direction

    @property
    def measure(self) -> tuple[str, bool]:
        return self.figure, self.results["evaluations"][0]["labelled"]

    @property
    def threat(self) -> dict[str, Any]:
        return dict(self.results["evaluations"][0]["threat"])

    @property
    def suites(self) -> list[str]:
        """Those that the headline rests on."""
        return sorted({label_of(e) for e in self.results["evaluations"] if e["headline"]})

    @property
    def passes(self) -> float:
        """Forward and backward together, for each training sample over all epochs."""
        training, n = self.results["training"], self.results["data"]["train"]
        return sum(training["passes"].values()) / n if training else 0.0

    def by_suite(self) -> dict[str, float]:
        """The headline figure under each suite alone, on the most samples that it attacked."""
        own = [e for e in self.results["evaluations"] if e["headline"]]
        own.sort(key=lambda e: (e["clean"]["n"], -standing(self.task, e["robust"])))
        return {label_of(evaluation): evaluation["robust"][self.figure] for evaluation in own}

    @property
    def warnings(self) -> set[str]:
        stages = [self.results["training"], *self.results["evaluations"]]
        return {warning["code"] for stage in filter(None, stages) for warning in stage["warnings"]}


@dataclass
class Row:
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
        return Spread.of([run.results[measure][self.figure] for run in self.runs.values()])

    def under(self, suite: str) -> Spread | None:
        found = [run.by_suite().get(suite) for run in self.runs.values()]
        return None if None in found else Spread.of([value or 0.0 for value in found])

    @property
    def passes(self) -> float:
        return mean(run.passes for run in self.runs.values())

    @property
    def seconds(self) -> float:
        return float(mean(run.results["cost"]["train_seconds"] for run in self.runs.values()))

    @property
    def warnings(self) -> list[str]:
        return sorted(set().union(*(run.warnings for run in self.runs.values())))

    @property
    def merit(self) -> float:
        robust = standing(self.task, {self.figure: self.accuracy("robust").mean})
        return robust - (1e9 if self.task else 1) if "constant-model" in self.warnings else robust


@dataclass(frozen=True)
class Comparison:
    """`missing` holds the index's entries for the cells that failed or haven't run."""

    title: str
    baseline: str
    recipes: dict[str, list[Row]]
    missing: list[dict[str, Any]]
    is_study: bool = True

    @classmethod
    def of(cls, folder: StudyFolder) -> Self:
        index, rows, missing = folder.index(), dict[tuple[str, str], Row](), []
        for cell in index["cells"]:
            if is_finished(path := folder.path / cell["folder"]):
                key = cell["recipe"], cell["method"]
                row = rows.setdefault(key, Row(*key))
                row.runs[cell["seed"]] = Run(RunFolder(path), cell["folder"])
            else:
                missing.append(cell)
        return cls(index["title"], index["baseline"], cls._tested(rows, index["baseline"]), missing)

    @classmethod
    def of_runs(cls, folders: Sequence[RunFolder], place: Path) -> Self:
        """Each is set against the first. Links to them start from `place`."""
        for folder in (folder for folder in folders if not folder.evaluations()):
            raise ToughenError(
                f"{folder.path} holds no results; give folders that `toughen run` or `toughen "
                "audit` finished."
            )
        names = [folder.path.resolve().name for folder in folders]
        names = names if len(set(names)) == len(names) else [f.path.as_posix() for f in folders]
        names = [
            f"{name} ({at + 1})" if name in names[:at] else name for at, name in enumerate(names)
        ]
        rows = {
            ("", name): Row("", name, {0: Run(folder, _link(folder.path, place))})
            for name, folder in zip(names, folders, strict=True)
        }
        return cls("Runs side by side", names[0], cls._tested(rows, names[0]), [], False)

    @staticmethod
    def _tested(rows: dict[tuple[str, str], Row], baseline: str) -> dict[str, list[Row]]:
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
    def rows(self) -> list[Row]:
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
    return twin, _differences([(run, twin)], Row("", "", {0: run}))


def _link(folder: Path, place: Path) -> str:
    try:
        return Path(os.path.relpath(folder.resolve(), place.resolve())).as_posix()
    except ValueError:  # They lie on different drives.
        return folder.resolve().as_uri()


def _pairs(row: Row, other: Row) -> list[tuple[Run, Run]]:
    """Their runs of one seed that were put to the same test."""
    shared = [(run, other.runs[seed]) for seed, run in row.runs.items() if seed in other.runs]
    return [(first, second) for first, second in shared if not first.unlike(second)]


def _against(row: Row, baseline: Row) -> dict[str, Difference]:
    return _differences(_pairs(row, baseline), row)


def _differences(pairs: list[tuple[Run, Run]], row: Row) -> dict[str, Difference]:
    same, found = len({run.samples for run, _ in pairs}) == 1, {}
    for measure in MEASURES if pairs else ():
        differences = [a.outcomes[measure] - b.outcomes[measure] for a, b in pairs]
        size = mean(
            a.results[measure][row.figure] - b.results[measure][row.figure] for a, b in pairs
        )
        found[measure] = paired(differences, same)
        if row.task:
            # The test is of each sample's harm, so it is void if the figure went the other way.
            agree = standing(row.task, {row.figure: size}) * found[measure].size > 0
            found[measure] = Difference(size, found[measure].p_value if agree else 1.0)
    return found
