"""The named sequences of attacks. Each attack sees only what the ones before it left standing."""

from collections.abc import Sequence

from ..attacks.apgd import APGD
from ..attacks.base import Attack
from ..attacks.cascade import Cascade, Opening
from ..attacks.fab import FAB
from ..attacks.objectives import dlr
from ..attacks.pgd import PGD
from ..attacks.square import Square
from ..errors import ToughenError, did_you_mean, listing

SUITES = ("pgd", "fast", "auto")

Suite = str | Attack | Sequence[Attack]


def attacks_of(suite: Suite, random: bool = False) -> list[Attack]:
    """The attacks to run, on a model that is or isn't `random`."""
    if isinstance(suite, Attack):
        return [suite]
    if not isinstance(suite, str):
        if not suite or not all(isinstance(attack, Attack) for attack in suite):
            raise ToughenError("suite must be one name, such as 'fast', or a list of attacks.")
        return list(suite)
    if suite == "pgd":
        return [PGD(20, 0.25)]
    if suite == "fast":
        return [Opening(), Cascade()]
    if suite == "auto":
        # The cascade ends it because it tries classes past the ninth, and costs little beside it.
        if random:
            return [APGD(), APGD(objective=dlr), Cascade()]
        return [APGD(), APGD(targets=9), FAB(), Square(rescale=False), Cascade()]
    raise ToughenError(
        f"There is no suite {suite}.{did_you_mean(suite, SUITES)} Choose from {listing(SUITES)}."
    )


def name_of(suite: Suite) -> str:
    return (
        suite if isinstance(suite, str) else "+".join(attack.name for attack in attacks_of(suite))
    )
