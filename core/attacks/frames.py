"""Attacks that work frame by frame, or along any other axis of time."""

from dataclasses import replace

import torch
from torch import Tensor

from ..batch import Batch, along
from ..errors import ToughenError
from ..frequency.spectra import gaussian_taps, take
from ..threats.sparse import SparseRegion
from .base import PRUNE_EVERY, Attack, require_positive
from .objectives import log_odds, margin
from .pgd import PGD
from .problem import Problem


class FrameSaliency(Attack):
    """Finds a perturbation by PGD, then adds its frames one by one until the answer is wrong.

    Frames go by the mean size of their clean gradient (Inkawhich et al., 2018). The defaults are
    those of the iterative form; the one-shot form is plain PGD.

    Args:
        step_size: As a share of ε.
    """

    name = "frame-saliency"

    def __init__(self, steps: int = 100, step_size: float = 0.0004 / 0.015) -> None:
        self.ascent = PGD(steps, step_size, random_start=False)

    def search(self, problem: Problem) -> None:
        time, clean = problem.batch.dim("T", "Frame saliency"), torch.zeros_like(problem.region.x)
        saliency = _by_frame(problem.probe(clean, log_odds).gradient.abs(), time).mean(2)
        rank = saliency.argsort(descending=True, stable=True).argsort()
        _, delta = self.ascent.ascend(replace(problem, best=None))
        for count in range(1, rank.shape[1] + 1):
            logits = problem.logits(delta * along(rank < count, time, delta))
            left = (margin(logits, problem.batch.y) <= 0).nonzero()[:, 0]
            if not len(left):
                return
            problem, delta, rank = problem[left], delta[left], rank[left]


class SparseAdv(Attack):
    """Minimises −log(1 − p) + λ·Σₜ RMS(δₜ) with Adam, which favours few frames (Wei et al., 2019).

    p is the true class's probability. δ is measured in the range of values, and has no budget.

    Args:
        weight: λ.
        rate: Adam's learning rate, as a share of the range.
        frames: Booleans, true for each frame that may change. By default all may.
    """

    name = "sparse-adv"

    def __init__(
        self,
        steps: int = 100,
        *,
        weight: float = 1.0,
        rate: float = 0.001,
        frames: Tensor | None = None,
    ) -> None:
        require_positive(steps=steps, rate=rate)
        self.steps, self.weight, self.rate, self.frames = steps, weight, rate, frames

    def adaptations(self, batch: Batch, classes: int) -> list[str]:
        return ["1 − p isn't floored at 10⁻⁶, which would stall it on a confident model"]

    def search(self, problem: Problem) -> None:
        region, time = problem.region, problem.batch.dim("T", "SparseAdv")
        if not isinstance(region, SparseRegion):
            raise ToughenError("SparseAdv has no budget; give it the threat Unbounded.")
        reach = region.reach
        if self.frames is not None:
            reach = reach * along(torch.as_tensor(self.frames).to(reach), time, region.x)
        share, rows = torch.full_like(region.x, 1e-4), torch.arange(len(problem)).to(problem.rows)
        adam = torch.optim.Adam([share], self.rate, maximize=True)
        for step in range(self.steps):
            if step % PRUNE_EVERY == 0:
                problem, (rows,) = problem.prune(rows)
                if not len(problem):
                    return
            ours = share[rows] * (reach[rows] > 0)
            delta = problem.region.project(ours * reach[rows])
            gradient = problem.probe(delta, _log_of_the_rest).gradient * reach[rows]
            frames = _by_frame(ours, time)
            sizes = frames.square().mean(2).sqrt().clamp_min(1e-12) * frames.shape[2]
            share.grad = torch.zeros_like(share)
            share.grad[rows] = gradient - self.weight * ours / along(sizes, time, ours)
            adam.step()
        problem.logits(problem.region.project(share[rows] * reach[rows]))


class TemporalTranslation(Attack):
    """Signed steps along Σᵢ wᵢ·R₋ᵢ g(Rᵢ x), where Rᵢ shifts cyclically in time (Wei et al., 2022).

    It is made to transfer between models, and is weaker than PGD on the model that it searches.

    Args:
        reach: The furthest shift. The weights w are Gaussian, with a third of it as their σ.
        momentum: Whether to add up the gradients, each frame's divided by its mean size.
    """

    name = "temporal-translation"

    def __init__(self, steps: int = 10, *, reach: int = 7, momentum: bool = False) -> None:
        require_positive(steps=steps, **{"reach + 1": reach + 1})
        self.steps, self.momentum = steps, momentum
        taps = gaussian_taps(2 * reach + 1, max(reach, 1) / 3)
        self.taps = dict(zip(range(-reach, reach + 1), taps, strict=True))

    def search(self, problem: Problem) -> None:
        time = problem.batch.dim("T", "Temporal translation")
        delta = velocity = torch.zeros_like(problem.region.x)
        for _ in range(self.steps):
            problem, (delta, velocity) = problem.prune(delta, velocity)
            if not len(problem):
                return
            gradient = self._smoothed_gradient(problem, delta, time)
            if self.momentum:
                sizes = _by_frame(gradient.abs(), time).mean(2).clamp_min(1e-30)
                gradient = velocity = velocity + gradient / along(sizes, time, gradient)
            delta = problem.region.step(delta, gradient, 1 / self.steps)
        problem.logits(delta)

    def _smoothed_gradient(self, problem: Problem, delta: Tensor, time: int) -> Tensor:
        batch, size = problem.perturbed(delta), delta.shape[time]
        lengths, steps = batch.lengths("A shift")[:, None], torch.arange(size, device=delta.device)

        def shifted(x: Tensor, by: int) -> Tensor:
            return take(x, time, torch.where(steps < lengths, (steps - by) % lengths, steps))

        # In a short clip several shifts coincide, and share one pass.
        weights: dict[int, float] = {}
        for shift, tap in self.taps.items():
            shift = shift % size if batch.mask is None else shift
            weights[shift] = weights.get(shift, 0) + tap
        gradients, odds = [], []
        for shift in weights:
            moved = batch.with_inputs(shifted(batch.x, shift))
            probe = problem.oracle.probe(moved, log_odds, batch.y)
            gradients.append(shifted(probe.gradient, -shift))
            odds.append(probe.value)
            if not shift:
                problem.record(delta, probe.logits)
        # Cross-entropy's gradient is 1 − p times that of the log-odds. Only its ratios matter.
        factors = torch.nn.functional.logsigmoid(torch.stack(odds)).softmax(0)
        factors = factors * factors.new_tensor(list(weights.values()))[:, None]
        return torch.einsum("sn,sn...->n...", factors.to(delta.dtype), torch.stack(gradients))


def _by_frame(values: Tensor, time: int) -> Tensor:
    """Shaped (N, T, everything else)."""
    return values.movedim(time, 1).unsqueeze(-1).flatten(2)


def _log_of_the_rest(logits: Tensor, y: Tensor) -> Tensor:
    return torch.nn.functional.logsigmoid(log_odds(logits, y))
