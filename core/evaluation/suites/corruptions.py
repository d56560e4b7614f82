"""The suite `corruptions`: damage that no adversary chose, such as noise, fog or a typo."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import torch
from torch import Tensor

from ...batch import Batch
from ...config.components import TOKENS, adapter_for
from ...data.adapter import SEVERITIES, Corruption
from ...errors import ToughenError
from ...runtime.rng import Noise
from ...task import is_classification
from ...tasks.views import plain
from ...threats.bounds import Bounds, limits
from ..baselines import with_baseline_checks
from ..job import Columns, EvalJob
from ..probing.box_under_test import under_test
from ..probing.model_under_test import ModelUnderTest
from ..recheck import predictions
from ..results import AttackRecord, Evaluation, Point, Score
from ..worst_cases import WorstCases, measure_names, with_figures
from .composite import CompositeSuite, Part, has_one_step


class Corruptions(CompositeSuite):
    """A part's curve is its accuracy at each severity. Its robust samples are right at all five.

    Args:
        kinds: By title, as `Adapter.corruptions` gives them. By default the adapter's, or
            without one those for the data's axes.
        only: The titles of the parts to run.
    """

    kind = "corruption"

    def __init__(
        self, kinds: Mapping[str, Corruption] | None = None, only: Sequence[str] | None = None
    ) -> None:
        self.kinds, self.only = kinds, only

    def all_parts(self, trial: EvalJob) -> dict[str, Part]:
        if self.kinds is None and trial.lexicon is None and has_one_step(trial.example):
            return {self.name: "They follow a sample's course in time, and these have one step."}
        kinds = _usual(trial) if self.kinds is None else self.kinds
        parts: dict[str, Part] = {t: partial(_measure, trial, t, kind) for t, kind in kinds.items()}
        return parts or {self.name: "No corruptions are known for this kind of data."}


def _usual(job: EvalJob) -> Mapping[str, Corruption]:
    if job.adapter is not None:
        return job.adapter.corruptions(job.lexicon)
    job.example.dims("", "The suite corruptions")
    adapter = adapter_for(TOKENS if job.lexicon else job.example.axes)
    return adapter().corruptions(job.lexicon) if adapter else {}


def _measure(job: EvalJob, title: str, corruption: Corruption) -> Evaluation:
    began, columns = time.perf_counter(), Columns(job)
    bounds = job.threat.bounds
    with job.opened(f"Corrupting ({title})") as (model, first, chunks, advance):
        tested = under_test(model, first, None, job.batch_size)
        names = measure_names(tested, first)
        for chunk in chunks:
            # Every severity has the same draws, so that a higher one is more of the same damage.
            noise = Noise.keyed(job.seed, chunk).fork(title)
            views = (corrupted(chunk, corruption, level, noise, bounds) for level in SEVERITIES)
            given, further = _answers(tested, chunk, views, job.labelled)
            columns.add(labels=chunk.y, classes=torch.stack(given, 1), **further)
            advance(len(chunk))
    found = columns.whole()
    labels, answers = found["labels"], found["classes"]
    tested.pool(job)
    right, seconds = answers == labels[:, None], time.perf_counter() - began
    first_wrong, survived = right.int().argmin(1), right.all(1)
    clean, *scores = (Score.of(column, labels, tested.classes) for column in right.T)
    broken = clean.correct - int(survived.sum())
    result = Evaluation(
        suite=Corruptions.name,
        kind=Corruptions.kind,
        threat={"name": "corruption", "kind": title, "eps": SEVERITIES[-1]},
        seed=job.seed,
        clean=clean,
        robust=Score.of(survived, labels, tested.classes),
        curve=[Point(*point) for point in zip(SEVERITIES, scores, strict=True)],
        attacks=[
            AttackRecord(title, SEVERITIES[-1], clean.n, broken, tested.passes.forward, 0, seconds)
        ],
        warnings=tested.warnings(labels, answers[:, 0]),
        seconds=seconds,
        labels=labels,
        survived=survived,
        labelled=job.labelled,
        predicted=answers[:, 0],
        attacked=answers.gather(1, first_wrong[:, None])[:, 0],
        breaking_eps=first_wrong.double().masked_fill(survived, torch.inf),
    )
    if not is_classification(job.task):
        result = with_figures(result, job, names, found, lambda each, n: each.values[:, int(n)])
    return with_baseline_checks(result, job.task, first)


def _answers(
    tested: ModelUnderTest, chunk: Batch, views: Iterable[Batch], labelled: bool
) -> tuple[list[Tensor], dict[str, Tensor]]:
    """The class that the clean and each corrupted view get, and any columns of another task."""
    if is_classification(chunk.task):
        return [predictions(tested.reference.logits(view)) for view in chain([chunk], views)], {}
    cases = WorstCases(tested, chunk, SEVERITIES, SEVERITIES[-1])
    cases.outputs[1:] = [tested.reference.logits(plain(view)) for view in views]
    given = [predictions(chunk.task.read(outputs, chunk)) for outputs in cases.outputs]
    return given, cases.columns(labelled)


def corrupted(
    batch: Batch,
    corruption: Corruption,
    severity: int,
    noise: Noise,
    bounds: Bounds | None,
) -> Batch:
    """The corruption sees values from 0 to 1 where there are bounds, and can't change padding."""
    if batch.tokens is not None or batch.lexicon is not None:
        damaged = corruption(batch, severity, noise).to(batch.x.device)
        if batch.embed is not None and not damaged.x.is_floating_point():
            x = batch.embed(damaged.x)
            damaged = replace(damaged, x=x, axes="TC", tokens=damaged.x, embed=batch.embed)
        return replace(damaged, truth=batch.truth, task=batch.task)
    low, high = limits(bounds, batch) or (0, 1)
    width = high - low + (high == low)  # A channel may be constant.
    x = corruption(batch.with_inputs((batch.x - low) / width), severity, noise).x
    if x.shape != batch.x.shape or not x.isfinite().all():
        raise ToughenError("A corruption must give finite inputs of the shape that it was given.")
    x = x if bounds is None else low + (high - low) * x.clamp(0, 1)
    return batch.with_inputs(x if batch.free is None else torch.where(batch.free, x, batch.x))
