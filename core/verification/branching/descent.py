"""Looks for a counterexample by projected gradient descent, from provers' hints and at random."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ..intervals import mapped
from .question import Prover, Question

STEPS = 25
# The starts of one descent take about so many multiply-adds a pass, within these numbers.
WORK, FEWEST, MOST = 4e7, 12, 512
# Random starts are the best of so many draws each.
DRAWS = 8


class Descent:
    """
    Attributes:
        margin, point, clause: The lowest that any clause has been, at which input, and which one.
    """

    def __init__(self, question: Question, provers: Sequence[Prover]) -> None:
        self.question, self.provers = question, provers
        self.margin, self.point, self.clause = torch.inf, torch.zeros(0), 0
        self.count = int(min(MOST, max(FEWEST, WORK / sum(n.work for n in question.quick.nodes))))
        self.generator = torch.Generator(question.boxes.device).manual_seed(0)
        self.margins = question.clauses.offsets.new_full(question.boxes.shape, -torch.inf).float()
        self.tries = torch.zeros_like(self.margins)

    def steps(self) -> Iterator[None]:
        while True:
            for length in (0.25, 0.05, 0.5, 0.01):
                clauses, x = self._starts()
                yield from self._descended(clauses, x, length)

    def _starts(self) -> tuple[Tensor, Tensor]:
        """Every clause gets a turn, and those that came nearest get more."""
        question, shape = self.question, self.question.network.input.shape
        hints = [prover.hints for prover in self.provers if prover.hints is not None]
        nearness = self.margins.argsort().argsort() + 1.0
        count = max(self.count - sum(len(clauses) for clauses, _ in hints), self.count // 3)
        due = (self.tries * nearness.sqrt()).argsort(stable=True)[:count]
        turns = self.tries[due, None] + torch.arange(count, device=due.device)
        places = (turns * nearness[due, None].sqrt()).flatten().argsort(stable=True)[:count]
        clauses = due[places // count]
        self.tries += clauses.bincount(minlength=len(self.tries))
        many = clauses.repeat(DRAWS if self.count > FEWEST else 1)
        lower, upper = question.domain.row(question.boxes[many]).box
        shares = torch.rand(lower.shape, generator=self.generator, device=lower.device)
        # Counterexamples often lie on the faces of a box.
        x = self._projected(lower.lerp(upper, (1.5 * shares.double() - 0.25)), many)
        best = question.margins(mapped(question.quick.value)(x), many).view(-1, count).argmin(0)
        x = x[best * count + torch.arange(count, device=best.device)]
        clauses = torch.cat([clauses, *(found for found, _ in hints)])
        x = torch.cat([x, *(points.view(-1, *shape) for _, points in hints)])
        return clauses, self._projected(x, clauses)

    def _descended(self, clauses: Tensor, x: Tensor, length: float) -> Iterator[None]:
        """The first step is this share of a box's width."""
        question = self.question
        domain, mean = question.domain.row(question.boxes[clauses]), torch.zeros_like(x)
        for step in range(STEPS):
            with torch.enable_grad():
                outputs = mapped(question.quick.value)(x.requires_grad_())
                margins = question.margins(outputs, clauses).nan_to_num(torch.inf)
                (gradient,) = torch.autograd.grad(margins.sum(), x)
            x = x.detach()
            self._note(clauses, x, margins.detach())
            gradient = gradient.nan_to_num(0, 0, 0) * domain.box.radius.float()
            mean = mean.lerp(gradient / _norms(gradient), 0.5)
            move = mean / _norms(mean) if domain.ball else mean.sign()
            x = self._projected(
                x - 2 * length * (1 - step / STEPS) ** 2 * move * domain.box.radius, clauses
            )
            yield

    def _note(self, clauses: Tensor, x: Tensor, margins: Tensor) -> None:
        self.margins[clauses] = self.margins[clauses].nan_to_num(neginf=torch.inf)
        self.margins.scatter_reduce_(0, clauses, margins, "amin")
        lowest, at = margins.min(0)
        if lowest < self.margin:
            self.margin, self.point, self.clause = float(lowest), x[at], int(clauses[at])

    def _projected(self, x: Tensor, clauses: Tensor) -> Tensor:
        box, ball = self.question.domain.row(self.question.boxes[clauses])
        x = x.double().clamp(*box)
        if ball:
            centre, radii = ball
            x = centre + (x - centre) / _norms(
                ((x - centre) / radii).where(radii > 0, 0)
            ).clamp_min(1)
        return x.float()


def _norms(x: Tensor) -> Tensor:
    return x.flatten(1).norm(dim=1).clamp_min(1e-30).view(-1, *[1] * (x.ndim - 1))
