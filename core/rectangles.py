"""The threat of one rectangle with any contents (Wu et al., 2019)."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from .batch import Batch, per_sample
from .errors import ToughenError
from .noise import Noise
from .regions import LInfBall, Region
from .threats import LInf, Threat

# The radius of the ball in which gradients are compared with outputs, as a share of the range.
NEARBY = 8 / 255


class Rectangle(Threat):
    """One rectangle, anywhere in the picture, may take any values within the bounds.

    Args:
        eps: Its height and width, as a share of the picture's. The default is 30 pixels of 112.
        moving: Whether it may lie elsewhere in each frame of a clip.
    """

    def __init__(
        self, eps: float = 0.27, bounds: tuple[float, float] = (0.0, 1.0), *, moving: bool = True
    ) -> None:
        if not eps >= 0:
            raise ToughenError(f"eps is the rectangle's share of each side, so not {eps}.")
        if bounds is None:
            raise ToughenError("A rectangle takes any valid values, so it needs bounds.")
        self.eps, self.moving, self._anything = float(eps), moving, LInf(0, bounds)
        self.bounds = (float(bounds[0]), float(bounds[1]))

    def bind(self, batch: Batch) -> "Rectangles":
        x, free = batch.x.detach(), batch.free
        reach = x.new_full([1] * x.ndim, self.bounds[1] - self.bounds[0])
        reach = reach if free is None else reach * free
        time = batch.dims("T", "A rectangle") if self.moving and x.ndim > 4 else ()
        shared = tuple(dim for dim in range(1, x.ndim - 2) if dim not in time)
        return Rectangles(
            x, reach.expand(len(x), *reach.shape[1:]), self.level, self.bounds, shared
        )

    def check(self, batch: Batch) -> None:
        if batch.x.ndim < 4 or not (batch.axes or "HW").endswith("HW"):
            raise ToughenError(
                "A rectangle needs pictures or frames, whose last axes are H and W, but the inputs "
                f"are shaped {tuple(batch.x.shape)}; choose the threat linf or l2."
            )
        if self.eps and not min(self.bind(batch).sides):
            side = min(batch.x.shape[-2:])
            raise ToughenError(
                f"A rectangle of eps {self.eps:g} covers no whole pixel of {side}; give "
                f"eps 1/{side} or more."
            )
        self._anything.check(batch)

    def describe(self) -> dict[str, Any]:
        bounds = list(self.bounds)
        return {"name": "rectangle", "eps": self.eps, "bounds": bounds, "moving": self.moving}


@dataclass(frozen=True, eq=False)
class Rectangles(Region):
    """A window is given by its top left corner, counted row by row among all possible corners.

    Attributes:
        reach: The width of the range of values, or zero where nothing may change.
        share: The window's share of each side.
        shared: The dimensions along which the window stays in one place.
    """

    reach: Tensor
    share: float
    bounds: tuple[float, float]
    shared: tuple[int, ...]

    @property
    def sides(self) -> list[int]:
        return [min(size, int(self.share * size + 1e-6)) for size in self.x.shape[-2:]]

    @property
    def corners(self) -> list[int]:
        """How many rows and columns a window can start in."""
        pairs = zip(self.x.shape[-2:], self.sides, strict=True)
        return [size - max(side, 1) + 1 for size, side in pairs]

    def totals(self, weights: Tensor) -> Tensor:
        """The mean of `weights` in each window. The last axis runs over the corners."""
        planes, (height, width) = weights.sum(self.shared, keepdim=True), self.sides
        pooled = planes.flatten(1, -3)
        for size in ((max(height, 1), 1), (1, max(width, 1))):
            pooled = nn.functional.avg_pool2d(pooled, size, stride=1)
        return pooled.reshape(*planes.shape[:-2], -1)

    def window(self, corner: Tensor) -> Tensor:
        """True inside the windows at these corners."""
        starts = (corner // self.corners[1], corner % self.corners[1])
        rows, columns = (
            (torch.arange(size, device=corner.device) - start[..., None]).floor_divide(side or 1)
            for size, side, start in zip(self.x.shape[-2:], self.sides, starts, strict=True)
        )
        return (rows == 0)[..., :, None] & (columns == 0)[..., None, :] & (min(self.sides) > 0)

    def anywhere(self, noise: Noise) -> Tensor:
        """Random corners."""
        shape = [1 if dim in self.shared else n for dim, n in enumerate(self.x.shape[:-2])]
        count = self.corners[0] * self.corners[1]
        return (noise.uniform(self.x, shape[1:]) * count).long().clamp_max(count - 1)

    def filled(self, corner: Tensor, shade: Tensor | float = 0.5) -> Tensor:
        """The perturbation that paints the windows, by default grey."""
        values = self.bounds[0] + shade * (self.bounds[1] - self.bounds[0])
        return (values - self.x) * (self.window(corner) & (self.reach > 0))

    def start(self, noise: Noise) -> Tensor:
        return self.filled(self.anywhere(noise.fork("corner")), noise.uniform(self.x))

    def direction(self, gradient: Tensor) -> Tensor:
        best = self.totals(gradient.abs() * self.reach).argmax(-1)
        return gradient.sign() * self.reach * self.window(best)

    def extreme(self, gradient: Tensor) -> Tensor:
        furthest = self._clipped(gradient.sign() * self.reach)
        return furthest * self.window(self.totals(furthest * gradient).argmax(-1))

    def step(self, delta: Tensor, gradient: Tensor, size: float) -> Tensor:
        """A window keeps all that it holds, and follows the gradient as far as that allows."""
        held = (self.totals((delta != 0).to(delta.dtype)) * math.prod(self.sides)).round()
        keeping = held == held.amax(-1, keepdim=True)
        corner = self.totals(gradient.abs() * self.reach).where(keeping, -1).argmax(-1)
        return self._clipped(delta + size * self.reach * gradient.sign()) * self.window(corner)

    def project(self, delta: Tensor) -> Tensor:
        delta = self._clipped(delta)
        cut = delta * self.window(self.totals(delta.square()).argmax(-1))
        return torch.where(per_sample(self.size(delta) <= 1, delta), delta, cut)

    def size(self, delta: Tensor) -> Tensor:
        """The longer side of the box around what has changed, as a share of the window's."""
        changed, shares = (delta != 0).sum(self.shared, keepdim=True) > 0, []
        for along, across in ((-2, -1), (-1, -2)):
            lines = changed.any(across)
            span = ((lines.cumsum(-1) > 0) & (lines.flip(-1).cumsum(-1).flip(-1) > 0)).sum(-1)
            shares.append(span.flatten(1).amax(1) / (self.share * delta.shape[along] + 1e-6))
        return torch.maximum(*shares).to(delta.dtype)

    def apply(self, delta: Tensor) -> Tensor:
        return (self.x + delta).clamp_(*self.bounds)

    def contains(self, inputs: Tensor) -> Tensor:
        valid = (inputs >= self.bounds[0]) & (inputs <= self.bounds[1])
        valid &= (self.reach > 0) | (inputs == self.x)
        return valid.flatten(1).all(1) & (self.size(inputs - self.x) <= 1)

    def nearby(self) -> Region:
        return LInfBall(self.x, NEARBY * self.reach, self.bounds)

    def _clipped(self, delta: Tensor) -> Tensor:
        return delta.clamp(self.bounds[0] - self.x, self.bounds[1] - self.x) * (self.reach > 0)
