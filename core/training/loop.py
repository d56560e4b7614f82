"""The one training loop."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import broadcast
from torch import Tensor, nn

from ..batch import Batch
from ..data.augmentations import augmentations as usual_augmentations
from ..data.joined import Joined
from ..data.samples import Samples, by_length, sample_across_classes, split
from ..errors import ToughenError
from ..methods.adversarial import Standard
from ..methods.base import Design, Method, Stage
from ..methods.memory import Memory
from ..models.calling import (
    first_pass,
    placement,
    refusing_state,
    require_training_alone,
)
from ..models.devices import device_of, move
from ..models.embedding import embedded
from ..models.modes import evaluating, exclusive, mixes_samples, train_except
from ..models.opening import copied
from ..models.widening import widened
from ..progress import Progress
from ..runtime import distributed
from ..runtime.devices import CPU, Device, choose_device
from ..runtime.distributed import on_first
from ..runtime.patching import changed
from ..runtime.precision import autocast
from ..runtime.seeding import seeded
from ..threats.base import Threat
from ..threats.discrete import require_embeddings
from . import additions
from .additions import with_additions
from .anchor import Anchor, CleanLimit, pressure_after
from .augmentation import Augmentations, augmenter, choices
from .checks import check_soft_labels, check_targets, scan
from .clock import Clock
from .ema import EMA, snapshot
from .epochs import Epochs, read_ahead
from .feasibility import BudgetMonitor
from .freezing import body_of
from .lora import low_rank, require_adaptable
from .outcome import TrainResult, conclude
from .own import OwnSetup
from .replay import Replayer
from .sampler import shuffled_batches
from .scheduling import ScheduledOptimizer
from .self_training import can_teach, labelled_by
from .settings import TrainConfig
from .speed import Tuning, tuned
from .state import TrainState, stored_history
from .stepping import Learner, Stepper
from .trials import Trials
from .validation import Epoch, best, clean_score, is_due, overfits_catastrophically, validate

MOST_VALIDATED, MOST_WATCHED = 512, 48
# The weight of the anchor that `max_clean_drop` starts from, if none is set.
STEERED_ANCHOR = 0.5
NO_VALIDATION = (
    "max_clean_drop is measured on a validation split, and there is none. Set "
    "train.validation=0.1, or give more samples of each class."
)

OnEpoch = Callable[[Sequence[Epoch]], None]


class Trainer:
    """Trains `model` in place, and leaves it in eval mode with the chosen weights.

    Attributes:
        model: After `check`, it includes whatever the method has added, which `design` describes.
        offered: Gives the augmentations that `train.augment` may name.
        networks: By title, what builds each model that trials choose among, in place of `model`.
        part_of: For a probe, the epochs of the run whose start it stands for.
    """

    def __init__(
        self,
        model: nn.Module,
        method: Method,
        threat: Threat,
        settings: TrainConfig,
        seed: int = 0,
        progress: Progress | None = None,
        own: OwnSetup | None = None,
        augmentations: Callable[[Batch], Augmentations] | None = None,
        device: Device = None,
    ) -> None:
        self.offered = augmentations or usual_augmentations
        self.own = own or OwnSetup()
        self.model, self.method, self.threat = model, with_additions(method, settings), threat
        settings = replace(settings, epochs=settings.most_epochs)
        self.design: Design | None = None
        self.settings, self.seed, self.progress = settings, seed, progress or Progress()
        self.device = _device_for(model, device)
        _, self.rank, self.processes = distributed.state()
        self.learner = Learner(model, self.method)
        move(self.learner, self.device)
        self.dtype = placement(model)[1]
        self.tuning: Tuning
        self.watches_training = False
        self.part_of = 0
        self.networks: Mapping[str, Callable[[], nn.Module]] = {}
        self.trials: Trials
        self.limit: CleanLimit | None = None

    @property
    def memories(self) -> list[Memory]:
        return [module for module in self.method.modules() if isinstance(module, Memory)]

    @property
    def bf16(self) -> bool:
        return self.tuning.choice.bf16

    def run(
        self,
        data: Samples,
        checkpoint: Path | None = None,
        on_epoch: OnEpoch | None = None,
        more: Samples | None = None,
    ) -> TrainResult:
        """Train, carrying on from `checkpoint` if it exists and rewriting it after each epoch.

        Args:
            more: Further samples, none of which is held out. If they have no labels, the model's
                own answers stand in.
        """
        self.trials = Trials(self._copy_trained, self._place, self.threat, self.seed, self.progress)
        if len(self.networks) > 1 and self.design is None:
            self._choose_network(data.to(self.device), checkpoint)
        threat, settings = changed([(self.method, "threat", self.threat)]), self.settings
        # In float16 the optimiser's moments underflow.
        with exclusive(self.model), threat, torch.enable_grad(), widened(self.model, [torch.half]):
            self.dtype = placement(self.model)[1]
            data = data.to(self.device)
            example = self.check(data)
            train, validation = self._divided(data)
            if more is not None:
                train = Joined(train, self._labelled(more.to(self.device), train))
            if settings.anchor or settings.max_clean_drop is not None:
                self.learner.anchor = Anchor(self.model, settings.anchor or STEERED_ANCHOR)
            with seeded(self.device, self.seed, "usual"):
                usual = self._place(train.batch(torch.arange(len(train))[: settings.batch_size]))
            self.learner.zero_grad()
            with ExitStack() as stack:
                with seeded(self.device, self.seed, "lora"):
                    stack.enter_context(low_rank(self.model, settings.lora))
                with (
                    tuned(self.model, example, usual, settings, self.progress) as self.tuning,
                    self.own.optimization.scheduled(self.learner, settings, self.bf16) as schedule,
                ):
                    self.limit = self._limit(validation)
                    state = self._train(schedule, train, validation, checkpoint, on_epoch)
                schedule.align()
                defends = self.method.defends
                return conclude(self.model, state, defends, settings.keep, self.bf16, self.limit)

    def _choose_network(self, data: Samples, checkpoint: Path | None) -> None:
        if checkpoint is not None and on_first(checkpoint.exists):
            record = stored_history(checkpoint)[0]
        else:
            first = choices(self.settings, self.offered(self._example(data)))[0]
            settings = replace(self.settings, lr=self.settings.peak)
            self.trials.networks(self._divided(data)[0], settings, first, self.networks)
            record = self.trials.record
        if "networks" in record:
            chosen = self.networks[record["networks"]["chosen"]]()
            self.model = self.learner.model = move(chosen, self.device)

    def _divided(self, data: Samples) -> tuple[Samples, Samples | None]:
        train, validation = data, self.own.validation
        if validation is None and self.settings.validation:
            train, validation = split(data, self.settings.validation, self.seed)
        self.watches_training = not validation and self.settings.guard == "always"
        if self.watches_training:
            return train, sample_across_classes(train, MOST_WATCHED, self.seed)
        return train, validation and sample_across_classes(validation, MOST_VALIDATED, self.seed)

    def _labelled(self, more: Samples, train: Samples) -> Samples:
        """By the model as it starts or, if that knows nothing yet, by a copy trained on `train`."""
        if more.labelled:
            return more
        teacher, size = self.model, self.settings.batch_size
        if not on_first(lambda: can_teach(teacher, train, size)):
            self.progress.say(
                "The model is untrained, so a copy first learns the labelled samples."
            )
            self.progress.start("Training a teacher", None)
            among = choices(self.settings, self.offered(self._example(train)))
            # It takes as many steps as the model will.
            epochs = self.settings.epochs * (len(train) + len(more)) // len(train)
            settings = replace(
                self.settings, lr=self.settings.peak, augment=among[0], epochs=epochs
            )
            teacher = self._copy_trained(settings, train, method=Standard())[0]
        return labelled_by(teacher, more, train, size)

    def _limit(self, validation: Samples | None) -> CleanLimit | None:
        if (points := self.settings.max_clean_drop) is None:
            return None
        if not validation or self.watches_training:
            raise ToughenError(NO_VALIDATION)
        size = self.settings.batch_size
        return CleanLimit(
            self.model, points, lambda: on_first(lambda: clean_score(self.model, validation, size))
        )

    def check(self, train: Samples) -> Batch:
        """Find what would go wrong, before any time is spent. Returns a small batch."""
        with seeded(self.device, self.seed, "check"):
            example = self._example(train)
            with torch.no_grad(), evaluating(self.model):
                soft = self.check_threat(train)
                example = embedded(self.model, example)
                self.method.require_threat(self.threat, example)
                require_embeddings(self.threat, example)
                self.threat.check(example)
                self.threat.bind(example)
                with refusing_state(self.model, example):
                    outputs = first_pass(self.model, example)
                self.method.require_task(train.task)
                check_targets(self.model, train, example)
                if (validation := self.own.validation) is not None:
                    self.check_threat(validation)
                    check_targets(self.model, validation, self._example(validation))
            choices(self.settings, self.offered(example))
            self._remodel(example)
            require_adaptable(self.model, self.settings.lora)
            is_validated = self.settings.validation or self.own.validation
            if self.settings.max_clean_drop is not None and not is_validated:
                raise ToughenError(NO_VALIDATION)
            with torch.no_grad(), evaluating(self.model):
                self.method.check(self.model, example)
            if soft is not None:
                check_soft_labels(self.model, self.method, self._place(soft), outputs.shape[1])
            if self.settings.passes and isinstance(self.model, torch.jit.ScriptModule):
                raise ToughenError("TorchScript's passes can't be counted; set epochs, not passes.")
            if self.settings.batch_size == 1:
                alone = self._place(train.batch(torch.arange(1)))
                require_training_alone(self.model, alone, self.own.held)
        return example

    def _example(self, samples: Samples) -> Batch:
        return self._place(samples.batch(torch.arange(min(2, len(samples)))))

    def _remodel(self, example: Batch) -> None:
        if self.design is None and (design := self.method.design(self.model, example)) is not None:
            grown = self.method.remodel(self.model, design, fetch=True)
            self.model = self.learner.model = move(grown.to(self.dtype), self.device)
            self.design = design

    def check_threat(self, samples: Samples) -> Batch | None:
        return scan(self.model, self.threat, samples, self.settings.batch_size)

    def _train(
        self,
        schedule: ScheduledOptimizer,
        train: Samples,
        validation: Samples | None,
        checkpoint: Path | None,
        on_epoch: OnEpoch | None,
    ) -> TrainState:
        settings = self.settings
        decay = self.method.average if settings.average is None else settings.average
        self._broadcast([*self.learner.parameters(), *self.learner.buffers()])
        optimizer = schedule.optimizer
        state = TrainState(self.learner, optimizer, EMA(self.model, decay) if decay else None)
        if checkpoint is not None and on_first(checkpoint.exists):
            with self.tuning.epoch():
                state.restore(checkpoint)
            self.progress.say(f"Resuming after epoch {len(state.history)} of {settings.epochs}.")
        pieces = state.history[-1].get("pieces", 1) if state.history else 1
        process = distributed.state()._replace(device=self.device)
        stepper = Stepper(
            self.learner, optimizer, state.average, settings.clip, self.bf16, pieces, process
        )
        replayer = Replayer(stepper, self.threat) if settings.graph else None
        example = self._example(train)
        known = self.offered(example)
        trials = state.history[0] if state.history else self._trials(train, known)
        if settings.lr == "auto":
            schedule.settings = replace(settings, lr=trials["probe"]["lr"])
        names = choices(settings, known)[trials.get("trials", {}).get("chosen", 0)]
        augmented = augmenter(names, known, self.threat)
        epochs = Epochs(
            stepper,
            replayer,
            schedule,
            self.tuning,
            self.threat,
            lambda batch: augmented(self._place(batch)),
            self.progress,
            clock := Clock.after(state.history or [trials], settings, len(train)),
            body_of(self.model, example) if settings.head_first else [],
        )
        monitor = BudgetMonitor(train, self.threat, settings, self.method.defends, self.progress)
        monitor.after_probe(trials.get("probe", {}))
        self.progress.start("Training", settings.epochs, len(state.history))
        for number in range(len(state.history) + 1, settings.epochs + 1):
            if state.history and "out_of_time" in state.history[-1]:
                break
            began, last = time.perf_counter(), clock.epochs(number - 1)
            self.learner.rolled_back = any("rescued_from" in epoch for epoch in state.history)
            if self.learner.anchor:
                self.learner.anchor.pressure = pressure_after(state.history)
            self._begin(number, last, train, validation)
            with self.tuning.epoch():
                schedule.align()
                state.history.append(epoch := self._epoch(epochs, train, number))
                self._agree(state)
                if validation and (is_due(number, last, self.watches_training) or clock.is_up):
                    self._validate(state, validation)
                    self._guard(state)
            monitor.after_epoch(state.history)
            schedule.after_epoch(epoch, bool(validation), self.method.defends)
            epoch["seconds"] = time.perf_counter() - began
            for key, value in trials.items() if number == 1 else ():
                epoch[key] = epoch[key] + value if key in epoch else value
            if self.rank == 0:
                if checkpoint is not None:
                    state.save(checkpoint)
                if on_epoch is not None:
                    on_epoch(state.history)
                self.progress.epoch(epoch)
        state.too_large = monitor.finding(state.history)
        return state

    def _trials(self, data: Samples, known: Augmentations) -> Epoch:
        trials = self.trials
        settings, among = self.settings, choices(self.settings, known)
        if settings.lr == "auto":
            trials.probe(data, replace(settings, augment=among[0]), self.model, self.method.defends)
            settings = replace(settings, lr=trials.record["probe"]["lr"])
        trials.augmentations(data, settings, among)
        return trials.record

    def _copy_trained(
        self,
        settings: TrainConfig,
        data: Samples,
        start: nn.Module | None = None,
        method: Method | None = None,
    ) -> tuple[nn.Module, list[Epoch]]:
        """The copy has what the settings add to the model and to its own method already."""
        pair: Any = copied(nn.ModuleList([self.model if start is None else start, self.method]))
        model, own = pair
        added: dict[str, Any] = dict.fromkeys((*additions.KEYS, "lora", "max_clean_drop"))
        settings = replace(settings, validation=0.0, guard=False, anchor=0.0, **added)
        trial = Trainer(model, method or own, self.threat, settings, self.seed, device=self.device)
        trial.design, trial.offered = self.design, self.offered
        if method is None and self.settings.lr == "auto":
            trial.learner.anchor, trial.part_of = self.learner.anchor, self.settings.epochs
        return model, trial.run(data).history

    def _begin(self, epoch: int, epochs: int, train: Samples, validation: Samples | None) -> None:
        def held_out() -> Iterator[Batch]:
            some = validation or sample_across_classes(train, MOST_VALIDATED, self.seed)
            return map(self._place, by_length(some).batches(self.settings.batch_size))

        for memory in self.memories:
            order = self.own.order
            memory.samples = order.most_rows if order else int(train.positions().max()) + 1
        self.method.threat = self.threat
        with seeded(self.device, self.seed, "begin", epoch), autocast(self.device, self.bf16):
            self.method.begin_epoch(self.model, Stage(epoch, max(epochs, self.part_of), held_out))
        self._broadcast(self.method.buffers())

    def _epoch(self, epochs: Epochs, train: Samples, number: int) -> Epoch:
        train_except(self.learner, self.own.held)
        rows, order = self._rows(train, number), self.own.order
        with seeded(self.device, self.seed, "epoch", number, self.rank):
            batches = order.read(rows) if order else read_ahead(train, rows)
            return epochs.run(batches, len(rows), number)

    def _rows(self, train: Samples, epoch: int) -> list[Tensor]:
        """This process's part of each batch."""
        size, among, order = self.settings.batch_size, self.processes, self.own.order
        with seeded(torch.device("cpu"), self.seed, "order", epoch):
            if order is None:
                batches = shuffled_batches(train, size, among, self.settings.balance)
            else:
                least = among * (min(size, 2) if mixes_samples(self.model) else 1)
                batches = order.batches(train, epoch, size, least)
        return [rows[self.rank :: among] for rows in batches]

    def _place(self, batch: Batch) -> Batch:
        batch = batch.to(self.device)
        cast = {k: v.to(self.dtype) for k, v in batch.extras.items() if v.is_floating_point()}
        x = batch.x.to(self.dtype) if batch.x.is_floating_point() else batch.x
        return replace(batch, x=x, extras={**batch.extras, **cast})

    def _agree(self, state: TrainState) -> None:
        """Each process keeps its own running statistics, and all must go on with the same model."""
        for memory in self.memories:
            memory.share()
        averaged = state.average.state.values() if state.average else ()
        self._broadcast([*self.learner.buffers(), *averaged])

    @torch.no_grad()
    def _broadcast(self, tensors: Iterable[Tensor]) -> None:
        """Give every process the first one's values."""
        for tensor in tensors if self.processes > 1 else ():
            tensor.copy_(broadcast(tensor.detach().contiguous()))

    def _validate(self, state: TrainState, samples: Samples) -> None:
        epoch, averaged = state.history[-1], state.average.applied if state.average else nullcontext
        with averaged(), seeded(self.device, self.seed, "validation"):
            size = self.settings.batch_size
            batches = map(self._place, by_length(samples).batches(4 * size))
            # Its batches shrink as samples break, and each size would be compiled anew.
            compiled = [self.model] if self.settings.compile else []
            eager = changed([(model, "_compiled_call_impl", None) for model in compiled])
            with self.tuning.step(), autocast(self.device, self.bf16), eager:
                found = on_first(
                    lambda: validate(self.model, batches, self.threat, size, self.method)
                )
            epoch["validation"] = found | ({"on_training": True} if self.watches_training else {})
            if self.limit and (anchor := self.learner.anchor):
                found["clean"] = self.limit.score()  # In the precision that the limit holds in.
                epoch["validation"] = found | self.limit.judged(found, anchor.pressure)
            if best(state.history, self.method.defends) is epoch:
                state.best = snapshot(self.model)

    def _guard(self, state: TrainState) -> None:
        """After catastrophic overfitting, go back to the best weights, and on with PGD-AT."""
        epoch, method = state.history[-1], self.method
        guarded = self.settings.guard and method.single_step and method.defends
        is_last = epoch["epoch"] == self.settings.epochs or "out_of_time" in epoch
        if not guarded or self.learner.rolled_back or is_last:
            return
        if overfits_catastrophically(epoch["validation"]):
            top = best(state.history, defends=True)
            epoch["rescued_from"] = (top or epoch)["epoch"]
            state.roll_back(self.model)


def _device_for(model: nn.Module, asked: Device) -> torch.device:
    """By default, a model that is on a GPU stays there."""
    own, device = device_of(model) or CPU, choose_device(asked)
    if distributed.state().num_processes == 1:
        return own if asked is None and own != CPU else device
    if device != (given := choose_device(None)):
        raise ToughenError(
            f"device is {device}, but the launcher gave this process {given}. Leave device out, "
            "and choose with CUDA_VISIBLE_DEVICES."
        )
    return device
