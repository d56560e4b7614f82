"""Numeric answers beside their targets: all of them, and a forecast with its attacked twin."""

import torch
from torch import Tensor

from toughen.core.batch import Batch
from toughen.core.evaluation.display.style import ATTACKED, CLEAN, FAINT

from .drawing import embedded, new_axes
from .signals import channels

MOST_POINTS = 600


def against_targets(targets: Tensor, clean: Tensor, attacked: Tensor, tolerance: object) -> str:
    """At most so many values, evenly drawn from all samples and outputs."""
    order = torch.randperm(targets.numel(), generator=torch.Generator().manual_seed(0))
    true, before, after = (v.flatten()[order[:MOST_POINTS]] for v in (targets, clean, attacked))
    axes, ends = new_axes(), torch.stack([true.min(), true.max()])
    if isinstance(tolerance, float):
        axes.fill_between(ends, ends - tolerance, ends + tolerance, color=FAINT, alpha=0.15, lw=0)
    axes.plot(ends, ends, color=FAINT, linewidth=1)
    axes.plot(true, after, "x", color=ATTACKED, markersize=4, alpha=0.7, label="attacked")
    axes.plot(true, before, "o", color=CLEAN, markersize=3, alpha=0.7, label="clean")
    axes.set(xlabel="true value", ylabel="predicted value")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
    return embedded(axes)


def forecast(
    inputs: Batch, answers: Tensor, sources: list[int], names: list[str], season: int
) -> str:
    """The output that the attack moves furthest, after the end of its window.

    Args:
        inputs: One sample, clean and attacked.
        answers: Its targets, its clean forecast and its attacked one.
        sources: The channel of the inputs that each output continues.
    """
    true, before, after = answers
    shown = int(
        ((after - before).square().mean(1) / true.var(1, correction=0).clamp_min(1e-12)).argmax()
    )
    clean, attacked = (channels(inputs[row : row + 1])[sources[shown]] for row in (0, 1))
    horizon = torch.arange(true.shape[1])
    past, axes = torch.arange(-min(len(clean), max(2 * len(horizon), 24)), 0), new_axes(2.6, 9.4)
    axes.plot(
        torch.cat([past, horizon]),
        torch.cat([clean[past], true[shown]]),
        color="black",
        lw=1,
        label="true",
    )
    axes.plot(past, attacked[past], "--", color=ATTACKED, linewidth=0.8)
    axes.plot(
        horizon, clean[horizon % season - season], ":", color=FAINT, linewidth=1, label="baseline"
    )
    marker = "o" if len(horizon) < 8 else ""
    axes.plot(horizon, before[shown], marker + "-", color=CLEAN, label="forecast")
    axes.plot(horizon, after[shown], marker + "--", color=ATTACKED, label="attacked")
    axes.axvline(-0.5, color=FAINT, linewidth=0.8)
    axes.set(xlabel="steps from the end of the window", ylabel=names[shown] if names else "")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, borderaxespad=0)
    return embedded(axes)
