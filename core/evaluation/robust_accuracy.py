"""The evaluation of a suite of attacks under one threat."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch

from ..threats.base import Threat
from .driver import Schedule, drive
from .job import EvalJob
from .results import Evaluation
from .stages.base import EvalContext, EvalStage
from .stages.worst_inputs import Distortion, EditedSentences, TableRows
from .suites.base import AttackSuite
from .unions import worst_of

# By the family of the threat, the stage that describes the worst inputs.
DESCRIBING: Mapping[str, type[EvalStage]] = {"discrete": EditedSentences, "rows": TableRows}


def attack(
    job: EvalJob, suite: AttackSuite, eps: float | Sequence[float] = (), title: str | None = None
) -> Evaluation:
    if len(members := job.threat.members) == 1:
        return drive(job, attack_schedule(job, suite, eps, title))
    levels, own = _levels(job.threat, eps), job.threat.level
    parts = [
        attack(replace(job, threat=m), suite, [m.level * (at / own) for at in levels if own], title)
        for m in members
    ]
    return worst_of(job, parts, levels)


def _levels(threat: Threat, eps: float | Sequence[float]) -> list[float]:
    return sorted({threat.level, *torch.as_tensor(eps, dtype=torch.float64).flatten().tolist()})


def attack_schedule(
    job: EvalJob, suite: AttackSuite, eps: float | Sequence[float] = (), title: str | None = None
) -> Schedule:
    """The suite's stages at the threat's budget and at those of `eps`."""
    threat, edits = job.threat, job.threat.attack_family == "discrete"
    levels = _levels(threat, eps)
    *_, widest = map(threat.at, levels)  # Each refuses a budget that makes no sense.

    def stages(context: EvalContext) -> list[EvalStage]:
        return [*suite.stages(context), DESCRIBING.get(threat.attack_family, Distortion)(context)]

    label = f"Attacking ({title or (threat.describe()['name'] if edits else suite.name)})"
    return Schedule(
        suite.name, label, stages, job.described, threat.level, levels, widest, title=title
    )
