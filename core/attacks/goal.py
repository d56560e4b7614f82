"""The class that an attacker wants."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..batch import Batch
from ..errors import ToughenError, did_you_mean, listing

# The softmax's temperature: shares of the way to the target, and of the logits' spread.
SOFTNESS, LEAST_WIDTH = 0.5, 0.005
# How results name a target that is given for each sample.
EACH_ITS_OWN = "each sample's own"


@dataclass(frozen=True)
class Target:
    """Turns any model into one of two classes: 1 if it answers the target, and otherwise 0.

    On samples labelled 0, every untargeted attack is then a targeted one.

    Attributes:
        classes: One number, or one for each sample's index.
        name: How results describe it.
    """

    classes: Tensor
    name: str | int

    @classmethod
    def of(cls, given: Any, names: Sequence[str] | None, positions: Tensor | None = None) -> Self:
        """From a class's name or number, or one of those for each sample, in input order.

        Args:
            positions: The samples' indices, if they aren't 0, 1, 2 and so on.
        """
        values = given.tolist() if hasattr(given, "tolist") else given
        if not np.ndim(values):
            number = _number(values, names)
            known = names is not None and number < len(names)
            return cls(torch.tensor(number), names[number] if names and known else number)
        numbers = torch.tensor([_number(value, names) for value in values], dtype=torch.long)
        if positions is None:
            return cls(numbers, EACH_ITS_OWN)
        if len(numbers) != len(positions):
            raise ToughenError(
                f"target has {len(numbers):,} classes for {len(positions):,} samples; give one "
                "class, or one for each sample."
            )
        by_index = numbers.new_zeros(int(positions.max()) + 1).index_put_((positions,), numbers)
        return cls(by_index, EACH_ITS_OWN)

    def at(self, batch: Batch) -> Tensor:
        if not self.classes.ndim:
            return torch.full_like(batch.y, int(self.classes))
        assert batch.index is not None
        return self.classes.to(batch.y.device)[batch.index]

    def check(self, batch: Batch, outputs: int) -> None:
        if self.classes.max() >= outputs:
            raise ToughenError(
                f"target is {int(self.classes.max())}, but the model scores only classes 0 to "
                f"{outputs - 1}."
            )
        if self.classes.ndim and batch.index is not None and batch.index.max() >= len(self.classes):
            raise ToughenError(
                f"target has {len(self.classes):,} classes, and the data more samples; give one "
                "class, or one for each sample."
            )

    def scores(self, logits: Tensor, batch: Batch) -> Tensor:
        """The best other logit and the target's. A tie goes to the class that `argmax` picks.

        The worst case often lies where several other classes tie, and the gradient of their maximum
        would zigzag there. So it is that of a softmax, as sharp as the target is near.
        """
        target = self.at(batch)[:, None]
        wanted, others = logits.gather(1, target), logits.scatter(1, target, -torch.inf)
        other = others.detach().amax(1, True)
        spread = (logits.detach() - other).abs().nan_to_num(0, 0).median(1, True).values
        width = (SOFTNESS * (other - wanted.detach()).abs() + LEAST_WIDTH * spread).clamp_min(1e-12)
        weights = ((others.detach() - other) / width).softmax(1).nan_to_num(0)
        other = other + (weights * (logits - logits.detach()).nan_to_num(0)).sum(1, True)
        tied = (wanted == other) & (logits.argmax(1, True) == target)
        return torch.cat([other, wanted + tied * 1e-6 * (1 + wanted.detach().abs())], 1)


def _number(value: Any, names: Sequence[str] | None) -> int:
    for spelt in (list(names or ()), [name.strip() for name in names or ()]):
        if isinstance(value, str) and value in spelt:
            return spelt.index(value)
    if isinstance(value, str) and not value.isdecimal():
        hint = f"{did_you_mean(value, names)} Choose from {listing(names)}." if names else ""
        hint = hint or " The model doesn't name its classes; give a number, or set its class_names."
        raise ToughenError(f"target is {value}, which is no class.{hint}")
    if not isinstance(value, str) and not (type(value) is int and value >= 0):
        raise ToughenError(f"target must be a class's name or its number from 0, not {value!r}.")
    return int(value)
