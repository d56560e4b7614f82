"""Sets two finished runs against each other, sample by sample."""

from dataclasses import asdict, dataclass
from functools import cached_property
from statistics import mean
from typing import Any

import numpy as np

from ..evaluation.figures import headline_name, standing
from ..evaluation.outcomes import Outcomes
from ..evaluation.records import Results
from ..evaluation.scores import as_json
from ..warnings import Caution
from .folder import RunFolder, write_json
from .results_file import results_of, worst_case
from .significance import LEVEL, Difference, paired

MEASURES = ("clean", "robust")


@dataclass
class Run:
    """A finished run. `link` leads to its folder from the page that shows it."""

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


def differences(pairs: list[tuple[Run, Run]]) -> dict[str, Difference]:
    """By measure, how far the first runs lie above the second. Each pair is one seed's."""
    same, found = len({run.samples for run, _ in pairs}) == 1, {}
    for measure in MEASURES if pairs else ():
        gaps = [a.by_sample(measure) - b.by_sample(measure) for a, b in pairs]
        size = mean(a.value(measure) - b.value(measure) for a, b in pairs)
        found[measure] = paired(gaps, same)
        if task := pairs[0][0].task:
            # The test is of each sample's harm, so it is void if the figure went the other way.
            agree = standing(task, size) * found[measure].size > 0
            found[measure] = Difference(size, found[measure].p_value if agree else 1.0)
    return found


def gain_of(folder: RunFolder) -> tuple[Run, dict[str, Difference]] | None:
    """The baseline of a run, if it has one, and the run's differences from it."""
    if not folder.twin.evaluations():
        return None
    run, twin = Run(folder, ""), Run(folder.twin, folder.twin.path.name)
    # Further attacks on the defended model can only make its gain look smaller.
    if run.unlike(twin, suites=False):
        return None
    return twin, differences([(run, twin)])


def record_before(folder: RunFolder) -> None:
    """Store the baseline's figures. If that is the model as it came, warn of a want of gain."""
    if not (results := folder.results()) or not (gain := gain_of(folder)):
        return
    twin, found = gain
    before = {measure: as_json(getattr(twin.results, measure)) for measure in MEASURES}
    results["before"] = before | {"p_values": {m: found[m].p_value for m in MEASURES}}
    if not twin.results.training:
        known = {w["code"] for entry in results["evaluations"] for w in entry["warnings"]}
        last = [entry for entry in results["evaluations"] if entry["headline"]][-1]
        limit = folder.identity()["recipe"]["train"].get("max_clean_drop")
        cautions = _cautions(twin.task, found, limit)
        last["warnings"] += [asdict(caution) for caution in cautions if caution.code not in known]
    write_json(folder.results_file, results)


def _cautions(
    task: dict[str, Any] | None, found: dict[str, Difference], limit: float | None
) -> list[Caution]:
    cautions, (gain, p_value) = [], found["robust"]
    if standing(task, gain) <= 0:
        message = "Under attack, the hardened model is no better than the original. Keep that one."
        cautions.append(Caution("no-gain", message, doubt=True))
    elif p_value >= LEVEL:
        message = (
            "Under attack, the hardened model is no better than the original by more than chance "
            f"would explain (p = {p_value:.2g}). Test on more samples, or train for longer."
        )
        cautions.append(Caution("unclear-gain", message, doubt=True))
    if limit is not None and not task and (drop := -100 * found["clean"].size) > limit + 1e-9:
        message = (
            f"The model kept within train.max_clean_drop={limit:g} on the validation split, but "
            f"lost {drop:.1f} points on the test samples."
        )
        cautions.append(Caution("clean-drop", message))
    return cautions
