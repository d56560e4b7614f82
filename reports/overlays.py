"""Figures in which all methods of one recipe stand together. Each shows means over the seeds."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from toughen.core.evaluation.display.curves import budget_axis
from toughen.core.evaluation.display.style import as_percent
from toughen.core.runs.pairing import Run
from toughen.core.runtime.files import read_tensors
from toughen.core.studies.comparison import MethodRow

from .drawing import embedded, new_axes
from .spectra import by_frequency, mean_power
from .tables import terms
from .training import epoch_axis

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "os^Dv<P>X*h"
DASHES = ("-", "--", ":", "-.")

Points = Iterable[tuple[float, float]]


def figures(rows: list[MethodRow]) -> dict[str, str | None]:
    """A figure is None where no run has what it shows."""
    first = next(iter(rows[0].runs.values()))
    rows, threat = [row for row in rows if row.figure == first.figure], first.threat
    share = terms(rows[0]).is_share()
    return {
        "legend": _legend(rows),
        "trade": _trade(rows),
        "cost": _cost(rows) if all(row.passes for row in rows) else None,
        "budget": _lines(rows, _by_budget, lambda axes: budget_axis(axes, threat, share)),
        "epochs": _lines(rows, _by_epoch, _epoch_axis),
        "input": _lines(rows, lambda run: _spectrum(run, "input"), by_frequency),
        "hidden": _lines(rows, lambda run: _spectrum(run, "hidden"), by_frequency),
    }


def _style(number: int) -> dict[str, Any]:
    """The lengths of the three lists share no factor, so methods differ without colour too."""
    looks = {"color": COLOURS, "marker": MARKERS, "linestyle": DASHES}
    return {key: choices[number % len(choices)] for key, choices in looks.items()}


def _legend(rows: list[MethodRow]) -> str:
    axes = Figure((4.6, 0.22 * len(rows) + 0.2)).add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    lines = [Line2D([], [], **_style(number)) for number in range(len(rows))]
    axes.legend(lines, [row.method for row in rows], loc="center left", handlelength=3.5)
    return embedded(axes)


def _scatter(
    rows: list[MethodRow], across: Callable[[MethodRow], tuple[float, float | None]]
) -> Axes:
    axes = new_axes()
    for number, row in enumerate(rows):
        (x, width), (y, height) = across(row), row.accuracy("robust")
        look: dict[str, Any] = _style(number) | {"linestyle": ""}
        axes.errorbar(x, y, height, width, markersize=7, elinewidth=1, **look)
    axes.set_ylabel(f"robust {terms(rows[0]).headline}")
    if terms(rows[0]).is_share():
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return axes


def _trade(rows: list[MethodRow]) -> str:
    axes = _scatter(rows, lambda row: row.accuracy("clean"))
    axes.set_xlabel(f"clean {terms(rows[0]).headline}")
    axes.xaxis.set_major_locator(MaxNLocator(5))
    if terms(rows[0]).is_share():
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    return embedded(axes)


def _cost(rows: list[MethodRow]) -> str:
    axes = _scatter(rows, lambda row: (row.passes, None))
    axes.set(xlabel="passes a training sample", xlim=(0, None))
    return embedded(axes)


def _lines(
    rows: list[MethodRow], points: Callable[[Run], Points], label: Callable[[Axes], None]
) -> str | None:
    axes = new_axes()
    for number, row in enumerate(rows):
        # Each run may have points of its own, so the mean is of the lines between them.
        lines = [np.array(sorted(line)).T for run in row.runs.values() if (line := [*points(run)])]
        if places := sorted({x for line in lines for x in line[0]}):
            values = [np.interp(places, x, y, left=np.nan, right=np.nan) for x, y in lines]
            axes.plot(places, np.nanmean(values, 0), markersize=4, **_style(number))
    if not axes.lines:
        return None
    label(axes)
    return embedded(axes)


def _by_budget(run: Run) -> Points:
    yield 0.0, run.value("clean")
    yield from ((p.eps, getattr(p.robust, run.figure)) for p in run.results.curve if p.eps)


def _by_epoch(run: Run) -> Points:
    checked = (epoch for epoch in run.folder.history() if "validation" in epoch)
    return [(epoch["epoch"], epoch["validation"]["robust"]) for epoch in checked]


def _epoch_axis(axes: Axes) -> None:
    epoch_axis(axes)
    as_percent(axes)


def _spectrum(run: Run, place: str) -> Points:
    """Hidden states have no common unit, so their change is a share of their own power."""
    file = run.folder.explanations_file
    stored = read_tensors(file)[0] if file.exists() else {}
    if f"{place}/change" not in stored:
        return []
    change, clean = (mean_power(stored[f"{place}/{name}"]) for name in ("change", "clean"))
    if place == "input":
        return change.items()
    return [(x, power / clean[x]) for x, power in change.items() if x in clean]
