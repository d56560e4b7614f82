"""The model, as an attack sees it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from ..batch import Batch
from ..errors import is_out_of_memory
from ..models.calling import logits
from .goal import Target
from .objectives import Objective

Answer = TypeVar("Answer")


class Probe(NamedTuple):
    """An objective's value and gradient at some inputs, and the logits there."""

    value: Tensor
    gradient: Tensor
    logits: Tensor


@dataclass
class Passes:
    """Counts of samples sent through a model, and the most that `fit` once memory has run out."""

    forward: int = 0
    backward: int = 0
    fit: int | None = None

    @property
    def total(self) -> int:
        return self.forward + self.backward


@dataclass(frozen=True)
class Oracle:
    """Answers queries for logits and input gradients, and counts them.

    Attributes:
        batch_size: Longer queries go through the model in parts. So an attack can work on many
            samples at once, and the model's batches stay full as broken ones leave. Parts
            that don't fit in memory are halved.
        draws: The number of passes that each answer is the mean of, for a random model (EOT).
        target: If set, the logits are those of its two classes.
    """

    model: nn.Module
    batch_size: int | None = None
    draws: int = 1
    passes: Passes = field(default_factory=Passes)
    target: Target | None = None

    def logits(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            draws = [
                torch.cat(self._in_parts(len(batch), lambda part: self._scores(batch[part])))
                for _ in range(self.draws)
            ]
        return _mean(draws)

    def probe(self, batch: Batch, objective: Objective, goal: Tensor) -> Probe:
        return self.probes(batch, objective, [goal])[0]

    def probes(self, batch: Batch, objective: Objective, goals: list[Tensor]) -> list[Probe]:
        """A probe for each goal. They share their forward pass."""

        def answer(part: slice) -> list[Probe]:
            mine = [goal[part] for goal in goals]
            total = self._differentiate(batch[part], objective, mine)
            for _ in range(self.draws - 1):
                again = self._differentiate(batch[part], objective, mine)
                total = [Probe(*map(torch.add, *pair)) for pair in zip(total, again, strict=True)]
            return total

        answers = self._in_parts(len(batch), answer)
        return [self._gather(parts) for parts in zip(*answers, strict=True)]

    def _gather(self, parts: tuple[Probe, ...]) -> Probe:
        probe = parts[0] if len(parts) == 1 else Probe(*map(torch.cat, zip(*parts, strict=True)))
        return probe if self.draws == 1 else Probe(*(total / self.draws for total in probe))

    def _differentiate(
        self, batch: Batch, objective: Objective, goals: list[Tensor]
    ) -> list[Probe]:
        x = batch.x.detach().requires_grad_()
        probes = []
        with torch.enable_grad():
            scores = self._scores(batch.with_inputs(x))
            for left, goal in enumerate(goals, start=1 - len(goals)):
                value = objective(scores, goal)
                probes.append(
                    Probe(value.detach(), self._backward(value, x, left < 0), scores.detach())
                )
        return probes

    def _scores(self, batch: Batch) -> Tensor:
        scores = self._forward(batch)
        return scores if self.target is None else self.target.scores(scores, batch)

    def _forward(self, batch: Batch) -> Tensor:
        self.passes.forward += len(batch)
        return logits(self.model, batch)

    def _backward(self, value: Tensor, x: Tensor, again: bool) -> Tensor:
        self.passes.backward += len(x)
        # Sum, so that a sample's gradient doesn't depend on the size of its batch.
        return torch.autograd.grad(value.sum(), x, retain_graph=again)[0]

    def _in_parts(self, n: int, answer: Callable[[slice], Answer]) -> list[Answer]:
        answers, done = [], 0
        while done < n:
            size = min(n - done, self.batch_size or n, self.passes.fit or n)
            try:
                answers.append(answer(slice(done, done + size)))
                done += size
            except RuntimeError as error:
                if not is_out_of_memory(error) or self.batch_size is None or size == 1:
                    raise
                self.passes.fit = (size + 1) // 2
        return answers


def _mean(draws: list[Tensor]) -> Tensor:
    return draws[0] if len(draws) == 1 else torch.stack(draws).mean(0)
