"""The threats of a budget in the L∞, L2 or L1 norm."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from ..batch import Batch, along, constant, per_sample
from ..errors import ToughenError
from .base import Threat, as_budget, as_plain
from .bounds import Bounds, as_bounds, limits, require_within
from .l1 import L1Ball, L1TokenBalls
from .regions import Ball, L2Ball, LInfBall, TokenBalls


class NormThreat(Threat):
    """A budget in a norm. Padding and fixed steps, such as special tokens, are never perturbed.

    On embeddings, each token has the whole budget to itself.

    Args:
        eps: The budget in the data's own units, or a list with one for each channel.
        bounds: The lowest and highest valid input, each of which may list one for each channel.
            Without them nothing is clipped.
        relative: Whether `eps` is a share of the size of each token or else each sample: its RMS
            for L∞, and otherwise its norm. By default it is on embeddings, which have no scale.
        support: Booleans that broadcast against one sample, true where it may change.
    """

    name: ClassVar[str]
    ball: ClassVar[type[Ball]]
    token_ball: ClassVar[type[Ball]]
    is_norm = True
    # After `scaled`: the new `eps`, and the first one with the share that is left of it.
    _scaling: tuple[object, Any, float | Tensor] | None = None

    def __init__(
        self,
        eps: float | Sequence[float],
        bounds: Bounds | None = None,
        *,
        relative: bool | None = None,
        support: Tensor | None = None,
    ) -> None:
        self.eps, self.bounds, self.relative = as_budget(eps), as_bounds(bounds), relative
        self.support = None if support is None else torch.as_tensor(support).bool()

    def bind(self, batch: Batch) -> Ball:
        x = batch.x.detach()
        whole, share = self._factors()
        if isinstance(whole, tuple):
            eps = along(constant(whole, x), _channel_dim(whole, batch), x) * share
        elif isinstance(share, Tensor):
            eps = x.new_full([1] * x.ndim, whole) * share
        else:
            eps = x.new_full([1] * x.ndim, whole * share)
        tokens = batch.tokens is not None
        if tokens if self.relative is None else self.relative:
            eps = eps * self._sizes(batch)
        for allowed in (batch.free, self.support):
            if allowed is not None:
                eps = eps * allowed.to(x.device)
        ball = self.token_ball if tokens else self.ball
        return ball(x, eps.expand(len(x), *eps.shape[1:]), limits(self.bounds, batch))

    def scaled(self, share: float) -> Self:
        threat, (whole, earlier) = super().scaled(share), self._factors()
        threat._scaling = threat.eps, whole, earlier * share
        return threat

    def check(self, batch: Batch) -> None:
        if not batch.x.is_floating_point():
            raise ToughenError(
                f"Inputs are {batch.x.dtype}, which can't be perturbed by small amounts; "
                "convert them to floats, such as with x.float() / 255."
            )
        if batch.tokens is not None and self.bounds is not None:
            raise ToughenError("Embeddings have no valid range; leave out the threat's bounds.")
        if self.support is not None:
            sample = (1, *batch.x.shape[1:])
            pairs = zip(reversed(self.support.shape), reversed(sample), strict=False)
            if self.support.ndim > len(sample) or any(have not in (1, n) for have, n in pairs):
                raise ToughenError(
                    f"A support shaped {tuple(self.support.shape)} doesn't broadcast against a "
                    f"sample shaped {sample[1:]}; for a support per sample, pass mask=."
                )
        low, high = (value.item() for value in batch.x.aminmax())
        if not (math.isfinite(low) and math.isfinite(high)):
            raise ToughenError(
                "The inputs hold NaN or infinite values; fill the gaps, and mark padding with a "
                "mask."
            )
        if self.bounds is not None:
            require_within(self.bounds, batch)

    def describe(self) -> dict[str, Any]:
        description = {
            "name": self.name,
            "eps": as_plain(self.eps),
            "bounds": as_plain(self.bounds),
        }
        if self.relative is not None:
            description["relative"] = self.relative
        if self.support is not None:
            description["support"] = self.support.float().mean().item()
        return description

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.eps}, bounds={self.bounds})"

    def _factors(self) -> tuple[Any, float | Tensor]:
        """`eps` as a constant times a share, so that a warm-up copies nothing to the device."""
        if self._scaling is not None and self._scaling[0] is self.eps:
            return self._scaling[1:]
        return self.eps, 1.0

    def _following(self, share: Tensor) -> Self:
        threat = self.at(0)
        threat._scaling = threat.eps, self.eps, share
        return threat

    def _sizes(self, batch: Batch) -> Tensor:
        """What a relative budget is a share of."""
        x, order = batch.x.detach(), min(self.ball.order, 2)
        if batch.tokens is not None:
            powers, count = (x.abs() ** order).sum(-1, keepdim=True), x.new_full((), x.shape[-1])
        else:
            valid = torch.ones_like(x) if batch.valid is None else batch.valid.expand_as(x)
            powers = per_sample(((x * valid).abs() ** order).flatten(1).sum(1), x)
            count = per_sample(valid.flatten(1).sum(1), x).clamp_min(1)
        return (powers / count if self.ball is LInfBall else powers) ** (1 / order)


def _channel_dim(eps: tuple[float, ...], batch: Batch) -> int:
    dim = batch.dim("C", "A budget per channel")
    if len(eps) != batch.x.shape[dim]:
        raise ToughenError(
            f"eps is {eps}, but the data has {batch.x.shape[dim]} channels; "
            "give one number, or one for each channel."
        )
    return dim


class LInf(NormThreat):
    """Every element may move by up to `eps`."""

    name = "linf"
    ball = token_ball = LInfBall


class L2(NormThreat):
    """Each sample, or each token's embedding, may move by a Euclidean distance of up to `eps`."""

    name = "l2"
    ball, token_ball = L2Ball, TokenBalls


class L1(NormThreat):
    """The changes of a sample's elements, or of a token's embedding, may add up to `eps`."""

    name = "l1"
    ball, token_ball = L1Ball, L1TokenBalls
