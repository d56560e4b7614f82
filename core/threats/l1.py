"""The L1 ball within a box (Croce & Hein, 2021)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..batch import per_sample
from ..runtime.devices import as_float64
from ..runtime.rng import Noise
from .regions import Ball

# A step moves this share as many elements as the perturbation has.
SPARSITY = 1 / 1.5


@dataclass(frozen=True, eq=False)
class L1Ball(Ball):
    """‖δ / ε‖₁ ≤ 1 over each sample. Its worst cases are sparse, and so are its steps."""

    order = 1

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
        peak = self._spread_out(self._grouped(weighted).abs().amax(-1, keepdim=True))
        weighted = weighted / peak.clamp_min(torch.finfo(gradient.dtype).tiny)
        return weighted / self.norm(weighted).clamp_min(1e-30) * self.eps

    def movable(self, delta: Tensor, gradient: Tensor) -> Tensor:
        """The signs of the steepest elements that have room, about as many as `delta` uses."""
        roomy = gradient * (self.room(gradient, delta) > 1e-6 * self.eps)
        steepness = self._grouped((roomy * self.eps).abs())
        used = self._grouped(delta != 0).sum(-1, keepdim=True)
        count = (SPARSITY * used).long().clamp_min(1)
        least = steepness.sort(descending=True).values.gather(-1, count - 1)
        return (
            roomy.sign() * (steepness >= least).reshape(gradient.shape) / self.eps.clamp_min(1e-30)
        )

    def step(self, delta: Tensor, gradient: Tensor, size: float | Tensor) -> Tensor:
        """From the clean input it is the linear worst case, so that one step is FGSM."""
        sparse = self.direction(self.movable(delta, gradient))
        clean = per_sample(~delta.flatten(1).any(1), delta)
        return self.project(delta + size * torch.where(clean, self.extreme(gradient), sparse))

    def extreme(self, gradient: Tensor) -> Tensor:
        """Each element in turn, from the steepest, takes what its bounds and the budget leave."""
        steepness, order = self._grouped((gradient * self.eps).abs()).sort(descending=True)
        room = self._room(gradient).gather(-1, order) * (steepness > 0)
        taken = room.minimum((1 - (room.cumsum(-1) - room)).clamp_min(0))
        shares = torch.zeros_like(taken).scatter(-1, order, taken).reshape(gradient.shape)
        return self.clip(shares * gradient.sign() * self.eps)

    def project(self, delta: Tensor) -> Tensor:
        """The nearest member: each share s becomes min(max(|s| − λ, 0), its room), for the least λ.

        Their sum is piecewise linear in λ, and bends where an element leaves its bound or hits 0.
        """
        shares = as_float64(self._grouped(torch.where(self.eps > 0, delta.abs() / self.eps, 0)))
        room = as_float64(self._room(delta)).minimum(shares)
        bends, order = torch.cat([shares, shares - room], -1).sort(descending=True)
        slopes = torch.where(order < shares.shape[-1], 1, -1).cumsum(-1)[..., :-1]
        sums = (slopes * -bends.diff()).cumsum(-1)
        at = (sums <= 1).sum(-1, keepdim=True).clamp_max(sums.shape[-1] - 1)
        over = (sums.gather(-1, at) - 1).clamp_min(0) / slopes.gather(-1, at).clamp_min(1)
        level = torch.where(sums[..., -1:] > 1, bends.gather(-1, at + 1) + over, 0)
        kept = (shares - level).clamp_min(0).minimum(room).reshape(delta.shape).to(delta.dtype)
        return self.clip(kept.to(delta.device) * delta.sign() * self.eps)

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

    per_token = True

    def _grouped(self, values: Tensor) -> Tensor:
        return values

    def _spread_out(self, totals: Tensor) -> Tensor:
        return totals
