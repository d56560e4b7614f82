"""The course of training."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from toughen.core.evaluation.display.style import ATTACKED, CLEAN, FAINT, OTHER, as_percent
from toughen.core.evaluation.records import Json

from .drawing import embedded, new_axes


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
        ("verified", "v-.", "black", "proved by intervals"),
    )
    for key, style, colour, label in lines:
        if not checked or key not in checked[0]["validation"]:
            continue
        values = [(epoch["epoch"], epoch["validation"][key]) for epoch in checked]
        axes.plot(*zip(*values, strict=True), style, color=colour, markersize=4, label=label)
    if kept_epoch != history[-1]["epoch"]:
        axes.axvline(kept_epoch, color="black", linewidth=1, label="kept")
    epoch_axis(axes)
    as_percent(axes)
    axes.legend(fontsize=9)
    return embedded(axes)
