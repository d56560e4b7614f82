"""Short runs on copies of the model, which choose the network, augmentations and learning rate."""

import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor, nn

from ..batch import Batch
from ..data.samples import InMemory, Samples, sample_across_classes, split
from ..progress import Progress
from ..runtime.distributed import on_first
from ..task import is_classification
from ..threats.base import Threat
from .augmentation import Names, losses, scores, trial_setup, winner
from .feasibility import has_learnt, is_skilled
from .passes import WAYS
from .settings import TrainConfig
from .validation import Epoch, clean_score, validate

# The first rate to try, as a share of a typical weight; the factor to the next; and the most tries.
FIRST_RATE, RATE_FACTOR, MOST_RATES = 0.03, 3.0, 5
# A loss counts as the lowest within this share of it. A transformer starts so much lower.
NEAR, TRANSFORMER = 0.05, 0.1
# One try's share of the run's steps, the fewest and the most, and the samples that it is scored on.
PROBE_LENGTH, PROBE_STEPS, PROBE_SCORED = 0.03, (8, 60), 96
MOST_HALVINGS = 4
# A short trial underrates an augmentation, which slows learning at first. So other augmentations
# must lead the first by this much of the true class's probability.
LEAST_LEAD = 0.05
SCORED_AT_ONCE = 128

Train = Callable[[TrainConfig, Samples, nn.Module | None], tuple[nn.Module, Sequence[Epoch]]]
"""Trains a copy of this model, or else of the trainer's own, and gives it with its history."""


@dataclass
class Trials:
    """`record` gets what they chose, and their cost, for the first epoch to bear."""

    train: Train
    place: Callable[[Batch], Batch]
    threat: Threat
    seed: int
    progress: Progress
    record: Epoch = field(default_factory=dict)
    # The chosen network's scores, which needn't be found again under the same settings.
    _known: tuple[TrainConfig, Tensor] | None = None

    def networks(
        self,
        data: Samples,
        settings: TrainConfig,
        augment: Names,
        among: Mapping[str, Callable[[], nn.Module]],
    ) -> None:
        train, held_out, short = trial_setup(data, settings, self.seed)
        if not len(held_out):
            return
        short = replace(short, augment=augment)
        self.progress.start("Trying networks", len(among))
        found = {k: self._scores(short, train, held_out, build()) for k, build in among.items()}
        chosen = list(found)[on_first(lambda: winner(list(found.values()), 1))]
        self.progress.say(f"Trials chose the network with {chosen}.")
        self._known = short, found[chosen]
        self.record["networks"] = _outcome(chosen, found)

    def augmentations(self, data: Samples, settings: TrainConfig, among: list[Names]) -> None:
        if len(among) == 1:
            return
        train, held_out, short = trial_setup(data, settings, self.seed)
        if not len(held_out):
            return
        self.progress.start("Trying augmentations", len(among))
        found = [self._scores(replace(short, augment=names), train, held_out) for names in among]
        least = LEAST_LEAD if is_classification(data.task) else 0.0
        chosen = on_first(lambda: winner(found, 2, least))
        self.progress.say(f"Trials chose the augmentations: {', '.join(among[chosen]) or 'none'}.")
        titles = ("+".join(names) or "none" for names in among)
        self.record["trials"] = _outcome(chosen, dict(zip(titles, found, strict=True)))

    def _scores(
        self, short: TrainConfig, train: Samples, held_out: Samples, start: nn.Module | None = None
    ) -> Tensor:
        if self._known and self._known[0] == short and len(self._known[1]) == len(held_out):
            found = self._known[1]
        else:
            model, batches = self._trained(short, train, start), held_out.batches(SCORED_AT_ONCE)
            found = torch.cat([scores(model, self.place(b), self.threat) for b in batches])
        self.progress.advance(1)
        return found

    def probe(self, data: Samples, settings: TrainConfig, model: nn.Module, defends: bool) -> None:
        """Finds the learning rate and, if the budget seems too large to learn, one that isn't."""
        rest, held_out = split(data, min(0.2, PROBE_SCORED / len(data)), self.seed)
        some = sample_across_classes(held_out or rest, PROBE_SCORED, self.seed)
        batch, size = self.place(some.batch(torch.arange(len(some)))), settings.batch_size
        whole = settings.epochs * len(data) / size
        count = size * round(min(max(PROBE_LENGTH * whole, PROBE_STEPS[0]), PROBE_STEPS[1]))
        train = sample_across_classes(rest, count, self.seed)
        share = PROBE_LENGTH / 2
        short = settings.shortened(
            share * len(data) / len(train), share, math.ceil(count / len(train))
        )
        short = replace(short, eps_warmup=0.0, eps_hold=0.0, head_first=0.0, average=0.0)
        self.progress.start("Probing the learning rate", None)
        first = _first_rate(model, settings)
        before = self._clean(model, batch)
        trained, found = self._rate(first, before, short, train, batch)
        self.record["probe"] = found = found | {"clean": before}
        self.progress.say(f"A probe chose the learning rate {found['lr']:g}.")
        if defends and self.threat.level:
            careful = replace(short, lr=min(found["lr"], RATE_FACTOR * first))
            found |= self._budget(before, trained, careful, train, batch)

    def _rate(
        self, first: float, before: float, short: TrainConfig, train: Samples, batch: Batch
    ) -> tuple[nn.Module, Epoch]:
        """The highest rate whose held-out loss is near the lowest. A long run profits from it.

        A constant model has a low loss under a large budget, so a rate that makes one loses.
        """
        found, rate, kept = dict[float, float](), _rounded(first), dict[float, nn.Module]()
        while rate not in found and len(found) < MOST_RATES:
            kept[rate] = self._trained(replace(short, lr=rate), train)
            loss = losses(kept[rate], batch, self.threat).mean().nan_to_num(1e9, 1e9)
            is_alive = is_skilled(self._clean(kept[rate], batch), before, train)
            found[rate] = on_first(loss.item) if is_alive else 1e9 * (1 + rate / first)
            least = min(found.values())
            best = max(tried for tried in found if found[tried] <= least + NEAR * abs(least))
            kept = {tried: model for tried, model in kept.items() if tried <= best}
            if best in (min(found), max(found)):
                rate = _rounded(best * (RATE_FACTOR if best == max(found) else 1 / RATE_FACTOR))
        return kept[best], {"lr": best, "losses": sorted(found.items())}

    def _budget(
        self, before: float, trained: nn.Module, short: TrainConfig, train: Samples, batch: Batch
    ) -> Epoch:
        """The budget is halved until a short run learns something. `eps` is then that budget."""
        for share in (0.5**halvings for halvings in range(MOST_HALVINGS + 1)):
            if not (threat := self.threat.scaled(share)).level:
                break
            if share < 1:
                trained = self._trained(replace(short, eps_scale=share * short.eps_scale), train)
            check = on_first(partial(validate, trained, [batch], threat, short.batch_size))
            if has_learnt(check, before, train, surely=share < 1):
                return {"eps": threat.level} if share < 1 else {}
        return {"eps": None}

    def _clean(self, model: nn.Module, batch: Batch) -> float:
        return on_first(lambda: clean_score(model, InMemory(batch), len(batch)))

    def _trained(
        self, settings: TrainConfig, data: Samples, start: nn.Module | None = None
    ) -> nn.Module:
        began = time.perf_counter()
        model, history = self.train(settings, data, start)
        cost = Counter({way: sum(epoch[way] for epoch in history) for way in WAYS})
        for key, spent in {**cost, "seconds": time.perf_counter() - began}.items():
            self.record[key] = self.record.get(key, 0) + spent
        return model


def _outcome(chosen: int | str, found: Mapping[str, Tensor]) -> Epoch:
    means = {title: float(each.mean()) for title, each in found.items()}
    return {"chosen": chosen, "n": len(next(iter(found.values()))), "scores": means}


def _first_rate(model: nn.Module, settings: TrainConfig) -> float:
    """An adaptive step is relative to the median root mean square of the weight matrices."""
    sizes = [w.detach().float().square().mean().sqrt() for w in model.parameters() if w.ndim > 1]
    is_relative = sizes and settings.optimizer != "sgd"
    typical = float(torch.stack(sizes).median()) if is_relative else 0
    has_attention = any("Attention" in type(module).__name__ for module in model.modules())
    return FIRST_RATE * (typical or 0.3) * (TRANSFORMER if has_attention else 1)


def _rounded(rate: float) -> float:
    return float(f"{rate:.2g}")
