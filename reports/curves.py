"""Accuracy against the budget, and the course of training."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, MultipleLocator

from . import wording
from .drawing import ATTACKED, CLEAN, FAINT, OTHER, as_percent, embedded, new_axes
from .wording import Json


def accuracy_against_eps(results: Json) -> str:
    points = [{"eps": 0.0, "robust": results["clean"]}] + [p for p in results["curve"] if p["eps"]]
    budgets = [point["eps"] for point in points]
    axes = new_axes()
    low, high = zip(*(point["robust"]["interval"] for point in points), strict=True)
    axes.fill_between(budgets, low, high, color=CLEAN, alpha=0.15, linewidth=0)
    accuracies = [point["robust"]["accuracy"] for point in points]
    axes.plot(budgets, accuracies, "o-", color=CLEAN, label="accuracy")
    if any(abs(p["robust"]["balanced"] - p["robust"]["accuracy"]) > 0.02 for p in points):
        balanced = [point["robust"]["balanced"] for point in points]
        axes.plot(budgets, balanced, "s--", color=OTHER, markersize=4, label="balanced accuracy")
    budget_axis(axes, results["evaluations"][0]["threat"])
    axes.legend()
    return embedded(axes)


def budget_axis(axes: Axes, threat: Json) -> None:
    """Labels a plot of accuracy against ε, and marks the threat's own."""
    own = threat["eps"]
    level, most = max(own) if isinstance(own, list) else own, axes.dataLim.x1
    axes.axvline(level, color=FAINT, linestyle=":", label="the threat's ε")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=wording.swaps_words(threat)))
    if "/255" in wording.eps(level):
        axes.xaxis.set_major_locator(MultipleLocator(max(1, round(most * 255 / 4)) / 255))
        axes.xaxis.set_major_formatter(lambda value, _: wording.eps(value))
    axes.set_xlabel("ε of the widest channel" if isinstance(own, list) else "ε")
    if wording.swaps_words(threat):
        axes.set_xlabel("ε, in words swapped")
    as_percent(axes)


def epoch_axis(axes: Axes) -> None:
    axes.set_xlabel("epoch")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def training_loss(history: Sequence[Json]) -> str:
    axes = new_axes()
    for key, style, colour in (("loss", "-", CLEAN), ("consistency", "--", OTHER)):
        if logged := [(epoch["epoch"], epoch[key]) for epoch in history if key in epoch]:
            marker = "o" if len(logged) < 4 else ""
            axes.plot(*zip(*logged, strict=True), marker + style, color=colour, label=key)
    axes.set_ylim(bottom=0)
    epoch_axis(axes)
    axes.legend()
    return embedded(axes)


def training_accuracy(history: Sequence[Json], kept_epoch: int) -> str | None:
    axes = new_axes()
    if logged := [(epoch["epoch"], epoch["accuracy"]) for epoch in history if "accuracy" in epoch]:
        axes.plot(*zip(*logged, strict=True), color=FAINT, linewidth=1, label="training batches")
    checked = [epoch for epoch in history if "validation" in epoch]
    if not logged and not checked:
        return None
    lines = (
        ("clean", "o-", CLEAN, "validation, clean"),
        ("single_step", "^:", OTHER, "one step"),
        ("robust", "s--", ATTACKED, "several steps"),
    )
    for key, style, colour, label in lines if checked else ():
        values = [(epoch["epoch"], epoch["validation"][key]) for epoch in checked]
        axes.plot(*zip(*values, strict=True), style, color=colour, markersize=4, label=label)
    if kept_epoch != history[-1]["epoch"]:
        axes.axvline(kept_epoch, color="black", linewidth=1, label="kept")
    epoch_axis(axes)
    as_percent(axes)
    axes.legend(fontsize=9)
    return embedded(axes)


def certified(evaluation: Json) -> str:
    axes = new_axes()
    # Between two radii, each bound is the weaker of its neighbours.
    lines = (
        ("upper", "s--", "steps-post", ATTACKED, "left by an attack: at most"),
        ("curve", "o-", "steps-pre", CLEAN, "certified: at least"),
    )
    for key, style, steps, colour, label in lines:
        radii = [point["eps"] for point in evaluation[key]]
        shares = [point["robust"]["accuracy"] for point in evaluation[key]]
        axes.plot(radii, shares, style, drawstyle=steps, color=colour, markersize=4, label=label)
    axes.set_xlabel("L2 radius")
    as_percent(axes)
    axes.legend()
    return embedded(axes)
