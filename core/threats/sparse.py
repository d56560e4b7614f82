"""Threats that confine an attack to a part of the input, and leave it free there."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from ..batch import Batch, along, per_sample
from ..errors import ToughenError
from ..runtime.devices import widest_float
from ..runtime.rng import Noise
from .base import Threat
from .bounds import Bounds, Limits, limits_at, span
from .norms import LInf
from .regions import LInfBall, Region

# The radius of the ball in which gradients are compared with outputs, as a share of the reach.
NEARBY = 8 / 255


@dataclass(frozen=True, eq=False)
class SparseRegion(Region):
    """Changes of up to `reach` within one support, which the attack may choose from a family.

    Attributes:
        reach: Broadcastable against `x`, and zero where nothing may change.
    """

    reach: Tensor
    bounds: Limits | None

    @abstractmethod
    def best(self, weights: Tensor) -> Tensor:
        """True on the support that holds the most of `weights`, which are shaped as `x`."""

    def __getitem__(self, rows: Tensor) -> Self:
        return replace(super().__getitem__(rows), bounds=limits_at(self.bounds, rows))

    def somewhere(self, noise: Noise) -> Tensor:
        """True on a random support."""
        return self.best(noise.uniform(self.x) * (self.reach > 0))

    def within(self, support: Tensor) -> LInfBall:
        return LInfBall(self.x, self.reach * support, self.bounds)

    def start(self, noise: Noise) -> Tensor:
        return self.within(self.somewhere(noise.fork("support"))).start(noise)

    def direction(self, gradient: Tensor) -> Tensor:
        return gradient.sign() * self.reach * self.best(gradient.abs() * self.reach)

    def extreme(self, gradient: Tensor) -> Tensor:
        furthest = self.furthest(gradient)
        return furthest * self.best(furthest * gradient)

    def furthest(self, gradient: Tensor) -> Tensor:
        """How far each element could move along the gradient, if the support held it."""
        return self._clipped(gradient.sign() * self.reach)

    def step(self, delta: Tensor, gradient: Tensor, size: float) -> Tensor:
        """A support keeps all that it holds, and follows the gradient as far as that allows."""
        pull = gradient.abs() * self.reach
        # All of the pull weighs less than one element that is held.
        pull = pull / (2 * per_sample(pull.flatten(1).sum(1), pull)).clamp_min(1e-30)
        moved = self._clipped(delta + size * self.reach * gradient.sign())
        return moved * self.best((delta != 0) + pull)

    def project(self, delta: Tensor) -> Tensor:
        delta = self._clipped(delta)
        cut = delta * self.best(delta.square())
        return torch.where(per_sample(self.size(delta) <= 1, delta), delta, cut)

    def size(self, delta: Tensor) -> Tensor:
        """0 for no change, 1 for a change that fits a support, and otherwise infinite."""
        changed = delta != 0
        outside = (changed & ~self.best(changed.to(delta.dtype))).flatten(1).any(1)
        return changed.flatten(1).any(1).to(delta.dtype).masked_fill(outside, torch.inf)

    def apply(self, delta: Tensor) -> Tensor:
        return self._everywhere.apply(delta)

    def contains(self, inputs: Tensor) -> Tensor:
        return self._everywhere.contains(inputs) & (self.size(inputs - self.x) <= 1)

    def nearby(self) -> Region:
        return LInfBall(self.x, NEARBY * self.reach, self.bounds)

    @property
    def _everywhere(self) -> LInfBall:
        return LInfBall(self.x, self.reach, self.bounds)

    def _clipped(self, delta: Tensor) -> Tensor:
        return self._everywhere.project(delta)


@dataclass(frozen=True, eq=False)
class OneSupport(SparseRegion):
    """There is no choice: `reach` is zero outside the support."""

    def best(self, weights: Tensor) -> Tensor:
        return self.reach > 0


@dataclass(frozen=True, eq=False)
class Stretches(SparseRegion):
    """`count` steps in a row along the dimension `time`."""

    count: Tensor
    time: int

    def best(self, weights: Tensor) -> Tensor:
        by_step = weights.movedim(self.time, 1).unsqueeze(-1).flatten(2).sum(2)
        running = nn.functional.pad(by_step.to(widest_float(weights.device)).cumsum(1), (1, 0))
        steps = torch.arange(by_step.shape[1], device=weights.device)
        ends = (steps + self.count[:, None]).clamp_max(len(steps))
        past = steps - (running.gather(1, ends) - running[:, :-1]).argmax(1, keepdim=True)
        return along((past >= 0) & (past < self.count[:, None]), self.time, weights)


class SparseThreat(Threat):
    """Only a part of each sample may change.

    Args:
        eps: That part's share of the sample.
        bounds: The lowest and highest valid input.
        height: How far a value may move, or a list with that for each channel. By default it may
            take any value within the bounds.
        relative: Whether `height` is a share of each sample's RMS.
    """

    name: ClassVar[str]
    usual: ClassVar[float]
    eps_unit, attack_family = "share", "sparse"

    def __init__(
        self,
        eps: float | None = None,
        bounds: Bounds | None = None,
        *,
        height: float | Sequence[float] | None = None,
        relative: bool = False,
    ) -> None:
        self.eps = self.usual if eps is None else float(eps)
        if not self.eps >= 0:
            raise ToughenError(f"eps is the share that the {self.name} may change, so not {eps}.")
        if self.eps_unit == "positions" and not float(self.eps).is_integer():
            raise ToughenError(
                f"Under {self.name}, eps is a number of positions, so not {eps}. For a share of "
                "them, choose the threat spikes."
            )
        self.bounds, self.limited = LInf(0, bounds).bounds, height is not None
        if height is None:
            if self.bounds is None:
                raise ToughenError(
                    f"The threat {self.name} takes any valid values; give it bounds or a height."
                )
            height, relative = span(self.bounds), False
        self._heights = LInf(height, bounds, relative=relative)

    def check(self, batch: Batch) -> None:
        self._heights.check(batch)

    def describe(self) -> dict[str, Any]:
        heights = self._heights.describe()
        description = {"name": self.name, "eps": self.eps, "bounds": heights["bounds"]}
        limits = {"height": heights["eps"], "relative": heights["relative"]}
        return description | limits if self.limited else description

    def _require_frames(self, batch: Batch) -> None:
        if batch.x.ndim < 4 or not (batch.axes or "HW").endswith("HW"):
            raise ToughenError(
                f"A {self.name} needs inputs whose last axes are H and W, but the "
                f"inputs are shaped {tuple(batch.x.shape)}; choose the threat linf or l2."
            )

    def _count(self, places: Tensor) -> Tensor:
        """The share `eps` of so many places, but at least one."""
        return (self.level * places + 1e-6).long().clamp_min(int(self.level > 0))


class _InOnePlace(SparseThreat):
    @abstractmethod
    def support(self, rows: Tensor, columns: Tensor) -> Tensor:
        """True where a frame may change, given the numbers of its rows and columns."""

    def bind(self, batch: Batch) -> OneSupport:
        ball = self._heights.bind(batch)
        rows, columns = (torch.arange(n, device=batch.x.device) for n in batch.x.shape[-2:])
        support = self.support(rows[:, None], columns) & (self.level > 0)
        return OneSupport(ball.x, ball.eps * support, ball.bounds)

    def check(self, batch: Batch) -> None:
        self._require_frames(batch)
        super().check(batch)


class Border(_InOnePlace):
    """The outer pixels of each frame, up to the share `eps` of its area."""

    name, usual = "border", 0.15

    def support(self, rows: Tensor, columns: Tensor) -> Tensor:
        height, width = len(rows), len(columns)
        root = math.sqrt((height + width) ** 2 - 4 * min(self.level, 1) * height * width)
        depth = torch.minimum(rows.minimum(height - 1 - rows), columns.minimum(width - 1 - columns))
        return (depth < max(1, int((height + width - root) / 4 + 1e-6))) | (self.level >= 1)


class Patch(_InOnePlace):
    """The top left corner of each frame, up to the share `eps` of its area."""

    name, usual = "patch", 0.15

    def support(self, rows: Tensor, columns: Tensor) -> Tensor:
        height, width = (max(1, int(len(n) * self.level**0.5 + 1e-6)) for n in (rows, columns))
        return (rows < height) & (columns < width)


class Burst(SparseThreat):
    """The share `eps` of the time steps, in one stretch anywhere."""

    name, usual = "burst", 0.1

    def bind(self, batch: Batch) -> Stretches:
        ball, user = self._heights.bind(batch), "A burst"
        count = self._count(batch.lengths(user))
        return Stretches(ball.x, ball.eps, ball.bounds, count, batch.dim("T", user))


class Unbounded(SparseThreat):
    """Any valid input, for an attack that has no budget. What it changed is its distortion."""

    name, usual, attack_family = "unbounded", 1.0, "unbounded"

    def bind(self, batch: Batch) -> OneSupport:
        ball = self._heights.bind(batch)
        return OneSupport(ball.x, ball.eps * (self.level > 0), ball.bounds)
