"""Which frequencies the model is sensitive to, and where an attack puts its power."""

from collections.abc import Mapping

import torch
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator
from torch import Tensor

from toughen.core.evaluation.display.style import ATTACKED, CLEAN, OTHER, as_percent

from .drawing import embedded, new_axes


def sensitivity(right: Tensor, n: int) -> str:
    """`right` counts the right answers under low-pass and under high-pass noise."""
    axes, widths = new_axes(), torch.linspace(0, 1, right.shape[1])
    axes.plot(widths, right[0] / n, "o-", color=OTHER, markersize=4, label="low-pass noise")
    axes.plot(widths, right[1] / n, "s--", color=ATTACKED, markersize=4, label="high-pass noise")
    axes.set_xlabel("the noise's bandwidth, as a share of all frequencies")
    as_percent(axes)
    axes.legend()
    return embedded(axes)


def spectrum(stored: Mapping[str, Tensor], place: str, labels: tuple[str, str]) -> str | None:
    """`place` is input or hidden. Each of its tensors has rows for the power and the waves."""
    if f"{place}/change" not in stored or not stored[f"{place}/change"][0].any():
        return None
    axes = new_axes()
    lines = zip(("clean", "change"), ("o-", "s--"), (CLEAN, ATTACKED), labels, strict=True)
    for name, style, colour, label in lines:
        powers = mean_power(stored[f"{place}/{name}"])
        axes.plot([*powers], [*powers.values()], style, color=colour, markersize=4, label=label)
    by_frequency(axes)
    axes.legend()
    return embedded(axes)


def mean_power(sums: Tensor) -> dict[float, float]:
    """By the centre of each band that has any."""
    bands = enumerate(sums.T.tolist())
    return {(k + 0.5) / sums.shape[1]: power / waves for k, (power, waves) in bands if power > 0}


def by_frequency(axes: Axes) -> None:
    axes.set(xlabel="frequency, as a share of the highest", ylabel="mean power")
    axes.set(xlim=(0, 1), yscale="log")
    # The usual labels of a logarithmic axis are TeX, which is off so that names stay text.
    low, high = axes.get_ylim()
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("{x:g}" if high < 5 * low else "")
