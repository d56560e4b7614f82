"""Where one sample's answer comes from, clean and attacked."""

from collections.abc import Sequence

import torch
from matplotlib.figure import Figure
from torch import Tensor

from toughen.core.batch import Batch
from toughen.core.evaluation.display.style import ATTACKED, CLEAN, FAINT

from . import frames
from .drawing import embedded
from .signals import channels

STATES = ("clean", "attacked")
MOST_TOKENS = 200


def spotlit(inputs: Tensor, heat: Tensor) -> list[tuple[str, str]]:
    """Images or clips, darkened where they matter less. Brightness needs no colour vision."""
    shown = torch.cat([inputs[:1], (0.35 + 0.65 * inputs.clamp(0, 1)) * (0.05 + 0.95 * heat)])
    clips = shown if shown.ndim == 5 else shown[:, :, None]
    return [(name, frames.strip(c)) for name, c in zip(("input", *STATES), clips, strict=True)]


def along_time(inputs: Batch, heat: Tensor) -> str:
    upper, lower = Figure((4.6, 3), layout="constrained").subplots(2, sharex=True)
    series = channels(inputs[:1])
    upper.plot(series[0], color=FAINT, linewidth=0.9)
    upper.set_title("the clean input" + (", first channel" if len(series) > 1 else ""))
    lines = zip(STATES, ("-", "--"), (CLEAN, ATTACKED), strict=True)
    for row, (state, style, colour) in enumerate(lines):
        values = channels(inputs[row : row + 1].with_inputs(heat[row : row + 1]))
        # Long signals are shown by their peaks, as no screen could show each step.
        width = -(-values.shape[1] // 300)
        peaks = torch.nn.functional.max_pool1d(values[:1], width, ceil_mode=True)[0]
        steps = width * torch.arange(len(peaks))
        lower.plot(steps, peaks, style, color=colour, linewidth=1, label=state)
    lower.set(xlabel="time step", ylim=(0, 1.05), title="saliency")
    lower.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0, borderpad=0)
    return embedded(upper)


def of_tokens(tokens: Sequence[str], heat: Tensor) -> list[tuple[str, list[tuple[str, float]]]]:
    rows = (zip(tokens[:MOST_TOKENS], row.flatten().tolist(), strict=False) for row in heat)
    return [(state, list(row)) for state, row in zip(STATES, rows, strict=True)]
