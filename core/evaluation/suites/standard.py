"""The named sequences of attacks. Each attack sees only what the ones before it left standing."""

from collections.abc import Sequence
from typing import NamedTuple

from ...attacks.apgd import APGD
from ...attacks.base import Attack
from ...attacks.cascade import Cascade, Opening
from ...attacks.fab import FAB
from ...attacks.frames import SparseAdv
from ...attacks.masked import MaskedAscent, Within
from ...attacks.objectives import dlr, margin
from ...attacks.pgd import PGD
from ...attacks.roa import ROA, RandomRectangles, SiftedROA, TargetedROA
from ...attacks.square import Square
from ...errors import ToughenError, did_you_mean, listing
from ...threats.base import Threat
from ...threats.rectangles import Rectangle
from ...threats.sparse import SparseThreat, Unbounded

SUITES = ("pgd", "fast", "auto")
# These try many threats, or none, and so give no one robust accuracy.
SURVEYS = ("unseen", "corruptions", "certify")

Suite = str | Attack | Sequence[Attack]


class Fallbacks(NamedTuple):
    """The attacks that an evaluation adds when it has cause to."""

    usual: Attack
    longer: Attack
    transfer: Attack
    gradient_free: Attack


def fallbacks(threat: Threat) -> Fallbacks:
    if isinstance(threat, Rectangle):
        return Fallbacks(TargetedROA(20), ROA(100, restarts=3), ROA(20), RandomRectangles())
    if isinstance(threat, Unbounded):
        # Any stronger attack would only find another class's input.
        return Fallbacks(*[SparseAdv()] * 4)
    if isinstance(threat, SparseThreat):
        longer = Within(APGD(objective=margin))
        return Fallbacks(Within(Cascade()), longer, MaskedAscent(), Within(Square(2000), "random"))
    return Fallbacks(Cascade(), APGD(objective=margin), APGD(20), Square(2000))


def attacks_of(suite: Suite, random: bool = False, threat: Threat | None = None) -> list[Attack]:
    """The attacks to run, on a model that is or isn't `random`."""
    if isinstance(suite, Attack):
        return [suite]
    if not isinstance(suite, str):
        if not suite or not all(isinstance(attack, Attack) for attack in suite):
            raise ToughenError("suite must be one name, such as 'fast', or a list of attacks.")
        return list(suite)
    if isinstance(threat, Rectangle) and suite in SUITES:
        published: list[Attack] = [ROA(5, 1.0, placement="random")]
        fast = [*published, TargetedROA(), ROA(20, restarts=2), SiftedROA()]
        finer = SiftedROA(50, rounds=((2, 64), (8, 12)), grid=25)
        auto = [*fast, TargetedROA(50, targets=9), finer, RandomRectangles()]
        return {"pgd": published, "fast": fast, "auto": auto}[suite]
    if isinstance(threat, SparseThreat) and suite in SUITES:
        published = [MaskedAscent(placement="random")]
        # The cascade may move the support as it climbs, and so follows a linear model exactly.
        fast = [*published, MaskedAscent(restarts=3), Within(Cascade()), Cascade()]
        auto = [*fast, Within(APGD(), restarts=3), Within(APGD(targets=9)), Within(Square())]
        return {"pgd": published, "fast": fast, "auto": auto}[suite]
    if suite == "pgd":
        return [PGD(20, 0.25)]
    if suite == "fast":
        return [Opening(), Cascade()]
    if suite == "auto":
        # The cascade ends it because it tries classes past the ninth, and costs little beside it.
        if random:
            return [APGD(), APGD(objective=dlr), Cascade()]
        return [APGD(), APGD(targets=9), FAB(), Square(rescale=False), Cascade()]
    known = (*SUITES, *SURVEYS)
    raise ToughenError(
        f"There is no suite {suite}.{did_you_mean(suite, known)} Choose from {listing(known)}."
    )


def name_of(suite: Suite) -> str:
    return (
        suite if isinstance(suite, str) else "+".join(attack.name for attack in attacks_of(suite))
    )
