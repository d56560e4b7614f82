"""The suite `corruptions`: damage that no adversary chose, such as noise, fog or a typo."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import torch

from ...batch import Batch
from ...config.components import TOKENS, adapter_for
from ...data.adapter import SEVERITIES, Corruption
from ...errors import ToughenError
from ...models.access import Access
from ...runtime.rng import Noise
from ...threats.bounds import Bounds, limits
from ..driver import Schedule, drive
from ..job import EvalJob
from ..outcomes import Outcomes, Scoring
from ..results import AttackRecord, Evaluation, Point
from ..stages.base import EvalContext, EvalStage
from ..stages.views import view_of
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

    def all_parts(self, job: EvalJob) -> dict[str, Part]:
        if self.kinds is None and job.lexicon is None and has_one_step(job.example):
            return {self.name: "Corruptions need a time axis; these samples have one time step."}
        kinds = _usual(job) if self.kinds is None else self.kinds
        parts: dict[str, Part] = {t: partial(_measure, job, t, kind) for t, kind in kinds.items()}
        return parts or {self.name: "No corruptions are known for this kind of data."}


def _usual(job: EvalJob) -> Mapping[str, Corruption]:
    if job.adapter is not None:
        return job.adapter.corruptions(job.lexicon)
    job.example.dims("", "The suite corruptions")
    adapter = adapter_for(TOKENS if job.lexicon else job.example.axes)
    return adapter().corruptions(job.lexicon) if adapter else {}


def _measure(job: EvalJob, title: str, corruption: Corruption) -> Evaluation:
    schedule = Schedule(
        Corruptions.name,
        f"Corrupting ({title})",
        lambda context: [CorruptionStage(context, title, corruption)],
        {"name": "corruption", "kind": title, "eps": SEVERITIES[-1]},
        SEVERITIES[-1],
    )
    return drive(replace(job, target=None), schedule)


class CorruptionStage(EvalStage):
    needs = Access.LABELS

    def __init__(self, context: EvalContext, title: str, corruption: Corruption) -> None:
        super().__init__(context)
        self.title, self.corruption = title, corruption

    def run(self, chunk: Batch, found: Outcomes) -> Outcomes:
        # Every severity has the same draws, so that a higher one is more of the same damage.
        noise, bounds = Noise.keyed(self.job.seed, chunk).fork(self.title), self.job.threat.bounds
        versions = (corrupted(chunk, self.corruption, n, noise, bounds) for n in SEVERITIES)
        own = view_of(self.context).on_inputs(chunk, SEVERITIES, versions)
        return found.merge(own, level=self.context.level)

    def conclude(self, result: Evaluation, scoring: Scoring) -> Evaluation:
        right, measures = scoring.outcomes.by_severity, scoring.outcomes.measures
        assert right is not None
        curve = [
            Point(n, scoring.share(right[:, n - 1], None if measures is None else measures[:, n]))
            for n in SEVERITIES
        ]
        n, broken = result.clean.n, result.clean.correct - result.robust.correct
        forward = self.tested.passes.forward
        record = AttackRecord(self.title, SEVERITIES[-1], n, broken, forward, 0, result.seconds)
        return replace(result, curve=curve, attacks=[record])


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
