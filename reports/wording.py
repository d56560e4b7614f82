"""How results are put into words, on the page and in the terminal."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from toughen.core.runs.results_file import label_of
from toughen.core.studies.significance import LEVEL
from toughen.core.warnings import gate_rule

Json = Mapping[str, Any]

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
        """Where a score has the headline figure."""
        return self.task["figures"][0] if self.task else "accuracy"

    @property
    def headline(self) -> str:
        return title(self.key) if self.task else self.measure

    def is_share(self, key: str | None = None) -> bool:
        return (key or self.key) in ("accuracy", *SHARES)

    def shown(self, score: Json, key: str | None = None) -> str:
        value = score[key or self.key]
        return percent(value) if self.is_share(key) else number(value)

    def ends(self, score: Json, key: str | None = None) -> tuple[float, float]:
        return (
            score["intervals"][key or self.key]
            if self.task and key != "accuracy"
            else score["interval"]
        )

    def spread(self, score: Json, key: str | None = None) -> str:
        low, high = self.ends(score, key)
        return (
            interval({"interval": (low, high)})
            if self.is_share(key)
            else f"{number(low)} to {number(high)}"
        )


def terms(evaluation: Json) -> Terms:
    labelled = evaluation["labelled"]
    if task := evaluation.get("task"):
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


def interval(score: Json) -> str:
    low, high = score["interval"]
    return f"{100 * low:.1f}–{100 * high:.1f}%"


def eps(value: float) -> str:
    """A budget as people write it: 0.1, but 8/255."""
    steps = value * 255
    if abs(steps - round(steps)) < 1e-6 and float(f"{value:.4g}") != value and steps >= 0.5:
        return f"{round(steps)}/255"
    return f"{value:.4g}"


def swaps_words(described: Json) -> bool:
    return bool(described["name"] == "word-swaps" or described.get("edits"))


def suite(evaluation: Json) -> str:
    return ", ".join(
        filter(None, (label_of(evaluation), evaluation["title"], evaluation["attacker"]))
    )


def threat(described: Json, channels: Sequence[str] = ()) -> str:
    toward = f", toward class {described['target']}" if "target" in described else ""
    return _untargeted(described, channels) + toward.replace(
        "class each sample's own", "each sample's target"
    )


def success(evaluation: Json) -> str:
    score = evaluation["success"]
    return (
        f"{score['correct']:,} of the {score['n']:,} samples of other classes can be taken for the "
        f"target: {percent(score['accuracy'])} ({interval(score)})."
    )


def transitions(evaluation: Json, classes: Sequence[str]) -> list[tuple[str, str, int]]:
    """The commonest changes of class under attack, by name."""
    names = dict(enumerate(classes))
    found = evaluation["transitions"][:MOST_TRANSITIONS]
    return [(names[label], names.get(answer, "no class"), n) for label, answer, n in found]


def proofs(evaluation: Json) -> str:
    """How each sample ended, of those that the model gets right."""
    clean, robust, proved = (evaluation[key]["correct"] for key in ("clean", "robust", "verified"))
    return f"{proved:,} proved, {clean - robust:,} broken and {robust - proved:,} open"


def own_stages(evaluation: Json) -> list[Json]:
    """The stages of the proofs at the threat's own budget."""
    return [stage for stage in evaluation["stages"] if stage["eps"] == level(evaluation["threat"])]


def level(described: Json) -> float:
    """The budget, or that of the widest channel."""
    return float(max(own) if isinstance(own := described["eps"], list) else own)


def convergence(found: Json) -> str:
    """How far the search of the survivors got."""
    outcome = f"broke {found['broken']:,} more" if found["broken"] else "broke none"
    if found["broken"]:
        outcome += f", none in its last {found['fruitless'] / found['passes']:.0%} of passes"
    return (
        f"Restarts on the {found['searched']:,} survivors nearest the boundary {outcome}. "
        f"They used {found['passes']:,} of the {found['allowed']:,} passes that the effort allows"
        + ("." if found["converged"] else ", and had not converged.")
    )


def _untargeted(described: Json, channels: Sequence[str]) -> str:
    name, budget = described["name"], described["eps"]
    if swaps_words(described):
        words = f"{budget:.0f} word{'' if budget == 1 else 's'}"
        words = f"{100 * budget:.3g}% of the words" if described.get("share") else words
        return f"up to {words} {EDITS.get(name, f'changed by {name}')}"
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


def warnings(training: Json | None, evaluations: Iterable[Json]) -> list[Json]:
    """Each distinct warning, with those that cast doubt on the figure first."""
    sources = [training or {"warnings": []}, *evaluations]
    found: dict[str, Json] = {}
    for source in sorted(sources, key=lambda source: source.get("headline", True)):
        # What only a further threat gave says nothing of the headline's figure.
        under = "" if source.get("headline", True) else f"Under {suite(source)}: "
        found |= {w["code"]: w | {"message": under + w["message"]} for w in source["warnings"]}
    return sorted(found.values(), key=lambda warning: not warning["doubt"])


def warning(found: Json) -> str:
    return f"Warning ({found['code']}): {found['message']}"


def verdict(results: Json) -> str:
    """The run's outcome in one sentence."""
    clean, robust = results["clean"], results["robust"]
    headline = [evaluation for evaluation in results["evaluations"] if evaluation["headline"]]
    found = warnings(None, headline)
    if any(warning["code"] == "constant-model" for warning in headline[0]["warnings"]):
        if headline[0].get("task"):
            return f"The model gives one answer for all {clean['n']:,} test samples."
        return (
            f"The model gives one class for all {clean['n']:,} test samples, so its robust "
            f"accuracy of {percent(robust['accuracy'])} is no sign of robustness."
        )
    first, held, n = headline[0], percent(robust["accuracy"]), clean["n"]
    risk = "flatter it" if first.get("task") else "be too high"
    doubt = f", a figure that may {risk}" if any(warning["doubt"] for warning in found) else ""
    harm = "under attack"
    # A proof settles a doubt about the attacks, but none about the data, the model or the threat.
    void = any(w["doubt"] and "verified" in gate_rule(w["code"]).fails for w in found)
    if void:
        doubt = ", a figure that may mean nothing"
    if first.get("task"):
        return _task_verdict(results, first, doubt)
    if verified := results.get("verified"):
        held = f"at least {percent(verified['accuracy'])} and at most {held}"
        harm, doubt = "under any attack", doubt if void else ""
    if queries := first["queries"]:
        harm += f" by {queries['limit']:,} queries for its {queries['gives']}"
    harm = {"attack": harm, "corruption": "under a corruption", "proof": "for certain"}[
        first["kind"]
    ]
    harm += f" ({threat(first['threat'], results.get('channels', ()))}){doubt}"
    if not terms(first).labelled:
        return f"The model's stability on {n:,} unlabelled samples is {held} {harm}."
    right = percent(clean["accuracy"])
    return f"The model gets {right} of {n:,} test samples right, and {held} {harm}."


def gain(results: Json, twin: Json, differences: Mapping[str, tuple[float, float]]) -> str:
    """What the defence gained and what it cost, against the same run without it."""
    words, parts = terms(results["evaluations"][0]), {}
    for measure, (size, p_value) in differences.items():
        before, after = (words.shown(found[measure]) for found in (twin, results))
        chance = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"
        points = f"{'−' if size < 0 else '+'}{100 * abs(size):.1f} points"
        facts = [points] if words.is_share() else []
        facts.append(chance if p_value < LEVEL else "no clear difference")
        parts[measure] = f"from {before} to {after} ({', '.join(facts)})"
    ours, theirs = (duration(found["cost"]["train_seconds"]) for found in (results, twin))
    return (
        f"Hardening took the {words.headline} under attack {parts['robust']}, and the clean one "
        f"{parts['clean']}. It trained for {ours} in place of {theirs}."
    )


def _task_verdict(results: Json, first: Json, doubt: str) -> str:
    words, clean, verified = terms(first), results["clean"], results.get("verified", {})
    harm = "under attack" if first["kind"] == "attack" else "under a corruption"
    if (direction := first["task"]["settings"].get("direction", "both")) != "both":
        harm += f" toward {direction}estimates" if first["kind"] == "attack" else ""
    if queries := first["queries"]:
        harm += f" by {queries['limit']:,} queries"
    described = threat(first["threat"], results["channels"])
    attacked = f"{words.shown(results['robust'])} {harm} ({described})"
    attacked += doubt
    if words.key in verified and abs(verified[words.key]) < 1e15:
        attacked += f", and provably no worse than {words.shown(verified)}"
    if not words.labelled:
        return (
            f"Against its own answers on {clean['n']:,} samples, the model's {words.headline} is "
            f"{attacked}."
        )
    trivial = ""
    if baseline := first["baseline"]:
        trivial = f" {capital(first['task']['baseline'])} would give {words.shown(baseline)}."
    return (
        f"On {clean['n']:,} test samples the model's {words.headline} is {words.shown(clean)} when "
        f"clean, and {attacked}.{trivial}"
    )
