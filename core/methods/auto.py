"""The default defence."""

from torch import Tensor, nn

from ..attacks.base import require_positive
from ..attacks.objectives import log_odds
from ..attacks.oracle import Oracle
from ..attacks.pgd import PGD
from ..attacks.problem import BestSoFar, Problem
from ..batch import Batch
from ..models.modes import frozen
from ..task import is_classification
from ..threats.base import Threat
from ..threats.constrained import constraints_in
from .base import Loss, Method, Stage, classification, require_share
from .trades import consistent

BETA = 6.0


class Auto(Method):
    """CE(x + δ), with δ from an attack that grows from one step to several over the epochs.

    A weak attack is enough while the model is weak. A short one ends inside the ball, so it gets a
    wider one.

    Edited words lose some of their meaning, and a model that must fit them learns the training
    sentences by heart. So there the loss is CE(x) + β·KL(p(x) ‖ p(x + δ)).

    On a table, whole numbers make the loss jump, and a model soon learns to mislead a short attack.
    So there the attack has twice `steps` from the start, and its worst row so far counts.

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
        if self.threat is not None and constraints_in(self.threat):
            attacked = self._worst_rows(model, batch)
        else:
            with self.scaled(self.reach):
                attacked = self.perturb(model, batch, self.attack)
        smoothing = self.label_smoothing if is_classification(batch.task) else 0.0
        if self.threat is not None and self.threat.attack_family == "discrete":
            return consistent(model, batch, attacked, self.beta or BETA, smoothing)
        if self.beta is None:
            return classification(model, attacked, smoothing)
        return consistent(model, batch, attacked, self.beta, smoothing, together=True)

    def _worst_rows(self, model: nn.Module, batch: Batch) -> Batch:
        """The clean row competes too, or the model could tell a class by an attack's traces."""
        region = self.region(batch)
        objective = log_odds if is_classification(batch.task) else batch.task.loss
        attack = PGD(2 * self.steps, 2.4 / self.steps, objective=objective, random_start=False)

        def search() -> Tensor:
            best = BestSoFar(batch, objective)
            attack.finish(Problem.of(Oracle(model), batch, region, best=best))
            return best.delta

        with frozen(model):
            return batch.with_inputs(region.apply(self.once(search)))
