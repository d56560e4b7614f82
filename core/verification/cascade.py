"""Intervals, then linear bounds, then the exact search, each on what the one before left open."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass, field

import torch
from torch import Tensor

from .claims import Claims, holds
from .exact import search
from .journal import Attempt, Journal
from .linear import LinearBounds
from .program import MILP, Unsolvable, binaries
from .specification import Specification
from .workers import SolverPool

# The limits at a `work` of 1. Linear bounds on one sample, in multiply-adds: about three seconds.
LINEAR_WORK = 3e10
# A stage of bounds stops after so much work without a proof, and the exact search after so many
# samples without a verdict.
FRUITLESS_WORK, FRUITLESS_SEARCHES = 3e10, 6
MOST_BINARIES = 1000
# The time limit for as long as no stage has settled any sample.
TRIAL_SECONDS = 2.0
# In elements, which keeps each stage under about a gigabyte.
MOST_HELD, MOST_KEPT = 12 * 10**6, 8 * 10**6


@dataclass
class StageRecord:
    """What one stage of the proofs did at one budget.

    Attributes:
        skipped: The samples that it was given but didn't try, by the reason.
    """

    name: str
    eps: float
    tried: int = 0
    proved: int = 0
    broken: int = 0
    seconds: float = 0.0
    skipped: dict[str, int] = field(default_factory=dict)

    def skip(self, reason: str, samples: int) -> None:
        if samples:
            self.skipped[reason] = self.skipped.get(reason, 0) + samples

    def add(self, other: "StageRecord") -> None:
        for count in ("tried", "proved", "broken", "seconds"):
            setattr(self, count, getattr(self, count) + getattr(other, count))
        for reason, samples in other.skipped.items():
            self.skip(reason, samples)


@dataclass
class Patience:
    """Samples come from the most promising down, so a stage that keeps failing would go on so."""

    fruitless: float = 0.0
    failures: int = 0
    successes: int = 0

    def spend(self, work: float, success: bool) -> None:
        self.fruitless = 0.0 if success else self.fruitless + work
        self.failures, self.successes = (
            0 if success else self.failures + 1,
            self.successes + success,
        )

    def exhausted(self, allowed: float) -> bool:
        return self.failures >= 2 and self.fruitless >= allowed


@dataclass
class Cascade:
    """Settles claims, chunk after chunk.

    Attributes:
        seconds: The exact search's limit for each sample.
        steps: Those that optimise the slopes.
        work: Scales the limits on each stage's work.
        context: Tells this model and these settings from others, in the journal.
        advance: Hears of each attempt.
    """

    seconds: float
    steps: int
    work: float
    workers: int
    journal: Journal
    context: str
    advance: Callable[[], None]
    records: dict[tuple[float, str], StageRecord] = field(default_factory=dict)
    patience: dict[tuple[float, str], Patience] = field(
        default_factory=lambda: defaultdict(Patience)
    )

    @torch.no_grad()
    def run(
        self, claims: Claims, rows: list[int], level: float, exact: bool
    ) -> tuple[list[int], dict[int, Tensor]]:
        """The rows that are proved, and a counterexample for some others.

        Args:
            rows: Of the batch, from the most promising down.
        """
        left = self._intervals(claims, rows, level)
        attempts = self._linear(claims, left, level)
        left = [row for row in left if row not in attempts or not attempts[row].proved]
        found = {}
        if exact and self.seconds and left:
            found = dict(self._exact(claims, left, attempts, level))
        unproved = {row for row in left if row not in found or not found[row].proved}
        x = claims.region.x[0].double()
        points = {row: a.counterexample for row, a in found.items() if a.counterexample}
        proved = [row for row in rows if row not in unproved]
        return proved, {row: x.new_tensor(point).view_as(x) for row, point in points.items()}

    def record(self, name: str, level: float) -> StageRecord:
        return self.records.setdefault((level, name), StageRecord(name, level))

    def _opened(self, name: str, level: float) -> tuple[StageRecord, Patience]:
        patience = self.patience[level, name]
        if patience.successes:  # A new chunk begins with promising samples again.
            patience.fruitless, patience.failures = 0.0, 0
        return self.record(name, level), patience

    def _intervals(self, claims: Claims, rows: list[int], level: float) -> list[int]:
        """Returns the rows left open."""
        (record, patience), network = self._opened("intervals", level), claims.typical
        if network.peak_memory > MOST_HELD:
            record.skip("memory", len(rows))
            return rows
        proved: list[bool] = []
        while len(proved) < len(rows) and not patience.exhausted(FRUITLESS_WORK * self.work):
            began, part = time.perf_counter(), rows[len(proved) :][: claims.piece]
            found = claims.by_intervals(torch.tensor(part, device=claims.batch.x.device)).tolist()
            patience.spend(network.work(3 * len(part)), any(found))
            proved += found
            record.seconds += time.perf_counter() - began
            self.advance()
        record.tried += len(proved)
        record.proved += sum(proved)
        record.skip("fruitless", len(rows) - len(proved))
        return [row for at, row in enumerate(rows) if at >= len(proved) or not proved[at]]

    def _linear(self, claims: Claims, rows: list[int], level: float) -> dict[int, Attempt]:
        (record, patience), attempts = self._opened("linear", level), dict[int, Attempt]()
        if claims.typical.memory > MOST_KEPT:
            record.skip("memory", len(rows))
            return attempts
        for row in rows:
            if patience.exhausted(FRUITLESS_WORK * self.work):
                break
            key = claims.key(row, (self.context, "linear")) if self.journal.path else ""
            attempts[row] = attempt = self.journal.earlier.get(key) or self._bounds(claims, row)[0]
            self._enter(key, attempt, record)
            record.seconds += attempt.seconds
            patience.spend(attempt.work, attempt.proved)
        record.skip("fruitless", len(rows) - len(attempts))
        record.skip("work", sum(not (a.complete or a.proved) for a in attempts.values()))
        return attempts

    def _bounds(self, claims: Claims, row: int) -> tuple[Attempt, LinearBounds, Specification]:
        """With the rows of the specification that they leave open, from the lowest up."""
        began, (network, domain, specification) = time.perf_counter(), claims.sample(row)
        bounds = LinearBounds(network, domain, LINEAR_WORK * self.work, quick=True)
        lowest, work = bounds.optimised(specification, 0), 0.0
        if bounds.complete and not holds(lowest):
            if bounds.hurried:
                work, bounds = bounds.work, LinearBounds(network, domain, bounds.allowed)
            lowest = bounds.optimised(specification, self.steps)
        finite = all(end.isfinite().all() for box in bounds.boxes.values() for end in box)
        least = float(lowest.min()) if finite and lowest.isfinite().all() else -math.inf
        proved, order = finite and bool(holds(lowest)), lowest.argsort()
        order = order[~holds(lowest[order, None])]
        work += bounds.work if bounds.complete else max(bounds.work, bounds.allowed / 2)
        seconds, needed = time.perf_counter() - began, 0 if proved else binaries(bounds)
        attempt = Attempt(proved, seconds, work, least, needed, bounds.complete)
        return attempt, bounds, Specification(*(part[order] for part in specification))

    def _exact(
        self, claims: Claims, rows: list[int], attempts: dict[int, Attempt], level: float
    ) -> Iterator[tuple[int, Attempt]]:
        record, patience = self._opened("exact", level)
        tried = sorted((row for row in rows if row in attempts), key=lambda r: -attempts[r].lowest)
        queue = [row for row in tried if self._is_searchable(attempts[row])]
        if queue:  # Then those that the linear stage gave up on may be small enough too.
            queue += [row for row in rows if row not in attempts]
        record.skip("size", len(rows) - len(queue))
        running: dict[Future[Attempt], tuple[int, str]] = {}
        began = time.perf_counter()
        with ThreadPoolExecutor(self.workers) as threads, closing(SolverPool()) as workers:
            while True:
                patient = not patience.exhausted(FRUITLESS_SEARCHES * self.work)
                if queue and patient and len(running) < self.workers:
                    row = queue.pop(0)
                    key = claims.key(row, (self.context, "exact")) if self.journal.path else ""
                    if earlier := self.journal.earlier.get(key):
                        record.seconds += earlier.seconds / self.workers
                    task = earlier or self._prepared(claims, row, level, workers)
                    running[threads.submit(_carried_out, task)] = row, key
                    continue
                if not running:
                    break
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    (row, key), attempt = running.pop(future), future.result()
                    self._enter(key, attempt, record)
                    record.skip("size", not attempt.complete)
                    patience.spend(1, attempt.proved or attempt.counterexample is not None)
                    yield row, attempt
        record.skip("fruitless", len(queue))
        record.seconds += time.perf_counter() - began

    def _is_searchable(self, attempt: Attempt) -> bool:
        small = attempt.binaries <= MOST_BINARIES * self.work
        return small and attempt.complete and math.isfinite(attempt.lowest)

    def _prepared(
        self, claims: Claims, row: int, level: float, workers: SolverPool
    ) -> Attempt | Callable[[], Attempt]:
        """The search of one sample, for another thread to run, or its outcome if none is needed."""
        attempt, bounds, specification = self._bounds(claims, row)
        if attempt.proved or not self._is_searchable(attempt):
            return attempt._replace(complete=attempt.proved)
        try:
            program = MILP(bounds, specification)
        except Unsolvable:
            return attempt._replace(complete=False)
        hopeful = any(p.successes for (at, _), p in self.patience.items() if at == level)
        limit = self.seconds if hopeful else min(self.seconds, TRIAL_SECONDS * self.work)

        def task() -> Attempt:
            with workers.borrowed() as solve:
                began = time.perf_counter()
                proved, x = search(program, specification, solve, limit)
            point = None if x is None else x.flatten().tolist()
            return Attempt(proved, time.perf_counter() - began, counterexample=point)

        return task

    def _enter(self, key: str, attempt: Attempt, record: StageRecord) -> None:
        self.journal.add(key, attempt)
        record.tried += 1
        record.proved += attempt.proved
        self.advance()


def _carried_out(task: Attempt | Callable[[], Attempt]) -> Attempt:
    return task() if callable(task) else task
