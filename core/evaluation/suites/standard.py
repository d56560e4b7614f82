"""The built-in suites of attacks, for each family of threats."""

from collections.abc import Collection, Sequence

from ...attacks.apgd import APGD
from ...attacks.base import Attack, require_positive
from ...attacks.beam import BeamSearch
from ...attacks.cascade import CascadeAttack, Opening
from ...attacks.exhaustive import Exhaustive, OneEdit
from ...attacks.fab import FAB
from ...attacks.masked import MaskedAscent, Within
from ...attacks.objectives import dlr
from ...attacks.pgd import PGD
from ...attacks.roa import ROA, RandomRectangles, SiftedROA, TargetedROA
from ...attacks.row_ascent import RowAscent
from ...attacks.row_search import RowSearch
from ...attacks.sparse_search import SparseSearch
from ...attacks.square import Square
from ...batch import Batch
from ...threats.base import Threat
from ..stages.base import EvalContext, EvalStage
from ..stages.distances import DistanceStage
from ..stages.fallbacks import BY_SCORES
from ..stages.queries import Answers, QueryAttack
from ..stages.trees import tree_stages
from .base import AttackSuite
from .by_queries import by_queries


class PGDSuite(AttackSuite):
    """What papers report: PGD-20 with steps of ε/4, or its published form for a sparse threat."""

    name = "pgd"

    def __init__(
        self, steps: int | None = None, step_size: float | None = None, restarts: int = 1
    ) -> None:
        require_positive(steps=steps, step_size=step_size, restarts=restarts)
        self.steps, self.step_size, self.restarts = steps, step_size, restarts

    def attacks(self, threat: Threat, findings: Collection[str]) -> list[Attack]:
        steps, size, restarts = self.steps, self.step_size, self.restarts
        if threat.attack_family in ("ball", "rows"):
            return [PGD(steps or 20, size or 0.25, restarts=restarts)]
        if threat.attack_family == "discrete":
            return [BeamSearch(restarts, steps or 20)]
        if threat.attack_family == "rectangle":
            return [ROA(steps or 5, size or 1.0, placement="random", restarts=restarts)]
        return [MaskedAscent(steps or 20, size, placement="random", restarts=restarts)]


class _ForEveryThreat(AttackSuite):
    """A suite that has attacks for every threat, on a black box too."""

    needs_preflight = False

    def stages(self, context: EvalContext) -> list[EvalStage]:
        return [*tree_stages(context, self)] or super().stages(context)

    def black_box_attacks(
        self, threat: Threat, findings: Collection[str], answers: Answers, batch: Batch
    ) -> list[QueryAttack]:
        return by_queries(threat, batch, answers, self.thorough)


class Fast(_ForEveryThreat):
    """The default: a cascade that spends passes only where a verdict can still change."""

    curve: Sequence[float] = (0.25, 0.5, 1.5, 2.0)
    cap, finds_distances = 8000, True

    def attacks(self, threat: Threat, findings: Collection[str]) -> list[Attack]:
        if threat.attack_family == "discrete":
            beams = [BeamSearch(4, 12, gradient=False), BeamSearch(3, 8)]
            return [BeamSearch(1, 3), OneEdit(), *beams, Exhaustive(300)]
        if threat.attack_family == "rows":
            return [PGD(10, 0.5, random_start=False), RowAscent(), RowSearch(after_ascent=True)]
        if threat.attack_family == "ball" or threat.is_norm:
            return [Opening(), CascadeAttack()]
        published = PGDSuite().attacks(threat, findings)
        if threat.attack_family == "rectangle":
            return [*published, TargetedROA(), ROA(20, restarts=2), SiftedROA()]
        # The cascade may move the support as it ascends, and so follows a linear model exactly.
        return [*published, MaskedAscent(restarts=3), Within(CascadeAttack()), CascadeAttack()]


class Distance(Fast):
    """Each sample's smallest breaking budget, from one search. `fast` attacks what that leaves."""

    curve, needs_preflight = (), True

    def stages(self, context: EvalContext) -> list[EvalStage]:
        return [*tree_stages(context, self, distances=True)] or [
            DistanceStage(context, self, leads=True)
        ]


class AutoAttack(_ForEveryThreat):
    """AutoAttack (Croce & Hein, 2020) on a norm ball; on other threats, a longer form of `fast`."""

    name, thorough = "auto", True

    def attacks(self, threat: Threat, findings: Collection[str]) -> list[Attack]:
        if threat.attack_family == "ball":
            # The cascade ends it because it tries classes past the ninth, and costs little.
            if "random-model" in findings:
                return [APGD(), APGD(objective=dlr), CascadeAttack()]
            return [APGD(), APGD(targets=9), FAB(), Square(rescale=False), CascadeAttack()]
        fast = Fast().attacks(threat, findings)
        if threat.attack_family == "discrete":
            return [*fast[:-1], OneEdit(20_000), BY_SCORES, BeamSearch(10, 50), Exhaustive(20_000)]
        if threat.attack_family == "rows":
            return [*fast[:-1], RowAscent(100, restarts=5), RowSearch(10_000)]
        if threat.attack_family == "rectangle":
            finer = SiftedROA(50, rounds=((2, 64), (8, 12)), grid=25)
            return [*fast, TargetedROA(50, targets=9), finer, RandomRectangles()]
        if threat.is_norm:
            return [*fast, MaskedAscent(restarts=3), SparseSearch(), CascadeAttack()]
        return [*fast, Within(APGD(), restarts=3), Within(APGD(targets=9)), Within(Square())]
