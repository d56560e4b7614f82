"""What the built-in suites run on a black box."""

from collections.abc import Callable
from functools import partial

from ...attacks.base import Attack
from ...attacks.beam import BeamSearch
from ...attacks.cgba import CGBA
from ...attacks.differences import FiniteDifferences
from ...attacks.exhaustive import Exhaustive, OneEdit, RandomEdits
from ...attacks.masked import Within
from ...attacks.rays import RayS
from ...attacks.roa import RandomRectangles
from ...attacks.row_search import RowSearch
from ...attacks.sparse_search import SparseSearch
from ...attacks.square import Square, Squares
from ...attacks.surrogate import Transfer
from ...batch import Batch
from ...tasks.views import is_maximised
from ...threats.bands import BandBall
from ...threats.base import Threat
from ...threats.regions import Ball, L2Ball, LInfBall, Region
from ..stages.fallbacks import BY_SCORES, fallbacks
from ..stages.queries import Answers, QueryAttack

# Makes an attack from the queries that each sample has left.
Maker = Callable[[int], Attack]

SMALL = 1000
DECISION_BASED: dict[type, Maker] = {LInfBall: RayS, L2Ball: CGBA}


def by_queries(threat: Threat, batch: Batch, answers: Answers, thorough: bool) -> list[QueryAttack]:
    if threat.attack_family == "discrete":
        return _on_edits(answers, thorough)
    if threat.attack_family == "rows":
        return [RowSearch]
    region, size = threat.bind(batch[:1]), batch.x[0].numel()
    transfer = _given(partial(Transfer, fallbacks(threat).transfer), 0.1, 400)
    decision, search = DECISION_BASED.get(type(region)), _random_search(threat, region)
    if is_maximised(batch):  # There is no boundary to walk along, and even a count can be raised.
        return (
            [partial(_differences, 0.6, size), search]
            if search
            else [partial(_differences, 1, size)]
        )
    if answers == "labels" and decision:
        return [transfer, decision]
    # A whole gradient is worth most of the queries, and L2 is where random search is weakest.
    share = 0.6 if decision is not RayS or size < 20_000 else 0.2
    differences = (
        [] if answers == "labels" else [partial(_differences, share if search else 1, size)]
    )
    if search is None:
        return [transfer, *differences]
    opening = [_given(search, 0.02, 100), transfer]
    if decision and answers == "coarse":
        return [*opening, _given(decision, 0.6), *differences, search]
    # Where the margin isn't concave, a walk along the boundary finds samples that no ascent does.
    by_labels = [_given(decision, 0.3)] if decision and size <= SMALL else []
    return [*opening, *differences, *by_labels, search]


def _random_search(threat: Threat, region: Region) -> Maker | None:
    if isinstance(region, BandBall):
        return None
    if threat.attack_family == "ball":
        return Squares if isinstance(region, Ball) else None
    if threat.is_norm:
        return SparseSearch
    return RandomRectangles if threat.attack_family == "rectangle" else _within_supports


def _on_edits(answers: Answers, thorough: bool) -> list[QueryAttack]:
    """Single edits may take most of the queries, since they also rank the further ones."""
    singles = _given(OneEdit, 0.7)
    if answers == "labels":
        return [singles, Exhaustive, RandomEdits]
    everything = Exhaustive if thorough else _given(Exhaustive, 1, 2000)
    return [singles, BeamSearch(1, 10, gradient=False), BY_SCORES, everything]


def _given(make: Maker, share: float, most: int | None = None) -> Maker:
    return lambda left: make(max(1, min(int(share * left), most or left)))


def _differences(share: float, size: int, left: int) -> Attack:
    whole = size + 20
    return FiniteDifferences(max(1, int(share * left), whole if whole <= left else 0))


def _within_supports(queries: int) -> Attack:
    restarts = max(1, min(10, queries // 300))
    return Within(Square(queries // restarts), "random", restarts)
