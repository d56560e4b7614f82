"""One series before and after the attack, in time and in frequency."""

import torch
from torch import Tensor

from toughen.core.batch import Batch
from toughen.core.frequency.spectra import temporal_spectra

from .drawing import ATTACKED, CLEAN, OTHER, embedded, new_axes


def signal_figures(clean: Batch, attacked: Batch) -> list[tuple[str, str]]:
    return [
        ("The clean and the attacked series", _in_time(clean, attacked)),
        ("Their spectra, and the perturbation's", _in_frequency(clean, attacked)),
    ]


def _in_time(clean: Batch, attacked: Batch) -> str:
    before, after = channels(clean), channels(attacked)
    shown = int(((after - before).std(1) / before.std(1).clamp_min(1e-12)).nan_to_num().argmax())
    axes = new_axes(2.3)
    axes.plot(before[shown], color=CLEAN, linewidth=1.1, label="clean")
    axes.plot(after[shown], "--", color=ATTACKED, linewidth=0.9, label="attacked")
    which = f"channel {shown + 1} of {len(before)}, the most changed"
    axes.set_xlabel(f"time step ({which})" if len(before) > 1 else "time step")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
    return embedded(axes)


def _in_frequency(clean: Batch, attacked: Batch) -> str:
    axes = new_axes(2.3)
    change = clean.with_inputs(attacked.x - clean.x)
    lines = (
        (clean, "-", CLEAN, "clean"),
        (attacked, "--", ATTACKED, "attacked"),
        (change, ":", OTHER, "perturbation"),
    )
    peak = -torch.inf
    for batch, style, colour, label in lines:
        _, frequencies, power = next(temporal_spectra(batch))
        decibels = 10 * power[0].clamp_min(1e-30).log10()
        axes.plot(frequencies / 2, decibels, style, color=colour, linewidth=1, label=label)
        peak = max(peak, float(decibels.max()))
    axes.set(xlabel="cycles per step", ylabel="power (dB)", ylim=(peak - 80, peak + 5))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0, columnspacing=1)
    return embedded(axes)


def channels(batch: Batch) -> Tensor:
    """A batch of one as (channels, valid steps)."""
    steps = int(batch.lengths("A plot")[0])
    return batch.x.movedim(batch.dim("T", "A plot"), -1).flatten(0, -2)[:, :steps]
