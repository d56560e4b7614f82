"""Estimates what a run will cost, from a few timed steps."""

import math
import sys
import time
from dataclasses import dataclass, replace

import torch
from torch import nn

from ..attacks.pgd import PGD
from ..data.samples import Samples, sample_across_classes
from ..runtime.devices import working_device
from ..threats.norms import LInf
from ..training.augmentation import LENGTH
from ..training.loop import Trainer
from ..training.passes import WAYS
from .plan import Plan

FEW = 4
# A step that would take longer is timed on part of a batch, and scaled up.
MOST_SECONDS = 2.0


@dataclass(frozen=True)
class Estimate:
    """`gradient_seconds` is for one forward and backward pass over all attacked samples."""

    training_seconds: float
    gradient_seconds: float
    peak_bytes: float | None
    device: str


def estimate_cost(plan: Plan, trust: bool) -> Estimate:
    settings = plan.recipe.train_config
    whole = min(settings.batch_size, len(plan.train))
    size = few = min(FEW, whole)
    trainer, seconds, passes = _step(plan, few, trust)
    small = peak = _peak_bytes(trainer.device)
    if (fitting := min(whole, int(few * MOST_SECONDS / seconds))) > few:
        size, (trainer, seconds, passes) = fitting, _step(plan, fitting, trust)
        peak = _peak_bytes(trainer.device)
    if small is not None and peak is not None and size < whole:
        peak = peak + (peak - small) * (whole - size) / (size - few) if size > few else None
    trials = sum(not isinstance(names, str) for names in settings.augment) or 1
    trials += max(0, len(plan.to_try) - 1)
    epochs = settings.epochs * (1 + LENGTH * trials * (trials > 1))
    seen = (settings.passes / passes if settings.passes else epochs) * len(plan.train)
    seen *= 1 - settings.validation
    gradient = _gradient(trainer.model, sample_across_classes(plan.test, size, 0), trainer.device)
    training, attack = seconds * seen / size, gradient * len(plan.attacked())
    training = min(training, 60 * (settings.minutes or math.inf))
    return Estimate(training, attack, peak, trainer.device.type)


def _step(plan: Plan, size: int, trust: bool) -> tuple[Trainer, float, float]:
    """With a step's seconds, and its passes for each sample.

    The first step prepares kernels, so the quicker of two later ones counts.
    """
    recipe = plan.recipe
    plain = {"validation": 0.0, "guard": False, "augment": (), "minutes": None, "eps_hold": 0.0}
    plain |= {"passes": None}
    settings = replace(recipe.train_config, epochs=3, batch_size=size, accumulate=1, **plain)  # type: ignore[arg-type]
    method, threat = recipe.method(trust), recipe.threat()
    trainer = Trainer(plan.new_model(), method, threat, settings, device=recipe.device)
    history = trainer.run(sample_across_classes(plan.train, size, 0)).history
    step = min(history[1:], key=lambda epoch: epoch["seconds"])
    return trainer, step["seconds"], max(2, sum(step[way] for way in WAYS) / size)


def _gradient(model: nn.Module, samples: Samples, device: torch.device) -> float:
    """Seconds for each sample."""
    batch, seconds = samples.batch(torch.arange(len(samples))).to(working_device(device)), []
    for _ in range(2):
        began = time.perf_counter()
        PGD(2)(model, batch, LInf(0)).cpu()
        seconds.append(time.perf_counter() - began)
    # Two gradients, and a forward pass for the last step.
    return min(seconds) / (2.5 * len(samples))


def _peak_bytes(device: torch.device) -> float | None:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
