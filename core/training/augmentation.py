"""The augmentations of `train.augment`, and the short trials that choose among them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..attacks.oracle import Oracle
from ..attacks.pgd import PGD
from ..attacks.problem import Problem
from ..batch import Batch
from ..data.samples import Samples, sample_across_classes, split
from ..errors import ToughenError, did_you_mean, listing
from ..models.embedding import embedded
from ..models.modes import evaluating, frozen
from ..runtime.rng import Noise
from ..task import is_classification
from ..threats.base import Threat
from ..threats.bounds import limits
from .settings import TrainConfig

Augmentations = Mapping[str, Callable[[Batch], Batch]]
Names = tuple[str, ...]

# A trial's share of the run's steps, and of the samples that it holds out; and the most of those.
LENGTH, HELD_OUT, MOST_HELD_OUT = 0.2, 0.3, 512
# Under `train.minutes` or `train.passes`, the share that one trial may take.
SHARE_OF_THE_BUDGET = 0.07


def choices(settings: TrainConfig, known: Augmentations) -> list[Names]:
    given: Any = settings.augment
    found = list(given) if given and not isinstance(given[0], str) else [given]
    for name in (name for names in found for name in names if name not in known):
        offer = f"this data has {listing(known)}" if known else "this data has none"
        raise ToughenError(f"train.augment names {name}, but {offer}.{did_you_mean(name, known)}")
    return found


def augmenter(names: Names, known: Augmentations, threat: Threat) -> Callable[[Batch], Batch]:
    """Makes the changes in turn, and then keeps the inputs within the bounds."""

    def augmented(batch: Batch) -> Batch:
        bounds = limits(threat.bounds, batch) if names else None
        for name in names:
            batch = known[name](batch)
        return batch if bounds is None else batch.with_inputs(batch.x.clamp(*bounds))

    return augmented


def trial_setup(
    data: Samples, settings: TrainConfig, seed: int
) -> tuple[Samples, Samples, TrainConfig]:
    """What a trial trains on, what it is scored on, and its settings."""
    train, held_out = split(data, HELD_OUT, seed)
    more, share = len(data) / max(1, len(train)), SHARE_OF_THE_BUDGET
    short = settings.shortened(share * more, share, max(1, round(LENGTH * settings.epochs * more)))
    return train, sample_across_classes(held_out, MOST_HELD_OUT, seed), short


def losses(model: nn.Module, batch: Batch, threat: Threat) -> Tensor:
    """Each sample's loss when clean and under a short attack, shaped (2, N)."""
    oracle, task = Oracle(model, 256), batch.task
    attack = PGD(5) if is_classification(task) else PGD(5, objective=task.loss)
    with evaluating(model), frozen(model):
        batch = embedded(model, batch)
        problem = Problem.of(oracle, batch, threat.bind(batch), Noise.keyed(0, batch))
        attacked = problem.perturbed(attack.ascend(problem)[1])
        return torch.stack([task.loss(oracle.logits(b), batch.y) for b in (batch, attacked)])


def scores(model: nn.Module, batch: Batch, threat: Threat) -> Tensor:
    """For each sample, clean and attacked: the true class's probability, or the loss negated.

    Unlike a count of right answers, that tells two models apart on a handful of samples.
    """
    found = -losses(model, batch, threat)
    return (found.exp() if is_classification(batch.task) else found).mean(0)


def winner(found: Sequence[Tensor], errors: float, least: float = 0.0) -> int:
    """The first choice stands, unless another leads by so many standard `errors`, and `least`."""
    leads = torch.stack(list(found)).cpu().double() - found[0].cpu()
    if leads.shape[1] < 2:
        return 0
    needed = (errors * leads.std(1) / leads.shape[1] ** 0.5).clamp_min(least)
    return int(leads.mean(1).where(leads.mean(1) > needed, 0).argmax())
