"""What `evaluate` returned, as text, as HTML, as a data frame and as a plot."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from toughen.core.errors import ToughenError, require_choice
from toughen.core.evaluation.results import Evaluation
from toughen.core.runs.results_file import versions

from . import curves, wording
from .drawing import styled
from .remarks import remarks
from .rendering import render

if TYPE_CHECKING:
    import pandas

HEADLINE = ("clean", "robust", "curve", "verified", "verified_curve")
# So that printing a result can't fail on a console with an older encoding.
PLAIN = str.maketrans({"∞": "inf", "ε": "eps", "σ": "sigma", "–": "-", "→": "->"})


def as_results(result: Evaluation) -> dict[str, Any]:
    """In the form of a run's `results.json`."""
    entries: list[dict[str, Any]] = [
        part.summary() | {"attacker": None, "test_sha256": None, "notes": [], "keys": {}}
        for part in sorted(result.parts.values(), key=lambda p: p.title != result.title) or [result]
    ]
    for entry in entries:
        entry |= {"combined": entry["robust"], "headline": entry is entries[0]}
    return {
        **{key: entries[0][key] for key in HEADLINE if key in entries[0]},
        "evaluations": entries,
        "skipped": {result.suite: result.skipped} if result.title else {},
        "training": None,
        "channels": [],
        "yardsticks": {},
        "versions": versions(),
        "data": {"classes": class_names(result), "test": result.clean.n, "notes": []},
    }


def class_names(result: Evaluation) -> list[str]:
    names = list(result.class_names or ())
    if result.task is not None:
        outputs = result.labels.shape[1] if result.labels.ndim > 1 else 1
        return names if len(names) == outputs else list(map(str, range(outputs)))
    return names + [str(number) for number in range(len(names), len(result.clean.per_class))]


def text(result: Evaluation) -> str:
    results = as_results(result)
    first, *others = results["evaluations"]
    lines = [wording.verdict(results)]
    terms, suite = wording.terms(first), f"Suite: {wording.suite(first)}."
    if terms.task:
        clean, robust = (wording.percent(s.accuracy) for s in (result.clean, result.robust))
        lines.append(
            f"95% interval: {terms.spread(first['robust'])}. {wording.capital(terms.measure)}: "
            f"{clean} clean, {robust} attacked; a sample holds if {wording.aim(terms.task)}. "
            + suite
        )
    else:
        balanced = wording.percent(result.robust.balanced)
        lines.append(
            f"95% interval: {terms.spread(first['robust'])}. Balanced: {balanced}. {suite}"
        )
    lines += remarks(first, results["data"]["classes"])
    lines += (f"{e['title']}: {terms.shown(e['robust'])}" for e in others)
    lines += map(wording.warning, wording.warnings(None, results["evaluations"]))
    return "\n".join(lines).translate(PLAIN)


def html(result: Evaluation) -> str:
    results = as_results(result)
    entries, classes = results["evaluations"], results["data"]["classes"]
    return render(
        "result.html",
        verdict=wording.verdict(results),
        evaluations=entries,
        terms=wording.terms(entries[0]),
        remarks=list(remarks(entries[0], classes)),
        warnings=wording.warnings(None, entries),
    )


def frame(result: Evaluation) -> "pandas.DataFrame":
    import pandas

    names = np.array([*class_names(result), None], dtype=object)
    columns: dict[str, Any] = {}
    fields = {"label": result.labels} if result.labelled else {}
    for column, values in (
        fields | {"predicted": result.predicted, "attacked": result.attacked}
    ).items():
        if result.task is None:
            columns[column] = names[values.numpy()] if result.class_names else values.numpy()
        else:
            columns |= _answers(
                column, values.numpy(), names[:-1], result.task["targets"] == "sets"
            )
    columns |= {"correct": result.correct.numpy()} if result.labelled else {}
    others = {"survived": result.survived, "breaking_eps": result.breaking_eps}
    others |= {} if result.proved is None else {"proved": result.proved}
    others |= {} if result.radii is None else {"radius": result.radii}
    columns |= {name: values.numpy() for name, values in others.items()}
    columns |= {} if result.sentences is None else {"sentence": result.sentences}
    return pandas.DataFrame(columns)


def _answers(column: str, values: np.ndarray, names: np.ndarray, sets: bool) -> dict[str, Any]:
    """Each sample's labels as a list, or a column for each named output."""
    if sets:
        return {column: [list(names[row > 0]) for row in values]}
    if values.ndim == 1 or values[0].size == 1:
        return {column: values.ravel()}
    return {f"{column}({name})": list(values[:, at]) for at, name in enumerate(names)}


def plot(result: Evaluation, ax: Axes | None, label: str | None, against: str | None) -> Axes:
    results = as_results(result)
    first = results["evaluations"][0]
    against = against or ("queries" if result.queries and len(result.curve) < 2 else "eps")
    require_choice("against", against, "eps", "queries")
    if against == "queries" and result.queries is None:
        raise ToughenError("Only a black box's attacks count queries; leave out against.")
    if ax is not None and not isinstance(ax, Axes):
        raise ToughenError(f"ax must be matplotlib's Axes, such as plot returns, not {ax!r:.60}.")
    with styled():
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots(figsize=(5.5, 3.5), layout="constrained")[1]
        if against == "queries":
            curves.draw_against_queries(ax, first, label)
        elif result.kind == "corruption":
            curves.draw_against_severity(ax, results["evaluations"], label)
        elif result.task:
            curves.draw_figure_against_eps(ax, results, label)
        elif result.upper:
            curves.draw_certified(ax, first, label)
        else:
            curves.draw_against_eps(ax, results, label)
    return ax
