"""What `evaluate` returned, in words, as HTML and as a data frame."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jinja2 import StrictUndefined, Template

from ..records import Results, output_names
from ..results import Evaluation
from . import wording
from .remarks import remarks

if TYPE_CHECKING:
    import pandas

# So that printing a result can't fail on a console with an older encoding.
PLAIN = str.maketrans({"∞": "inf", "ε": "eps", "σ": "sigma", "–": "-", "→": "->"})


def as_lines(result: Evaluation) -> str:
    results = Results.of(result)
    first, *others = results.evaluations
    terms, more = wording.terms(first), f"Balanced: {wording.percent(first.robust.balanced)}"
    if terms.task:
        clean, robust = (wording.percent(s.accuracy) for s in (first.clean, first.robust))
        more = f"{wording.capital(terms.measure)}: {clean} clean, {robust} attacked"
        more += f"; a sample holds if {wording.aim(terms.task)}"
    lines = [
        wording.verdict(results),
        f"95% interval: {terms.spread(first.robust)}. {more}. Suite: {wording.suite(first)}.",
        *remarks(first, results.classes),
        *(f"{other.title}: {terms.shown(other.robust)}" for other in others),
        *map(wording.warning, wording.warnings(results.evaluations)),
    ]
    return "\n".join(lines).translate(PLAIN)


def as_html(result: Evaluation) -> str:
    results, source = Results.of(result), Path(__file__).with_name("result.html").read_text("utf-8")
    page = Template(
        source, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    lines = remarks(results.first, results.classes)
    terms = wording.terms(results.first)
    return str(page.render(results=results, wording=wording, terms=terms, remarks=lines))


def as_frame(result: Evaluation) -> "pandas.DataFrame":
    import pandas

    names = np.array([*output_names(result), None], dtype=object)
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
    columns |= result._outcomes.open_columns()
    columns |= {} if result.sentences is None else {"sentence": result.sentences}
    return pandas.DataFrame(columns)


def _answers(column: str, values: np.ndarray, names: np.ndarray, sets: bool) -> dict[str, Any]:
    """Each sample's labels as a list, or a column for each named output."""
    if sets:
        return {column: [list(names[row > 0]) for row in values]}
    if values.ndim == 1 or values[0].size == 1:
        return {column: values.ravel()}
    return {f"{column}({name})": list(values[:, at]) for at, name in enumerate(names)}
