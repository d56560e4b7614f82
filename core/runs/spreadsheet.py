"""CSV in which users' strings stay inert."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor

from ..config.schema import NUMBER
from ..evaluation.outcomes import Outcomes


def samples_table(worst: Outcomes, classes: Sequence[str], proofs: bool, sets: bool) -> str:
    """A run's `samples.csv`, from each sample's worst outcome."""
    columns: dict[str, Sequence[Any]] = {"index": worst.index.tolist()}
    columns |= answers_of(worst, classes, sets)
    columns |= {name: getattr(worst, name).int().tolist() for name in ("correct", "survived")}
    breaking = worst.breaking_eps.tolist()
    columns["breaking_eps"] = [f"{eps:.6g}" if math.isfinite(eps) else "" for eps in breaking]
    if proofs and worst.proved is not None:
        columns["proved"] = worst.proved.int().tolist()
        if why := worst.open_columns():
            columns["open"] = [reason or "" for reason in why["open"]]
            columns["bound"] = ["" if bound is None else f"{bound:.4g}" for bound in why["bound"]]
    if worst.editable is not None:
        columns["editable"] = worst.editable.int().tolist()
    columns |= worst.places
    return as_csv([list(columns), *zip(*columns.values(), strict=True)])


def answers_of(worst: Outcomes, classes: Sequence[str], sets: bool) -> dict[str, list[str]]:
    """The columns of each sample's label, its clean answer and its attacked one."""
    columns: dict[str, list[str]] = {}
    for name, key in {"label": "labels", "predicted": "predicted", "attacked": "attacked"}.items():
        if worst.measured is not None:
            columns |= answer_columns(name, getattr(worst, key), classes, sets)
        else:
            numbers = getattr(worst, key).tolist()
            columns[name] = [classes[n] if 0 <= n < len(classes) else "" for n in numbers]
    return columns


def answer_columns(
    title: str, answers: Tensor, names: Sequence[str], sets: bool
) -> dict[str, list[str]]:
    """Targets or answers of another task: the labels in one cell, or a column for each output.

    An output with several values, such as a forecast's steps, has them all in its cell.
    """
    if sets and answers.shape[1:] == (len(names),):
        rows = answers.tolist()
        return {title: [";".join(n for n, has in zip(names, r, strict=True) if has) for r in rows]}
    named = len(names) > 1 and answers.ndim > 1 and answers.shape[1] == len(names)
    outputs = answers.reshape(
        len(answers), count := len(names) if named else 1, answers.shape[1:].numel() // count
    ).unbind(1)
    titles = [f"{title}({name})" for name in names] if named else [title]
    return {
        name: [" ".join(f"{value:.7g}" for value in row) for row in values.tolist()]
        for name, values in zip(titles, outputs, strict=True)
    }


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    return "".join(map(_line, rows))


def _line(row: Iterable[object]) -> str:
    """The writer quotes a cell that holds either line break only if its own lines end in both."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\r\n").writerow(map(_inert, row))
    return text.getvalue().removesuffix("\r\n") + "\n"


def _inert(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula, unless an apostrophe leads."""
    formula = isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r"))
    return f"'{cell}" if formula and not re.fullmatch(NUMBER, str(cell)) else cell
