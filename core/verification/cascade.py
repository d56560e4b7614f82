"""Intervals, then linear bounds, then branch and bound, each on what the one before left open."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from .branching.lanes import Lanes, started
from .branching.scheduling import Scheduler
from .branching.unary import is_unary
from .claims import Claims
from .journal import Attempt, Journal
from .linear import PIECE, LinearBounds, Tightening
from .reasons import Reason
from .records import StageRecord

# The limits at a `work` of 1. Linear bounds on one sample, in multiply-adds: about three seconds.
LINEAR_WORK = 3e10
# A stage of bounds stops after so much work without a proof; sooner, if a like one follows it.
FRUITLESS_WORK, FRUITLESS_BEFORE_ANOTHER = 3e10, 1e9
# In elements, which keeps each stage under about a gigabyte.
MOST_HELD, MOST_KEPT = 12 * 10**6, 8 * 10**6
# Quick linear bounds take up to so many samples side by side, with room for so many rows of each.
SIDE_BY_SIDE, ROWS = 64, 4

# Each of some rows' lowest bound, the work that they took together, and whether that sufficed.
Bounded = tuple[list[float], float, bool]


@dataclass
class Patience:
    """Samples come from the most promising down, so a stage that keeps failing would go on so."""

    fruitless: float = 0.0
    failures: int = 0
    successes: int = 0

    def spend(self, work: float, success: bool) -> None:
        self.fruitless = 0.0 if success else self.fruitless + work
        self.failures = 0 if success else self.failures + 1
        self.successes += success

    def exhausted(self, allowed: float) -> bool:
        return self.failures >= 2 and self.fruitless >= allowed


@dataclass
class Cascade:
    """Settles claims, chunk after chunk.

    Attributes:
        seconds: The limit of branch and bound for each sample.
        steps: Those that optimise the slopes.
        work: Scales the limits on each stage's work.
        context: Tells this model from others, in the journal.
        advance: Hears of each attempt, with the share of the rows that it has ended.
        deadline: By `time.monotonic`, when all but intervals have to end.
    """

    seconds: float
    steps: int
    work: float
    workers: int
    journal: Journal
    context: str
    advance: Callable[[float], None]
    deadline: float = math.inf
    records: dict[tuple[float, str], StageRecord] = field(default_factory=dict)
    patience: dict[tuple[float, str], Patience] = field(
        default_factory=lambda: defaultdict(Patience)
    )

    def __post_init__(self) -> None:
        self.scheduler = Scheduler(self.seconds, self.work)

    @torch.no_grad()
    def run(
        self,
        claims: Claims,
        rows: list[int],
        level: float,
        breaks: Callable[[int, Tensor], bool] | None = None,
        until: float = math.inf,
    ) -> dict[int, Attempt]:
        """What came of each row.

        Args:
            rows: Of the batch, from the most promising down.
            breaks: Whether an input breaks a sample on the model. Without it there is no branching.
            until: When branching has to end on this chunk.
        """
        for name in ("intervals", "linear", "branching"):  # Results list them in this order.
            self.record(name, level)
        attempts = _Attempts(self, claims, level, rows)
        attempts.by_intervals()
        attempts.recall(breaks)
        if claims.typical.memory > MOST_KEPT:
            self.record("linear", level).skip("memory", len(attempts.left))
            return attempts.ended("size")
        with started(self.workers) as lanes:
            attempts.by_quick_lines(lanes)
            # Optimised slopes are part of branching, but its products and maxima start looser.
            is_covered = bool(breaks and self.seconds) and is_unary(claims.typical)
            attempts.by_optimised_lines([] if is_covered else attempts.untried, lanes)
            if breaks and self.seconds:
                unbranched = attempts.by_branching(breaks, lanes, min(until, self.deadline))
                attempts.by_optimised_lines(unbranched if is_covered else [], lanes)
        return attempts.ended("bounds" if time.monotonic() < self.deadline else "total")

    def record(self, name: str, level: float) -> StageRecord:
        return self.records.setdefault((level, name), StageRecord(name, level))


class _Attempts:
    """One chunk on its way through the stages, at one budget.

    Attributes:
        found: The best that is known of each row.
        spent: The rows on which an earlier command has used the seconds that this one allows.
    """

    def __init__(self, cascade: Cascade, claims: Claims, level: float, rows: list[int]) -> None:
        self.cascade, self.claims, self.level = cascade, claims, level
        self.found = dict.fromkeys(rows, Attempt("intervals"))
        self.keys, self.spent = dict[int, str](), set[int]()

    @property
    def left(self) -> list[int]:
        """The open rows, from the most promising down."""
        rows = [r for r, a in self.found.items() if not a.proved and a.counterexample is None]
        return sorted(rows, key=lambda row: -self.found[row].lowest)

    @property
    def untried(self) -> list[int]:
        return [row for row in self.left if row not in self.spent]

    def ended(self, reason: Reason) -> dict[int, Attempt]:
        for row in self.left:
            self.found[row] = self.found[row]._replace(reason=self.found[row].reason or reason)
        return self.found

    def by_intervals(self) -> None:
        claims, record = self.claims, self.cascade.record("intervals", self.level)

        def bounded(rows: list[int]) -> Bounded:
            proved = claims.by_intervals(self._tensor(rows)).tolist()
            work = claims.typical.work(3 * len(rows))
            return [math.inf if each else -math.inf for each in proved], work, True

        if claims.typical.peak_memory > MOST_HELD:
            record.skip("memory", len(self.found))
            return
        self._in_pieces("intervals", record, bounded, self.left, claims.piece, None)

    def recall(self, breaks: Callable[[int, Tensor], bool] | None) -> None:
        """Takes over what earlier commands found."""
        cascade, like = self.cascade, self.claims.region.x[0]
        for row in self.left if cascade.journal.path else ():
            self.keys[row] = key = self.claims.key(row, cascade.context)
            if (earlier := cascade.journal.earlier.get(key)) is None:
                continue
            if earlier.counterexample is not None:
                if not (breaks and breaks(row, like.new_tensor(earlier.counterexample))):
                    continue
            elif not earlier.proved:
                if not (breaks and 0 < cascade.seconds <= earlier.seconds):
                    continue
                self.spent.add(row)
            self.found[row] = earlier
            self._count(cascade.record(earlier.stage, self.level), earlier)

    def by_quick_lines(self, lanes: Lanes) -> None:
        """First with only the cheapest bounds on the units, which often suffice."""
        claims, record = self.claims, self.cascade.record("linear", self.level)
        allowed = LINEAR_WORK * self.cascade.work
        size = max(1, min(SIDE_BY_SIDE, PIECE // (ROWS * claims.typical.memory)))

        def bounded(tightening: Tightening, rows: list[int]) -> Bounded:
            lowest, work, complete = claims.by_lines(self._tensor(rows), allowed, tightening)
            return lowest.tolist(), len(rows) * max(work, 0 if complete else allowed / 2), complete

        first = StageRecord("linear", self.level)
        self._in_pieces("local", first, partial(bounded, "none"), self.untried, size, lanes)
        record.add(StageRecord("linear", self.level, first.proved, first.proved, 0, first.seconds))
        self._in_pieces("quick", record, partial(bounded, "dense"), self.untried, size, lanes)

    def by_optimised_lines(self, rows: list[int], lanes: Lanes) -> None:
        cascade, allowed = self.cascade, LINEAR_WORK * self.cascade.work

        def bounded(rows: list[int]) -> Bounded:
            network, domain, specification = self.claims.sample(rows[0])
            bounds = LinearBounds(network, domain, allowed, deadline=cascade.deadline)
            lowest = bounds.optimised(specification, cascade.steps if bounds.complete else 0)
            work = max(bounds.work, 0 if bounds.complete else allowed / 2)
            return [float(lowest.min())], work, bounds.complete

        # Its samples are counted already, as the quick bounds tried them or left them out.
        record, own = cascade.record("linear", self.level), StageRecord("linear", self.level)
        rows = [row for row in rows if self.found[row].lowest > -math.inf]
        self._in_pieces("optimised", own, bounded, rows, 1, lanes)
        record.proved, record.seconds = record.proved + own.proved, record.seconds + own.seconds

    def by_branching(
        self, breaks: Callable[[int, Tensor], bool], lanes: Lanes, until: float
    ) -> list[int]:
        """Returns the open rows that it didn't get to, or that were too large for it."""
        record, unbranched = self.cascade.record("branching", self.level), set[int]()
        scheduler = self.cascade.scheduler
        outcomes = scheduler.run(self.untried, self.claims.question, breaks, lanes, until)
        with _timed(record), closing(outcomes):
            for row, attempt in outcomes:
                lowest = max(attempt.lowest, self.found[row].lowest)
                self._enter(row, attempt._replace(lowest=lowest))
                if attempt.seconds and attempt.reason != "size":
                    self._count(record, attempt)
                else:
                    record.skip(str(attempt.reason), 1)
                    unbranched.add(row)
                self.cascade.advance(1 / len(self.found))
        return [row for row in self.left if row in unbranched]

    def _in_pieces(
        self,
        name: str,
        record: StageRecord,
        bounded: Callable[[list[int]], Bounded],
        rows: list[int],
        size: int,
        lanes: Lanes | None,
    ) -> None:
        """Bounds the rows until that stops proving any.

        Args:
            lanes: Without them it runs in this thread, and whatever the deadline.
        """
        cascade, patience = self.cascade, self.cascade.patience[self.level, name]
        if patience.successes:  # A new chunk begins with promising samples again.
            patience.fruitless, patience.failures = 0.0, 0
        pieces = [rows[at : at + size] for at in range(0, len(rows), size)]
        count = lanes.count if lanes else 1
        is_followed = name in ("intervals", "local") and self.claims.typical.memory <= MOST_KEPT
        allowed = (FRUITLESS_BEFORE_ANOTHER if is_followed else FRUITLESS_WORK) * cascade.work
        with _timed(record):
            while pieces and not patience.exhausted(allowed):
                if lanes and time.monotonic() >= cascade.deadline:
                    record.skip("total", sum(map(len, pieces)))
                    return
                taken, pieces = pieces[:count], pieces[count:]
                results = lanes.map(bounded, taken) if lanes else map(bounded, taken)
                for part, (bounds, work, complete) in zip(taken, results, strict=True):
                    proved = self._raise_bounds(record, part, bounds)
                    record.skip("work", 0 if complete else len(part) - proved)
                    patience.spend(work, proved > 0)
        record.skip("fruitless", 0 if is_followed else sum(map(len, pieces)))

    def _raise_bounds(self, record: StageRecord, rows: list[int], bounds: list[float]) -> int:
        """Returns how many of the rows they prove."""
        for row, lowest in zip(rows, bounds, strict=True):
            if lowest > self.found[row].lowest:
                reason = None if lowest > 0 else self.found[row].reason
                self._enter(row, Attempt(record.name, lowest, reason=reason))
        proved = sum(lowest > 0 for lowest in bounds)
        record.tried += len(rows)
        record.proved += proved
        self.cascade.advance(proved / len(self.found))
        return proved

    def _enter(self, row: int, attempt: Attempt) -> None:
        self.found[row] = attempt
        had_its_time = attempt.reason == "time" and attempt.seconds > 0
        if row in self.keys and (attempt.proved or attempt.counterexample or had_its_time):
            self.cascade.journal.add(self.keys[row], attempt)

    def _count(self, record: StageRecord, attempt: Attempt) -> None:
        record.tried += 1
        record.proved += attempt.proved
        record.broken += attempt.counterexample is not None

    def _tensor(self, rows: list[int]) -> Tensor:
        return torch.tensor(rows, device=self.claims.batch.x.device)


@contextmanager
def _timed(record: StageRecord) -> Iterator[None]:
    began = time.perf_counter()
    try:
        yield
    finally:
        record.seconds += time.perf_counter() - began
