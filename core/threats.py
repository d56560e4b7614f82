"""What the adversary may do."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from .batch import Batch, along
from .errors import ToughenError
from .regions import Ball, L2Ball, LInfBall, Region


class Threat(ABC):
    """A family of perturbations with a budget `eps`: one number, or one for each channel."""

    eps: float | tuple[float, ...]

    @abstractmethod
    def bind(self, batch: Batch) -> Region:
        """The perturbations allowed around a clean batch. It must not wait for the device."""

    def check(self, batch: Batch) -> None:  # noqa: B027
        """Raise a ToughenError if the threat makes no sense for this data."""

    def describe(self) -> dict[str, Any]:
        """JSON values that tell this threat from any other."""
        return {"name": type(self).__name__, "eps": _plain(self.eps)}

    @property
    def level(self) -> float:
        """The budget as one number: the largest, where channels differ."""
        return max(self.eps) if isinstance(self.eps, tuple) else self.eps

    def at(self, level: float) -> Self:
        """The same threat with another budget. Channels keep their proportions."""
        threat = copy.copy(self)
        threat.eps = _budget(level)
        if isinstance(self.eps, tuple) and self.level > 0:
            threat.eps = tuple(eps * (level / self.level) for eps in self.eps)
        return threat


class NormThreat(Threat):
    """A budget in a norm. Padding is never perturbed.

    Args:
        eps: The budget in the data's own units, or a list with one for each channel.
        bounds: The lowest and highest valid input. Without them nothing is clipped.
        support: Booleans that broadcast against one sample, true where it may change.
    """

    name: ClassVar[str]
    ball: ClassVar[type[Ball]]

    def __init__(
        self,
        eps: float | Sequence[float],
        bounds: tuple[float, float] | None = None,
        *,
        support: Tensor | None = None,
    ) -> None:
        if bounds is not None and not (len(bounds) == 2 and bounds[0] < bounds[1]):
            raise ToughenError(f"bounds must be (lowest, highest), not {tuple(bounds)}.")
        self.eps = _budget(eps)
        self.bounds = None if bounds is None else (float(bounds[0]), float(bounds[1]))
        self.support = None if support is None else torch.as_tensor(support).bool()

    def bind(self, batch: Batch) -> Ball:
        x = batch.x.detach()
        if isinstance(self.eps, tuple):
            eps = along(x.new_tensor(self.eps), self._channel_dim(batch), x)
        else:
            eps = x.new_full([1] * x.ndim, self.eps)
        for allowed in (batch.valid, self.support):
            if allowed is not None:
                eps = eps * allowed.to(x.device)
        return self.ball(x, eps.expand(len(x), *eps.shape[1:]), self.bounds)

    def check(self, batch: Batch) -> None:
        if not batch.x.is_floating_point():
            raise ToughenError(
                f"Inputs are {batch.x.dtype}, which can't be perturbed by small amounts; "
                "convert them to floats, such as with x.float() / 255."
            )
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
            # Compare in the inputs' own precision, in which a bound such as 0.1 is rounded too.
            lowest, highest = batch.x.new_tensor(self.bounds).tolist()
            if low < lowest or high > highest:
                raise ToughenError(
                    f"Inputs range from {low:.7g} to {high:.7g}, but the bounds are {self.bounds}; "
                    "rescale the inputs, or change or drop the bounds."
                )

    def describe(self) -> dict[str, Any]:
        description = {"name": self.name, "eps": _plain(self.eps), "bounds": _plain(self.bounds)}
        if self.support is not None:
            description["support"] = self.support.float().mean().item()
        return description

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.eps}, bounds={self.bounds})"

    def _channel_dim(self, batch: Batch) -> int:
        dim = batch.dim("C", "A budget per channel")
        if not isinstance(self.eps, tuple) or len(self.eps) != batch.x.shape[dim]:
            raise ToughenError(
                f"eps is {self.eps}, but the data has {batch.x.shape[dim]} channels; "
                "give one number, or one for each channel."
            )
        return dim


class LInf(NormThreat):
    """Every element may move by up to `eps`."""

    name = "linf"
    ball = LInfBall


class L2(NormThreat):
    """Each sample may move by a Euclidean distance of up to `eps`."""

    name = "l2"
    ball = L2Ball


def _budget(eps: Any) -> float | tuple[float, ...]:
    values = tuple(torch.as_tensor(eps, dtype=torch.float64).flatten().tolist())
    if not values or not all(0 <= value < math.inf for value in values):
        raise ToughenError(f"eps must be a finite number from 0 up, not {eps}.")
    return values[0] if len(values) == 1 else values


def _plain(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value
