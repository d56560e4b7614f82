"""One series before and after the attack, in time and in frequency."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from toughen.core.batch import Batch
from toughen.core.evaluation.display.style import ATTACKED, CLEAN, OTHER
from toughen.core.frequency.spectra import temporal_spectra

from .drawing import embedded, new_axes

MOST_COLUMNS = 8


class Shown(NamedTuple):
    """The channels' names, and the one to draw: by default that which changes the most."""

    names: Sequence[str] = ()
    channel: int | None = None


def signal_figures(clean: Batch, attacked: Batch, shown: Shown) -> list[tuple[str, str]]:
    """Both figures are of one channel."""
    before, after = channels(clean), channels(attacked)
    if before.shape[1] == 1:
        return [("The clean and the attacked values", _by_column(before, after, shown.names))]
    change = ((after - before).std(1) / before.std(1).clamp_min(1e-12)).nan_to_num()
    at = int(change.argmax()) if shown.channel is None else shown.channel
    name = shown.names[at] if len(shown.names) == len(before) else f"channel {at + 1}"
    why = "the most changed" if shown.channel is None else "the weakest"
    which = f" ({name}, {why} of {len(before)})" if len(before) > 1 else ""
    return [
        ("The clean and the attacked series", _in_time(before[at], after[at], which)),
        ("Their spectra, and the perturbation's", _in_frequency(before[at], after[at], which)),
    ]


def _by_column(before: Tensor, after: Tensor, names: Sequence[str]) -> str:
    """For a row of a table, whose columns have units of their own: those that moved the most."""
    names = names if len(names) == len(before) else [f"{n + 1}" for n in range(len(before))]
    shares = ((after - before) / before.abs().maximum(after.abs()).clamp_min(1e-12))[:, 0]
    rows = shares.abs().argsort(stable=True)[-MOST_COLUMNS:].tolist()
    axes = new_axes(0.8 + 0.3 * len(rows))
    labels = [f"{names[row]}: {before[row, 0]:.4g} → {after[row, 0]:.4g}" for row in rows]
    axes.barh(range(len(rows)), (100 * shares[rows]).tolist(), tick_label=labels, color=ATTACKED)
    axes.set_xlabel("change, in percent")
    return embedded(axes)


def _in_time(before: Tensor, after: Tensor, which: str) -> str:
    axes = new_axes(2.3)
    axes.plot(before, color=CLEAN, linewidth=1.1, label="clean")
    axes.plot(after, "--", color=ATTACKED, linewidth=0.9, label="attacked")
    axes.set_xlabel(f"time step{which}")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
    return embedded(axes)


def _in_frequency(before: Tensor, after: Tensor, which: str) -> str:
    axes = new_axes(2.3)
    lines = (
        # A sensor's offset would dwarf all else.
        (before - before.mean(), "-", CLEAN, "clean"),
        (after - before.mean(), "--", ATTACKED, "attacked"),
        (after - before, ":", OTHER, "perturbation"),
    )
    peak = -torch.inf
    for values, style, colour, label in lines:
        batch = Batch(values[None], torch.zeros(1).long(), axes="T")
        _, frequencies, power = next(temporal_spectra(batch))
        decibels = 10 * power[0].clamp_min(1e-30).log10()
        axes.plot(frequencies / 2, decibels, style, color=colour, linewidth=1, label=label)
        peak = max(peak, float(decibels.max()))
    axes.set(xlabel=f"cycles per step{which}", ylabel="power (dB)", ylim=(peak - 80, peak + 5))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0, columnspacing=1)
    return embedded(axes)


def channels(batch: Batch) -> Tensor:
    """A batch of one as (channels, valid steps)."""
    steps = int(batch.lengths("A plot")[0])
    return batch.x.movedim(batch.dim("T", "A plot"), -1).flatten(0, -2)[:, :steps]
