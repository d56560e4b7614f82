"""The lines that follow an evaluation's figures, in the terminal and in Python."""

from collections.abc import Iterator, Sequence

from toughen.core.threats.conversions import has_budget

from . import digest, wording
from .wording import Json


def remarks(evaluation: Json, classes: Sequence[str]) -> Iterator[str]:
    name, threat = wording.suite(evaluation), evaluation["threat"]
    terms = wording.terms(evaluation)
    held = terms.measure if terms.task else terms.held
    if evaluation.get("separately") and not evaluation["title"]:
        rows = digest.by_output(evaluation, evaluation, classes)[:3]
        weakest = (
            f"{r['name']} {terms.shown(r['clean'])} → {terms.shown(r['alone'])}" for r in rows
        )
        if rows[0]["alone"] != rows[0]["clean"]:
            yield f"{name}, the weakest labels by F1, each attacked alone: {', '.join(weakest)}"
    if evaluation["success"] and not evaluation["title"]:
        changes = (f"{a} → {b}: {n:,}" for a, b, n in wording.transitions(evaluation, classes))
        yield " ".join([f"{name}:", wording.success(evaluation), "; ".join(changes)])
    if (found := evaluation["convergence"]) and found["broken"] and not evaluation["title"]:
        yield f"{name}: {wording.convergence(found)}"
    if (queries := evaluation["queries"]) and not evaluation["title"]:
        left = (f"{wording.percent(s['accuracy'])} at {n:,}" for n, s in queries["curve"][1:])
        yield f"{name}, {held} by queries a sample: {', '.join(left)} ({queries['total']:,} in all)"
    if "verified" in evaluation:
        stages = (
            f" {stage['name'].capitalize()}: {stage['proved']:,} of {stage['tried']:,} proved in "
            f"{wording.duration(stage['seconds'])}."
            for stage in wording.own_stages(evaluation)
            if stage["tried"]
        )
        yield f"{name}: {wording.proofs(evaluation)}.{''.join(stages)}"
        if len(evaluation["verified_curve"]) > 1:
            yield f"{name}, proved by ε: {_points(evaluation['verified_curve'], 'verified')}"
    if evaluation["upper"]:
        yield f"Smoothed model, certified by radius: {_points(evaluation['curve'][::2])}"
        yield f"Smoothed model, left by an attack: {_points(evaluation['upper'])}"
    elif len(evaluation["curve"]) > 1:
        held = terms.headline if terms.task else held
        label = f"{name}, {held} by {'severity' if threat['name'] == 'corruption' else 'ε'}"
        if wording.swaps_words(threat):
            done = wording.EDITS.get(threat["name"], "changed")
            label = f"{wording.capital(held)} by words {done}"
        points = (
            f"{terms.shown(p['robust'])} at {wording.eps(p['eps'])}" for p in evaluation["curve"]
        )
        yield f"{label}: {', '.join(points)}"
    elif not has_budget(threat) and evaluation["distortion"] is not None:
        yield f"{name}: it moved a value by {evaluation['distortion']:.2g} on average."


def _points(curve: Sequence[Json], key: str = "robust") -> str:
    return ", ".join(
        f"{wording.percent(point[key]['accuracy'])} at {wording.eps(point['eps'])}"
        for point in curve
    )
