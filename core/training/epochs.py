"""The steps of one epoch, with their schedules and their tally."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from ..batch import Batch
from ..data.samples import Samples
from ..data.tokens import trimmed
from ..models.embedding import holds_tokens
from ..models.misfits import explaining_gradients
from ..progress import Progress
from ..runtime import distributed
from ..runtime.patching import changed
from ..threats.base import Threat
from .clock import Clock
from .outcome import diverged
from .passes import PassCounter
from .replay import Replayer
from .scheduling import ScheduledOptimizer
from .speed import Tuning
from .stepping import Metrics, Stepper
from .validation import Epoch

MOST_SKIPS_IN_A_ROW = 10
# Off the CPU, the loop waits for the device only after so many steps, to see if they were finite.
STEPS_BETWEEN_LOOKS = 50


def read_ahead(samples: Samples, rows: Sequence[Tensor]) -> Iterator[Batch]:
    """Training batches, each of which may be loading while the step before it runs."""
    for at, own in enumerate(rows):
        batch = samples.training_batch(own)
        if at + 1 < len(rows):
            samples.prefetch(rows[at + 1])
        yield batch


@dataclass
class Epochs:
    """`body` holds the weights that wait while the head learns first."""

    stepper: Stepper
    replayer: Replayer | None
    schedule: ScheduledOptimizer
    tuning: Tuning
    threat: Threat
    place: Callable[[Batch], Batch]
    progress: Progress
    clock: Clock
    body: Sequence[Tensor]
    _phase: tuple[bool, bool] = (False, False)
    _unseen: list[Tensor] = field(default_factory=list)
    _skips_in_a_row: int = 0

    def run(self, batches: Iterator[Batch], count: int, number: int) -> Epoch:
        """Train on `count` batches, as epoch `number` from 1."""
        settings, passes, learner = self.schedule.settings, PassCounter(), self.stepper.learner
        steps = math.ceil(count / settings.accumulate)
        totals: dict[str, Any] = defaultdict(float)
        counts = Counter[str]()
        if self.replayer:
            self.replayer.forget()
        first, taken, earlier = (number - 1) * steps, 0, self.clock.passes
        while taken < steps and not self.clock.is_up:
            done = self.clock.at(first + taken, settings.epochs * steps)
            learner.method.threat = self.threat.scaled(budget := settings.budget(done))
            self.schedule.before_step(done)
            together = [self._placed(batch) for batch in islice(batches, settings.accumulate)]
            with self._in_phase(done):
                metrics = self._step(together, first + taken, budget, passes)
            self.schedule.after_step()
            self.clock.passes = earlier + passes.counts.total() * self.stepper.state.num_processes
            for name, value in metrics.items():
                totals[name] += value
            counts.update(metrics.keys())
            self._unseen.append(metrics["skipped"])
            if metrics["skipped"].is_cpu or len(self._unseen) == STEPS_BETWEEN_LOOKS:
                self._check_finite(number)
            self.progress.advance(1 / steps)
            taken += 1
        self._check_finite(number)
        skipped = int(totals.pop("skipped"))
        means = {
            k: float(v) / (counts[k] - skipped) for k, v in totals.items() if counts[k] > skipped
        }
        means |= {"out_of_time": True} if self.clock.is_up else {}
        means |= {"pieces": self.stepper.pieces} if self.stepper.pieces > 1 else {}
        means |= {"lr": self.schedule.rate, "eps": self.threat.level * budget, "skipped": skipped}
        cost = {way: sum(distributed.from_each(n)) for way, n in passes.counts.items()}
        self.clock.passes = earlier + sum(cost.values())
        return {"epoch": number, **means, **cost}

    def _in_phase(self, done: float) -> AbstractContextManager[None]:
        settings, learner = self.schedule.settings, self.stepper.learner
        phase = done < settings.eps_hold and learner.method.defends, done < settings.head_first
        if phase != self._phase and self.replayer:
            self.replayer.forget()
        self._phase = phase
        waiting = [(weight, "requires_grad", False) for weight in self.body if phase[1]]
        return changed([(learner, "clean", phase[0]), *waiting])

    def _placed(self, batch: Batch) -> Batch:
        is_text = holds_tokens(self.stepper.learner.model, batch)
        return self.place(trimmed(batch) if is_text else batch)

    def _step(self, batches: list[Batch], step: int, budget: float, passes: PassCounter) -> Metrics:
        stepper, pieces = self.stepper, self.stepper.pieces
        with self.tuning.step(), passes.on(stepper.learner.model), explaining_gradients():
            if self.replayer:
                metrics = self.replayer.step(batches, step, budget, passes)
            else:
                metrics = stepper.step(batches, step)
            # Some bfloat16 kernels of CPUs give NaN where float32 doesn't.
            if stepper.bf16 and metrics["skipped"].is_cpu and metrics["skipped"]:
                with changed([(stepper, "bf16", False)]):
                    metrics = stepper.step(batches, step)
        if stepper.pieces > pieces:
            self.progress.say(
                f"A batch didn't fit in memory, so each runs in {stepper.pieces} pieces."
            )
        if self.replayer and (obstacle := self.replayer.obstacle):
            self.progress.say(f"The step isn't replayed as a CUDA graph: {obstacle}.")
            self.replayer.forget()
            self.replayer = None
        return metrics

    def _check_finite(self, epoch: int) -> None:
        for skipped in torch.stack(self._unseen).tolist() if self._unseen else ():
            self._skips_in_a_row = self._skips_in_a_row + 1 if skipped else 0
            if self._skips_in_a_row >= MOST_SKIPS_IN_A_ROW:
                raise diverged(f"for {self._skips_in_a_row} steps in a row, in epoch {epoch}")
        self._unseen.clear()
