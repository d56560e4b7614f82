"""Fast adversarial training with weak-to-strong consistency (Wang et al., 2025).

In all three methods adv(v) is one signed step on cross-entropy from a random start, in train mode.
"""

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn

from ..attacks.oracle import Oracle
from ..batch import Batch, constant
from ..errors import ToughenError
from ..frequency.mixes import MixName
from ..frequency.views import STFAug, TFAug, View
from ..models.calling import logits
from ..models.modes import frozen, mixes_samples
from ..threats.base import Threat
from .adversarial import one_step
from .base import Loss, Method, classification, fitting, require_weight
from .consistency import Distance, distance, require_angle


class _OnViews(Method):
    """`views` holds the "weak" one, the "strong" one or both. Any `View` may replace either."""

    small_steps = True
    any_task = True
    single_step = True

    def __init__(self, threat: Threat | None, views: Mapping[str, View], step_size: float) -> None:
        super().__init__(threat)
        self.views, self.attack = dict(views), one_step(step_size)

    def check(self, model: nn.Module, batch: Batch) -> None:
        self._viewed(batch)

    def _viewed(self, batch: Batch) -> list[Batch]:
        return [self.viewed(batch, view) for view in self.views.values()]


class _Consistent(_OnViews):
    """λ·(D(adv(w), w) + μ·D(adv(s), w)) + (1 − λ)·CE over w and adv(w), with or without s."""

    def __init__(
        self,
        threat: Threat | None,
        views: Mapping[str, View],
        step_size: float,
        weights: Sequence[float],
        consistency: Distance,
        anchor: str = "weak",
        attack_jsd: float = 0.0,
    ) -> None:
        super().__init__(threat, views, step_size)
        if not 0 <= weights[0] <= 1:
            raise ToughenError(f"weight is a share of the loss, from 0 to 1, not {weights[0]}.")
        self.weight, self.view_weights = weights[0], (1.0, *weights[1:])
        self.consistency, self.anchor = consistency, anchor
        self.attack_jsd = require_weight("attack_jsd", attack_jsd)

    def check(self, model: nn.Module, batch: Batch) -> None:
        super().check(model, batch)
        require_angle(self.consistency, model, batch)

    def loss(self, model: nn.Module, batch: Batch) -> Loss:
        views = self._viewed(batch)
        attacked = self._attacked(model, views)
        # Eq. 17 sends the weak view and its attack through as one batch.
        groups = [Batch.join([views[0], attacked[0]]), *attacked[1:]]
        if self.anchor == "clean":
            groups.append(batch)
        scores = torch.cat([logits(model, group) for group in _passes(model, groups)])
        weak, *others = scores.split(len(batch))
        anchor = others.pop() if self.anchor == "clean" else weak
        between = distance(self.consistency, batch.task)
        drifts = torch.stack([between(anchor, other).mean() for other in others])
        drift = drifts @ constant(self.view_weights, drifts)
        (first, _), (second, metrics) = fitting(weak, batch), fitting(others[0], batch)
        fit, metrics = (first + second) / 2, metrics | {"consistency": drift.detach()}
        return Loss(self.weight * drift + (1 - self.weight) * fit, metrics)

    def _attacked(self, model: nn.Module, views: list[Batch]) -> list[Batch]:
        n, attack, goal = len(views[0]), self.attack, views[0].y
        if self.attack_jsd:
            with frozen(model):
                weak = Oracle(model).logits(views[0])
            attack, goal = copy.copy(attack), torch.arange(n, device=goal.device)
            attack.objective = partial(self._with_jsd, views[0], weak)
        attacked = [
            self.perturb(model, group, attack, goal=torch.cat([goal] * (len(group) // n)))
            for group in _passes(model, views)
        ]
        return [group[first : first + n] for group in attacked for first in range(0, len(group), n)]

    def _with_jsd(self, view: Batch, weak: Tensor, scores: Tensor, rows: Tensor) -> Tensor:
        """`weak` are the outputs on the weak `view`, and `rows` say whose each score is."""
        fit = view.task.loss(scores, view.y[rows])
        return fit + self.attack_jsd * view.task.jsd(scores, weak[rows])


def _passes(model: nn.Module, groups: list[Batch]) -> list[Batch]:
    """The groups as one batch, unless they would then share batch statistics."""
    return groups if mixes_samples(model) or len(groups) == 1 else [Batch.join(groups)]


class VFATW(_Consistent):
    """λ·JSD(adv(w), w) + (1 − λ)·CE over w and adv(w), where w = TF-AUG(x).

    Args:
        weight: λ.
        shift: N, in frames of a 16-frame clip. It scales with a sample's length.
        kernel: k, the size of the blur, whose width is `sigma`. With None, that follows k.
        random_shift: Whether each sample draws its own shift (the paper's VFAT-WR).
        consistency: The distance in place of JSD.
        attack: If false, the loss is CE(w): TF-AUG alone.
        step_size: As a share of ε.
    """

    def __init__(
        self,
        threat: Threat | None = None,
        *,
        weight: float = 0.8,
        shift: float = 6,
        kernel: int = 3,
        sigma: float | None = 0.5,
        random_shift: bool = False,
        consistency: Distance = "jsd",
        attack: bool = True,
        step_size: float = 1.25,
    ) -> None:
        views = {"weak": TFAug(shift, kernel, sigma, random_shift)}
        super().__init__(threat, views, step_size, [weight], consistency)
        self.defends = attack

    def loss(self, model: nn.Module, batch: Batch) -> Loss:
        if self.defends:
            return super().loss(model, batch)
        return classification(model, self._viewed(batch)[0])


class VFATS(_OnViews):
    """CE(adv(s)), where s = STF-AUG(x).

    Args:
        with_view: Whether s joins adv(s) in the cross-entropy. The paper leaves that open.
        strong_shift: N₂, as for `VFATW`; likewise `strong_kernel` and `strong_sigma`.
        mix: How s is mixed with another sample, or None for not at all.
        gamma: The share that a sample keeps in the mix; by default drawn for each.
        mixed: Whether to mix the "high" band or the "whole" sample.
    """

    def __init__(
        self,
        threat: Threat | None = None,
        *,
        with_view: bool = True,
        strong_shift: float = 8,
        strong_kernel: int = 5,
        strong_sigma: float | None = 1.0,
        mix: MixName | None = "3d-cutmixup",
        gamma: float | None = None,
        mixed: Literal["high", "whole"] = "high",
        step_size: float = 1.25,
    ) -> None:
        strong = STFAug(strong_shift, strong_kernel, strong_sigma, False, mix, gamma, mixed)
        super().__init__(threat, {"strong": strong}, step_size)
        self.with_view = with_view

    def loss(self, model: nn.Module, batch: Batch) -> Loss:
        (view,) = self._viewed(batch)
        attacked = self.perturb(model, view, self.attack)
        return classification(model, Batch.join([view, attacked]) if self.with_view else attacked)


class VFATWS(_Consistent):
    """λ·(JSD(adv(w), w) + μ·JSD(adv(s), w)) + (1 − λ)·CE over w and adv(w): eqs. 17 to 20.

    It takes the arguments of `VFATW` for the weak view w, and of `VFATS` for the strong view s.

    Args:
        strong_weight: μ.
        anchor: What the attacked views must agree with. "clean" is the paper's VFAT-WSC.
        attack_jsd: The weight of JSD(·, w) in the attack's objective. 1 is the paper's VFAT-WSS.
    """

    def __init__(
        self,
        threat: Threat | None = None,
        *,
        weight: float = 0.8,
        strong_weight: float = 0.8,
        shift: float = 6,
        kernel: int = 3,
        sigma: float | None = 0.5,
        random_shift: bool = False,
        strong_shift: float = 8,
        strong_kernel: int = 5,
        strong_sigma: float | None = 1.0,
        mix: MixName | None = "3d-cutmixup",
        gamma: float | None = None,
        mixed: Literal["high", "whole"] = "high",
        consistency: Distance = "jsd",
        anchor: Literal["weak", "clean"] = "weak",
        attack_jsd: float = 0.0,
        step_size: float = 1.25,
    ) -> None:
        strong = STFAug(strong_shift, strong_kernel, strong_sigma, random_shift, mix, gamma, mixed)
        views = {"weak": TFAug(shift, kernel, sigma, random_shift), "strong": strong}
        weights = [weight, require_weight("strong_weight", strong_weight)]
        super().__init__(threat, views, step_size, weights, consistency, anchor, attack_jsd)
