"""Shares the time among samples, and spends it first on those that look nearest to a verdict."""

import math
import time
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field

from torch import Tensor

from ..journal import Attempt
from ..reasons import Reason
from .lanes import Lanes
from .question import Question
from .search import ProofSearch

# A search runs for half as long as it has so far, within these seconds, and is then ranked anew.
SHORTEST, LONGEST = 1.0, 4.0
# What a sample that hasn't been tried is taken to need.
UNTRIED_SECONDS = 2.0
# A search that looks to need so many times its limit waits until all others have ended.
HOPELESS = 8
# At a `work` of 1: no further sample is begun after so many hopeless ones in a row, and no further
# hopeless one is finished after so many in a row have used all their time.
FRUITLESS_STARTS, FRUITLESS_ENDS = 8, 2
# So many verdicts earn one more of the latter.
SUCCESSES_FOR_AN_END = 8
# Beyond this, the least promising of the paused searches are dropped, and may start again.
MOST_HELD_BYTES = 15 * 10**8


@dataclass(eq=False)
class _Job:
    """`needs` is the estimate of the seconds that are still to go."""

    row: int
    lanes: Lanes
    search: ProofSearch | None = None
    spent: float = 0.0
    needs: float = 0.0
    lowest: float = -math.inf
    was_hopeless: bool = False


@dataclass
class Scheduler:
    """Remembers its failures from chunk to chunk.

    Attributes:
        seconds: The limit for each sample.
        work: Scales the failures that it takes to give up.
    """

    seconds: float
    work: float
    failed_starts: int = 0
    failed_ends: int = 0
    successes: int = 0
    stopped: bool = False
    paused: list[_Job] = field(default_factory=list)

    def run(
        self,
        rows: list[int],
        question: Callable[[int], Question],
        breaks: Callable[[int, Tensor], bool],
        lanes: Lanes,
        deadline: float,
    ) -> Generator[tuple[int, Attempt], None, None]:
        """Each row's outcome, as it comes.

        Args:
            rows: From the most promising down.
            breaks: Whether an input is a counterexample on the model itself.
        """
        if self.successes:  # A new chunk begins with promising samples again.
            self.failed_starts = self.failed_ends = 0
        untried, running = deque(rows), dict[Future[bool], _Job]()
        self.paused, self.stopped = [], False
        try:
            while True:
                while len(running) < lanes.count and time.monotonic() < deadline:
                    if (job := self._next(untried, lanes)) is None:
                        break
                    asked = None if job.search else question(job.row)
                    running[lanes.threads.submit(self._advance, job, asked, deadline)] = job
                for job in running.values():
                    job.lanes.count = lanes.count // len(running)
                if not running:
                    break
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    job = running.pop(future)
                    if attempt := self._judged(job, future.result(), breaks):
                        yield job.row, attempt
        finally:
            self.stopped = True
        reason: Reason = "fruitless" if time.monotonic() < deadline else "total"
        left, self.paused = self.paused, []
        yield from ((job.row, Attempt("branching", job.lowest, job.spent, reason)) for job in left)
        yield from ((row, Attempt("branching", reason=reason)) for row in untried)

    def _next(self, untried: deque[int], lanes: Lanes) -> _Job | None:
        best = min(self.paused, key=lambda job: job.needs, default=None)
        may_start = untried and self.failed_starts < FRUITLESS_STARTS * self.work
        if may_start and (best is None or best.needs > UNTRIED_SECONDS or self._is_hopeless(best)):
            return _Job(untried.popleft(), Lanes(lanes.threads, 1))
        if best is not None and self._is_hopeless(best):
            allowed = FRUITLESS_ENDS * self.work + self.successes / SUCCESSES_FOR_AN_END
            best = best if self.failed_ends < allowed else None
        if best is not None:
            self.paused.remove(best)
        return best

    def _is_hopeless(self, job: _Job) -> bool:
        return job.needs > HOPELESS * self.seconds

    def _advance(self, job: _Job, question: Question | None, deadline: float) -> bool:
        """In a thread. True if it stopped at a counterexample."""
        began = time.monotonic()
        length = min(max(SHORTEST, job.spent / 2), LONGEST)
        length = math.inf if self._is_hopeless(job) else length
        job.lanes.deadline = min(deadline, began + self.seconds - job.spent)
        until = min(job.lanes.deadline, began + length)
        if question is not None:
            job.search = ProofSearch(question, job.lanes, attacked=True)
        assert job.search is not None
        found = job.search.advance(lambda: self.stopped or time.monotonic() >= until)
        job.spent += time.monotonic() - began
        return found

    def _judged(
        self, job: _Job, found: bool, breaks: Callable[[int, Tensor], bool]
    ) -> Attempt | None:
        """Its outcome, unless it is paused."""
        search = job.search
        assert search is not None
        job.lowest = max(job.lowest, search.lowest)
        if search.proved or (found and breaks(job.row, search.descent.point)):
            self.failed_starts = self.failed_ends = 0
            self.successes += 1
            point = None if search.proved else search.descent.point.flatten().tolist()
            return Attempt("branching", job.lowest, job.spent, None, point)
        job.needs = job.spent * max(0.25, 2 ** min(search.doublings, 100) - 1)
        reason = search.obstacle or ("time" if job.spent >= self.seconds else None)
        if (reason or self._is_hopeless(job)) and not job.was_hopeless:
            job.was_hopeless = True
            self.failed_starts += reason != "precision"
        if reason is not None:
            self.failed_ends += reason == "time"
            return Attempt("branching", job.lowest, job.spent, reason)
        self._pause(job)
        return None

    def _pause(self, job: _Job) -> None:
        self.paused.append(job)
        held = 0
        for other in sorted(self.paused, key=lambda each: each.needs):
            held += other.search.held() if other.search else 0
            other.search = other.search if held <= MOST_HELD_BYTES else None
