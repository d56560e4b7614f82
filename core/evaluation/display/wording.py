"""How results are put into words, on the page and in the terminal."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import zip_longest
from statistics import mean
from typing import NamedTuple

import numpy as np

from ...attacks.goal import EACH_ITS_OWN
from ...attacks.problem import Convergence
from ...verification.records import StageRecord
from ...warnings import Caution, gate_rule
from ..figures import headline_name
from ..records import EvalRecord, Json, Results
from ..results import Summary
from ..scores import Median, Score, TaskScore

MOST_TRANSITIONS, MOST_BUDGETS = 8, 3
TITLES = {
    "rmse": "RMSE",
    "mae": "MAE",
    "bias": "mean error",
    "f1": "micro-F1",
    "macro_f1": "macro-F1",
}
SHARES = ("f1", "macro_f1", "precision", "recall", "goal_accuracy")
EDITS = {"word-swaps": "swapped", "synonyms": "swapped for synonyms", "typos": "mistyped"}
NORMS = {"linf": "L∞", "l2": "L2", "l1": "L1"}
PARTS = {
    "rectangle": "a rectangle of {} of each side",
    "border": "a border of {} of the area",
    "patch": "a corner of {} of the area",
    "spikes": "{} of the places",
    "burst": "a burst of {} of the steps",
    "unbounded": "no budget",
}


class Terms(NamedTuple):
    """What is measured, what it is called under attack, and the word for a sample that holds.

    Attributes:
        task: Any other than classification, as results describe it.
    """

    labelled: bool
    measure: str
    figure: str
    held: str
    task: Json | None = None

    @property
    def key(self) -> str:
        """The name of the headline figure."""
        return headline_name(self.task)

    @property
    def headline(self) -> str:
        return title(self.key) if self.task else self.measure

    def is_share(self, key: str | None = None) -> bool:
        return (key or self.key) in ("accuracy", *SHARES)

    def shown(self, score: Score | float, key: str | None = None) -> str:
        """One figure of a score, or its value."""
        value = getattr(score, key or self.key) if isinstance(score, Score) else score
        return percent(value) if self.is_share(key) else number(value)

    def ends(self, score: Score) -> tuple[float, float]:
        return score.intervals[self.key] if isinstance(score, TaskScore) else score.interval

    def spread(self, score: Score) -> str:
        low, high = self.ends(score)
        return _between(low, high) if self.is_share() else f"{number(low)} to {number(high)}"


def terms(evaluation: Summary) -> Terms:
    return terms_of(evaluation.task, evaluation.labelled)


def terms_of(task: Json | None, labelled: bool) -> Terms:
    if task:
        share = "exact match" if task["targets"] == "sets" else "share that holds"
        share = "share within the tolerance" if "tolerance" in task["settings"] else share
        return Terms(labelled, share, f"{share} under attack", "hold", task)
    if labelled:
        return Terms(True, "accuracy", "robust accuracy", "robust")
    return Terms(False, "stability", "stability", "stable")


def title(figure: str) -> str:
    return TITLES.get(figure, figure.replace("_", " "))


def capital(words: str) -> str:
    return words[:1].upper() + words[1:]


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.3g}"


def aim(task: Json) -> str:
    """When a sample holds under a task, as the end of a sentence."""
    if (tolerance := task["settings"].get("tolerance")) is None:
        return (
            "all of its labels are right" if task["targets"] == "sets" else "all its goals are met"
        )
    size = " to ".join(dict.fromkeys(f"{f(np.ravel(tolerance)):g}" for f in (min, max)))
    size += ", by output" if " to " in size else ""
    way = {"over": "too high", "under": "too low"}.get(task["settings"].get("direction"), "off")
    return f"no output is {way} by more than {size}"


def percent(share: float) -> str:
    return f"{share:.1%}"


def interval(score: Score) -> str:
    return _between(*score.interval)


def _between(low: float, high: float) -> str:
    return f"{100 * low:.1f}–{100 * high:.1f}%"


def eps(value: float) -> str:
    """A budget as people write it: 0.1, but 8/255."""
    steps = value * 255
    if abs(steps - round(steps)) < 1e-6 and float(f"{value:.4g}") != value and steps >= 0.5:
        return f"{round(steps)}/255"
    return f"{value:.4g}"


def swaps_words(described: Json) -> bool:
    return bool(described["name"] == "word-swaps" or described.get("edits"))


def suite(evaluation: EvalRecord) -> str:
    return ", ".join(filter(None, (evaluation.label, evaluation.title, evaluation.attacker)))


def threat(described: Json, channels: Sequence[str] = ()) -> str:
    if "target" not in described:
        return _untargeted(described, channels)
    own = described["target"] == EACH_ITS_OWN
    target = "each sample's target" if own else f"class {described['target']}"
    return f"{_untargeted(described, channels)}, toward {target}"


def success(score: Score) -> str:
    return (
        f"{score.correct:,} of the {score.n:,} samples of other classes can be taken for the "
        f"target: {percent(score.accuracy)} ({interval(score)})."
    )


def distance(found: Median) -> str:
    """Where half of the answers break."""
    if found.median is None:
        return f"Over half of the {found.n:,} right answers never broke."
    return (
        f"Half of the {found.n:,} right answers break by ε = {rough(found.median)} "
        f"(95% interval: {distance_interval(found)})."
    )


def distance_interval(found: Median) -> str:
    low, high = found.interval
    return f"from {rough(low)} up" if high is None else f"{rough(low)} to {rough(high)}"


def rough(budget: float) -> str:
    return f"{float(f'{budget:.3g}'):g}"


def transitions(evaluation: EvalRecord, classes: Sequence[str]) -> list[tuple[str, str, int]]:
    """The commonest changes of class under attack, by name."""
    names = dict(enumerate(classes))
    found = evaluation.transitions[:MOST_TRANSITIONS]
    return [(names[label], names.get(answer, "no class"), n) for label, answer, n in found]


def proofs(evaluation: EvalRecord) -> str:
    """How each sample ended, of those that the model gets right."""
    assert evaluation.verified is not None
    clean, robust, proved = (
        evaluation.clean.correct,
        evaluation.robust.correct,
        evaluation.verified.correct,
    )
    return f"{proved:,} proved, {clean - robust:,} broken and {robust - proved:,} open"


def own_stages(evaluation: EvalRecord) -> list[StageRecord]:
    """The stages of the proofs at the threat's own budget."""
    return [stage for stage in evaluation.stages if stage.eps == evaluation.level]


def by_severity(corruptions: Iterable[EvalRecord]) -> list[float]:
    """The mean accuracy of the corruptions or, under another task, its headline figure."""
    curves = ([getattr(p.robust, headline_name(e.task)) for p in e.curve] for e in corruptions)
    return [mean(values) for values in zip(*curves, strict=True)]


def convergence(found: Convergence) -> str:
    """How far the search of the survivors got."""
    outcome = f"broke {found.broken:,} more" if found.broken else "broke none"
    if found.broken:
        outcome += f", none in its last {found.fruitless / found.passes:.0%} of passes"
    return (
        f"Restarts on the {found.searched:,} survivors nearest the boundary {outcome}. "
        f"They used {found.passes:,} of the {found.allowed:,} passes that the effort allows"
        + ("." if found.converged else ", and had not converged.")
    )


def _untargeted(described: Json, channels: Sequence[str]) -> str:
    name, budget = described["name"], described["eps"]
    if swaps_words(described):
        words = f"{budget:.0f} word{'' if budget == 1 else 's'}"
        words = f"{100 * budget:.3g}% of the words" if described.get("share") else words
        return f"up to {words} {EDITS.get(name, f'changed by {name}')}"
    if name == "union":
        return " or ".join(_untargeted(member, channels) for member in described["members"])
    if "rows" in described:
        return _on_rows(described, channels)
    if name == "l0":
        height = f", moved by {_size(described, 'height')}" if "height" in described else ""
        return f"L0, ε = {eps(budget)}{height}"
    if name == "corruption":
        return f"{described['kind']} at every severity"
    if name == "smoothed":
        radius = "unbounded" if budget is None else eps(budget)
        return f"certified L2 radius {radius} at σ = {eps(described['sigma'])}"
    if name in PARTS:
        part = PARTS[name].format(f"{100 * budget:.2g}%" if budget < 0.1 else f"{budget:.0%}")
        limited = "height" in described
        return f"{part}, moved by {_size(described, 'height')}" if limited else part
    if name == "band":
        low, high = described["band"]
        return f"frequencies from {low:g} to {high:g}, RMS {_size(described, 'eps')}"
    prefix = "relative " if described.get("relative") else ""
    return f"{prefix}{NORMS.get(name, name)}, ε = {_budget(budget, channels)}"


def _on_rows(described: Json, columns: Sequence[str]) -> str:
    name, budget, rows = described["name"], described["eps"], described["rows"]
    if name == "l0":
        parts = [f"L0, up to {_count(budget, 'column')} changed"]
    elif "budgets" in rows:
        named = [(eps, column) for eps, column in zip_longest(rows["budgets"], columns) if eps]
        sizes, names = [budget * eps for eps, _ in named], [column for _, column in named if column]
        parts = [f"{NORMS[name]}, ε = {_budget(sizes or 0, names)}"]
    else:
        share = " of each column's range" if rows["scale"] == "range" else ""
        parts = [f"{NORMS[name]}, ε = {_budget(budget, columns)}{share}"]
    if rows.get("categories"):
        parts.append(f"{_count(rows['categories'], 'category', 'categories')} changed")
    if held := sum(len(rows.get(key, ())) for key in ("fixed", "increasing", "decreasing")):
        parts.append(
            f"{', '.join(rows['fixed'])} fixed"
            if held == len(rows.get("fixed", ())) < 3
            else "some columns held"
        )
    if "relations" in rows:
        parts.append(_count(len(rows["relations"]), "relation"))
    return ", ".join(parts)


def _count(number: float, one: str, several: str | None = None) -> str:
    return f"{number:g} {one if number == 1 else several or one + 's'}"


def one_sided(
    evaluation: EvalRecord, clean: Score, robust: Score, classes: Sequence[str]
) -> str | None:
    """Where only one of two classes is attacked: how much of it is caught, and at what price."""
    target, counts = evaluation.threat.get("target"), clean.per_class
    names = [*classes, *map(str, range(len(classes), 2))]
    if len(counts) != 2 or not all(n for _, n in counts) or str(target) not in (*names, "0", "1"):
        return None
    wanted = names.index(str(target)) if str(target) in names else int(str(target))
    (caught, n), (left, _), (passed, others) = (
        counts[1 - wanted],
        robust.per_class[1 - wanted],
        counts[wanted],
    )
    return (
        f"Of the {n:,} samples of class {names[1 - wanted]}, {percent(left / n)} are still caught "
        f"under attack, and {percent(caught / n)} without it. False alarms: "
        f"{percent(1 - passed / others)} of the {others:,} of class {names[wanted]}."
    )


def _budget(budget: float | list[float], channels: Sequence[str] = ()) -> str:
    if not isinstance(budget, list):
        return eps(budget)
    if len(channels) != len(budget):
        channels = [f"channel {number + 1}" for number in range(len(budget))]
    each = [f"{eps(value)} for {name}" for value, name in zip(budget, channels, strict=True)]
    if len(each) <= MOST_BUDGETS:
        return ", ".join(each)
    low, high = (each[budget.index(end(budget))] for end in (min, max))
    return f"{low} up to {high}" if low != high else f"{eps(budget[0])} for each channel"


def _size(described: Json, key: str) -> str:
    return _budget(described[key]) + (" of the sample's RMS" if described.get("relative") else "")


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def warnings(evaluations: Iterable[EvalRecord], training: Iterable[Caution] = ()) -> list[Caution]:
    """Each distinct warning, with those that cast doubt on the figure first."""
    evaluations, found = list(evaluations), dict[str, Caution]()
    # What only a further threat gave says nothing of the headline's figure.
    for other in (evaluation for evaluation in evaluations if not evaluation.headline):
        under = f"Under {suite(other)}: "
        found |= {w.code: replace(w, message=under + w.message) for w in other.warnings}
    found |= {w.code: w for w in training}
    found |= {w.code: w for e in evaluations if e.headline for w in e.warnings}
    return sorted(found.values(), key=lambda warning: not warning.doubt)


def warning(found: Caution) -> str:
    return f"Warning ({found.code}): {found.message}"


def verdict(results: Results) -> str:
    """The outcome in one sentence."""
    first, held, n = results.headline[0], percent(results.robust.accuracy), results.clean.n
    if any(warning.code == "constant-model" for warning in first.warnings):
        if first.task:
            return f"The model gives one answer for all {n:,} test samples."
        return (
            f"The model gives one class for all {n:,} test samples, so its robust accuracy of "
            f"{held} is no sign of robustness."
        )
    if first.task:
        return _task_verdict(results, first, _doubt(results))
    harm = {"attack": "under attack", "corruption": "under a corruption", "proof": "for certain"}
    if results.verified:
        is_exact = results.verified.correct == results.robust.correct
        least = f"at least {percent(results.verified.accuracy)} and at most"
        held = f"{'exactly' if is_exact else least} {held}"
        harm["attack"] = "under any attack"
    if first.queries:
        harm["attack"] += f" by {first.queries.limit:,} queries for its {first.queries.gives}"
    held += f" {harm[first.kind]} ({threat(first.threat, results.channels)}){_doubt(results)}"
    if not first.labelled:
        return f"The model's stability on {n:,} unlabelled samples is {held}."
    right = percent(results.clean.accuracy)
    return f"The model gets {right} of {n:,} test samples right, and {held}."


def _doubt(results: Results) -> str:
    doubts = [warning.code for warning in warnings(results.headline) if warning.doubt]
    # A proof settles a doubt about the attacks, but none about the data, the model or the threat.
    if any("verified" in gate_rule(code).fails for code in doubts):
        return ", a figure that may mean nothing"
    if doubts and results.first.task:
        return ", a figure that may flatter it"
    return ", a figure that may be too high" if doubts and not results.verified else ""


def _task_verdict(results: Results, first: EvalRecord, doubt: str) -> str:
    words, clean, verified = terms(first), results.clean, results.verified
    assert first.task is not None
    harm = "under attack" if first.kind == "attack" else "under a corruption"
    if (direction := first.task["settings"].get("direction", "both")) != "both":
        harm += f" toward {direction}estimates" if first.kind == "attack" else ""
    if queries := first.queries:
        harm += f" by {queries.limit:,} queries"
    described = threat(first.threat, results.channels)
    attacked = f"{words.shown(results.robust)} {harm} ({described})"
    attacked += doubt
    if isinstance(verified, TaskScore) and abs(verified.figures[words.key]) < 1e15:
        attacked += f", and provably no worse than {words.shown(verified)}"
    if not words.labelled:
        return (
            f"Against its own answers on {clean.n:,} samples, the model's {words.headline} is "
            f"{attacked}."
        )
    trivial = ""
    if baseline := first.baseline:
        trivial = f" {capital(first.task['baseline'])} would give {words.shown(baseline)}."
    return (
        f"On {clean.n:,} test samples the model's {words.headline} is {words.shown(clean)} when "
        f"clean, and {attacked}.{trivial}"
    )
