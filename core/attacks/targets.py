"""Runs a targeted attack against one wrong class after another."""

from collections.abc import Iterator

import torch
from torch import Tensor

from .objectives import rivals
from .problem import Problem

# Samples are paired with classes in parts of up to so many elements.
MOST_ELEMENTS = 2**23
MOST_CLASSES = 32


def each_target(problem: Problem, count: int) -> Iterator[Problem]:
    """The open rows, aimed in turn at each of their `count` likeliest wrong classes."""
    order = rivals(problem.clean_logits(), problem.batch.y)
    for rank in range(min(count, order.shape[1])):
        problem, (order,) = problem.prune(order)
        if not len(problem):
            return
        yield problem.targeting(order[:, rank])


def candidates(problem: Problem, count: int) -> Tensor:
    """Each sample's wrong classes or, if there are over `count`, those that seem nearest.

    A low logit can still be near if it moves fast, and random points show how fast each one moves.
    """
    logits, y = problem.clean_logits(), problem.batch.y
    likeliest = rivals(logits, y)
    if likeliest.shape[1] <= count:
        return likeliest
    moves = torch.stack(
        [
            problem.logits(problem.region.start(problem.noise.fork("speed", n))) - logits
            for n in range(12)
        ]
    )
    speed = (moves - moves.gather(2, y[:, None].expand(len(moves), -1, 1))).norm(dim=0)
    nearness = (speed / (logits.gather(1, y[:, None]) - logits)).nan_to_num(0)
    return rivals(nearness.scatter(1, likeliest[:, : count // 4], torch.inf), y)[:, :count]


def fewer_targets(count: int, classes: int) -> list[str]:
    if count < classes:
        return []
    return [f"{classes} classes leave {classes - 1} of its {count} targets"]
