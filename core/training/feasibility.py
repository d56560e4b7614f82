"""Names a budget under which nothing can be learnt, as early as that shows, and one that can."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from ..data.samples import Samples, sample_across_classes
from ..progress import Progress
from ..task import is_classification
from ..threats.base import Threat
from ..threats.conversions import nearest_rivals
from .settings import TrainConfig
from .validation import Epoch

# The most samples whose distances are compared, and the most differences that this may take.
MOST_COMPARED, MOST_WORK = 512, 5e8
# The share of its lead over chance that a model must keep, and of its clean score under attack.
# A budget is recommended only if the model holds far more.
LEAST_KEPT, LEAST_HELD, SURELY_HELD = 0.2, 0.1, 0.5
CODE = "budget-too-large"


class TooLarge(NamedTuple):
    """Why the budget can't be learnt, and the level of one that can, if one is known."""

    message: str
    level: float | None


class BudgetMonitor:
    """Looks at the data before training, and then at the accuracy as the budget rises."""

    def __init__(
        self, train: Samples, threat: Threat, config: TrainConfig, defends: bool, progress: Progress
    ) -> None:
        self.on = defends and is_classification(train.task) and threat.level > 0
        self.threat, self.config, self.progress = threat, config, progress
        self.chance = int(train.labels.bincount().max()) / len(train) if self.on else 1.0
        self.overlap = _overlap(train, threat) if self.on else None
        self.said, self.train, self.probe = bool(self.overlap), train, Epoch()
        if self.overlap:
            progress.say(self.overlap.message)

    def after_probe(self, probe: Epoch) -> None:
        self.probe = probe
        if "eps" in probe and not self.said:
            self.progress.say(self._probed().message)
            self.said = True

    def after_epoch(self, history: Sequence[Epoch]) -> None:
        if not self.said and (found := self._stopped_learning(history)):
            self.progress.say(found.message)
            self.said = True

    def finding(self, history: Sequence[Epoch]) -> TooLarge | None:
        """After training. The probe's verdict stands only if training has failed too."""
        found = self._stopped_learning(history) or self.overlap
        if not found and "eps" in self.probe and (last := history[-1].get("validation")):
            return None if has_learnt(last, self.probe["clean"], self.train) else self._probed()
        return found

    def _probed(self) -> TooLarge:
        finding = "This budget seems too large to learn from this much data: a short trial failed."
        if (level := self.probe["eps"]) is None:
            return TooLarge(f"{finding} So did far smaller ones; check the threat's units.", None)
        return TooLarge(
            f"{finding} One at {_as_key(self.threat, level)} succeeded; try that.", level
        )

    def _stopped_learning(self, history: Sequence[Epoch]) -> TooLarge | None:
        """The model did learn under a smaller budget, and under the whole one no longer does."""
        full = self.threat.level * self.config.eps_scale * (1 - 1e-9)
        scored = [epoch for epoch in history if "accuracy" in epoch and self.on]
        latest = [epoch["accuracy"] for epoch in scored if epoch["eps"] >= full][-3:]
        room = 1 - self.chance
        learnt = [
            e["eps"] for e in scored if e["accuracy"] > self.chance + 0.25 * room and e["eps"]
        ]
        if len(latest) < 3 or max(latest) > self.chance + 0.03 * room or not learnt:
            return None
        if max(learnt) >= full:
            return None
        return TooLarge(
            f"Under the whole budget the model fits {latest[-1]:.0%} of its attacked training "
            f"samples, and a constant answer {self.chance:.0%}. It still learnt at "
            f"{_as_key(self.threat, max(learnt))}; try that.",
            max(learnt),
        )


def has_learnt(check: Epoch, before: float, train: Samples, surely: bool = False) -> bool:
    """Whether a model that had this clean score holds some answers under attack, and isn't trivial.

    A budget that is too large leaves either a model that breaks everywhere, or a constant one.
    """
    is_held = check["robust"] >= (SURELY_HELD if surely else LEAST_HELD) * check["clean"]
    return bool(is_held) and is_skilled(check["clean"], before, train)


def is_skilled(clean: float, before: float, train: Samples, share: float = LEAST_KEPT) -> bool:
    """Whether a clean score has this share of the lead over chance that it had before."""
    chance = 1 / len(train.labels.unique()) if is_classification(train.task) else 0.0
    return before <= chance or clean - chance >= share * (before - chance)


def _overlap(train: Samples, threat: Threat) -> TooLarge | None:
    """Two samples of different classes within two budgets of each other can't both be robust."""
    first = train.batch(torch.arange(1)).x
    count = min(MOST_COMPARED, math.isqrt(int(MOST_WORK / first.numel())))
    if not first.is_floating_point() or count < 32:
        return None
    some = sample_across_classes(train, count, 0)
    batch = some.batch(torch.arange(len(some)))
    if (nearest := nearest_rivals(threat, batch)) is None:
        return None
    nearest = nearest / 2
    if (share := float((nearest < 1).float().mean())) <= 0.5:
        return None
    level = threat.level * float(nearest.quantile(0.1, interpolation="lower")) / 2
    return TooLarge(
        f"At this budget, {share:.0%} of the training samples can be moved onto the same point as "
        "one of another class, and no model is robust on both. The classes stay well apart at "
        f"{_as_key(threat, level)}.",
        level,
    )


def _as_key(threat: Threat, level: float) -> str:
    eps = threat.at(level).eps
    spelt = ",".join(f"{e:.2g}" for e in eps) if isinstance(eps, tuple) else f"{eps:.2g}"
    return f"threat.eps=[{spelt}]" if isinstance(eps, tuple) else f"threat.eps={spelt}"
