"""The contract of a training method."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

from torch import Tensor, nn

from ..attacks.oracle import Oracle
from ..attacks.pgd import PGD
from ..attacks.problem import Problem
from ..batch import Batch
from ..errors import ToughenError
from ..model import evaluating, frozen, logits
from ..regions import Region
from ..threats import Threat
from ..tokens import embedded, holds_tokens, trimmed


class Loss(NamedTuple):
    """A scalar to minimise, and scalars to log."""

    loss: Tensor
    metrics: dict[str, Tensor]


class Method(nn.Module, ABC):
    """The outer objective: `method(model, batch)` gives a loss and metrics.

    It is a module, so its parameters are trained and its buffers are checkpointed.

    Attributes:
        threat: What to train against. The training loop sets it, and shrinks it during a warm-up.
        defends: Whether robust accuracy counts in choosing the checkpoint.
    """

    defends = True

    def __init__(self, threat: Threat | None = None) -> None:
        super().__init__()
        self.threat = threat

    @abstractmethod
    def loss(self, model: nn.Module, batch: Batch) -> Loss:
        """The mean loss over the batch. Tokens have become embeddings, which carry a gradient."""

    def check(self, model: nn.Module, batch: Batch) -> None:
        """Raise a ToughenError, before training, if the method has no meaning for these."""

    def forward(self, model: nn.Module, batch: Batch | Sequence[Tensor]) -> Loss:
        batch = Batch.of(batch)
        if holds_tokens(model, batch):
            batch = embedded(model, trimmed(batch))
        return self.loss(model, batch)

    def region(self, batch: Batch) -> Region:
        if self.threat is None:
            name = type(self).__name__
            raise ToughenError(f"{name} needs a threat to train against, as in {name}(LInf(0.1)).")
        return self.threat.bind(batch)

    def perturb(
        self,
        model: nn.Module,
        batch: Batch,
        attack: PGD,
        *,
        goal: Tensor | None = None,
        start: Tensor | None = None,
        eval_mode: bool = False,
    ) -> Batch:
        """The batch at the attack's last iterate. The perturbation is a constant to the loss.

        Args:
            goal: The second argument of the attack's objective, if not the labels.
            start: The first perturbation, if not the attack's own.
            eval_mode: Whether to attack in eval mode, and not in the model's present one.
        """
        problem = Problem.of(Oracle(model), batch, self.region(batch))
        with evaluating(model) if eval_mode else nullcontext(), frozen(model):
            _, delta = attack.ascend(problem if goal is None else problem.aimed(goal), start)
        return moved_to(batch, problem.region.apply(delta))


def moved_to(batch: Batch, inputs: Tensor) -> Batch:
    """The batch at `inputs`, as x plus a constant, so that an embedding table keeps learning."""
    x = batch.x
    return batch.with_inputs(inputs + (x - x.detach()) if x.requires_grad else inputs)


def accuracy(logits: Tensor, y: Tensor) -> Tensor:
    return (logits.argmax(1) == y).float().mean()


def classification(model: nn.Module, batch: Batch, label_smoothing: float = 0.0) -> Loss:
    """Cross-entropy on the batch as it is."""
    scores = logits(model, batch)
    loss = nn.functional.cross_entropy(scores, batch.y, label_smoothing=label_smoothing)
    return Loss(loss, {"accuracy": accuracy(scores, batch.y)})


def require_weight(name: str, value: float) -> float:
    if not 0 <= value < float("inf"):
        raise ToughenError(
            f"{name} weighs a term of the loss, so it must be 0 or more, not {value}."
        )
    return value
