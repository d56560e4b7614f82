"""The lines that follow an evaluation's figures, in the terminal and in Python."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...threats.conversions import has_budget
from ..figures import headline_name, standing
from ..records import EvalRecord
from ..scores import Point, Score, TaskScore
from . import wording


class OutputFigures(NamedTuple):
    """The headline figure of one named output: `alone` is that when only it is attacked."""

    name: str
    clean: float
    robust: float
    alone: float | None
    baseline: float | None


def by_output(
    evaluation: EvalRecord, clean: Score, robust: Score, names: Sequence[str]
) -> list[OutputFigures]:
    """From the output that an attack costs the most down."""
    assert isinstance(clean, TaskScore)
    key = headline_name(evaluation.task)
    count = len(clean.by_output[key])
    scores = clean, robust, evaluation.separately, evaluation.baseline
    columns = (s.by_output[key] if isinstance(s, TaskScore) else [None] * count for s in scores)
    rows = map(OutputFigures, names if len(names) == count else map(str, range(count)), *columns)

    def gain(row: OutputFigures) -> float:
        attacked = row.robust if row.alone is None else row.alone
        return standing(evaluation.task, attacked - row.clean)

    return sorted(rows, key=gain)


def remarks(evaluation: EvalRecord, classes: Sequence[str]) -> Iterator[str]:
    if not evaluation.title:
        yield from _on_the_search(evaluation, classes)
    if evaluation.verified:
        yield from _on_proofs(evaluation)
    yield from _on_the_curve(evaluation)
    if evaluation.distance:
        yield f"{_name(evaluation)}: {wording.distance(evaluation.distance)}"


def _name(evaluation: EvalRecord) -> str:
    """Several of one suite differ in their threats."""
    name = wording.suite(evaluation)
    is_plain = evaluation.headline or evaluation.title or not evaluation.distance
    return name if is_plain else f"{name} under {wording.threat(evaluation.threat)}"


def _on_the_search(evaluation: EvalRecord, classes: Sequence[str]) -> Iterator[str]:
    name, terms = _name(evaluation), wording.terms(evaluation)
    if evaluation.separately:
        rows = by_output(evaluation, evaluation.clean, evaluation.robust, classes)[:3]
        weakest = (f"{r.name} {terms.shown(r.clean)} → {terms.shown(r.alone or 0)}" for r in rows)
        if rows[0].alone != rows[0].clean:
            yield f"{name}, the weakest labels by F1, each attacked alone: {', '.join(weakest)}"
    if evaluation.success:
        changes = (f"{a} → {b}: {n:,}" for a, b, n in wording.transitions(evaluation, classes))
        yield " ".join([f"{name}:", wording.success(evaluation.success), "; ".join(changes)])
    if caught := wording.one_sided(evaluation, evaluation.clean, evaluation.robust, classes):
        yield f"{name}: {caught}"
    if evaluation.convergence and evaluation.convergence.broken:
        yield f"{name}: {wording.convergence(evaluation.convergence)}"
    if queries := evaluation.queries:
        held = terms.measure if terms.task else terms.held
        left = (f"{wording.percent(score.accuracy)} at {n:,}" for n, score in queries.curve[1:])
        yield f"{name}, {held} by queries a sample: {', '.join(left)} ({queries.total:,} in all)"


def _on_proofs(evaluation: EvalRecord) -> Iterator[str]:
    name = wording.suite(evaluation)
    stages = (
        f" {stage.name.capitalize()}: {stage.proved:,} of {stage.tried:,} proved in "
        f"{wording.duration(stage.seconds)}."
        for stage in wording.own_stages(evaluation)
        if stage.tried
    )
    yield f"{name}: {wording.proofs(evaluation)}.{''.join(stages)}"
    if len(evaluation.verified_curve) > 1 and evaluation.verified_curve != evaluation.curve:
        yield f"{name}, proved by ε: {_points(evaluation.verified_curve)}"


def _on_the_curve(evaluation: EvalRecord) -> Iterator[str]:
    name, terms, threat = _name(evaluation), wording.terms(evaluation), evaluation.threat
    if evaluation.upper:
        yield f"Smoothed model, certified by radius: {_points(evaluation.curve[::2])}"
        yield f"Smoothed model, left by an attack: {_points(evaluation.upper)}"
    elif len(evaluation.curve) > 1:
        held = terms.headline if terms.task else terms.held
        label = f"{name}, {held} by {'severity' if evaluation.kind == 'corruption' else 'ε'}"
        if wording.swaps_words(threat):
            done = wording.EDITS.get(threat["name"], "changed")
            label = f"{wording.capital(held)} by words {done}"
        points = (f"{terms.shown(p.robust)} at {wording.eps(p.eps)}" for p in evaluation.curve)
        yield f"{label}: {', '.join(points)}"
    elif not has_budget(threat) and evaluation.distortion is not None:
        yield f"{name}: it moved a value by {evaluation.distortion:.2g} on average."


def _points(curve: Sequence[Point]) -> str:
    return ", ".join(f"{wording.percent(p.robust.accuracy)} at {wording.eps(p.eps)}" for p in curve)
