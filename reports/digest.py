"""Sorts a run's evaluations into what a reader asks first."""

from collections.abc import Mapping
from typing import Any

from toughen.core.evaluation.display.wording import duration, terms
from toughen.core.evaluation.records import EvalRecord, Results
from toughen.core.runs.significance import LEVEL
from toughen.core.threats.conversions import has_budget


def composites(results: Results, kind: str) -> dict[str, list[EvalRecord]]:
    """By suite, its parts: of those with one title and threat, the largest and then the worst."""
    found: dict[str, dict[str, list[EvalRecord]]] = {
        s: {} for s in results.skipped if s != "threats"
    }
    for evaluation in (e for e in results.own if e.title):
        parts = found.setdefault(evaluation.suite, {})
        parts.setdefault(f"{evaluation.title} {evaluation.threat}", []).append(evaluation)
    chosen = {
        suite: [min(same, key=lambda e: (-e.robust.n, e.standing())) for same in parts.values()]
        for suite, parts in found.items()
    }
    return {s: p for s, p in chosen.items() if (p[0].kind if p else _kind(s)) == kind}


def _kind(suite: str) -> str:
    """That of a suite whose parts were all left out."""
    return {"certify": "proof", "corruptions": "corruption"}.get(suite, "attack")


def skipped(results: Results, suite: str) -> dict[str, list[str]]:
    """The titles of the parts that were left out, by reason."""
    found: dict[str, list[str]] = {}
    for title, reason in results.skipped.get(suite, {}).items():
        found.setdefault(reason, []).append(title)
    return found


def with_transitions(results: Results) -> list[EvalRecord]:
    """The first evaluation and, toward each target, the largest and then most successful."""
    aimed = [(e.success.n, e.success.correct, e) for e in results.own if e.success and not e.title]
    targeted = {str(e.threat): e for *_, e in sorted(aimed, key=lambda item: item[:2])}
    first = results.first
    return [*([first] if first.transitions and not first.success else []), *targeted.values()]


def by_threat(results: Results) -> list[EvalRecord]:
    """An evaluation for each threat that was tried, from the most harmful down.

    An attack without a budget says nothing by succeeding, and a certificate is no attack.
    """
    tried = [e for e in results.own if has_budget(e.threat) and e.kind != "proof"]
    alike = {str(e.threat): e for e in sorted(tried or results.own, key=lambda e: e.combined.n)}
    return sorted(alike.values(), key=lambda e: e.standing(e.combined))


def weakest_class(results: Results) -> dict[str, Any]:
    rows = zip(results.classes, results.robust.per_class, results.clean.per_class, strict=False)
    robust, clean, name, n = min(
        (held / n, right / n, name, n) for name, (held, n), (right, _) in rows if n
    )
    return {"name": name, "robust": robust, "clean": clean, "n": n}


def gain(results: Results, twin: Results, differences: Mapping[str, tuple[float, float]]) -> str:
    """What the defence gained and what it cost, against the model as it came or its twin."""
    words, parts = terms(results.first), {}
    for measure, (size, p_value) in differences.items():
        before, after = (words.shown(getattr(found, measure)) for found in (twin, results))
        chance = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"
        points = f"{'−' if size < 0 else '+'}{100 * abs(size):.1f} points"
        facts = [points] if words.is_share() else []
        facts.append(chance if p_value < LEVEL else "no clear difference")
        parts[measure] = f"from {before} to {after} ({', '.join(facts)})"
    ours, theirs = (duration(found.cost["train_seconds"]) for found in (results, twin))
    cost = f"{ours} in place of {theirs}" if twin.training else ours
    return (
        f"Hardening took the {words.headline} under attack {parts['robust']}, and the clean one "
        f"{parts['clean']}. It trained for {cost}."
    )
