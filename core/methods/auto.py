"""The default defence."""

from torch import nn

from ..attacks.base import require_positive
from ..attacks.pgd import PGD
from ..batch import Batch
from ..task import is_classification
from ..threats.base import Threat
from .base import Loss, Method, Stage, classification, require_share
from .trades import consistent

BETA = 6.0


class Auto(Method):
    """CE(x + δ), with δ from an attack that grows from one step to several over the epochs.

    A weak attack is enough while the model is weak. A short one ends inside the ball, so it gets a
    wider one.

    Edited words lose some of their meaning, and a model that must fit them learns the training
    sentences by heart. So there the loss is CE(x) + β·KL(p(x) ‖ p(x + δ)).

    Args:
        steps: The most steps. The mean over the epochs is about half of them.
        reach: The budget in training, as a share of the threat's.
        beta: With it, the loss is that second one under any threat. It suits small data sets.
        label_smoothing: Of the labels in CE, for the tasks that have labels.
    """

    any_task = True
    single_step = True
    preferred = {"optimizer": "muon", "average": 0.99}  # noqa: RUF012

    def __init__(
        self,
        threat: Threat | None = None,
        *,
        steps: int = 6,
        reach: float = 1.1,
        beta: float | None = None,
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(threat)
        require_positive(steps=steps, reach=reach, beta=beta)
        self.steps, self.reach, self.beta = steps, reach, beta
        self.label_smoothing = require_share("label_smoothing", label_smoothing)
        self.attack = self.attack_at(0.5)

    def attack_at(self, progress: float) -> PGD:
        """The attack when a share `progress` of training, below 1, is done."""
        steps = 1 + int(self.steps * progress**1.3)
        return PGD(steps, 2.5 / (steps + 1))

    def begin_epoch(self, model: nn.Module, stage: Stage) -> None:
        self.attack = self.attack_at((stage.epoch - 0.5) / stage.epochs)

    def loss(self, model: nn.Module, batch: Batch) -> Loss:
        with self.scaled(self.reach):
            attacked = self.perturb(model, batch, self.attack)
        smoothing = self.label_smoothing if is_classification(batch.task) else 0.0
        if self.threat is not None and self.threat.attack_family == "discrete":
            return consistent(model, batch, attacked, self.beta or BETA, smoothing)
        if self.beta is None:
            return classification(model, attacked, smoothing)
        return consistent(model, batch, attacked, self.beta, smoothing, together=True)
