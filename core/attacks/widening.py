"""A start for ascents in a region that is full of poor local maxima."""

import torch
from torch import Tensor

from .objectives import Objective
from .problem import Problem


def widened(problem: Problem, delta: Tensor, objective: Objective, steps: int) -> Tensor:
    """`delta` after so many steps in each of the region's wider ones, and back within it."""
    if not (wider := problem.region.wider()):
        return delta
    for wide in wider:
        delta = wide.project(delta)
        for size in torch.linspace(1, 0.1, steps).tolist():
            gradient = problem.oracle.probe(problem.perturbed(delta), objective, problem.goal)[1]
            delta = wide.step(delta, gradient, size)
    return problem.region.project(delta)
