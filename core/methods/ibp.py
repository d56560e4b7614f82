"""Certified training: methods that minimise a bound on the loss, so that proofs succeed."""

import math

import torch
from torch import Tensor, nn

from ..attacks.base import require_positive
from ..batch import Batch
from ..errors import ToughenError
from ..models.calling import logits
from ..models.modes import evaluating, mixes_samples
from ..task import is_classification
from ..threats.base import Threat
from ..verification.domain import provable
from ..verification.specification import limits_of
from ..verification.training import IntervalBounds, batch_statistics
from .adversarial import on_cross_entropy
from .base import Loss, Method, Stage, classification, fitting, require_share

LAYERS = nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d


class _Certified(Method):
    """share·CE(the worst logits that intervals allow) + (1 − share)·CE(on the `_seen` inputs)."""

    small_steps = True
    any_task = True
    preferred = {"eps_warmup": 0.5}  # noqa: RUF012

    def __init__(self, threat: Threat | None, share: float, initialise: bool | None) -> None:
        super().__init__(threat)
        self.share, self.initialise, self._bounds = share, initialise, IntervalBounds()

    def _seen(self, model: nn.Module, batch: Batch) -> Batch:
        return batch

    def check(self, model: nn.Module, batch: Batch) -> None:
        provable(self.region(batch), batch, "certified training")
        if not is_classification(batch.task):
            limits_of(batch.task, batch.y)
        self._bounds.export(model, batch)

    def begin_epoch(self, model: nn.Module, stage: Stage) -> None:
        if stage.epoch > 1 or self.initialise is False:
            return
        if self.initialise or not _beats_chance(model, stage):
            _initialise(model)

    def loss(self, model: nn.Module, batch: Batch) -> Loss:
        provable(self.region(batch), batch, "certified training")
        assert self.threat is not None
        plain, statistics = Loss(batch.x.new_zeros(()), {}), dict[str, Tensor]()
        if self.share < 1 or mixes_samples(model):
            seen = self._seen(model, batch)
            with batch_statistics(model) as statistics:
                plain = classification(model, seen)
        if is_classification(batch.task):
            margins = self._bounds.lowest_margins(model, batch, self.threat, statistics)
            bound = nn.functional.softplus((-margins).logsumexp(1)).mean()
            metrics = plain.metrics | {"verified": (margins > 0).all(1).float().mean()}
        else:
            worst = self._bounds.worst_outputs(model, batch, self.threat, statistics)
            bound, metrics = fitting(worst, batch)
        return Loss(self.share * bound + (1 - self.share) * plain.loss, metrics)

    @torch.no_grad()
    def proved(self, model: nn.Module, batch: Batch, threat: Threat) -> Tensor:
        if not is_classification(batch.task):
            return self._bounds.worst_outputs(model, batch, threat, {})
        return (self._bounds.lowest_margins(model, batch, threat, {}) > 0).all(1)


class IBP(_Certified):
    """(1 − κ)·CE(the worst logits that intervals allow) + κ·CE(x) (Gowal et al., 2018).

    The budget rises over the first half of training, unless `eps_warmup` is set.

    Args:
        kappa: κ. A larger one trades proved accuracy for clean accuracy.
        initialise: Whether to draw the weights anew, so that intervals don't widen from layer to
            layer (Shi et al., 2021). By default they are, unless the model beats chance already.
    """

    def __init__(
        self, threat: Threat | None = None, *, kappa: float = 0.0, initialise: bool | None = None
    ) -> None:
        super().__init__(threat, 1 - require_share("kappa", kappa), initialise)


class MTLIBP(_Certified):
    """α·CE(the worst logits that intervals allow) + (1 − α)·CE(x + δ) (De Palma et al., 2024).

    Args:
        alpha: α. A smaller one gives more clean accuracy, and leaves more to the later stages of
            the suite `verify`.
        steps: Those of the PGD that finds δ.
        step_size: As a share of ε; by default 2.5 / steps.
        reach: The attack's budget, as a share of the threat's.
        initialise: As for `IBP`.
    """

    def __init__(
        self,
        threat: Threat | None = None,
        *,
        alpha: float = 0.3,
        steps: int = 1,
        step_size: float | None = None,
        reach: float = 1.0,
        initialise: bool | None = None,
    ) -> None:
        if not 0 < alpha <= 1:
            raise ToughenError(f"alpha must be above 0 and at most 1, not {alpha}.")
        require_positive(reach=reach)
        super().__init__(threat, alpha, initialise)
        self.attack, self.reach = on_cross_entropy(steps, step_size), reach

    def _seen(self, model: nn.Module, batch: Batch) -> Batch:
        with self.scaled(self.reach):
            return self.perturb(model, batch, self.attack)


@torch.no_grad()
def _initialise(model: nn.Module) -> None:
    """N(0, 2π/n²) for n inputs, under which a layer and its ReLU keep an interval's width."""
    layers = [layer for layer in model.modules() if isinstance(layer, LAYERS)]
    for layer in layers[:-1]:
        if isinstance(layer.weight, nn.Parameter) and layer.weight.requires_grad:
            layer.weight.normal_(0, math.sqrt(2 * math.pi) / layer.weight[0].numel())


@torch.no_grad()
def _beats_chance(model: nn.Module, stage: Stage) -> bool:
    """Whether it is right more often than a constant answer, by three standard errors.

    Under another task, its outputs must suit their own samples clearly better than other ones.
    """
    with evaluating(model):
        found = [(logits(model, batch), batch) for batch in stage.held_out()]
    outputs, some = torch.cat([pair[0] for pair in found]), found[0][1]
    labels = torch.cat([batch.y for _, batch in found])
    if not is_classification(task := some.task):
        return task.merit(outputs, labels) > task.merit(outputs.flip(0).roll(1, 0), labels) + 0.1
    answers = outputs.argmax(1)
    chance, n = int(labels.bincount().max()) / len(labels), len(labels)
    return int((answers == labels).sum()) > n * chance + 3 * math.sqrt(n * chance * (1 - chance))
