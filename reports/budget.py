"""Whether ε is sensible: beside the data's spread and noise, and the distance between classes."""

import math
from statistics import median
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from toughen.core.evaluation.display import wording
from toughen.core.evaluation.display.style import ATTACKED, CLEAN, FAINT
from toughen.core.evaluation.outcomes import Outcomes
from toughen.core.evaluation.records import Json, Results

from .drawing import embedded, new_axes
from .weak_spots import names_of

MOST_CHANNELS, BINS = 16, 12


def budget(results: Results, worst: Outcomes, axes: str | None) -> dict[str, Any] | None:
    """None if the threat is no norm, and no sample broke."""
    first, known = results.first, results.yardsticks
    if first.kind != "attack" or wording.swaps_words(first.threat):
        return None
    names = names_of(results, len(known.get("change", ())), axes)
    noises = known.get("noise", [None] * len(names))
    rows = zip(names, known.get("change", ()), known.get("std", ()), noises, strict=False)
    found = {
        "channels": [
            dict(zip(("name", "change", "std", "noise"), row, strict=True)) for row in rows
        ],
        "sentences": [s for s in (_beside_the_data(known), _between_classes(known)) if s],
        "breaking": _breaking(results, worst),
    }
    found["channels"] = found["channels"][:MOST_CHANNELS]  # type: ignore[index]
    return found if any(found.values()) else None


def overlap(results: Results) -> float | None:
    """If half of the samples can be moved onto another class: the share of ε that avoids it."""
    apart = results.yardsticks.get("apart")
    return apart[0] / 4 if apart and apart[1] < 2 else None


def _beside_the_data(known: Json) -> str | None:
    def typical(key: str) -> float | None:
        pairs = zip(known.get("change", ()), known.get(key, ()), strict=False)
        return median(ratios) if (ratios := [a / b for a, b in pairs if a and b]) else None

    if (spread := typical("std")) is None:
        return None
    sentence = (
        f"The budget is {100 * spread:.2g}% of the data's standard deviation"
        if spread < 1
        else f"The budget is {spread:.2g} times the data's standard deviation"
    )
    sentence += f" ({-20 * math.log10(spread):.0f} dB below it)" if spread < 0.9 else ""
    if (noise := typical("noise")) is None:
        return f"{sentence}."
    hidden = "could pass for that noise" if noise <= 1 else "would stand out from that noise"
    return f"{sentence}, and {wording.number(noise)} times its noise, so an attack {hidden}."


def _between_classes(known: Json) -> str | None:
    if "apart" not in known:
        return None
    budgets = known["apart"][1]
    sentence = (
        f"Among {known['n']:,} test samples, the nearest one of another class is typically "
        f"{wording.number(budgets)} budgets away. "
    )
    if budgets < 2:
        return (
            sentence + "Within two, an attacker can make them the same, so no model can be robust."
        )
    return sentence + "That is more than two, so the budget leaves room for a robust model."


def _breaking(results: Results, worst: Outcomes) -> tuple[str, str] | None:
    """A histogram of the smallest budget that broke each sample, and a sentence on it."""
    found = worst.breaking_eps[worst.correct].numpy()
    own = results.first.level
    most = max([own, *(point.eps for point in results.curve)])
    if results.distance and np.isfinite(found).any():
        most = float(np.quantile(found[np.isfinite(found)], 0.97))
    if not 0 < most < math.inf or not len(broken := found[found <= most]):
        return None
    axes, width = new_axes(2.4), most / BINS
    axes.hist(broken, BINS, range=(0, most), color=ATTACKED, rwidth=0.9)
    rest = "further" if results.distance else "unbroken"
    axes.bar(most + 1.5 * width, len(found) - len(broken), 0.9 * width, color=CLEAN, label=rest)
    if own <= most:
        axes.axvline(own, color=FAINT, linestyle=":", label="the threat's ε")
    by_channel = isinstance(results.first.threat["eps"], list)
    label = "smallest breaking ε" + (", of the widest channel" if by_channel else "")
    axes.set(xlabel=label, ylabel="samples", axisbelow=True)
    axes.set_xticks(
        [0, most / 2, most],
        [
            (wording.rough if results.distance else wording.eps)(tick)
            for tick in (0, most / 2, most)
        ],
    )
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
    return embedded(axes), f"The {len(found):,} samples that are right when clean."
