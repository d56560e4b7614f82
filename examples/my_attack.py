"""An attack of one's own.

toughen run timeseries/demo eval.suite=examples/my_attack.py:Momentum eval.suite.decay=0.9
"""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from toughen.core import Attack, Problem


class Momentum(Attack):
    """Ascent along a running sum of normalised gradients (after Dong et al., 2018)."""

    def __init__(self, steps: int = 20, decay: float = 1.0) -> None:
        self.steps, self.decay = steps, decay

    def search(self, problem: Problem) -> None:
        region = problem.region
        delta = region.start(problem.noise)
        velocity = torch.zeros_like(delta)
        for _ in range(self.steps):
            gradient = problem.probe(delta, loss).gradient
            size = gradient.abs().mean(tuple(range(1, gradient.ndim)), keepdim=True)
            velocity = self.decay * velocity + gradient / size.clamp_min(1e-30)
            delta = region.step(delta, velocity, 2.5 / self.steps)
        problem.logits(delta)


def loss(logits: Tensor, y: Tensor) -> Tensor:
    return cross_entropy(logits, y, reduction="none")
