"""The L1 ball within a box (Croce & Hein, 2021)."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from ..batch import per_sample
from ..runtime.rng import Noise
from .regions import Ball, dot

# A step of size 1 moves its steepest element by so many times its unit.
STEEPEST = 1.5
HALVINGS = 12


@dataclass(frozen=True, eq=False)
class L1Ball(Ball):
    """‖δ / ε‖₁ ≤ 1 over each sample. Its worst cases are sparse."""

    order, from_afar, inertia = 1, True, 0.0

    def norm(self, shares: Tensor) -> Tensor:
        return self._spread_out(self._grouped(shares).abs().sum(-1, keepdim=True))

    def spread(self, gradient: Tensor) -> Tensor:
        """Nearly all on the steepest elements, and on the next ones only once those are full."""
        steepness = self._grouped((gradient * self.eps).abs())
        share = steepness / steepness.amax(-1, keepdim=True).clamp_min(1e-30)
        return (share**16).reshape(gradient.shape) * self.eps

    def start(self, noise: Noise) -> Tensor:
        radius = per_sample(noise.fork("radius").uniform(self.x, ()), self.x)
        return radius * self.project(noise.normal(self.x) * self.eps)

    def direction(self, gradient: Tensor) -> Tensor:
        weighted = gradient * self.eps
        weighted = weighted / self._peaks(weighted).clamp_min(torch.finfo(gradient.dtype).tiny)
        return weighted / self.norm(weighted).clamp_min(1e-30) * self.eps

    def movable(self, delta: Tensor, gradient: Tensor) -> Tensor:
        return gradient * (self.room(gradient, delta) > 1e-6 * self.eps)

    def step(self, delta: Tensor, gradient: Tensor, size: float) -> Tensor:
        """From the clean input it is the linear worst case, so that one step is FGSM."""
        if not delta.any():
            return self.project(size * self.extreme(gradient))
        return self.ascend(delta, gradient, size)

    def ascend(self, delta: Tensor, gradient: Tensor, sizes: Tensor | float) -> Tensor:
        """A dense step, of which the projection keeps what has gained most.

        Its unit is a quarter of the budget, or the range of the bounds if that is less. With longer
        steps, training sees only single spikes, and learns to hide their gradient.
        """
        highest = self.eps / 4
        if self.bounds is not None:
            highest = highest.clamp_max(self.bounds[1] - self.bounds[0])
        return self.project(delta + STEEPEST * sizes * self._steep(delta, gradient) * highest)

    def stride(self, delta: Tensor, gradient: Tensor) -> Tensor:
        heights = self._peaks((delta / self.eps).nan_to_num(0, 0, 0))
        return self._steep(delta, gradient) * heights * self.eps

    def slope(self, gradient: Tensor) -> Tensor:
        return dot(gradient, self.extreme(gradient))

    def wider(self) -> list[Self]:
        """The schedule of Croce & Hein (2021)."""
        return [replace(self, eps=radius * self.eps) for radius in (3, 2)]

    def extreme(self, gradient: Tensor) -> Tensor:
        """Each element in turn, from the steepest, takes what its bounds and the budget leave."""
        steepness, order = self._grouped((gradient * self.eps).abs()).sort(descending=True)
        room = self._room(gradient).gather(-1, order) * (steepness > 0)
        taken = room.minimum((1 - (room.cumsum(-1) - room)).clamp_min(0))
        shares = torch.zeros_like(taken).scatter(-1, order, taken).reshape(gradient.shape)
        return self.clip(shares * gradient.sign() * self.eps)

    def project(self, delta: Tensor) -> Tensor:
        """The nearest member: each share s becomes min(max(|s| − λ, 0), its room), for the least λ.

        Their sum falls with λ and is piecewise linear. So halving brackets λ, and the member lies
        between those of the bracket's two ends.
        """
        shares = self._grouped((delta.abs() / self.eps).nan_to_num_(0, 0, 0))
        room = self._room(delta)
        low, width = torch.zeros_like(shares[..., :1]), shares.amax(-1, keepdim=True)

        def kept(level: Tensor) -> Tensor:
            return (shares - level).clamp_min_(0).minimum(room)

        for _ in range(HALVINGS):
            width = width / 2
            low = low.addcmul(width, kept(low + width).sum(-1, keepdim=True) > 1)
        most, least = kept(low), kept(low + width)
        above, below = most.sum(-1, keepdim=True), least.sum(-1, keepdim=True)
        fitted = least.lerp(most, ((1 - below) / (above - below).clamp_min(1e-30)).clamp(0, 1))
        return self.clip(fitted.reshape(delta.shape) * delta.sign() * self.eps)

    def nearest(self, gradient: Tensor, rise: Tensor, delta: Tensor | None = None) -> Tensor:
        """Each element in turn, from the steepest, moves as far as is needed and allowed."""
        if self.per_token:
            return super().nearest(gradient, rise, delta)
        towards = gradient * per_sample(rise.sign(), gradient)
        steepness, order = (gradient * self.eps).abs().flatten(1).sort(descending=True)
        room = (self.room(towards, delta) / self.eps).flatten(1).gather(1, order)
        needed = rise.abs().to(gradient.dtype)[:, None]
        gains = (steepness * room).nan_to_num(0).minimum(needed)
        gains = gains.minimum((needed - (gains.cumsum(1) - gains)).clamp_min(0))
        shares = torch.zeros_like(gains).scatter(1, order, (gains / steepness).nan_to_num(0, 0, 0))
        return shares.reshape(gradient.shape) * towards.sign() * self.eps

    def _steep(self, delta: Tensor, gradient: Tensor) -> Tensor:
        """Each element's slope, as a share of the steepest that can move."""
        shares = self.movable(delta, gradient) * self.eps
        return shares / self._peaks(shares).clamp_min(1e-30)

    def _peaks(self, values: Tensor) -> Tensor:
        return self._spread_out(self._grouped(values).abs().amax(-1, keepdim=True))

    def _room(self, towards: Tensor) -> Tensor:
        """As shares of the budget."""
        return self._grouped(
            torch.where(self.eps > 0, self.room(towards) / self.eps, 0).clamp_max(1)
        )

    def _grouped(self, values: Tensor) -> Tensor:
        """With the elements that share a budget along the last axis."""
        return values.flatten(1)

    def _spread_out(self, totals: Tensor) -> Tensor:
        return per_sample(totals, self.x)


@dataclass(frozen=True, eq=False)
class L1TokenBalls(L1Ball):
    """‖δₜ / εₜ‖₁ ≤ 1 for each token t, over the last axis."""

    per_token, from_afar = True, False

    def _grouped(self, values: Tensor) -> Tensor:
        return values

    def _spread_out(self, totals: Tensor) -> Tensor:
        return totals
