"""A linear model, and what forecasts need besides their windows."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from toughen.core import Forecast, HiddenSequence, Samples, Scaled, Standardise, ToughenError

from ..shared.networks.layers import blank

LONGEST_SEASON, MOST_WINDOWS = 400, 256


class Linear(nn.Module):
    """One linear layer on series of one length.

    For a forecast, it maps each channel's window to that channel's horizon, around the window's
    own mean and with the same weights for all (Zeng et al., 2023).
    """

    def __init__(
        self,
        channels: int,
        classes: int,
        steps: int,
        mean: Sequence[float] = (0.0,),
        std: Sequence[float] = (1.0,),
        horizon: int | None = None,
        task: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.steps, self.forecast = steps, (task or {}).get("channels") if horizon else None
        self.standardise, self.hidden = Standardise(mean, std), HiddenSequence("CT")
        self.layer = nn.Linear(*((steps, horizon) if horizon else (channels * steps, classes)))
        if horizon:
            nn.init.zeros_(self.layer.weight)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        if x.shape[2] > self.steps:
            raise ToughenError(
                f"The model linear takes up to {self.steps} steps, not {x.shape[2]}."
            )
        z = blank(self.standardise(x), None if mask is None else mask.bool().view(len(x), 1, -1))
        if self.forecast is None:
            outputs = self.layer(nn.functional.pad(z, (0, self.steps - x.shape[2])).flatten(1))
            return self.hidden(outputs[:, :, None])[:, :, 0]
        z = z[:, self.forecast]
        level = z.mean(2, keepdim=True)
        ahead = self.hidden(self.layer(z - level)).to(z.dtype) + level
        mean, std = (v[self.forecast, None] for v in (self.standardise.mean, self.standardise.std))
        return mean + std * ahead


class Corrected(Scaled):
    """A linear forecast, plus a network's correction to it, which starts from nothing.

    A network that pools over time forgets a window's level and phase, which the linear part keeps.
    """

    def __init__(self, network: nn.Module, facts: Mapping[str, Any]) -> None:
        targets = facts["targets"]
        super().__init__(network, targets | {"mean": [0.0] * len(targets["mean"])})
        keys = ("channels", "classes", "steps", "mean", "std", "horizon", "task")
        self.linear, self.gain = (
            Linear(*(facts[key] for key in keys)),
            nn.Parameter(torch.zeros(())),
        )
        # The network's hidden sequence is the one to tap.
        self.linear.hidden = nn.Identity()  # type: ignore[assignment]

    def forward(self, x: Any, mask: Tensor | None = None, **extras: Tensor) -> Tensor:
        return self.linear(x) + self.gain * super().forward(x, mask, **extras)


def best_season(samples: Samples, channels: Sequence[int]) -> int:
    """The number of last steps whose repetition forecasts these samples best."""
    batch = samples.batch(torch.linspace(0, len(samples) - 1, MOST_WINDOWS).long())
    spread = batch.y.std((0, 2), correction=0).clamp_min(1e-30)[:, None]

    def error(season: int) -> float:
        repeated = Forecast(season=season, channels=channels).baseline(batch)
        return float(((repeated - batch.y) / spread).square().mean())

    return min(range(1, min(batch.x.shape[2], LONGEST_SEASON) + 1), key=error)
