"""The defence of a tree ensemble, which has no gradient to train by."""

from typing import NoReturn

from torch import nn

from ..attacks.base import require_positive
from ..batch import Batch
from ..errors import ToughenError
from ..threats.base import Threat
from .base import Method


class Refit(Method):
    """Fits the trees anew in their own library, on the training rows and their counterexamples.

    Each round adds a copy of every row, moved against the last round's model (after Kantchelian
    et al., 2016). The first also adds two random copies.

    Args:
        rounds: How often the model is attacked and fitted.
        params: Settings for the library, in place of the model's own.
    """

    any_task = True

    def __init__(
        self,
        threat: Threat | None = None,
        *,
        rounds: int = 6,
        params: dict[str, object] | None = None,
    ) -> None:
        super().__init__(threat)
        require_positive(rounds=rounds)
        self.rounds, self.params = rounds, dict(params or {})

    def loss(self, model: nn.Module, batch: Batch) -> NoReturn:
        raise ToughenError("refit is for tree ensembles, under `toughen harden`; choose auto.")
