"""The contract of a training method."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor, nn

from ..arguments import Checked
from ..attacks import objectives
from ..attacks.oracle import Oracle
from ..attacks.pgd import PGD
from ..attacks.problem import Problem
from ..batch import Batch
from ..data.tokens import trimmed
from ..errors import ToughenError
from ..frequency.views import View
from ..models.adoption import as_batch
from ..models.calling import logits
from ..models.embedding import embedded, holds_tokens
from ..models.modes import frozen
from ..runtime.patching import changed
from ..speedups.folding import in_eval_for_attack
from ..task import Task, is_classification
from ..threats.base import Threat
from ..threats.bounds import limits
from ..threats.regions import Region

Design = dict[str, Any]
ON_CLASSES = (objectives.cross_entropy, objectives.log_odds, objectives.margin, objectives.dlr)


class Loss(NamedTuple):
    """A scalar to minimise, and scalars to log."""

    loss: Tensor
    metrics: dict[str, Tensor]


@dataclass(frozen=True)
class Stage:
    """Where training stands as an epoch begins.

    Attributes:
        epoch: Counted from 1, of `epochs`.
        held_out: Gives the batches of the validation split or, without one, some training samples.
    """

    epoch: int
    epochs: int
    held_out: Callable[[], Iterator[Batch]]


class Method(Checked, nn.Module, ABC):
    """The outer objective: `method(model, batch)` gives a loss and metrics.

    It is a module, so its parameters are trained and its buffers are checkpointed.

    Attributes:
        threat: What to train against. The training loop sets it, and shrinks it during a warm-up.
        any_task: Whether its loss goes through the batch's task, and so serves more than classes.
            If not, it may give the reason.
        small_steps: Whether it moves its inputs otherwise than by `perturb`, and so can't train
            against edits of words.
        defends: Whether robust accuracy counts in choosing the checkpoint.
        single_step: Whether it can overfit catastrophically, which training guards against.
        repeatable: Whether `loss` changes the method's state only inside `once`, as AWP needs.
        average: The decay of an EMA of the weights, if the method needs one.
        preferred: Its class's own defaults for `train` keys.
        trusted: Whether a run folder that the method opens may name code.
    """

    any_task: bool | str = False
    small_steps = False
    defends = True
    single_step = False
    repeatable = True
    average: float | None = None
    preferred: Mapping[str, Any] = {}
    trusted = False
    replay: Callable[[Callable[[], Tensor]], Tensor] | None = None
    _trims = True

    def __init__(self, threat: Threat | None = None) -> None:
        super().__init__()
        self.threat = threat

    @abstractmethod
    def loss(self, model: nn.Module, batch: Batch) -> Loss:
        """The mean loss over the batch. Tokens have become embeddings, which carry a gradient."""

    def check(self, model: nn.Module, batch: Batch) -> None:
        """Raise a ToughenError, before training, if the method has no meaning for these."""

    def design(self, model: nn.Module, batch: Batch) -> Design | None:
        """JSON values from which `remodel` can change this model, if the method changes it."""
        return None

    def remodel(self, model: nn.Module, design: Design, fetch: bool) -> nn.Module:
        """The changed model. It may `fetch` weights before training, but not when a run opens."""
        return model

    def prepare(self, model: nn.Module, batch: Batch | Sequence[Tensor]) -> nn.Module:
        """The model that this method trains, for a loop of your own. A few samples will do."""
        design = self.design(model, as_batch(model, batch))
        return model if design is None else self.remodel(model, design, fetch=True)

    def files(self) -> dict[str, Path]:
        """Files that the outcome depends on, by setting. They become part of a run's identity."""
        return {}

    def begin_epoch(self, model: nn.Module, stage: Stage) -> None:
        """Called before each epoch, in a resumed run too."""

    def decay(self, metrics: Mapping[str, Tensor], usual: float) -> float | Tensor:
        """The EMA's decay after a step with these metrics."""
        return usual

    def proved(self, model: nn.Module, batch: Batch, threat: Threat) -> Tensor | None:
        """Which samples the method's own bounds prove, if it has any. Validation chooses by it.

        Under another task than classification, the worst outputs that they allow.
        """
        return None

    def forward(self, model: nn.Module, batch: Batch | Sequence[Tensor]) -> Loss:
        batch = as_batch(model, batch)
        self.require_task(batch.task)
        if holds_tokens(model, batch):
            batch = embedded(model, trimmed(batch) if self._trims else batch)
        self.require_threat(self.threat, batch)
        return self.loss(model, batch)

    def require_task(self, task: Task) -> None:
        if self.any_task is not True and not is_classification(task):
            reason = self.any_task or (
                "It doesn't say that it serves other tasks. If its loss goes through batch.task, "
                "set its any_task to True."
            )
            raise ToughenError(f"{type(self).__name__} can't train the task {task.name}. {reason}")

    def require_threat(self, threat: Threat | None, batch: Batch) -> None:
        if threat is None or not self.defends:
            return
        if batch.lexicon is not None and batch.embed is None:
            raise ToughenError(
                "This model has no one set of embeddings, whose gradient would choose its attacks "
                "in training. Choose a model with only an encoder or only a decoder."
            )
        if self.small_steps and threat.attack_family == "discrete":
            raise ToughenError(
                f"{type(self).__name__} moves its inputs in small steps, which edits of words "
                "don't allow. Choose auto, pgd-at, fast-at, trades, mart, aat or fdcr."
            )

    def region(self, batch: Batch) -> Region:
        if self.threat is None:
            name = type(self).__name__
            raise ToughenError(f"{name} needs a threat to train against, as in {name}(LInf(0.1)).")
        return self.threat.drawn().bind(batch)

    def viewed(self, batch: Batch, view: View) -> Batch:
        """A view of the batch within the threat's bounds. Padding and fixed steps don't change."""
        seen = view(batch)
        if not isinstance(seen, Batch) or seen.x.shape != batch.x.shape:
            raise ToughenError(
                "A view must give a batch of the same shape, as in `return batch.with_inputs(x)`."
            )
        bounds = limits(self.threat.bounds, batch) if self.threat else None
        x = seen.x if bounds is None else seen.x.clamp(*bounds)
        return seen.with_inputs(x if batch.free is None else x.where(batch.free, batch.x))

    def scaled(self, share: float) -> AbstractContextManager[None]:
        """Train against this share of the budget, for a block."""
        return changed([(self, "threat", self.threat and self.threat.scaled(share))])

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
            attack: Under another task than classification, that task's loss takes the place of
                cross-entropy or a margin as its objective.
            goal: The second argument of the attack's objective, if not the labels.
            start: The first perturbation, if not the attack's own.
            eval_mode: Whether to attack in eval mode, and not in the model's present one.
        """
        if not is_classification(batch.task) and attack.objective in ON_CLASSES:
            attack = copy.copy(attack)
            attack.objective = batch.task.loss
        problem = Problem.of(Oracle(model), batch, self.region(batch))
        problem = problem if goal is None else problem.aimed(goal)
        with in_eval_for_attack(model) if eval_mode else frozen(model):
            delta = self.once(lambda: attack.ascend(problem, start)[1])
        if not problem.region.continuous:
            return problem.perturbed(delta)
        return moved_to(batch, problem.region.apply(delta))

    def once(self, search: Callable[[], Tensor]) -> Tensor:
        """The perturbation that `search` finds. AWP's second pass reuses it, and doesn't search."""
        return search() if self.replay is None else self.replay(search)


def moved_to(batch: Batch, inputs: Tensor) -> Batch:
    """The batch at `inputs`, as x plus a constant, so that an embedding table keeps learning."""
    x = batch.x
    return batch.with_inputs(inputs + (x - x.detach()) if x.requires_grad else inputs)


def accuracy(logits: Tensor, y: Tensor) -> Tensor:
    return (logits.argmax(1) == y).float().mean()


def fitting(outputs: Tensor, batch: Batch, label_smoothing: float = 0.0) -> Loss:
    """The task's mean loss on these outputs: for classes, cross-entropy and their accuracy."""
    task, y = batch.task, batch.targets
    if is_classification(task):
        loss = nn.functional.cross_entropy(outputs, y, label_smoothing=label_smoothing)
        return Loss(loss, {"accuracy": accuracy(outputs, batch.y)})
    if (smoothed := task.smoothed(y, label_smoothing) if label_smoothing else y) is None:
        raise ToughenError(f"The task {task.name} has no labels to smooth; set label_smoothing=0.")
    return Loss(task.loss(outputs, smoothed).mean(), {})


def classification(model: nn.Module, batch: Batch, label_smoothing: float = 0.0) -> Loss:
    """The task's loss on the batch as it is."""
    return fitting(logits(model, batch), batch, label_smoothing)


def require_weight(name: str, value: float) -> float:
    if not 0 <= value < float("inf"):
        raise ToughenError(
            f"{name} weighs a term of the loss, so it must be 0 or more, not {value}."
        )
    return value


def require_share(name: str, value: float) -> float:
    if not 0 <= value < 1:
        raise ToughenError(f"{name} must be from 0 to below 1, not {value}.")
    return value


def carrying(loss: Tensor, gradients: Iterable[tuple[Tensor, Tensor | None]]) -> Tensor:
    """The same value, whose `backward` also gives each tensor a gradient that was found earlier."""
    carriers = [(tensor * found).sum() for tensor, found in gradients if found is not None]
    return loss + sum(carrier - carrier.detach() for carrier in carriers)


def loss_gradient(model: nn.Module, batch: Batch, region: Region, delta: Tensor) -> Tensor:
    with frozen(model):
        moved = batch.with_inputs(region.apply(delta))
        return Oracle(model).probe(moved, batch.task.loss, batch.y).gradient
