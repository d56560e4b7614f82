"""The stage that certifies a model smoothed by Gaussian noise (Cohen et al., 2019)."""

import math
from dataclasses import dataclass, replace

import scipy
import torch
from torch import Tensor

from ...attacks.objectives import log_odds, margin
from ...batch import Batch
from ...models.access import Access
from ...models.black_box import box_in
from ...runtime.rng import Noise
from ...threats.bounds import Bounds, limits
from ...threats.conversions import channel_shares, enclosing_radius
from ...threats.regions import L2Ball
from ...warnings import Caution
from ..job import CHUNK_ELEMENTS
from ..outcomes import Outcomes, Scoring
from ..probing.model_under_test import ModelUnderTest
from ..recheck import predictions
from ..results import AttackRecord, Evaluation, Point
from .base import EvalContext, EvalStage

BLOCK = 250
STEPS, DRAWS_A_STEP = 8, 8
CHOOSING_DRAWS = TESTING_DRAWS = 100
# In units of σ.
ATTACKED_RADII = (0.5, 1.0, 1.5, 2.0, 3.0)
CURVE_STEP = 0.25
# With a few for the first look at the model.
OTHER_DRAWS = CHOOSING_DRAWS + len(ATTACKED_RADII) * TESTING_DRAWS + 10


class SmoothingStage(EvalStage):
    """Certifies one sample at a time, and attacks it at the radii that are left."""

    needs = Access.LABELS

    def __init__(self, context: EvalContext, sigma: float, draws: int, alpha: float) -> None:
        super().__init__(context)
        self.sigma, self.draws, self.alpha = sigma, draws, alpha

    def run(self, chunk: Batch, found: Outcomes) -> Outcomes:
        threat = self.job.threat
        sigmas = self.sigma * channel_shares(threat, chunk)
        smoothed = Smoothed.around(self.tested, chunk, sigmas, self.job.seed)
        chosen, attacked, certified, broken = self._examine(smoothed, threat.bounds)
        radius, breaking = self.sigma * torch.tensor([[certified], [broken]], dtype=torch.float64)
        needed = enclosing_radius(threat, chunk).cpu().double()
        own = replace(
            Outcomes.of(chunk.y, torch.tensor([chosen]), torch.tensor([attacked]), breaking, 0),
            survived=radius >= needed,
            radii=radius.masked_fill(radius < 0, -1),
            threat_radius=needed,
        )
        return found.merge(own, level=0)

    def conclude(self, result: Evaluation, scoring: Scoring) -> Evaluation:
        found, sigma, score = scoring.outcomes, self.sigma, scoring.share
        assert found.radii is not None and found.threat_radius is not None
        most = certified_radius(self.draws, self.draws, self.alpha)
        steps, warnings = int(most / CURVE_STEP) + 1, list(result.warnings)
        grid = {round(step * CURVE_STEP * sigma, 12) for step in range(steps + 1)}
        radius = float(f"{float(found.threat_radius.max()):.7g}")
        if radius <= most * sigma:
            grid.add(radius)
        else:
            message = (
                f"The threat reaches an L2 radius of {radius / sigma:.3g}σ, and {self.draws:,} "
                f"draws certify at most {most:.3g}σ. Raise eval.sigma or eval.draws."
            )
            warnings.append(Caution("radius-out-of-reach", message))
        breaking, attacked = found.breaking_eps, [r * sigma for r in (0, *ATTACKED_RADII)]
        broken = int((breaking.isfinite() & (breaking > 0)).sum())
        work = self.tested.passes.forward, self.tested.passes.backward, result.seconds
        return replace(
            result,
            threat=result.threat | {"eps": radius if math.isfinite(radius) else None},
            clean=score(found.radii >= 0),
            curve=[Point(r, score(found.radii >= r)) for r in sorted(grid)],
            upper=scoring.curve(attacked),
            attacks=[AttackRecord("smoothing", sigma, len(found), broken, *work)],
            warnings=warnings,
        )

    def _examine(
        self, smoothed: "Smoothed", bounds: Bounds | None
    ) -> tuple[int, int, float, float]:
        """The likeliest class and the one under attack; the certified and the breaking radius.

        A sample counts as broken only where another class clearly wins the vote.
        """
        x, label, box = smoothed.sample.x, int(smoothed.sample.y), box_in(smoothed.tested.model)
        spare = None if box is None else box.queries - self.draws - OTHER_DRAWS
        queries = spare and spare // len(ATTACKED_RADII)
        votes = smoothed.votes(x, CHOOSING_DRAWS)
        chosen, certified = int(votes[:-1].argmax()), -1.0
        if chosen == label:
            hits = int(smoothed.votes(x, self.draws)[label])
            certified = certified_radius(hits, self.draws, self.alpha)
        for radius in (0, *ATTACKED_RADII):
            if radius <= certified:
                continue
            if radius:
                votes = smoothed.votes(smoothed.attacked(radius, bounds, queries), TESTING_DRAWS)
            if (winner := clear_winner(votes, self.alpha)) not in (None, label):
                return chosen, winner if winner < len(votes) - 1 else -1, certified, radius
        return chosen, chosen, certified, torch.inf


def certified_radius(votes: int, draws: int, alpha: float) -> float:
    """In units of σ, from the Clopper-Pearson bound on the class's share. −1 means to abstain."""
    lowest = scipy.stats.beta.ppf(alpha, votes, draws - votes + 1) if votes else 0
    return float(scipy.stats.norm.ppf(lowest)) if lowest > 0.5 else -1.0


def clear_winner(votes: Tensor, alpha: float) -> int | None:
    """The top class, if a two-sided binomial test sets it apart from the runner-up."""
    (first, second), (winner, _) = (part.tolist() for part in votes.topk(2))
    return winner if scipy.stats.binomtest(first, first + second).pvalue <= alpha else None


@dataclass(frozen=True)
class Smoothed:
    """The smoothed model around one sample.

    Attributes:
        sample: A batch of one.
        sigma: Shaped as its input, and zero on padding.
        generator: Its own, so that the draws depend on no other sample.
    """

    tested: ModelUnderTest
    sample: Batch
    sigma: Tensor
    generator: torch.Generator | None

    @classmethod
    def around(cls, tested: ModelUnderTest, sample: Batch, sigma: Tensor, seed: int) -> "Smoothed":
        (generator,) = Noise.keyed(seed, sample).fork("smoothing").generators(sample.x)
        sigma = (sigma if sample.free is None else sigma * sample.free).expand_as(sample.x)
        return cls(tested, sample, sigma, generator)

    def votes(self, x: Tensor, draws: int) -> Tensor:
        """For each class, and last for answers that weren't numbers."""
        classes = self.tested.classes
        block = max(1, min(BLOCK, CHUNK_ELEMENTS // x.numel()))
        answers = [
            predictions(self.tested.reference.logits(self._noisy(x, min(block, draws - done))))
            for done in range(0, draws, block)
        ]
        return (torch.cat(answers) % (classes + 1)).bincount(minlength=classes + 1)

    def attacked(self, radius: float, bounds: Bounds | None, queries: int | None = None) -> Tensor:
        """PGD on the mean probability under noise (Salman et al., 2019), within `radius` σ.

        Args:
            queries: For a black box, how many the attack may make in place of gradients.
        """
        ball = L2Ball(self.sample.x, radius * self.sigma, limits(bounds, self.sample))
        delta, velocity = torch.zeros_like(ball.x), torch.zeros_like(ball.x)
        for step in range(STEPS if queries is None or queries >= 2 * STEPS else 0):
            x = ball.apply(delta)
            gradient = self._gradient(x) if queries is None else self._drift(x, queries // STEPS)
            velocity += ball.direction(ball.movable(delta, gradient))
            delta = ball.step(delta, velocity, 1 / math.sqrt(step + 1))
        return ball.apply(delta)

    def _gradient(self, x: Tensor) -> Tensor:
        noisy = self._noisy(x, DRAWS_A_STEP)
        odds, gradients, _ = replace(self.tested.exact, draws=1).probe(noisy, log_odds, noisy.y)
        # The gradient of the mean probability weighs each draw's by p·(1 − p).
        weights = -(torch.nn.functional.softplus(odds) + torch.nn.functional.softplus(-odds))
        return torch.tensordot(weights.softmax(0).to(x.dtype), gradients, 1)[None]

    def _drift(self, x: Tensor, draws: int) -> Tensor:
        """By Stein's lemma, the gradient of a mean under noise follows the draws that raise it."""
        noisy = self._noisy(x, max(2, min(draws, BLOCK, CHUNK_ELEMENTS // x.numel())))
        margins = margin(self.tested.reference.logits(noisy), noisy.y).nan_to_num().to(x.dtype)
        steps = (noisy.x - x) / self.sigma.square().clamp_min(1e-30)
        return torch.tensordot(margins - margins.mean(), steps, 1)[None]

    def _noisy(self, x: Tensor, count: int) -> Batch:
        copies, free = self.sample[self.sample.y.new_zeros(count)], self.sigma[0] > 0
        shape = (count, int(free.sum()))
        draws = torch.randn(shape, generator=self.generator, device=x.device, dtype=x.dtype)
        if not free.all():
            draws = torch.zeros_like(copies.x).masked_scatter(free, draws)
        return copies.with_inputs(x.addcmul(self.sigma, draws.view_as(copies.x)))
