"""The inputs that a proof has to cover."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..batch import Batch, per_sample
from ..errors import ToughenError
from ..threats.regions import Ball, L2Ball, LInfBall, Region
from .nodes import Box, dot
from .rounding import FLOAT32

# The recheck lets a perturbation exceed its budget by half of this share, and by a rounding.
ALLOWANCE = 2e-5
MULTIPLIER_STEPS = 4


def provable(region: Region, batch: Batch, user: str) -> Ball:
    if batch.tokens is not None:
        raise ToughenError(
            f"Tokens are discrete, and a bound around their embeddings covers no other word, so "
            f"{user} has no meaning for them. Attack them, or train with the method auto."
        )
    # The exact types, since a subclass may allow more.
    ball = region.enclosing()
    if type(ball) is LInfBall or type(ball) is L2Ball:
        return ball
    raise ToughenError(
        f"Bounds hold for a budget in L∞ or L2, so {user} can't take this threat. Use the threat "
        "linf or l2, in which no category changes, or else attacks."
    )


class Domain(NamedTuple):
    """A box, which under L2 is cut by an ellipsoid.

    Attributes:
        ball: The ellipsoid's centre and its radii, or nothing.
    """

    box: Box
    ball: tuple[Tensor, ...]

    @classmethod
    def of(cls, region: Ball) -> "Domain":
        """For a batch: each row is the domain of one sample, as a batch of one."""
        x, eps = region.x, region.eps.expand_as(region.x)
        ends = x + region.clip(-eps).clamp_max(0), x + region.clip(eps).clamp_min(0)
        ball = (x.unsqueeze(1), eps.unsqueeze(1)) if region.order == 2 else ()
        return cls(Box(*(end.unsqueeze(1) for end in ends)), ball)

    @classmethod
    def covering(cls, region: Ball) -> "Domain":
        """In float64, and wide enough for every input that the recheck would accept."""
        x, eps = region.x.double(), region.eps.double()
        rounding = 2 * FLOAT32.eps * (x.abs() + eps) * (eps > 0)
        if region.order == 2:
            shares = (rounding / eps).where(eps > 0, 0).flatten(1).norm(dim=1)
            rounding = eps * per_sample(shares, x)
        return cls.of(replace(region, x=x, eps=eps * (1 + ALLOWANCE) + rounding))

    def row(self, at: int | Tensor) -> "Domain":
        return Domain(Box(*(end[at] for end in self.box)), tuple(part[at] for part in self.ball))

    def minimum(self, form: Tensor) -> Tensor:
        """A lower bound of ⟨form, x⟩, which is exact for a box or an ellipsoid alone."""
        lowest = dot(form, self.box.centre) - dot(form.abs(), self.box.radius)
        if not self.ball:
            return lowest
        centre, radii = self.ball
        ends = (((end - centre) / radii).where(radii > 0, 0).flatten() for end in self.box)
        inside = least_in_ball((form * radii).flatten(), Box(*ends))[0]
        return lowest.maximum(dot(form, centre) + inside)


def least_in_ball(slopes: Tensor, box: Box) -> tuple[Tensor, Tensor]:
    """Along the first axis, a lower bound of ⟨slopes, z⟩ over the box where ‖z‖ ≤ 1, and its z."""
    # For any λ ≥ 0, the least of ⟨slopes, z⟩ + λ(‖z‖² − 1)/2 over the box is a lower bound.
    multiplier = slopes.detach().square().sum(0).sqrt()
    lowest = (slopes * box.lower).minimum(slopes * box.upper).sum(0)
    for _ in range(MULTIPLIER_STEPS):
        z = torch.clamp(-slopes.detach() / multiplier.clamp_min(1e-30), *box)
        squares = z.square().sum(0)
        lowest = lowest.maximum((slopes * z).sum(0) + multiplier * (squares - 1) / 2)
        multiplier = multiplier * squares.sqrt()
    return lowest, z
