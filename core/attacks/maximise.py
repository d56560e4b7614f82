"""The cascade for an objective without a threshold, such as an error, which is maximised."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from .ascent import follow
from .objectives import targeted_margin
from .problem import Convergence, Problem
from .restarts import RUNS, restart

AUDITED, AUDITS = 32, 3
# Shares of the whole gain. Restarts end once two in a row add less than the first. If the last
# two that are allowed each add more than the second, the search hasn't converged.
FRUITLESS, STILL_GAINING = 0.003, 0.01
POLISHED_WITHIN = 0.05
# Keys the restarts' draws, so another word would change verdicts.
NOISE_TAG = "summit"


def maximise(whole: Problem) -> None:
    """Ascends from the clean input, and then restarts for as long as that raises the total.

    A few samples are restarted first. Where that adds nothing, the others aren't.
    """
    best, problem = whole.best, whole.targeting(torch.ones_like(whole.rows))
    assert best is not None
    clean, gradient, _ = problem.probe(torch.zeros_like(problem.region.x), targeted_margin)
    follow(problem, problem.region.extreme(gradient), clean)

    def gain_of_a_restart(rows: Tensor, turn: int) -> float:
        some = problem[rows]
        before, near = best.score[some.rows], POLISHED_WITHIN * _gains(some, clean[rows])
        turns = torch.full_like(some.rows, turn)
        restart(replace(some, noise=some.noise.fork(NOISE_TAG, turn)), turns, near - before)
        added = (best.score[some.rows] - before).nan_to_num(0, 0, 0).sum()
        return float(added / _gains(some, clean[rows]).sum().clamp_min(1e-30))

    every = torch.arange(len(problem), device=clean.device)
    few, gains = every[:: math.ceil(len(every) / AUDITED)], list[float]()
    # A curve's further budgets get fewer restarts than the threat's own.
    most = math.ceil(whole.effort * (2 * len(RUNS) if whole.thorough else 2))
    if sum(gain_of_a_restart(few, turn) for turn in range(AUDITS)) > FRUITLESS:
        while len(gains) < most and (len(gains) < 2 or max(gains[-2:]) > FRUITLESS):
            gains.append(gain_of_a_restart(every, AUDITS + len(gains)))
    rising = whole.thorough and len(gains) == most and min(gains[-2:]) > STILL_GAINING
    whole.report(Convergence(converged=not rising))


def _gains(problem: Problem, clean: Tensor) -> Tensor:
    assert problem.best is not None
    return (problem.best.score[problem.rows] - clean).nan_to_num(0, 0, 0)
