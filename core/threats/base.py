"""The contract of a threat: what the adversary may do."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any, ClassVar, Self

import torch

from ..arguments import Checked
from ..batch import Batch
from ..errors import ToughenError
from ..warnings import Caution
from .bounds import Bounds
from .regions import Region


class Threat(Checked, ABC):
    """A threat model: a family of perturbations with a budget `eps`, or one for each channel.

    Attributes:
        bounds: The lowest and highest valid input, if there are any; or those of each channel.
        eps_unit: "distance" in the data's units, a "share" of a sample, a number of "positions",
            a "count" of words, or a multiple of the "budgets" of other threats.
        is_norm: Whether it gives a `NormRegion`, in which each sample's distance can be sought.
        attack_family: Which attacks the built-in suites run: "ball", "sparse", "rectangle",
            "unbounded", "rows" or "discrete". Those for a ball need only the methods of a `Region`.
    """

    eps: float | tuple[float, ...]
    bounds: Bounds | None = None
    eps_unit: ClassVar[str] = "distance"
    attack_family: ClassVar[str] = "ball"
    is_norm: ClassVar[bool] = False

    @abstractmethod
    def bind(self, batch: Batch) -> Region:
        """The perturbations allowed around a clean batch. It must not wait for the device."""

    def check(self, batch: Batch) -> None:
        """Raise a ToughenError if the threat makes no sense for this data."""

    def cautions(self, sentences: Iterable[str]) -> list[Caution]:
        """For a threat that edits words: warnings that it doesn't suit these sentences."""
        return []

    def describe(self) -> dict[str, Any]:
        """JSON values that tell this threat from any other."""
        return {"name": type(self).__name__, "eps": as_plain(self.eps)}

    @property
    def level(self) -> float:
        """The budget as one number: the largest, where channels differ."""
        return max(self.eps) if isinstance(self.eps, tuple) else self.eps

    @property
    def members(self) -> "list[Threat]":
        """The threats that an adversary may choose among: this one, unless it is a union."""
        return [self]

    def drawn(self) -> Self:
        """The threat for one step of training, in which a union gives each sample one member."""
        return self

    def sparing(self, label: int) -> Self:
        """The threat to train against if the attacker wants this class, and so has no need to
        change its samples. Only a threat to a table's rows tells them apart.
        """
        return self

    def at(self, level: float) -> Self:
        """The same threat with another budget. Channels keep their proportions."""
        threat = copy.copy(self)
        threat.eps = as_budget(level)
        if isinstance(self.eps, tuple) and self.level > 0:
            threat.eps = tuple(eps * (level / self.level) for eps in self.eps)
        return threat

    def scaled(self, share: float) -> Self:
        """The same threat with this share of its budget, as nearly as its unit allows."""
        return self.at(self.level * share)

    def _following(self, share: torch.Tensor) -> Self | None:
        """One whose regions have the share of the budget that the tensor holds when they are made.

        Its `eps` is 0, so that code which reads that goes plainly wrong. Not every threat has one.
        """
        return None

    def files(self) -> dict[str, Path]:
        """Files that it depends on, by setting. They become part of a run's identity."""
        return {}


def require_threat(threat: object) -> None:
    if not isinstance(threat, Threat):
        raise ToughenError(f"threat must be a Threat, such as LInf(0.1), not {threat!r}.")


def as_budget(eps: Any) -> float | tuple[float, ...]:
    """A string may be a fraction, such as "8/255"."""
    if type(eps) is float and 0 <= eps < math.inf:
        return eps
    try:
        number = float(Fraction(eps)) if isinstance(eps, str) else eps
        values = tuple(torch.as_tensor(number, dtype=torch.float64).flatten().tolist())
    except (TypeError, ValueError, ZeroDivisionError):
        values = ()
    if not values or not all(0 <= value < math.inf for value in values):
        raise ToughenError(f"eps must be a finite number from 0 up, not {eps}.")
    return values[0] if len(values) == 1 else values


def as_plain(value: Any) -> Any:
    return [as_plain(item) for item in value] if isinstance(value, tuple) else value
