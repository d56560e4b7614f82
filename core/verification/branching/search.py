"""The search on one question: provers and a descent, which take turns."""

import bisect
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ..reasons import Reason
from .by_inputs import InputSplitting
from .by_units import UnitSplitting
from .descent import Descent
from .lanes import Lanes
from .question import Prover, Question

# With up to so many free inputs, their splits get this share of the time beside the units' 1.
INPUT_SHARES = {8: 6.0, 20: 1.0, 48: 0.25}
# The descent's share of all the time.
DESCENT_SHARE = 0.12
# The seconds that the descent counts as having had, by whether attacks have run.
HEAD_START = {True: 0.012, False: -0.05}


@dataclass
class _Turn:
    steps: Iterator[None]
    share: float
    spent: float = 0.0
    prover: Prover | None = None


class ProofSearch:
    """
    Args:
        attacked: Whether attacks have failed on the question already. If not, the descent leads.
    """

    def __init__(self, question: Question, lanes: Lanes, attacked: bool) -> None:
        self.lanes, self.provers = lanes, list[Prover]([UnitSplitting(question, lanes)])
        shares = [1.0]
        if fitting := [share for most, share in INPUT_SHARES.items() if 0 < question.width <= most]:
            self.provers.insert(0, InputSplitting(question, lanes))
            shares.insert(0, fitting[0])
        self.descent = Descent(question, self.provers)
        pairs = zip(self.provers, shares, strict=True)
        self.turns = [_Turn(p.steps(), share / sum(shares), prover=p) for p, share in pairs]
        self.turns.append(_Turn(self.descent.steps(), DESCENT_SHARE, HEAD_START[attacked]))
        self.proved, self.last_look = False, math.inf
        # The seconds that it has worked after each step, and its bound then.
        self.trail = [(0.0, -math.inf)]

    @property
    def lowest(self) -> float:
        """How near a proof it has come."""
        return max(prover.lowest for prover in self.provers)

    @property
    def branches(self) -> int:
        return sum(prover.branches for prover in self.provers)

    @property
    def obstacle(self) -> Reason | None:
        """Why more time wouldn't help, if it wouldn't."""
        ended = self.turns[-1].spent >= self.last_look
        return self.provers[0].obstacle if ended else None

    @property
    def doublings(self) -> float:
        """How often its time must yet double, if each doubling raises the bound as the last did."""
        spent, lowest = self.trail[-1]
        earlier = self.trail[bisect.bisect(self.trail, (spent / 2, math.inf)) - 1][1]
        if earlier == -math.inf or not self.branches:
            return 0.0
        return -lowest / (lowest - earlier) if lowest > earlier else math.inf

    def held(self) -> int:
        return sum(prover.held() for prover in self.provers)

    def advance(self, stop: Callable[[], bool]) -> bool:
        """Works until it ends or should `stop`. True if it stopped at a better counterexample."""
        margin = self.descent.margin
        while not (self.proved or self.obstacle or stop()):
            turn, began = min(self.turns, key=lambda t: t.spent / t.share), time.perf_counter()
            if next(turn.steps, True):
                self._end(turn)
            turn.spent += (seconds := time.perf_counter() - began)
            self.trail.append((self.trail[-1][0] + seconds, self.lowest))
            if self.descent.margin <= 0 and self.descent.margin < margin:
                return True
        return False

    def _end(self, turn: _Turn) -> None:
        """A branch that can't be closed may well hold a counterexample, so the descent goes on."""
        assert turn.prover is not None
        self.proved = turn.prover.obstacle is None and turn.prover.lowest > 0
        self.turns.remove(turn)
        if len(self.turns) == 1:
            extra = 0.5 if turn.prover.obstacle == "precision" else 0.0
            self.last_look = max(0.0, self.turns[-1].spent) + extra
