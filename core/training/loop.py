"""The one training loop."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast
from torch import Tensor, nn

from ..batch import Batch
from ..cautions import Caution
from ..data import Samples, by_length, sample_across_classes, split
from ..errors import ToughenError
from ..methods.base import Design, Method, Stage
from ..methods.memory import Memory
from ..model import changed, check_labels, evaluating, placement, trial_run
from ..precision import autocast, uses_bf16
from ..progress import Progress
from ..randomness import seeded
from ..threats import Threat
from ..tokens import embedded, holds_tokens
from ..tuning import BF16_PAYS_FROM, channels_last, convolves_in_bf16, trace
from . import selection
from .averaging import Average, snapshot
from .learner import Learner
from .order import shuffled_batches
from .selection import Epoch
from .settings import Training
from .state import State

MOST_SKIPS_IN_A_ROW = 10


@dataclass(frozen=True)
class Outcome:
    history: list[Epoch]
    kept_epoch: int
    warnings: list[Caution]
    precision: str


class Trainer:
    """Trains `model` in place, and leaves it in eval mode with the chosen weights.

    Attributes:
        model: After `check`, it includes whatever the method has added, which `design` describes.
    """

    def __init__(
        self,
        model: nn.Module,
        method: Method,
        threat: Threat,
        settings: Training,
        seed: int = 0,
        progress: Progress | None = None,
    ) -> None:
        self.model, self.method, self.threat = model, settings.added_to(method), threat
        self.design: Design | None = None
        self.settings, self.seed, self.progress = settings, seed, progress or Progress()
        self.accelerator = Accelerator(cpu=not torch.cuda.is_available())
        # Accelerate's precision is global, and may have been set for the caller's own loop.
        self.accelerator.native_amp, self.accelerator.scaler = False, None
        self.device = self.accelerator.device
        self.learner = Learner(model, self.method).to(self.device)
        self.dtype = placement(model)[1]
        self.bf16 = False
        self.skips_in_a_row = 0

    def run(
        self,
        data: Samples,
        checkpoint: Path | None = None,
        on_epoch: Callable[[Sequence[Epoch]], None] | None = None,
    ) -> Outcome:
        """Train, carrying on from `checkpoint` if it exists and rewriting it after each epoch."""
        with changed([(self.method, "threat", self.threat)]), torch.enable_grad():
            data = data.to(self.device)
            example = self.check(data)
            train, validation = data, None
            if self.settings.validation:
                train, validation = split(data, self.settings.validation, self.seed)
                validation = sample_across_classes(validation, selection.MOST_SAMPLES, self.seed)
            self.bf16 = self._gains_from_bf16(example)
            with channels_last(self.model, example):
                state = self._train(train, validation, checkpoint, on_epoch)
        return self._conclude(state)

    def check(self, train: Samples) -> Batch:
        """Find what would go wrong, before any time is spent. Returns a small batch."""
        with seeded(self.device, self.seed, "check"):
            example = self._place(train.batch(torch.arange(min(2, len(train)))))
            with torch.no_grad(), evaluating(self.model):
                self.check_threat(train)
                example = embedded(self.model, example)
                self.threat.check(example)
                self.threat.bind(example)
                check_labels(train.labels, trial_run(self.model, example).shape[1])
            self._remodel(example)
            with torch.no_grad(), evaluating(self.model):
                self.method.check(self.model, example)
        return example

    def _remodel(self, example: Batch) -> None:
        if self.design is None and (design := self.method.design(self.model, example)) is not None:
            grown = self.method.remodel(self.model, design, fetch=True)
            self.model = self.learner.model = grown.to(self.device, self.dtype)
            self.design = design

    def check_threat(self, samples: Samples) -> None:
        """Refuse inputs that the threat doesn't fit. Tokens have no values that could be amiss."""
        for batch in samples.batches(self.settings.batch_size):
            if holds_tokens(self.model, batch):
                return
            self.threat.check(batch)

    def _gains_from_bf16(self, example: Batch) -> bool:
        precision = self.settings.precision
        if not uses_bf16(precision, self.device) or self.dtype != torch.float32:
            if precision == "bf16":
                self.progress.say("This hardware or model can't run in bfloat16; using float32.")
            return False
        if precision == "auto" and trace(self.model, example).work < BF16_PAYS_FROM:
            return False
        if not (right := convolves_in_bf16(self.model, example)):
            self.progress.say("In bfloat16 this hardware gets a convolution wrong; using float32.")
        return right

    def _train(
        self,
        train: Samples,
        validation: Samples | None,
        checkpoint: Path | None,
        on_epoch: Callable[[Sequence[Epoch]], None] | None,
    ) -> State:
        settings = self.settings
        decay = self.method.average if settings.average is None else settings.average
        state = State(
            self.learner, self._optimizer(), Average(self.model, decay) if decay else None
        )
        if checkpoint is not None and checkpoint.exists():
            state.restore(checkpoint)
            self.progress.say(f"Resuming after epoch {len(state.history)} of {settings.epochs}.")
        learner = self.accelerator.prepare_model(self.learner)
        self.progress.start("Training", settings.epochs, len(state.history))
        for number in range(len(state.history) + 1, settings.epochs + 1):
            began = time.perf_counter()
            self.learner.rescued = any("rescued_from" in epoch for epoch in state.history)
            self._begin(number, train, validation)
            epoch = self._epoch(learner, state, train, number)
            state.history.append(epoch)
            self._agree(state)
            if validation and selection.is_due(number, settings.epochs):
                self._validate(state, validation)
                self._guard(state)
            epoch["seconds"] = time.perf_counter() - began
            if self.accelerator.is_main_process:
                if checkpoint is not None:
                    state.save(checkpoint)
                if on_epoch is not None:
                    on_epoch(state.history)
                self.progress.epoch(epoch)
        return state

    def _optimizer(self) -> torch.optim.Optimizer:
        settings = self.settings
        weights = [weight for weight in self.learner.parameters() if weight.requires_grad]
        if not weights:
            raise ToughenError("The model has no weights that require a gradient; unfreeze some.")
        shared: dict[str, Any] = {"lr": 0.0, "weight_decay": settings.weight_decay}
        if settings.optimizer == "sgd":
            return torch.optim.SGD(weights, momentum=settings.momentum, foreach=True, **shared)
        return torch.optim.AdamW(weights, foreach=True, **shared)

    def _begin(self, epoch: int, train: Samples, validation: Samples | None) -> None:
        def held_out() -> Iterator[Batch]:
            some = validation or sample_across_classes(train, selection.MOST_SAMPLES, self.seed)
            return map(self._place, by_length(some).batches(self.settings.batch_size))

        for memory in self._memories():
            memory.samples = int(train.positions().max()) + 1
        self.method.threat = self.threat
        with seeded(self.device, self.seed, "begin", epoch), autocast(self.device, self.bf16):
            self.method.begin_epoch(self.model, Stage(epoch, self.settings.epochs, held_out))

    def _memories(self) -> list[Memory]:
        return [module for module in self.method.modules() if isinstance(module, Memory)]

    def _epoch(self, learner: nn.Module, state: State, train: Samples, number: int) -> Epoch:
        settings, rank = self.settings, self.accelerator.process_index
        steps = self._steps(train, number)
        totals: dict[str, Any] = defaultdict(float)
        skipped = 0
        self.learner.train()
        with seeded(self.device, self.seed, "epoch", number, rank):
            for step, parts in enumerate(steps, start=(number - 1) * len(steps)):
                done = (step + 0.5) / (settings.epochs * len(steps))
                self.method.threat = self.threat.at(self.threat.level * settings.budget(done))
                for group in state.optimizer.param_groups:
                    group["lr"] = settings.rate(done)
                metrics = self._step(learner, state, [train.training_batch(rows) for rows in parts])
                skipped += metrics is None
                for name, value in (metrics or {}).items():
                    totals[name] += value
                if state.average and metrics is not None:
                    usual, rescued = state.average.decay, self.learner.rescued
                    state.average.update(
                        step, usual if rescued else self.method.decay(metrics, usual)
                    )
                self.progress.advance(1 / len(steps))
        means = {name: float(total) / (len(steps) - skipped) for name, total in totals.items()}
        eps = self.threat.level * settings.budget(done)
        return {"epoch": number, **means, "lr": settings.rate(done), "eps": eps, "skipped": skipped}

    def _steps(self, train: Samples, epoch: int) -> list[list[Tensor]]:
        """This process's rows for each batch of each step."""
        rank, processes = self.accelerator.process_index, self.accelerator.num_processes
        with seeded(torch.device("cpu"), self.seed, "order", epoch):
            shuffled = shuffled_batches(
                train, self.settings.batch_size, processes, self.settings.balance
            )
        batches, together = [rows[rank::processes] for rows in shuffled], self.settings.accumulate
        return [batches[first : first + together] for first in range(0, len(batches), together)]

    def _step(
        self, learner: nn.Module, state: State, batches: list[Batch]
    ) -> dict[str, Tensor] | None:
        """One step of the optimiser. Returns its metrics, or None if it had to be skipped."""
        # Some bfloat16 kernels give NaN where float32 doesn't, so such a step gets a second try.
        metrics = self._attempt(learner, state, batches, self.bf16)
        if metrics is None and self.bf16:
            metrics = self._attempt(learner, state, batches, bf16=False)
        self.skips_in_a_row = self.skips_in_a_row + 1 if metrics is None else 0
        if self.skips_in_a_row >= MOST_SKIPS_IN_A_ROW:
            raise _diverged(
                f"for {self.skips_in_a_row} steps in a row, in epoch {len(state.history) + 1}"
            )
        return metrics

    def _attempt(
        self, learner: nn.Module, state: State, batches: list[Batch], bf16: bool
    ) -> dict[str, Tensor] | None:
        buffers = [(buffer, buffer.clone()) for buffer in self.learner.buffers()]
        metrics: dict[str, Any] = defaultdict(float)
        for batch in batches:
            share = len(batch) / sum(map(len, batches))
            with nullcontext() if batch is batches[-1] else self.accelerator.no_sync(learner):
                with autocast(self.device, bf16):
                    loss, logged = learner(self._place(batch))
                self.accelerator.backward(loss * share)
            for name, value in {"loss": loss, **logged}.items():
                metrics[name] += share * torch.as_tensor(value).detach()
        weights = state.optimizer.param_groups[0]["params"]
        norm = nn.utils.get_total_norm([w.grad for w in weights if w.grad is not None])
        healthy = bool(self.accelerator.reduce(metrics["loss"] + norm).isfinite())
        if healthy:
            if self.settings.clip:
                nn.utils.clip_grads_with_norm_(weights, self.settings.clip, norm)
            state.optimizer.step()
        else:
            for buffer, before in buffers:
                buffer.copy_(before)
        state.optimizer.zero_grad()
        return metrics if healthy else None

    def _place(self, batch: Batch) -> Batch:
        batch = batch.to(self.device)
        return replace(batch, x=batch.x.to(self.dtype)) if batch.x.is_floating_point() else batch

    def _agree(self, state: State) -> None:
        """Each process keeps its own running statistics, and all must go on with the same model."""
        for memory in self._memories():
            memory.share()
        if self.accelerator.num_processes > 1:
            averaged = state.average.state.values() if state.average else ()
            for tensor in (*self.model.buffers(), *averaged):
                tensor.copy_(broadcast(tensor.contiguous()))

    def _validate(self, state: State, samples: Samples) -> None:
        epoch = state.history[-1]
        with _averaged(state), seeded(self.device, self.seed, "validation"):
            with autocast(self.device, self.bf16):
                batches = map(self._place, by_length(samples).batches(4 * self.settings.batch_size))
                epoch["validation"] = selection.validate(
                    self.model, batches, self.threat, self.settings.batch_size
                )
            if selection.best(state.history, self.method.defends) is epoch:
                state.best = snapshot(self.model)

    def _guard(self, state: State) -> None:
        """After a collapse, go back to the best weights. From there, several steps take over."""
        epoch, method = state.history[-1], self.method
        guarded = self.settings.guard and method.single_step and method.defends
        if not guarded or self.learner.rescued or epoch["epoch"] == self.settings.epochs:
            return
        if selection.has_collapsed(epoch["validation"]):
            best = selection.best(state.history, defends=True)
            epoch["rescued_from"] = (best or epoch)["epoch"]
            state.roll_back(self.model)

    def _conclude(self, state: State) -> Outcome:
        history = state.history
        if not any("loss" in epoch for epoch in history):
            raise _diverged("at every step")
        kept, cautions = selection.choose(history, self.method.defends, self.settings.keep)
        if kept != history[-1]["epoch"]:
            self.model.load_state_dict(state.best)
        elif state.average:
            self.model.load_state_dict(state.average.state)
        if skipped := sum(epoch["skipped"] for epoch in history):
            message = f"{skipped} steps were skipped because their loss or gradient wasn't finite."
            cautions.append(Caution("skipped-steps", message))
        self.model.eval()
        return Outcome(history, kept, cautions, "bf16" if self.bf16 else "float32")


def _averaged(state: State) -> AbstractContextManager[None]:
    return state.average.applied() if state.average else nullcontext()


def _diverged(when: str) -> ToughenError:
    return ToughenError(
        f"Training stopped: the loss or its gradient wasn't finite {when}. Any checkpoint of an "
        "earlier epoch is intact. Try a lower train.lr, train.clip=1 or train.precision=float32."
    )
