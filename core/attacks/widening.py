"""A start for attacks under L1, whose small balls are full of poor local maxima."""

from dataclasses import replace

import torch
from torch import Tensor

from ..threats.l1 import L1Ball
from .objectives import Objective
from .problem import Problem

RADII = (3, 2)


def widened(problem: Problem, delta: Tensor, objective: Objective, steps: int) -> Tensor:
    """`delta` after so many steps in each of two wider balls, and back within the budget.

    This is the schedule of Croce & Hein (2021). In any other region `delta` stays as it is.
    """
    if not isinstance(ball := problem.region, L1Ball):
        return delta
    for radius in RADII:
        wide = replace(ball, eps=radius * ball.eps)
        delta = wide.project(delta)
        for size in torch.linspace(1, 0.1, steps).tolist():
            batch = problem.batch.with_inputs(wide.apply(delta))
            gradient = problem.oracle.probe(batch, objective, problem.goal).gradient
            delta = wide.step(delta, gradient, size)
    return ball.project(delta)
