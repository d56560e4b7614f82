"""The open branches of a search."""

import bisect
from operator import attrgetter
from typing import NamedTuple

import torch
from torch import Tensor

# Beyond so many bytes of branches, a search goes depth first, which needs few more.
ROOM = 48 * 10**6


class OpenBranch(NamedTuple):
    """`stalls` counts the times that it was bounded again for want of anything to split."""

    lowest: float
    clause: int
    stalls: int
    state: Tensor


class Frontier:
    """Gives the lowest branches first, which may hold a counterexample, for as long as it has room.

    Attributes:
        stuck: The lowest bound of any branch that was given up.
    """

    def __init__(self) -> None:
        self.branches: list[OpenBranch] = []
        self.stuck = torch.inf

    def __len__(self) -> int:
        return len(self.branches)

    @property
    def lowest(self) -> float:
        return min(self.stuck, self.branches[0].lowest if self.branches else torch.inf)

    @property
    def bytes(self) -> int:
        return len(self) and len(self) * (self.branches[0].state.nbytes + 400)

    def add(self, found: list[OpenBranch], most_stalls: int) -> None:
        for branch in found:
            if branch.stalls > most_stalls:
                self.stuck = min(self.stuck, branch.lowest)
            else:
                bisect.insort(self.branches, branch, key=attrgetter("lowest"))

    def take(self, most: int, lanes: int) -> list[list[OpenBranch]]:
        """A batch of up to so many for each lane."""
        count = min(len(self), most * lanes)
        span = slice(count) if self.bytes < ROOM else slice(len(self) - count, None)
        taken = self.branches[span]
        del self.branches[span]
        parts = min(lanes, max(1, 2 * count // most))
        return [taken[at::parts] for at in range(parts)]


def branches(lowest: Tensor, clauses: Tensor, stalls: Tensor, states: Tensor) -> list[OpenBranch]:
    """From a row of each. Every state is copied, so that it doesn't keep the others alive."""
    copies = states.contiguous().unbind()
    return list(
        map(
            OpenBranch,
            lowest.tolist(),
            clauses.tolist(),
            stalls.tolist(),
            map(Tensor.clone, copies),
        )
    )


def stacked(taken: list[OpenBranch]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The inverse of `branches`."""
    *numbers, states = zip(*taken, strict=True)
    lowest, clauses, stalls = (torch.tensor(part, device=states[0].device) for part in numbers)
    return lowest, clauses, stalls, torch.stack(states)
