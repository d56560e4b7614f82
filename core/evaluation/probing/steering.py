"""An attack on a model's discrete choices, such as a router's or a vote's."""

import torch
from torch import Tensor

from ...attacks.base import Attack
from ...attacks.objectives import log_odds
from ...attacks.problem import Problem
from ...batch import per_sample
from .bpda import BPDA
from .operations import Switch

STEPS = 20
# The rank of the option that each choice is pushed to, and that push's weight against the loss.
RUNS = ((0, 10.0), (0, 1.0), (1, 3.0), (2, 3.0), (3, 3.0))


class Steering(Attack):
    """Ascends the loss while it pushes each choice towards an option that the clean input lost.

    The push fades once a choice has flipped. It needs no rule for what the model does with it.
    """

    def __init__(self, model: BPDA) -> None:
        self.model = model

    def search(self, problem: Problem) -> None:
        for rank, weight in RUNS:
            problem, _ = problem.prune()
            rows = torch.arange(len(problem), device=problem.rows.device)
            # The choices of one pass must line up with those of the first, so no row leaves.
            for part in rows.split(problem.oracle.batch_size or len(rows)) if len(rows) else ():
                if not self._run(problem[part], rank, weight):
                    return

    def _run(self, problem: Problem, rank: int, weight: float) -> bool:
        """False if no choice has an option of this rank."""
        region, y, flips = problem.region, problem.batch.y, list[_Flip]()

        def objective(logits: Tensor, goal: Tensor) -> Tensor:
            if goal[0] >= 0:
                return log_odds(logits, goal)
            if not flips:
                flips.extend(_Flip(switch, rank) for switch in self.model.switches)
            pairs = zip(flips, self.model.switches, strict=False)
            return logits.new_zeros(len(goal)) + sum(flip.push(switch) for flip, switch in pairs)

        delta, scale = torch.zeros_like(region.x), None
        for step in range(STEPS):
            loss, push = problem.oracle.probes(problem.perturbed(delta), objective, [y, -1 - y])
            problem.record(delta, loss.logits)
            if scale is None and not push.gradient.any():
                return False
            scale = _size(push.gradient) if scale is None else scale
            gradient = loss.gradient / _size(loss.gradient) + weight * push.gradient / scale
            delta = region.step(delta, gradient, (1 - step / STEPS) / 2)
        problem.logits(delta)
        return True


class _Flip:
    """The weakest option that a clean choice took, and the one that should replace it."""

    def __init__(self, clean: Switch, rank: int) -> None:
        self.shape, self.pair = clean.scores.shape, None
        if clean.chosen + rank < self.shape[-1]:
            order = clean.scores.argsort(descending=True)
            self.pair = order[..., [clean.chosen - 1, clean.chosen + rank]]
            gap = clean.scores.detach().gather(-1, self.pair).diff().abs().nan_to_num(0, 1e30)
            self.width = (0.2 * gap + 0.02 * gap.median()).clamp_min(1e-12)

    def push(self, switch: Switch) -> Tensor | float:
        if self.pair is None or switch.scores.shape != self.shape:
            return 0.0
        lead = switch.scores.gather(-1, self.pair).diff().nan_to_num(0, 1e30, -1e30)
        return torch.nn.functional.logsigmoid(lead / self.width).sum()


def _size(gradient: Tensor) -> Tensor:
    return per_sample(gradient.abs().flatten(1).mean(1), gradient).clamp_min(1e-30)
