"""Where a model is weak: by channel, time, region and frequency, and its most fragile samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator, PercentFormatter

from toughen.core.evaluation.display.style import ATTACKED
from toughen.core.evaluation.outcomes import Outcomes
from toughen.core.evaluation.records import Results
from toughen.core.runs.folder import RunFolder
from toughen.core.runtime.files import read_tensors

from .drawing import embedded, new_axes
from .examples import class_named

MOST_FRAGILE, MOST_CHANNELS = 10, 12
COLOURS = ("red", "green", "blue")
# A part stands out if it has so many times an even share, or most of the whole.
STANDS_OUT = 2.0


class Channel(NamedTuple):
    number: int
    name: str
    share: float


@dataclass
class WeakSpots:
    """Shares of the harm that PGD-20 did to `n` samples.

    Attributes:
        channels: From the most harmful down.
        figures: Each with a sentence on what it shows.
    """

    n: int = 0
    channels: list[Channel] = field(default_factory=list)
    figures: list[tuple[str, str]] = field(default_factory=list)

    @property
    def weakest(self) -> Channel | None:
        """The channel that stands out, if one does."""
        least = min(2 / 3, STANDS_OUT / max(1, len(self.channels)))
        return next((channel for channel in self.channels[:1] if channel.share >= least), None)


def weak_spots(folder: RunFolder, results: Results) -> WeakSpots:
    file = folder.explanations_file
    stored, facts = read_tensors(file) if file.exists() else ({}, {})
    harms = {name[5:]: harm for name, harm in stored.items() if name.startswith("harm/")}
    shares = {
        name: (h / h.sum()).numpy() for name, h in harms.items() if h.sum() > 0 and h.numel() > 1
    }
    found = WeakSpots(facts.get("n", 0))
    if "channel" in shares:
        names = names_of(results, len(shares["channel"]), facts["axes"])
        channels = map(Channel, range(len(names)), names, shares["channel"].tolist())
        found.channels = sorted(channels, key=lambda channel: -channel.share)
    if "time" in shares:
        found.figures.append(_bars(shares["time"], "time, as a share of each sample's length"))
    if "region" in shares:
        found.figures.append(_regions(shares["region"]))
    if "frequency" in shares:
        found.figures.append(_bars(shares["frequency"], "frequency, as a share of the highest"))
    return found


def names_of(results: Results, count: int, axes: str | None = None) -> list[str]:
    if len(names := results.channels) == count:
        return list(names)
    coloured = count == len(COLOURS) and "HW" in (axes or "")
    return list(COLOURS) if coloured else [f"channel {number + 1}" for number in range(count)]


def fragile(worst: Outcomes, classes: Sequence[str]) -> list[dict[str, Any]]:
    """The samples that are right when clean, and break under the smallest budgets."""
    breaking = worst.breaking_eps
    rows = (worst.correct & ~worst.survived).nonzero()[:, 0]
    found = []
    for row in rows[breaking[rows].argsort(stable=True)][:MOST_FRAGILE].tolist():
        sample: dict[str, Any] = {"index": int(worst.index[row]), "eps": float(breaking[row])}
        sample |= {"place": _place({name: cells[row] for name, cells in worst.places.items()})}
        if worst.measured is None:
            sample |= {
                k: class_named(int(getattr(worst, k)[row]), classes) for k in ("labels", "attacked")
            }
        found.append(sample)
    return found


def _place(cells: Mapping[str, Any]) -> str:
    rows = cells.get("first_row") and f"rows {cells['first_row']:,} to {cells['last_row']:,}"
    row, group, time = (cells.get(k) and f"{k} {cells[k]}" for k in ("row", "group", "time"))
    return ", ".join(filter(None, (cells.get("file"), rows or row, group, time)))


def _bars(shares: np.ndarray, label: str) -> tuple[str, str]:
    axes, width = new_axes(2.4), 1 / len(shares)
    axes.bar(width * (np.arange(len(shares)) + 0.5), shares, 0.9 * width, color=ATTACKED)
    axes.set(xlabel=label, ylabel="share of the harm", xlim=(0, 1))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    top, kind = int(shares.argmax()), label.partition(",")[0]
    if shares[top] < min(2 / 3, STANDS_OUT * width):
        return embedded(axes), f"By {kind}: no part stands out."
    span = f"from {top * width:.2g} to {(top + 1) * width:.2g}"
    return embedded(axes), f"By {kind}: the part {span} carries {shares[top]:.0%} of the harm."


def _regions(shares: np.ndarray) -> tuple[str, str]:
    axes = new_axes(2.4)
    axes.imshow(shares, cmap="Oranges", vmin=0, vmax=1.5 * shares.max())
    for (row, column), share in np.ndenumerate(shares):
        axes.text(column, row, f"{share:.0%}", ha="center", va="center")
    axes.set_axis_off()
    middle = shares[1:-1, 1:-1].sum()
    return embedded(axes), f"By region: the middle quarter carries {middle:.0%} of the harm."
