"""The perturbations that a threat allows around one clean batch."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import ClassVar, Self

import torch
from torch import Tensor

from ..batch import Batch, per_sample
from ..runtime.rng import Noise
from .bounds import Limits, limits_at


@dataclass(frozen=True, eq=False)
class Region(ABC):
    """A set of perturbations δ for each clean input in `x`.

    Steps and sizes are shares of the budget, so an attack needs to know neither ε nor its units.
    Every tensor field has a row per sample.

    Attributes:
        continuous: Whether a part of a member is a member too.
        inertia: The share of its last move that APGD repeats.
    """

    continuous: ClassVar[bool] = True
    inertia: ClassVar[float] = 0.25

    x: Tensor

    @abstractmethod
    def start(self, noise: Noise) -> Tensor:
        """A random member."""

    @abstractmethod
    def direction(self, gradient: Tensor) -> Tensor:
        """The step of one whole budget that ascends `gradient` fastest."""

    @abstractmethod
    def project(self, delta: Tensor) -> Tensor:
        """A member near `delta`; members stay as they are."""

    @abstractmethod
    def size(self, delta: Tensor) -> Tensor:
        """The share of its budget that each sample's perturbation uses."""

    def apply(self, delta: Tensor) -> Tensor:
        """The perturbed inputs."""
        return self.x + delta

    def as_batch(self, batch: Batch, inputs: Tensor) -> Batch:
        """The clean batch with perturbed inputs, as the model takes it."""
        return batch.with_inputs(inputs)

    def small_start(self) -> Tensor:
        """A random member near the clean input."""
        return self.project(0.03 * self.direction(torch.randn_like(self.x)))

    def useful_steps(self, steps: int) -> int:
        """How many of an ascent's steps can still change anything."""
        return steps

    def least_level(self, delta: Tensor, level: float) -> Tensor:
        """The smallest budget that holds each δ, if this region's is `level`."""
        return self.distance(delta, level).clamp(1e-12 * level, level)

    def distance(self, delta: Tensor, level: float) -> Tensor:
        """The size of each δ in the threat's own units."""
        return level * self.size(delta).double()

    def step(self, delta: Tensor, gradient: Tensor, size: float) -> Tensor:
        """The member that a step of `size` budgets from `delta` leads to."""
        return self.project(delta.add(self.direction(gradient), alpha=size))

    def ascend(self, delta: Tensor, gradient: Tensor, sizes: Tensor | float) -> Tensor:
        """As `step`, in a long search, which may give each sample a size of its own."""
        return self.project(delta + sizes * self.direction(gradient))

    def slope(self, gradient: Tensor) -> Tensor:
        """For each sample, the most that a linear objective can gain. It may err high."""
        return dot(gradient, self.direction(gradient))

    def wider(self) -> "Sequence[Region]":
        """Regions to ascend in first, from the widest down, where this one has many poor maxima."""
        return ()

    def nearby(self) -> "Region":
        """Perturbations that are small enough for a gradient to foretell their effect."""
        return self

    def smooth(self) -> "Region":
        """The region without any rounding of its own, so that a jump in it is the model's."""
        return self

    def enclosing(self) -> "Region | None":
        """What a proof covers in its place. It holds every member, if there is such a region."""
        return self

    def part(self, delta: Tensor, share: Tensor | float) -> Tensor:
        """δ at so many times its size."""
        return share * delta

    def jumps(self, delta: Tensor, noise: Noise) -> list[Tensor]:
        """Some members that no gradient leads to from `delta`, such as other categories."""
        return []

    def extreme(self, gradient: Tensor) -> Tensor:
        """The member that would be the worst case if the objective were linear."""
        return self.project(self.direction(gradient))

    def movable(self, delta: Tensor, gradient: Tensor) -> Tensor:
        """The gradient, less the parts that a step from `delta` would spend in vain."""
        return gradient

    def contains(self, inputs: Tensor) -> Tensor:
        """Whether each of the perturbed inputs keeps to the budget, up to rounding."""
        delta = inputs - self.x
        rounding = torch.finfo(inputs.dtype).eps * inputs.abs()
        return self.size(delta.sign() * (delta.abs() - rounding).clamp_min(0)) <= 1 + 1e-5

    def __getitem__(self, rows: Tensor) -> Self:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{k: v[rows] for k, v in values.items() if isinstance(v, Tensor)})


@dataclass(frozen=True, eq=False)
class NormRegion(Region):
    """The perturbations up to some norm. A search for the smallest one grows and shrinks it.

    `size` goes on beyond 1, in proportion to the norm.

    Attributes:
        from_afar: Whether its worst cases are best found from far outside. That is so where a few
            elements can move a long way, past whatever the gradient at the clean input shows.
    """

    from_afar: ClassVar[bool] = False

    @property
    @abstractmethod
    def unit(self) -> Tensor:
        """The scale of each element, broadcastable against `x`. Zero where nothing may change."""

    @abstractmethod
    def resized(self, radius: Tensor) -> Self:
        """The region with so many times each sample's budget."""

    @abstractmethod
    def nearest(self, gradient: Tensor, rise: Tensor) -> Tensor:
        """The least δ of any size with ⟨gradient, δ⟩ ≥ rise, as far as the bounds allow."""

    @abstractmethod
    def stride(self, delta: Tensor, gradient: Tensor) -> Tensor:
        """A step from `delta` that is long enough to replace it."""

    def spanned(self, delta: Tensor) -> Tensor:
        """The part of δ that points in a direction which the region allows."""
        return delta

    def relaxed(self) -> "NormRegion":
        """A convex region whose smallest perturbations resemble this one's."""
        return self

    def next_smaller(self, size: Tensor) -> Tensor:
        """The largest size below each of these."""
        return size

    def peak(self, delta: Tensor) -> Tensor:
        """A perturbation that is everywhere as large, for its `unit`, as δ is at its largest."""
        shares = (delta / self.unit).nan_to_num(0, 0, 0)
        return per_sample(shares.abs().flatten(1).amax(1), delta) * self.unit


@dataclass(frozen=True, eq=False)
class Ball(NormRegion):
    """A norm ball cut by a box.

    Attributes:
        eps: The budget, broadcastable against `x`. It is zero where nothing may change.
        bounds: The range of valid inputs, if there is one.
        order: The norm's.
        per_token: Whether each token has a ball of its own.
    """

    order: ClassVar[float] = math.inf
    per_token: ClassVar[bool] = False

    eps: Tensor
    bounds: Limits | None

    @abstractmethod
    def norm(self, shares: Tensor) -> Tensor:
        """The ball's norm of each sample, kept broadcastable."""

    @abstractmethod
    def spread(self, gradient: Tensor) -> Tensor:
        """How a least-norm move along `gradient` divides among its elements, up to a factor."""

    @property
    def unit(self) -> Tensor:
        return self.eps

    def __getitem__(self, rows: Tensor) -> Self:
        return replace(super().__getitem__(rows), bounds=limits_at(self.bounds, rows))

    def resized(self, radius: Tensor) -> Self:
        return replace(self, eps=self.eps * per_sample(radius, self.x))

    def nearest(self, gradient: Tensor, rise: Tensor, delta: Tensor | None = None) -> Tensor:
        """Here the least move from x + `delta`, which meets `rise` exactly, whatever its sign."""
        rise = per_sample(rise.to(gradient.dtype), gradient)
        towards, steepness = gradient * rise.sign(), gradient.abs()
        spread, room = self.spread(gradient), self.room(towards, delta)
        caps = torch.where(steepness > 0, steepness * room, 0)
        level = fill_level(steepness * spread, caps, rise.abs(), steps=6 if self.bounds else 1)
        return towards.sign() * torch.minimum(level * spread, room)

    def stride(self, delta: Tensor, gradient: Tensor) -> Tensor:
        return self.direction(self.movable(delta, gradient))

    def size(self, delta: Tensor) -> Tensor:
        shares = torch.where(delta == 0, 0, delta / self.eps)
        return self.norm(shares).flatten(1).amax(1)

    def apply(self, delta: Tensor) -> Tensor:
        # δ is clipped already, but x + δ can round past a bound.
        return self.x + delta if self.bounds is None else (self.x + delta).clamp_(*self.bounds)

    def clip(self, delta: Tensor) -> Tensor:
        """Keep x + δ within the bounds, whatever its norm."""
        if self.bounds is None:
            return delta
        return delta.clamp(self.bounds[0] - self.x, self.bounds[1] - self.x)

    def room(self, towards: Tensor, delta: Tensor | None = None) -> Tensor:
        """How far each element of x + δ can move within the bounds, the way `towards` points."""
        if self.bounds is None:
            return torch.full_like(towards, torch.inf)
        x = self.x if delta is None else self.x + delta
        return torch.where(towards > 0, self.bounds[1] - x, x - self.bounds[0]).clamp_min_(0)

    def contains(self, inputs: Tensor) -> Tensor:
        valid = (self.eps > 0) | (inputs == self.x)
        if self.bounds is not None:
            valid &= (inputs >= self.bounds[0]) & (inputs <= self.bounds[1])
        return super().contains(inputs) & valid.flatten(1).all(1)


@dataclass(frozen=True, eq=False)
class LInfBall(Ball):
    """|δᵢ| ≤ εᵢ for every element."""

    def norm(self, shares: Tensor) -> Tensor:
        return per_sample(shares.abs().flatten(1).amax(1), shares)

    def spread(self, gradient: Tensor) -> Tensor:
        return self.eps * (gradient != 0)

    def start(self, noise: Noise) -> Tensor:
        return self.clip((2 * noise.uniform(self.x) - 1) * self.eps)

    def direction(self, gradient: Tensor) -> Tensor:
        return gradient.sign() * self.eps

    def project(self, delta: Tensor) -> Tensor:
        return delta.clamp(*self._limits)

    def step(self, delta: Tensor, gradient: Tensor, size: float) -> Tensor:
        return delta.addcmul(gradient.sign(), self.eps, value=size).clamp_(*self._limits)

    @cached_property
    def _limits(self) -> tuple[Tensor, Tensor]:
        """The ball and the box together, so that each step clips once."""
        return self.clip(-self.eps), self.clip(self.eps)


@dataclass(frozen=True, eq=False)
class L2Ball(Ball):
    """‖δ / ε‖₂ ≤ 1 over each sample."""

    order, from_afar = 2, True

    def norm(self, shares: Tensor) -> Tensor:
        # `norm` adds up less exactly, and on a large sample errs by more than the recheck allows.
        return per_sample(shares.flatten(1).square().sum(1).sqrt(), shares)

    def spread(self, gradient: Tensor) -> Tensor:
        return self.direction(gradient).abs()

    def start(self, noise: Noise) -> Tensor:
        radius = per_sample(noise.fork("radius").uniform(self.x, ()), self.x)
        return self.clip(radius * self._unit(noise.normal(self.x) * (self.eps > 0)) * self.eps)

    def direction(self, gradient: Tensor) -> Tensor:
        return self._unit(gradient * self.eps) * self.eps

    def project(self, delta: Tensor) -> Tensor:
        shares = delta * torch.where(self.eps > 0, 1 / self.eps, 0)
        return self.clip(delta * ((self.eps > 0) / self.norm(shares).clamp_min(1)))

    def extreme(self, gradient: Tensor) -> Tensor:
        if self.bounds is None:
            return self.direction(gradient)
        # What a bound keeps one element from using goes to the others.
        unit = self._unit(gradient * self.eps)
        room = torch.where(self.eps > 0, self.room(gradient) / self.eps, 0)
        level = fill_level(unit.square(), room.square(), torch.ones_like(self.norm(unit)))
        return self.project(self.clip(unit * level.sqrt() * self.eps))

    def movable(self, delta: Tensor, gradient: Tensor) -> Tensor:
        return gradient if self.bounds is None else gradient * (self.room(gradient, delta) > 1e-6)

    def _peak(self, vector: Tensor) -> Tensor:
        return per_sample(vector.abs().flatten(1).amax(1), vector)

    def _unit(self, vector: Tensor) -> Tensor:
        # Dividing by the peak first keeps the squares of a faint gradient from vanishing.
        tiny = torch.finfo(vector.dtype).tiny
        vector = vector / self._peak(vector).clamp_min(tiny)
        return vector / self.norm(vector).clamp_min(tiny)


@dataclass(frozen=True, eq=False)
class TokenBalls(L2Ball):
    """‖δₜ / εₜ‖₂ ≤ 1 for each token t, over the last axis. It has no bounds."""

    per_token, from_afar = True, False

    def norm(self, shares: Tensor) -> Tensor:
        return shares.square().sum(-1, keepdim=True).sqrt()

    def _peak(self, vector: Tensor) -> Tensor:
        return vector.abs().amax(-1, keepdim=True)


def dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).flatten(1).sum(1)


def fill_level(rates: Tensor, caps: Tensor, total: Tensor, steps: int = 12) -> Tensor:
    """For each sample, the level t at which Σᵢ min(t·rateᵢ, capᵢ) reaches `total`.

    The sum is concave and piecewise linear in t, so Newton's steps rise to the answer from below
    and end on it exactly. If the caps add up to less than `total`, every one is reached.
    """
    shape = total.shape
    rates, caps, total = rates.flatten(1), caps.expand_as(rates).flatten(1), total.reshape(-1, 1)
    level = torch.zeros_like(total)
    for _ in range(steps):
        poured = level * rates
        missing = total - torch.minimum(poured, caps).sum(1, keepdim=True)
        if (missing <= 1e-6 * total).all():
            break
        slope = (rates * (poured < caps)).sum(1, keepdim=True)
        level = level + torch.where(slope > 1e-30, missing.clamp_min(0) / slope, 0)
    return level.reshape(shape)
