"""Corruptions of series and audio, scaled by each channel's deviation and each sample's length."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from toughen.core import Batch, Corruption, Noise

KNOTS, GAPS = 6, 4


class Signals:
    """A batch as values shaped (N, C, T), with what is known of their valid part."""

    def __init__(self, batch: Batch) -> None:
        self.x = batch.x.reshape(len(batch), -1, batch.x.shape[-1])
        self.lengths = batch.lengths("A corruption").clamp_min(1)[:, None, None]
        self.steps = torch.arange(self.x.shape[-1], device=self.x.device)
        self.valid = self.steps < self.lengths
        self.mean = self.average(self.x)
        self.std = self.average((self.x - self.mean).square()).sqrt()
        self.time = (self.steps / (self.lengths - 1).clamp_min(1)).clamp_max(1).to(self.x.dtype)

    def average(self, values: Tensor) -> Tensor:
        return (values * self.valid).sum(-1, keepdim=True) / self.lengths


def noise(signals: Signals, share: float, draws: Noise) -> Tensor:
    return signals.x + share * signals.std * draws.normal(signals.x)


def drift(signals: Signals, share: float, draws: Noise) -> Tensor:
    """A slow random walk from zero, whose furthest point lies `share` deviations away."""
    walk = (2 * draws.uniform(signals.x, (signals.x.shape[1], KNOTS)) - 1).cumsum(-1)
    walk = walk - walk[..., :1]
    walk = walk / walk.abs().amax(-1, keepdim=True).clamp_min(1e-12)
    return signals.x + share * signals.std * _between(walk, signals.time * (KNOTS - 1))


def gaps(signals: Signals, share: float, draws: Noise) -> Tensor:
    """That share of the steps reads as the channel's mean, in one gap in each quarter."""
    quarter = (signals.time * GAPS).clamp_max(GAPS - 1e-3)
    starts = draws.uniform(signals.x, (1, GAPS)).gather(-1, quarter.long()) * (1 - share)
    lost = (quarter.frac() >= starts) & (quarter.frac() < starts + share)
    return torch.where(lost, signals.mean, signals.x)


def clipping(signals: Signals, share: float, _: Noise) -> Tensor:
    """At that share of the channel's furthest swing from its mean."""
    limit = share * ((signals.x - signals.mean) * signals.valid).abs().amax(-1, keepdim=True)
    return signals.x.clamp(signals.mean - limit, signals.mean + limit)


def time_warp(signals: Signals, share: float, draws: Noise) -> Tensor:
    """Each fifth runs faster or slower by up to that share. The ends stay where they are."""
    speeds = 1 + share * (2 * draws.uniform(signals.x, (1, KNOTS - 1)) - 1)
    knots = torch.nn.functional.pad(speeds.cumsum(-1), (1, 0)) / speeds.sum(-1, keepdim=True)
    source = _between(knots, signals.time * (KNOTS - 1)) * (signals.lengths - 1)
    return _between(signals.x * signals.valid, source.minimum(signals.lengths - 1))


def _between(values: Tensor, positions: Tensor) -> Tensor:
    """Linear interpolation along the last axis."""
    positions = positions.expand(-1, values.shape[1], -1)
    before = positions.long().clamp_max(values.shape[-1] - 1)
    after = (before + 1).clamp_max(values.shape[-1] - 1)
    return values.gather(-1, before).lerp(values.gather(-1, after), positions - before)


def _apply(
    change: Callable[[Signals, float, Noise], Tensor],
    levels: Sequence[float],
    batch: Batch,
    severity: int,
    draws: Noise,
) -> Batch:
    return batch.with_inputs(change(Signals(batch), levels[severity - 1], draws).view_as(batch.x))


CORRUPTIONS: dict[str, Corruption] = {
    "noise": partial(_apply, noise, (0.05, 0.1, 0.2, 0.4, 0.8)),
    "drift": partial(_apply, drift, (0.25, 0.5, 1.0, 2.0, 4.0)),
    "gaps": partial(_apply, gaps, (0.05, 0.1, 0.2, 0.3, 0.45)),
    "clipping": partial(_apply, clipping, (0.7, 0.5, 0.35, 0.2, 0.1)),
    "time-warp": partial(_apply, time_warp, (0.05, 0.1, 0.2, 0.35, 0.5)),
}
