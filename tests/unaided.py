"""The suite `verify` without its attacks."""

from toughen.core import Attack, Verify


class Idle(Attack):
    def search(self, problem):
        pass


class Unaided(Verify):
    """Leaves every sample to the proofs."""

    def attacks(self, threat, findings):
        return [Idle()]
