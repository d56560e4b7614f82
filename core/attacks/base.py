"""The contract of an attack."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ..arguments import Checked, checked
from ..batch import Batch, end_to_end
from ..data.inputs import Data, is_labelled, positions, stream
from ..data.sources import Source
from ..errors import ToughenError
from ..models.adoption import adopted
from ..models.box_setup import as_model
from ..models.calling import check_labels, first_pass, placement, refusing_state
from ..models.embedding import embedded
from ..models.hooks import class_names
from ..models.misfits import MISFITS, explaining_gradients
from ..models.modes import evaluating, exclusive, frozen
from ..models.own_precision import in_float32, in_own_precision
from ..runtime.rng import Noise
from ..task import Task, is_classification
from ..tasks.views import narrowed
from ..threats.base import Threat, require_threat
from ..threats.constrained import constraints_in
from ..threats.discrete import require_embeddings
from ..threats.regions import Ball
from .goal import Target
from .objectives import margin
from .oracle import Oracle
from .problem import BestSoFar, Problem
from .representable import as_addend

PRUNE_EVERY = 2
# The samples in a batch, of data that is read a part at a time.
STREAMED = 128


class Attack(Checked, ABC):
    """The inner maximisation: searches a threat for inputs that the model gets wrong.

    Attributes:
        decision_based: Whether it needs only the model's labels, and none of its scores.
    """

    decision_based: bool = False

    @abstractmethod
    def search(self, problem: Problem) -> None:
        """Score perturbations with `problem.logits` or `problem.probe`; it keeps the best."""

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def rank(self, logits: Tensor, y: Tensor) -> Tensor:
        """What makes one perturbation better than another, when the attack is called alone."""
        return margin(logits, y)

    def adaptations(self, batch: Batch, classes: int) -> list[str]:
        """Where the published attack has to be changed for this data."""
        return []

    @checked
    def __call__(
        self,
        model: Any,
        batch: Data,
        threat: Threat,
        *,
        seed: int | None = None,
        target: Any = None,
        mask: Tensor | None = None,
        axes: str | None = None,
        tokenizer: Any = None,
        task: Task | None = None,
    ) -> Tensor:
        """Each sample's best perturbation δ, found with the model in eval mode.

        It takes the models and data of `evaluate`. Without labels, the model's answers stand in.
        With a seed, random draws follow each sample's index and torch's generator is left alone.
        With a `target`, as for `evaluate`, it searches for that answer and not for any wrong one.
        Under another `task`, it searches for each of the task's aims, and keeps the most harmful.
        """
        require_threat(threat)
        if threat.attack_family == "discrete":
            raise ToughenError(
                "Changed words are no perturbation to add to an input. Call evaluate with this "
                "attack as its suite, and read the result's sentences."
            )
        if constraints_in(threat):
            raise ToughenError(
                "Changed rows may be no perturbation to add to a table. Call evaluate with this "
                "attack as its suite and keep_adversarial=True, and read the result's rows."
            )
        model, batch, tokenizer, task = as_model(model, batch, tokenizer, task)
        require_classes(task, target)
        names, deltas = class_names(model), []
        with torch.inference_mode(False), exclusive(model):
            model, data = adopted(model, batch, tokenizer, task)
            wanted = None if target is None else Target.of(target, names, positions(data))
            labelled, whole = is_labelled(data), isinstance(data, Source) and data.whole is not None
            size = 2**31 if whole else STREAMED
            # A batch of the caller's own keeps its indices, by which its draws are keyed.
            index = batch.index if isinstance(batch, Batch) and wanted is None else None
            with evaluating(model), frozen(model), in_own_precision(model) as running:
                for part in stream(data, size, mask, axes):
                    part = part if index is None else replace(part, index=index)
                    delta = self._alone(model, running, part, threat, seed, wanted, labelled)
                    deltas.append(as_addend(delta.to(part.x.device), part, threat))
        if not deltas:
            raise ToughenError("The data holds no samples.")
        return end_to_end(deltas)

    def _alone(
        self,
        model: nn.Module,
        running: nn.Module,
        batch: Batch,
        threat: Threat,
        seed: int | None,
        target: Target | None,
        labelled: bool,
    ) -> Tensor:
        device, dtype = placement(model)
        with torch.no_grad():
            # Tensors that were made in inference mode can't take part in a gradient.
            batch = embedded(model, batch.to(device or batch.x.device).map(torch.clone))
            require_embeddings(threat, batch)
            threat.check(batch)
            batch = batch.with_inputs(
                batch.x.to(torch.promote_types(dtype or batch.x.dtype, torch.float32))
            )
            model = model if running is model else in_float32(running, batch)
            if target is not None:
                target.check(batch, first_pass(model, batch[:2]).shape[1])
                batch = replace(batch, y=torch.zeros_like(batch.y))
            elif not labelled:
                batch = replace(batch, y=batch.task.predict(first_pass(running, batch)))
        if is_classification(batch.task):
            return self._best(Oracle(model, target=target), batch, threat, seed)
        task, oracle, region = batch.task, Oracle(model), threat.bind(batch)
        with torch.no_grad():
            aims = task.aims(first_pass(model, batch), batch.y).T
        views = (narrowed(batch, at, clean, maximised=True) for at, clean in enumerate(aims))
        deltas = torch.stack([self._best(oracle, view, threat, seed) for view in views])
        outputs = (oracle.logits(batch.with_inputs(region.apply(delta))) for delta in deltas)
        worst = torch.stack([task.harm(found, batch.y) for found in outputs]).argmax(0)
        return deltas[worst, torch.arange(len(batch), device=worst.device)]

    def _best(self, oracle: Oracle, batch: Batch, threat: Threat, seed: int | None) -> Tensor:
        model, best = oracle.model, BestSoFar(batch, self.rank)
        noise = None if seed is None else Noise.keyed(seed, batch)
        try:
            with refusing_state(model, batch), explaining_gradients():
                for member in threat.members:
                    self.search(Problem.of(oracle, batch, member.bind(batch), noise, best))
        except MISFITS:
            # Only now is a pass spent on whether the model and the labels are at fault.
            with torch.no_grad():
                check_labels(batch.y, first_pass(model, batch).shape[1])
            raise
        return best.delta


def require_classes(task: Task, target: Any) -> None:
    if target is not None and not is_classification(task):
        raise ToughenError(
            f"A target is a class, which the task {task.name} lacks; leave it out. Regression "
            "takes a direction instead."
        )


def as_ball(problem: Problem, attack: str) -> Ball:
    if not isinstance(problem.region, Ball):
        raise ToughenError(
            f"{attack} needs an L∞, L2 or L1 threat; for any other, use PGD or APGD."
        )
    return problem.region


def require_positive(**settings: float | None) -> None:
    for name, value in settings.items():
        if value is not None and not value > 0:
            raise ToughenError(f"{name} must be above 0, not {value}.")
