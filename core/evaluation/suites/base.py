"""The contract of a suite of attacks."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import ClassVar

from ...arguments import Checked
from ...attacks.base import Attack
from ...batch import Batch
from ...threats.base import Threat
from ..results import Kind
from ..stages.base import EvalContext, EvalStage
from ..stages.distances import DistanceStage
from ..stages.gradients import GradientStage
from ..stages.queries import Answers, QueryAttack, QueryStage


class Suite(Checked):
    """What every suite has. Its constructor's parameters are its keys in a recipe.

    Attributes:
        kind: What its results are. Only results of one kind and one threat merge.
        limit: The test samples that a recipe gives it, unless `eval.limit` says otherwise.
    """

    kind: ClassVar[Kind] = "attack"
    limit: int | None = None
    name: str = "suite"

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" not in vars(cls):
            cls.name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", cls.__name__).lower()


class AttackSuite(Suite, ABC):
    """Attacks in turn, each on the samples that the ones before it left unbroken.

    Attributes:
        curve: The shares of the budget that a recipe also attacks, unless `eval.eps` is set.
        finds_distances: Whether a search for each sample's distance takes their place, if it can.
        cap: The most passes that it may make for each sample and budget, at an effort of 1.
        thorough: Whether a recipe attacks its further threats with `autoattack`, and not `fast`.
        as_published: Whether no longer attack follows, though its last one was still gaining.
        needs_preflight: Whether a run tries its stages on two samples before it trains.
    """

    curve: Sequence[float] = ()
    finds_distances: bool = False
    cap: float = math.inf
    thorough: bool = False
    as_published: bool = False
    needs_preflight: bool = True

    @abstractmethod
    def attacks(self, threat: Threat, findings: Collection[str]) -> Sequence[Attack]:
        """`findings` are the codes of the warnings so far, such as "random-model"."""

    def black_box_attacks(
        self, threat: Threat, findings: Collection[str], answers: Answers, batch: Batch
    ) -> Sequence[QueryAttack]:
        """What runs in their place on a black box, until its queries are spent. By default, they.

        Each item is an attack, or a function that makes one from the queries that are left.

        Args:
            answers: "scores", "labels", or "coarse" for scores that are flat around most samples.
        """
        return self.attacks(threat, findings)

    def stages(self, context: EvalContext) -> list[EvalStage]:
        """What the driver runs on each chunk: the strongest attacks that the access allows."""
        if GradientStage.needs not in context.access:
            return [QueryStage(context, self)]
        return [(DistanceStage if context.job.whole_curve else GradientStage)(context, self)]


class Chain(AttackSuite):
    """The suite of some attacks."""

    def __init__(self, members: Sequence[Attack], as_published: bool = False) -> None:
        self.members, self.name = members, "+".join(member.name for member in members)
        self.as_published = as_published

    def attacks(self, threat: Threat, findings: Collection[str]) -> Sequence[Attack]:
        return self.members


class SuiteList(AttackSuite):
    """Each suite attacks every sample within its own limits, and the worst case counts."""

    def __init__(self, members: Sequence[AttackSuite]) -> None:
        self.members, self.name = members, "+".join(member.name for member in members)

    def attacks(self, threat: Threat, findings: Collection[str]) -> list[Attack]:
        return [attack for member in self.members for attack in member.attacks(threat, findings)]

    def stages(self, context: EvalContext) -> list[EvalStage]:
        return [stage for member in self.members for stage in member.stages(context)]
