"""The settings of the training loop. They are the `train` keys of a recipe."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from ..runtime.precision import Precision

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
# A name, or a mapping of the `name` and its arguments.
Part = str | dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """How to train.

    Attributes:
        optimizer: "muon" is Muon for the convolutions' filters, and AdamW for the other weights.
        lr: The peak learning rate. By default 0.003, or 0.1 for SGD. With "auto", short trials
            choose it.
        momentum: For SGD and Muon.
        schedule: "cyclic" rises linearly from 0 to the peak halfway, and falls back to 0. "step"
            divides the learning rate by ten at each of the `milestones`.
        lr_warmup: The share of training over which the learning rate warms up, unless cyclic.
        eps_warmup: The share of training over which the budget rises linearly from 0.
        eps_hold: The share of training before that, in which the budget stays 0.
        eps_scale: Trains against this multiple of ε. More trades clean accuracy for robustness.
        head_first: The share of training at the start in which only the last layer learns.
        minutes: The most time for training. Its schedules then run by the clock if need be.
        augment: The names of augmentations; or several lists of them, among which trials choose.
        accumulate: Gradient accumulation steps.
        clip: Gradient clipping: the largest norm.
        average: The decay of an EMA of the weights, which is what gets evaluated.
        balance: Whether each epoch draws every class equally often.
        validation: The share of the training data that is held out to choose the checkpoint.
        keep: "best" keeps earlier weights if they did clearly better on the validation split.
        guard: Whether to roll back after catastrophic overfitting, and go on with PGD-AT.
            "always" watches some training samples where there is no validation split.
        awp: AWP's γ, to add it to the method; it begins after a share `awp_start` of the epochs.
        elle: ELLE's λ, to add it to the method; `elle_adaptive` applies it only when needed.
        tuning: How the layout and the precision are chosen. Timing them can change the weights.
        compile: Whether to use `torch.compile`.
        checkpointing: Whether to save memory by running each block again in the backward pass.
        graph: Whether to replay each step as a CUDA graph.
        anchor: The weight of a loss that holds a trained model to its own first clean answers.
        max_clean_drop: The points of clean accuracy that it may lose on the validation split.
        lora: The rank of LoRA, to train that in place of the weight matrices. It is merged back.
        passes: In place of `epochs`, the forward and backward passes to spend on each sample.
        view: The method trains on this view of each batch, such as "tf-aug".
        consistency: A term to add to the method's loss: "jsd", "kl", "cosine" or "spectral".
    """

    epochs: Count = 10
    batch_size: Count = 64
    optimizer: Literal["adamw", "muon", "sgd"] = "adamw"
    lr: Annotated[float, Field(gt=0, le=1000)] | Literal["auto"] | None = None
    momentum: Fraction = 0.9
    weight_decay: Annotated[float, Field(ge=0)] = 5e-4
    schedule: Literal["cosine", "cyclic", "step", "constant"] = "cosine"
    milestones: tuple[Share, ...] = (0.5, 0.75)
    lr_warmup: Fraction = 0.05
    eps_warmup: Share = 0.0
    accumulate: Count = 1
    clip: Positive | None = None
    average: Fraction | None = None
    balance: bool = False
    validation: Fraction = 0.1
    keep: Literal["best", "last"] = "best"
    guard: bool | Literal["always"] = True
    awp: Positive | None = None
    awp_start: Fraction = 0.0
    elle: Positive | None = None
    elle_adaptive: bool = False
    precision: Precision = "auto"
    tuning: Literal["rule", "timed", "off"] = "rule"
    compile: bool = False
    checkpointing: bool = False
    graph: bool = False
    eps_hold: Fraction = 0.0
    eps_scale: Annotated[float, Field(gt=0, le=10)] = 1.0
    head_first: Fraction = 0.0
    minutes: Positive | None = None
    augment: tuple[str, ...] | tuple[tuple[str, ...], ...] = ()
    anchor: Annotated[float, Field(ge=0)] = 0.0
    max_clean_drop: Annotated[float, Field(ge=0, le=100)] | None = None
    lora: Count | None = None
    passes: Annotated[float, Field(gt=0, le=1e7)] | None = None
    view: Part | None = None
    consistency: Part | None = None

    def shortened(self, length: float, time: float, epochs: int) -> Self:
        """For a trial, with so many `epochs`, and these shares of the passes and of the minutes."""
        passes, minutes = self.passes and length * self.passes, self.minutes and time * self.minutes
        return replace(self, epochs=epochs, passes=passes, minutes=minutes)

    def ignored(self, given: Iterable[str]) -> list[str]:
        """A sentence for each of the given keys that the other settings leave without effect."""
        needs = {
            "epochs": (not self.passes, "passes=null"),
            "momentum": (self.optimizer != "adamw", "optimizer=sgd or muon"),
            "milestones": (self.schedule == "step", "schedule=step"),
            "lr_warmup": (self.schedule != "cyclic", "a schedule other than cyclic"),
            "awp_start": (self.awp, "awp"),
            "elle_adaptive": (self.elle, "elle"),
        }
        idle = (key for key in given if key in needs and not needs[key][0])
        return [f"{key} has no effect without {needs[key][1]}." for key in idle]

    @property
    def most_epochs(self) -> int:
        """Under `passes`, no method takes less than a forward and a backward pass an epoch."""
        return math.ceil(self.passes / 2) if self.passes else self.epochs

    @property
    def peak(self) -> float:
        usual = 0.1 if self.optimizer == "sgd" else 3e-3
        return usual if self.lr is None or self.lr == "auto" else self.lr

    def learning_rate(self, progress: float, peak: float | None = None) -> float:
        """The learning rate when a share `progress` of training is done."""
        peak = self.peak if peak is None else peak
        if self.schedule == "cyclic":
            return peak * (1 - abs(2 * progress - 1))
        if progress < self.lr_warmup:
            return peak * progress / self.lr_warmup
        if self.schedule == "cosine":
            fallen = (progress - self.lr_warmup) / (1 - self.lr_warmup)
            return peak * (1 + math.cos(math.pi * fallen)) / 2
        passed = sum(progress >= milestone for milestone in self.milestones)
        return peak * 0.1**passed if self.schedule == "step" else peak

    def budget(self, progress: float) -> float:
        """The share of ε to train against. A ramp that starts late still ends with training."""
        if progress < self.eps_hold:
            return 0.0
        ramp = min(self.eps_warmup, 1 - self.eps_hold)
        return self.eps_scale * (min(1.0, (progress - self.eps_hold) / ramp) if ramp else 1.0)
