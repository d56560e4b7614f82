"""The attacks that an evaluation adds to any suite's, for each family of threats."""

from typing import NamedTuple

from ...attacks.apgd import APGD
from ...attacks.base import Attack
from ...attacks.beam import BeamSearch
from ...attacks.cascade import CascadeAttack
from ...attacks.frames import SparseAdv
from ...attacks.masked import MaskedAscent, Within
from ...attacks.objectives import margin
from ...attacks.roa import ROA, RandomRectangles, TargetedROA
from ...attacks.row_ascent import RowAscent
from ...attacks.row_search import RowSearch
from ...attacks.sparse_search import SparseSearch
from ...attacks.square import Square
from ...threats.base import Threat

BY_SCORES = BeamSearch(8, 50, gradient=False)


class Fallbacks(NamedTuple):
    """Each runs when the diagnostics call for it."""

    usual: Attack
    longer: Attack
    transfer: Attack
    gradient_free: Attack


def fallbacks(threat: Threat) -> Fallbacks:
    if threat.attack_family == "rectangle":
        return Fallbacks(TargetedROA(20), ROA(100, restarts=3), ROA(20), RandomRectangles())
    if threat.attack_family == "discrete":
        return Fallbacks(BeamSearch(3, 8), BeamSearch(10, 50), BeamSearch(), BY_SCORES)
    if threat.attack_family == "rows":
        return Fallbacks(RowAscent(), RowAscent(100), RowAscent(), RowSearch())
    if threat.attack_family == "unbounded":
        # Any stronger attack would only find another class's input.
        return Fallbacks(*[SparseAdv()] * 4)
    if threat.attack_family == "sparse" and threat.is_norm:
        return Fallbacks(CascadeAttack(), CascadeAttack(), MaskedAscent(), SparseSearch(2000))
    if threat.attack_family == "sparse":
        longer = Within(APGD(objective=margin))
        return Fallbacks(
            Within(CascadeAttack()), longer, MaskedAscent(), Within(Square(2000), "random")
        )
    return Fallbacks(CascadeAttack(), APGD(objective=margin), APGD(20), Square(2000))
