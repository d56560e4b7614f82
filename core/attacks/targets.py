"""Runs a targeted attack against one wrong class after another."""

from collections.abc import Iterator

from .objectives import rivals
from .problem import Problem


def each_target(problem: Problem, count: int) -> Iterator[Problem]:
    """The open rows, aimed in turn at each of their `count` likeliest wrong classes."""
    order = rivals(problem.clean_logits(), problem.batch.y)
    for rank in range(min(count, order.shape[1])):
        problem, (order,) = problem.prune(order)
        if not len(problem):
            return
        yield problem.targeting(order[:, rank])


def fewer_targets(count: int, classes: int) -> list[str]:
    if count < classes:
        return []
    return [f"{classes} classes leave {classes - 1} of its {count} targets"]
