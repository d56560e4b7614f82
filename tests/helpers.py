"""Models with known answers, and small data, for the tests."""

import csv
import io
import math
from unittest.mock import patch

import numpy as np
import pandas
import torch
from torch import nn

from toughen.core import L2, LInf
from toughen.core.config import components

NORMS = [LInf, L2]

# Those that train a network.
METHODS = {name: method for name, method in components.METHODS.items() if name != "refit"}


class Linear(nn.Module):
    def __init__(self, shape, classes, seed=0, scale=1.0):
        super().__init__()
        generator = torch.Generator().manual_seed(seed)
        size = math.prod(shape)
        # Rows of very different norms, so that the nearest class often isn't the likeliest one.
        norms = 0.3 + 2 * torch.rand(classes, 1, generator=generator)
        weight = torch.randn(classes, size, generator=generator) * norms / size**0.5
        self.weight = nn.Parameter(scale * weight)
        self.bias = nn.Parameter(scale * 0.3 * torch.randn(classes, generator=generator))

    def forward(self, x):
        return x.flatten(1) @ self.weight.T + self.bias


def labelled_by(model, shape, n=60, seed=1, unit=False):
    """Random inputs, with the model's own answers as their labels."""
    generator = torch.Generator().manual_seed(seed)
    x = (torch.rand if unit else torch.randn)(n, *shape, generator=generator)
    with torch.no_grad():
        return x, model(x).argmax(1)


def worst_margin(model, x, y, threat, mask=None):
    """The most that any wrong logit of a Linear model can exceed the true one by, exactly."""
    weight, x = model.weight.detach().double(), x.flatten(1).double()
    logits = x @ weight.T + model.bias.detach().double()
    slopes = weight[None] - weight[y][:, None]
    if mask is not None:
        slopes = slopes * mask.flatten(1)[:, None]
    low, high = threat.bounds or (-1e9, 1e9)
    room = torch.where(slopes > 0, high - x[:, None], x[:, None] - low)
    if isinstance(threat, LInf):
        moves = room.clamp_max(threat.eps)
    else:
        moves = _longest_moves(slopes.abs(), room, threat.eps)
    margins = logits - logits.gather(1, y[:, None]) + (slopes.abs() * moves).sum(2)
    return margins.scatter(1, y[:, None], -torch.inf).amax(1)


def _longest_moves(slopes, room, eps):
    """min(t · slopes, room) for the largest t that keeps its length within eps.

    Elements that reach their room stay there, and the others share what is left of the budget.
    """
    full = torch.zeros_like(slopes, dtype=torch.bool)
    while True:
        left = eps**2 - (room * full).square().sum(2, keepdim=True)
        steepness = (slopes * ~full).square().sum(2, keepdim=True)
        wanted = slopes * (left.clamp_min(0) / steepness.clamp_min(1e-200)).sqrt()
        if not (over := (wanted > room) & ~full).any():
            return torch.where(full, room, wanted)
        full |= over


def splitting_threat(norm, model, x, y, bounds=None, mask=None):
    """A threat under which about half of the samples are robust."""
    below, above = 0.0, 20.0
    for _ in range(12):
        threat = norm((below + above) / 2, bounds)
        if (worst_margin(model, x, y, threat, mask) < 0).float().mean() > 0.5:
            below = threat.eps
        else:
            above = threat.eps
    return threat


def small_cnn(classes=3, channels=2, seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(
        nn.Conv1d(channels, 8, 5, padding=2),
        nn.BatchNorm1d(8),
        nn.ReLU(),
        nn.Dropout(0.1),
        nn.Conv1d(8, 8, 3, padding=1),
        nn.ReLU(),
        nn.AdaptiveAvgPool1d(1),
        nn.Flatten(),
        nn.Linear(8, classes),
    )


def waves(n=48, classes=3, channels=2, steps=24, seed=0):
    """Noisy sine waves, whose frequency is the class."""
    generator = torch.Generator().manual_seed(seed)
    y = torch.arange(n) % classes
    phase = 6.28 * torch.rand(n, channels, 1, generator=generator)
    x = torch.sin(phase + torch.arange(steps) * (0.3 + 0.9 * y[:, None, None]))
    return x + 0.1 * torch.randn(x.shape, generator=generator), y


def write_ucr(folder, names=("a", "b"), n=24, steps=24):
    folder.mkdir(parents=True, exist_ok=True)
    for seed, part in enumerate(("TRAIN", "TEST")):
        x, y = waves(n, len(names), 1, steps, seed)
        rows = [
            "\t".join([names[label], *np.char.mod("%.4f", series[0].numpy())])
            for series, label in zip(x, y, strict=True)
        ]
        (folder / f"Waves_{part}.tsv").write_text("\n".join(rows) + "\n", encoding="utf-8")
    return folder


def recordings(machines=6, rows=60, seed=0):
    """Two sensors on each machine, which runs hotter once it is worn."""
    generator, step = np.random.default_rng(seed), np.tile(np.arange(rows), machines)
    worn = step >= 8 * rows // 15
    return pandas.DataFrame(
        {
            "machine": np.repeat([f"m{n}" for n in range(machines)], rows),
            "time": pandas.Timestamp("2024-03-14 09:00") + pandas.to_timedelta(10 * step, "s"),
            "heat": (20 + 5 * worn + generator.normal(size=len(step))).round(2),
            "flow": generator.normal(size=len(step)).round(4),
            "label": np.where(worn, "worn", "ok"),
        }
    )


class Blank:
    """Stands in for a figure and its axes, and takes any call."""

    y0, x1, y1 = 0.0, 1.0, 1.0  # The edges of `dataLim`.

    def __init__(self, *_, **__):
        pass

    def __getattr__(self, _):
        return self

    def __call__(self, *_, **__):
        return self

    def __iter__(self):
        return iter(())

    def get_ylim(self):
        return 1, 10


def undrawn_report(run):
    """`write_report` without rendered figures, for a process that the fixtures don't reach."""
    from toughen.reports import write_report

    with patch("matplotlib.figure.Figure.savefig"), patch("toughen.reports.drawing.Figure", Blank):
        return write_report(run)


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


def same_weights(first, second):
    ours, theirs = first.state_dict(), second.state_dict()
    return ours.keys() == theirs.keys() and all(torch.equal(ours[k], theirs[k]) for k in ours)


def codes(result):
    return {warning.code for warning in result.warnings}
