"""The threat of a signal within one band of frequencies."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..batch import Batch, per_sample
from ..errors import ToughenError
from ..frequency.spectra import band_pass, free_steps, wave_dims
from ..runtime.rng import Noise
from .base import Threat
from .bounds import Bounds, Limits
from .norms import LInf
from .regions import L2Ball, dot

LOW, HIGH = (0.0, 0.25), (0.5, 1.0)


class Band(Threat):
    """A signal of RMS up to `eps` is added, and the sum is clipped to the bounds.

    Args:
        band: Its frequencies, as shares of the highest: over space, or time where there is none.
        relative: Whether `eps` is a share of each sample's RMS. By default it is on embeddings.
    """

    is_norm = True

    def __init__(
        self,
        eps: float | Sequence[float],
        bounds: Bounds | None = None,
        *,
        band: tuple[float, float] = LOW,
        relative: bool | None = None,
    ) -> None:
        if not (len(band) == 2 and 0 <= band[0] < band[1] <= 1):
            raise ToughenError(f"band must be (lowest, highest), from 0 to 1, not {tuple(band)}.")
        self.eps, self.bounds = LInf(eps).eps, LInf(0, bounds).bounds
        self.band, self.relative = (float(band[0]), float(band[1])), relative

    def bind(self, batch: Batch) -> "BandBall":
        ball, user = self._box.bind(batch), "A frequency band"
        x, eps, free = ball.x, ball.eps, ball.eps > 0
        count = per_sample(free.expand_as(x).flatten(1).sum(1), x)
        if batch.tokens is not None:
            # A budget that varied from token to token would shift the frequencies.
            squares = per_sample(eps.expand_as(x).square().flatten(1).sum(1), x)
            eps = (squares / count.clamp_min(1)).sqrt() * free
        dims, steps = wave_dims(batch, user), free_steps(batch, user)
        return BandBall(x, eps * count.sqrt(), None, ball.bounds, self.band, dims, steps)

    def check(self, batch: Batch) -> None:
        self._box.check(batch)

    def describe(self) -> dict[str, Any]:
        return self._box.describe() | {"name": "band", "band": list(self.band)}

    @property
    def _box(self) -> LInf:
        return LInf(self.eps, self.bounds, relative=self.relative)


@dataclass(frozen=True, eq=False)
class BandBall(L2Ball):
    """δ is the signal before clipping. `apply` filters it, so no attack can leave the band.

    Attributes:
        limits: The range of valid inputs. As the ball's `bounds`, it would clip δ out of the band.
    """

    limits: Limits | None
    band: tuple[float, float]
    dims: tuple[int, ...]
    steps: Tensor | None

    def start(self, noise: Noise) -> Tensor:
        radius = per_sample(noise.fork("radius").uniform(self.x, ()), self.x)
        return radius * self.direction(noise.normal(self.x))

    def direction(self, gradient: Tensor) -> Tensor:
        return super().direction(self._filtered(gradient * (self.eps > 0)))

    def spanned(self, delta: Tensor) -> Tensor:
        return self._filtered(delta)

    def nearest(self, gradient: Tensor, rise: Tensor, delta: Tensor | None = None) -> Tensor:
        step = self.direction(gradient)
        return step * per_sample((rise / dot(gradient, step)).nan_to_num(0, 0, 0), step).to(step)

    def movable(self, delta: Tensor, gradient: Tensor) -> Tensor:
        return self._plain.movable(delta, gradient)

    def apply(self, delta: Tensor) -> Tensor:
        return self._plain.apply(torch.where(self.eps > 0, self._filtered(delta), 0))

    def contains(self, inputs: Tensor) -> Tensor:
        return self._plain.contains(inputs)

    @property
    def _plain(self) -> L2Ball:
        return L2Ball(self.x, self.eps, self.limits)

    def _filtered(self, signal: Tensor) -> Tensor:
        return band_pass(signal, self.band, self.dims, self.steps)
