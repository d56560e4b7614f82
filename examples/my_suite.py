"""A suite of one's own.

toughen run timeseries/demo eval.suite=examples/my_suite.py:ReleaseCheck eval.suite.queries=500
"""

from collections.abc import Collection

from toughen.core import APGD, PGD, Attack, AttackSuite, Square, Threat


class ReleaseCheck(AttackSuite):
    """Cheap attacks first, since each one sees only the samples that are still unbroken."""

    curve = (0.5,)

    def __init__(self, restarts: int = 3, queries: int = 200) -> None:
        self.restarts, self.queries = restarts, queries

    def attacks(self, threat: Threat, findings: Collection[str]) -> list[Attack]:
        gradient_based = [PGD(10), PGD(20, objective="margin", restarts=self.restarts), APGD(50)]
        if "random-model" in findings:
            return gradient_based  # A random search would only chase the model's own noise.
        return [*gradient_based, Square(self.queries)]
