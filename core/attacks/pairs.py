"""What the cascade knows of each sample's wrong classes."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from .problem import Problem


@dataclass
class Pairs:
    """Each sample paired with each wrong class that is considered.

    Attributes:
        rows: The sample's row in the problem.
        clean: The class's margin on the clean input, which is negative.
        gain: How far that margin is believed to rise within the budget.
        reached: How far an ascent has really raised it.
        runs: How many ascents it has had. Without any, the belief rests on the clean gradient.
        bend: How far the first ascent ended from what that gradient foretold.
    """

    rows: Tensor
    targets: Tensor
    clean: Tensor
    gain: Tensor
    reached: Tensor
    runs: Tensor
    bend: Tensor

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls(*(torch.cat([vars(part)[name] for part in parts]) for name in vars(parts[0])))

    @property
    def scale(self) -> Tensor:
        """The unit of a pair's distances. A gain that is tiny beside the margin says little."""
        return self.gain.maximum(-self.clean / 4).clamp_min(1e-30)

    @property
    def distance(self) -> Tensor:
        """What the believed gain leaves of the way to the boundary, in that unit."""
        return ((-self.clean - self.gain) / self.scale).nan_to_num(torch.inf).clamp_min(0)

    def problem(self, whole: Problem, chosen: Tensor) -> Problem:
        return whole[self.rows[chosen]].targeting(self.targets[chosen])
