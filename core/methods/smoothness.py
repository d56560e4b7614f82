"""Methods that add to clean cross-entropy the most that a perturbation can shift a prediction."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ..attacks import objectives
from ..attacks.base import require_positive
from ..attacks.oracle import Oracle
from ..attacks.pgd import PGD
from ..batch import Batch
from ..consistency import kl
from ..model import evaluating, frozen, logits, statistics_held
from ..precision import autocast
from ..randomness import rewound
from ..regions import Region
from ..threats import Threat
from .base import Loss, Method, accuracy, moved_to, require_weight


def divergence(scores: Tensor, reference: Tensor) -> Tensor:
    """KL(reference ‖ scores), as an objective that needs no label."""
    return kl(reference, scores)


def faint_start(region: Region) -> Tensor:
    return region.project(0.03 * region.direction(torch.randn_like(region.x)))


class TRADES(Method):
    """CE(x) + β·KL(p(x) ‖ p(x + δ)), where δ maximises that KL in eval mode (Zhang et al., 2019).

    The paper starts from noise of 0.001 at ε = 8/255. Here it is that share of any ε.

    Args:
        step_size: As a share of ε; by default 2.5 / steps.
    """

    def __init__(
        self,
        threat: Threat | None = None,
        *,
        beta: float = 6.0,
        steps: int = 10,
        step_size: float | None = None,
    ) -> None:
        super().__init__(threat)
        self.beta = require_weight("beta", beta)
        self.attack = PGD(steps, step_size, objective=divergence)

    def loss(self, model: nn.Module, batch: Batch) -> Loss:
        # In bfloat16 the faint start could round to the reference itself, where the KL has no
        # gradient. A reference in full precision always differs.
        with evaluating(model), autocast(batch.x.device, bf16=False):
            reference = Oracle(model).logits(batch)
        start = faint_start(self.region(batch))
        attacked = self.perturb(
            model, batch, self.attack, goal=reference, start=start, eval_mode=True
        )
        clean = logits(model, batch)
        shift = kl(clean, logits(model, attacked)).mean()
        metrics = {"accuracy": accuracy(clean, batch.y), "consistency": shift.detach()}
        return Loss(cross_entropy(clean, batch.y) + self.beta * shift, metrics)


class MART(Method):
    """−log q_y − log(1.0001 − max q_k) + β·(1 − p_y)·KL(p ‖ q) (Wang et al., 2020).

    p = p(x) and q = p(x + δ), k is a wrong class, and δ maximises CE in eval mode.

    Args:
        step_size: As a share of ε; by default 2.5 / steps.
    """

    def __init__(
        self,
        threat: Threat | None = None,
        *,
        beta: float = 5.0,
        steps: int = 10,
        step_size: float | None = None,
    ) -> None:
        super().__init__(threat)
        self.beta = require_weight("beta", beta)
        self.attack = PGD(steps, step_size, objective=objectives.cross_entropy)

    def loss(self, model: nn.Module, batch: Batch) -> Loss:
        start, truth = faint_start(self.region(batch)), batch.y[:, None]
        attacked = self.perturb(model, batch, self.attack, start=start, eval_mode=True)
        clean, scores = logits(model, batch), logits(model, attacked)
        rival = scores.softmax(1).scatter(1, truth, 0).amax(1)
        boosted = cross_entropy(scores, batch.y) - (1.0001 - rival).log().mean()
        shift = ((1 - clean.softmax(1).gather(1, truth)[:, 0]) * kl(clean, scores)).mean()
        metrics = {"accuracy": accuracy(scores, batch.y), "consistency": shift.detach()}
        return Loss(boosted + self.beta * shift, metrics)


class VAT(Method):
    """CE(x) + weight·KL(p̂ ‖ p(x + δ)), with p̂ = p(x) held constant (Miyato et al., 2018).

    δ spends the whole budget along a direction found by power iteration. Under an L2 threat that
    is the paper's; under L∞ it is the direction's sign.

    Args:
        xi: The size of the probing step, as a share of ε. The paper's 10⁻⁶ rounds away in float32.
    """

    def __init__(
        self,
        threat: Threat | None = None,
        *,
        weight: float = 1.0,
        xi: float = 0.01,
        iterations: int = 1,
    ) -> None:
        super().__init__(threat)
        require_positive(xi=xi, iterations=iterations)
        self.weight, self.xi, self.iterations = require_weight("weight", weight), xi, iterations

    def loss(self, model: nn.Module, batch: Batch) -> Loss:
        attacked = self.virtual(model, batch)
        clean = logits(model, batch)
        with statistics_held(model):
            shift = kl(clean.detach(), logits(model, attacked)).mean()
        metrics = {"accuracy": accuracy(clean, batch.y), "consistency": shift.detach()}
        return Loss(cross_entropy(clean, batch.y) + self.weight * shift, metrics)

    def virtual(self, model: nn.Module, batch: Batch) -> Batch:
        """The batch, moved the way that its predictions are most sensitive to."""
        region = self.region(batch)
        return moved_to(
            batch, region.apply(self.once(lambda: self._iterated(model, batch, region)))
        )

    def _iterated(self, model: nn.Module, batch: Batch, region: Region) -> Tensor:
        oracle = Oracle(model)
        direction = region.direction(torch.randn_like(batch.x))
        # Rounding to bfloat16, or another dropout mask, would drown so small a step.
        with frozen(model), autocast(batch.x.device, bf16=False):
            with rewound(batch.x.device):
                reference = oracle.logits(batch)
            for _ in range(self.iterations):
                nudged = batch.with_inputs(region.x + self.xi * direction)
                with rewound(batch.x.device):
                    direction = region.direction(
                        oracle.probe(nudged, divergence, reference).gradient
                    )
        return region.project(direction)
