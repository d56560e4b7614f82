"""The one driver, which takes each chunk of samples through a suite's stages."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from torch import Tensor, nn

from ..batch import Batch
from ..errors import ToughenError
from ..models.black_box import BlackBoxError
from ..runtime.files import read_tensors, write_tensors
from ..threats.base import Threat
from .baselines import with_baseline_checks
from .examples import Example, examples_in, fewest, shown_inputs
from .job import Chunk, EvalJob
from .log import EvalLog
from .outcomes import Outcomes, Scoring
from .probing.box_under_test import under_test
from .probing.isolation import isolated
from .probing.setup_checks import with_budget_doubt
from .results import Evaluation
from .stages.base import EvalContext, EvalStage, Meter
from .stages.views import view_of


@dataclass(frozen=True)
class Schedule:
    """What one evaluation runs.

    Attributes:
        label: For the progress bar.
        threat: As the result describes it.
        level, levels: Those of `EvalContext`.
        searched: The widest threat that a stage will search with gradients, if any will.
        singly: Whether each chunk is one sample.
    """

    suite: str
    label: str
    stages: Callable[[EvalContext], Sequence[EvalStage]]
    threat: dict[str, Any]
    level: float
    levels: Sequence[float] = ()
    searched: Threat | None = None
    title: str | None = None
    singly: bool = False


def drive(job: EvalJob, schedule: Schedule) -> Evaluation:
    """If a black box fails, its error holds the result of the work until then."""
    began, failure = time.perf_counter(), None
    if job.scratch is not None:  # The parts of a suite each have their own.
        part = hashlib.sha256(repr((schedule.label, schedule.threat)).encode()).hexdigest()[:8]
        job = replace(job, scratch=job.scratch / part)
    with _started(job, schedule) as (context, chunks):
        driver = _Driver(context, schedule.stages(context))
        try:
            driver.run(chunks)
        except BlackBoxError as error:
            if not driver.finished or job.shard:
                raise
            failure = error
            context.tested.seen.add("interrupted")
    result = driver.result(schedule, began)
    if failure is not None:
        failure.result = result
        raise failure
    return result


def try_out(job: EvalJob, schedule: Schedule) -> None:
    """Start each stage on two samples, so that one that can't run says so before training."""
    job = replace(job, shard=False, precision="float32")
    with _started(job, replace(schedule, label="Checking"), 2) as (context, _):
        for stage in schedule.stages(context):
            stage.try_out()


@contextmanager
def _started(
    job: EvalJob, schedule: Schedule, most: int | None = None
) -> Iterator[tuple[EvalContext, Iterator[Chunk]]]:
    """Examines the models on the first chunk, or on its `most` first samples."""
    with job.opened(schedule.label, schedule.singly) as opened, ExitStack() as stack:
        first, source = opened.first if most is None else opened.first[:most], None
        region = None if schedule.searched is None else schedule.searched.bind(first)
        examined = partial(under_test, batch=first, region=region, batch_size=job.batch_size)
        tested = examined(opened.model, precision=job.precision, target=job.target)
        if job.transfer is not None:
            second = _second(job.transfer, first, job.seed, stack)
            source = examined(second, precision="float32", target=job.target)
        if job.attacker is not None:
            second = _second(job.attacker, first, job.seed, stack)
            tested.known_as(examined(second, precision=job.precision))
        budgets, meter = (schedule.level, schedule.levels), Meter(opened.advance)
        yield EvalContext(job, tested, first, *budgets, meter, source), opened.chunks


def _second(model: nn.Module, chunk: Batch, seed: int, stack: ExitStack) -> nn.Module:
    if chunk.tokens is not None or chunk.lexicon is not None:
        raise ToughenError(
            "Two models don't share their embeddings, so nothing can transfer between them; leave "
            "out transfer and attacker."
        )
    return stack.enter_context(isolated(model, chunk.x.device, seed))


@dataclass
class _Driver:
    """This process's part of an evaluation. `finished` has the outcomes of its chunks so far."""

    context: EvalContext
    stages: Sequence[EvalStage]
    finished: list[Outcomes] = field(default_factory=list)
    examples: list[Example] = field(default_factory=list)

    def run(self, chunks: Iterator[Chunk]) -> None:
        """A chunk that an earlier command finished is read, and not attacked again."""
        earlier, resuming = None, True
        for chunk in chunks:
            if resuming and (file := self._file(chunk)) and file.exists():
                columns, lists = read_tensors(file)
                self._keep(chunk, Outcomes.from_columns(columns, lists), columns.get("shown"))
                self.context.meter.report(len(chunk.batch))
                earlier = lists["log"]
                continue
            self._add_log(earlier)
            earlier, resuming = None, False
            self._through_stages(chunk)
        self._add_log(earlier)

    def result(self, schedule: Schedule, began: float) -> Evaluation:
        """That of all processes."""
        job, tested, level = self.context.job, self.context.tested, schedule.level
        for finished, examples, log in job.from_others((self.finished, self.examples, tested.log)):
            self.finished += finished
            self.examples += examples
            tested.log.add(log)
        found = Outcomes.empty().merge(*self.finished, level=level)
        scoring = Scoring(found, job.task, tested.classes)
        curve = scoring.curve(schedule.levels)
        own = [point.robust for point in curve if point.eps == level]
        result = Evaluation(
            suite=schedule.suite,
            title=schedule.title,
            threat=schedule.threat,
            seed=job.seed,
            clean=scoring.within(0, found.correct),
            robust=own[0] if own else scoring.within(level, found.survived),
            curve=curve,
            attacks=tested.log.records(len(found), int((~found.correct).sum())),
            warnings=tested.warnings(found),
            seconds=time.perf_counter() - began,
            convergence=tested.log.convergence,
            labelled=job.labelled,
            _outcomes=found,
            _examples=fewest(self.examples),
        )
        for part in (*self.stages, view_of(self.context)):
            result = part.conclude(result, scoring)  # type: ignore[attr-defined]
        result = with_budget_doubt(with_baseline_checks(result, job.task, self.context.first))
        return replace(result, warnings=list(dict.fromkeys(result.warnings)))

    def _through_stages(self, chunk: Chunk) -> None:
        batch, found, meter = chunk.batch, Outcomes.empty(), self.context.meter
        working = [stage for stage in self.stages if stage.needs]
        for stage in self.stages:
            meter.allot(len(batch) / len(working) if stage.needs else 0)
            try:
                found = stage.run(batch, found)
            except BlackBoxError:
                self._keep_interrupted(chunk, stage.interrupted(batch, found))
                raise
        shown = shown_inputs(found)
        found = found if self.context.job.keep_adversarial else replace(found, adversarial=None)
        self._save(chunk, found, shown)
        self._keep(chunk, found, shown)
        meter.allot(0)

    def _keep_interrupted(self, chunk: Chunk, found: Outcomes) -> None:
        if not len(found):
            return
        for stage in self.stages:
            found = found if stage.needs else stage.run(chunk.batch, found)
        self._keep(chunk, found, shown_inputs(found))

    def _keep(self, chunk: Chunk, found: Outcomes, shown: Tensor | None) -> None:
        if shown is not None:
            self.examples = fewest(self.examples + examples_in(chunk.batch, found, shown))
        self.finished.append(replace(found, index=chunk.rows))
        if not self.context.job.keep_adversarial:
            # Small tensors that outlive their chunks would pin the memory that each has freed.
            merged = Outcomes.empty().merge(*self.finished, level=self.context.level)
            self.finished = [replace(merged, adversarial=None)]

    def _file(self, chunk: Chunk) -> Path | None:
        """Each holds its process's log until then, so it serves only as many processes."""
        job = self.context.job
        return job.scratch and job.scratch / f"{chunk.number}-of-{job.place[1]}.safetensors"

    def _save(self, chunk: Chunk, found: Outcomes, shown: Tensor | None) -> None:
        if (file := self._file(chunk)) is None:
            return
        columns = found.columns() | ({} if shown is None else {"shown": shown})
        log = _log_type().dump_python(self.context.tested.log, mode="json")
        with suppress(OSError, ToughenError):  # A full disk costs only the means to resume.
            file.parent.mkdir(parents=True, exist_ok=True)
            write_tensors(file, columns, found.lists() | {"log": log})

    def _add_log(self, stored: dict[str, Any] | None) -> None:
        if stored is not None:
            self.context.tested.log.add(_log_type().validate_python(stored))


@cache
def _log_type() -> TypeAdapter[EvalLog]:
    return TypeAdapter(EvalLog)
