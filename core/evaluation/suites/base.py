"""The contract of a suite of attacks."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from typing import ClassVar

from ...arguments import Checked
from ...attacks.base import Attack
from ...errors import ToughenError
from ...threats.base import Threat
from ..results import Kind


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
        cap: The most passes that it may make for each sample and budget, at an effort of 1.
    """

    curve: Sequence[float] = ()
    cap: float = math.inf

    @abstractmethod
    def attacks(self, threat: Threat, findings: Collection[str]) -> Sequence[Attack]:
        """`findings` are the codes of the warnings so far, such as "random-model"."""


class Chain(AttackSuite):
    """Attacks and suites of them, one after another."""

    def __init__(self, members: Sequence[Attack | AttackSuite]) -> None:
        self.members, self.name = members, "+".join(member.name for member in members)

    def attacks(self, threat: Threat, findings: Collection[str]) -> list[Attack]:
        return [
            attack for member in self.members for attack in attacks_of(member, threat, findings)
        ]


def attacks_of(
    suite: Attack | AttackSuite, threat: Threat, findings: Collection[str]
) -> list[Attack]:
    found = [suite] if isinstance(suite, Attack) else suite.attacks(threat, frozenset(findings))
    found = list(found) if isinstance(found, Iterable) else []
    if not found or not all(isinstance(attack, Attack) for attack in found):
        raise ToughenError(
            f"The suite {suite.name} must give a list of one or more attacks, such as [PGD(20)]."
        )
    return found
