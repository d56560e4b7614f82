"""The optimiser with its learning rate: from the settings, or the caller's own."""

import inspect
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import LBFGS, Optimizer
from torch.optim.lr_scheduler import CyclicLR, OneCycleLR, ReduceLROnPlateau

from ..errors import ToughenError
from ..runtime.patching import changed
from .optimizers import learning_weights, optimizer_for
from .settings import TrainConfig
from .validation import Epoch, merit

OPTIMIZER_KEYS = ("lr", "weight_decay", "momentum")
SCHEDULE_KEYS = ("schedule", "lr_warmup", "milestones")


@dataclass
class ScheduledOptimizer:
    """Sets the learning rate before each step, or lets a scheduler do so.

    Attributes:
        peaks: Each group's own peak, where the settings' schedule scales the caller's optimiser.
        scheduled: Whether that schedule applies at all.
    """

    optimizer: Optimizer
    settings: TrainConfig
    scheduled: bool = True
    peaks: list[float] | None = None
    scheduler: Any = None
    every_step: bool = False
    rate: float = 0.0
    _moved: bool = False

    def before_step(self, done: float) -> None:
        groups = self.optimizer.param_groups
        for at, group in enumerate(groups) if self.scheduled else ():
            group["lr"] = self.settings.learning_rate(done, self.peaks[at] if self.peaks else None)
        self.rate = max(float(group["lr"]) for group in groups)
        self._moved |= self.rate > 0

    def after_step(self) -> None:
        if self.every_step:
            try:
                self.scheduler.step()
            except ValueError as error:
                raise ToughenError(
                    f"The scheduler can't take another step ({error}); give it a total of the "
                    "epochs times the steps in each."
                ) from error

    def after_epoch(self, epoch: Epoch, validated: bool, defends: bool) -> None:
        """A plateau is sought in the validation score or, without validation, in the loss."""
        if self.scheduler is None or self.every_step:
            return
        if not self._moved and epoch["epoch"] == 1:
            warnings.warn(
                "The scheduler held the learning rate at 0 for a whole epoch. If it counts steps, "
                'pass scheduler_every="step".',
                stacklevel=1,
            )
        if not isinstance(self.scheduler, ReduceLROnPlateau):
            self.scheduler.step()
        elif "validation" in epoch:
            score = merit(epoch["validation"], defends)
            self.scheduler.step(score if self.scheduler.mode == "max" else 1 - score)
        elif not validated and "loss" in epoch:
            self.scheduler.step(-epoch["loss"] if self.scheduler.mode == "max" else epoch["loss"])

    def align(self) -> None:
        """A fused optimiser needs a weight and its moments in one layout, place and type."""
        for group in self.optimizer.param_groups:
            counts_on_device = group.get("fused") or group.get("capturable")
            for weight in group["params"]:
                moments = self.optimizer.state.get(weight, {})
                for key, value in moments.items():
                    if isinstance(value, Tensor) and (key != "step" or counts_on_device):
                        moments[key] = _aligned(value, weight)


@dataclass
class OptimizerSetup:
    """What the caller of `fit` brought. By default that is nothing, and the settings decide.

    Attributes:
        optimizer: An optimiser, or a function of weights that gives one, or it and a scheduler.
        scheduler: A scheduler, or a function of the optimiser that gives one.
        every: "epoch" or "step"; by default as the scheduler's class is usually stepped.
        given: The `train` keys that the caller set.
    """

    optimizer: Any = None
    scheduler: Any = None
    every: str | None = None
    given: Mapping[str, Any] = field(default_factory=dict)

    @contextmanager
    def leaving_out(self, model: nn.Module) -> Iterator[None]:
        """Weights that the caller's optimiser doesn't hold are frozen for the block."""
        if not isinstance(self.optimizer, Optimizer):
            yield
            return
        held = set(_weights_of(self.optimizer))
        if not any(weight in held for weight in learning_weights(model)):
            raise ToughenError(
                "The optimizer holds none of this model's trainable weights; make it from "
                "model.parameters()."
            )
        with changed([(w, "requires_grad", False) for w in model.parameters() if w not in held]):
            yield

    @contextmanager
    def scheduled(
        self, learner: nn.Module, settings: TrainConfig, bf16: bool
    ) -> Iterator[ScheduledOptimizer]:
        optimizer, scheduler, taken = self._made(learner, settings, bf16)
        with ExitStack() as stack:
            # What a method adds to the model learns with the caller's last group.
            held, last = set(_weights_of(optimizer)), optimizer.param_groups[-1]
            if optimizer is self.optimizer:
                last["params"] += [w for w in learning_weights(learner) if w not in held]
            else:
                left = [w for w in learner.parameters() if w not in held]
                stack.enter_context(changed([(w, "requires_grad", False) for w in left]))
            schedule = ScheduledOptimizer(optimizer, settings)
            if scheduler is not None:
                schedule.scheduled, schedule.scheduler = (
                    False,
                    self._scheduler(scheduler, optimizer),
                )
                by_step = isinstance(schedule.scheduler, OneCycleLR | CyclicLR)
                schedule.every_step = by_step if self.every is None else self.every == "step"
            elif self.optimizer is not None:
                schedule.scheduled = any(key in self.given for key in SCHEDULE_KEYS)
                schedule.peaks = [float(group["lr"]) for group in optimizer.param_groups]
                stack.callback(_set_rates, optimizer, schedule.peaks)
            if schedule.every_step and isinstance(schedule.scheduler, ReduceLROnPlateau):
                raise ToughenError("ReduceLROnPlateau goes by epochs; leave out scheduler_every.")
            self._name_idle(taken, scheduler is not None)
            yield schedule

    def _made(
        self, learner: nn.Module, settings: TrainConfig, bf16: bool
    ) -> tuple[Optimizer, Any, list[str]]:
        """The optimiser, the scheduler or its factory, and the keys that the former took."""
        made, scheduler, taken = self.optimizer, self.scheduler, list[str]()
        if made is None:
            made, taken = optimizer_for(learner, settings, bf16), list(OPTIMIZER_KEYS)
            _set_rates(made, [settings.peak])
        elif not isinstance(made, Optimizer):
            known = inspect.signature(made).parameters
            taken = [key for key in OPTIMIZER_KEYS if key in self.given and key in known]
            keys = {key: getattr(settings, key) for key in taken}
            made = _built(made, "optimizer", "the weights", learning_weights(learner), **keys)
            if isinstance(made, tuple) and len(made) == 2 and scheduler is None:
                made, scheduler = made
        if not isinstance(made, Optimizer) or isinstance(made, LBFGS):
            raise ToughenError(
                f"optimizer gave a {type(made).__name__}; it must give a torch optimizer that "
                "steps without a closure, such as AdamW."
            )
        return made, scheduler, taken

    def _scheduler(self, given: Any, optimizer: Optimizer) -> Any:
        if callable(given):
            given = _built(given, "scheduler", "the optimizer", optimizer)
        if getattr(given, "optimizer", None) is not optimizer or not hasattr(given, "step"):
            raise ToughenError(
                "scheduler must be a scheduler of the optimizer that is passed, or a function such "
                "as lambda optimizer: StepLR(optimizer, 5)."
            )
        return given

    def _name_idle(self, taken: list[str], scheduler: bool) -> None:
        idle = {key: "beside your own optimizer" for key in OPTIMIZER_KEYS if key not in taken}
        idle |= dict.fromkeys(SCHEDULE_KEYS if scheduler else (), "beside your own scheduler")
        for key in (key for key in idle if key in self.given):
            warnings.warn(f"{key} has no effect {idle[key]}.", stacklevel=1)
        if self.every is not None and not scheduler:
            warnings.warn("scheduler_every has no effect without a scheduler.", stacklevel=1)


def _built(factory: Any, name: str, meaning: str, first: Any, **keys: Any) -> Any:
    try:
        inspect.signature(factory).bind(first, **keys)
    except TypeError as error:
        raise ToughenError(
            f"{name} is called with {meaning} alone ({error}); set its other arguments with a "
            "lambda or functools.partial."
        ) from error
    return factory(first, **keys)


def _weights_of(optimizer: Optimizer) -> list[Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def _set_rates(optimizer: Optimizer, rates: list[float]) -> None:
    for group, rate in zip(optimizer.param_groups, rates, strict=True):
        group["lr"] = rate


def _aligned(value: Tensor, weight: Tensor) -> Tensor:
    if value.shape != weight.shape or not weight.ndim or not value.is_floating_point():
        return value.to(weight.device)
    first, second = ((t.stride(), t.device, t.dtype) for t in (value, weight))
    return value if first == second else torch.empty_like(weight).copy_(value)
