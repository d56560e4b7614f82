"""One step of the optimiser: in pieces if need be, agreed between processes, and checked."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from accelerate.utils import reduce
from torch import Tensor, nn

from ..batch import Batch
from ..errors import is_out_of_memory
from ..methods.adversarial import PGDAT, Standard
from ..methods.base import Loss, Method
from ..runtime import distributed
from ..runtime.patching import changed
from ..runtime.precision import autocast
from .anchor import Anchor
from .ema import EMA
from .optimizers import step_if
from .validation import FALLBACK_STEPS

Metrics = dict[str, Tensor]


class Learner(nn.Module):
    """What is trained and checkpointed. Once `rolled_back` from overfitting, it trains by PGD-AT.

    While the budget is held at 0 it is `clean`, and spends nothing on an attack.
    """

    def __init__(self, model: nn.Module, method: Method) -> None:
        super().__init__()
        self.model, self.method, self.rolled_back, self.clean = model, method, False, False
        self.anchor: Anchor | None = None

    def forward(self, batch: Batch) -> Loss:
        """Tokens come trimmed, since finding their length here would wait for the device."""
        method = (
            PGDAT(self.method.threat, steps=FALLBACK_STEPS) if self.rolled_back else self.method
        )
        method = Standard() if self.clean else method
        with changed([(m, "_trims", False) for m in method.modules() if isinstance(m, Method)]):
            loss, metrics = method(self.model, batch)
        if self.anchor is None:
            return Loss(loss, metrics)
        held = self.anchor(self.model, batch)
        return Loss(loss + held, metrics | {"anchor": held.detach()})


@dataclass
class Stepper:
    """Gradients are averaged once a step, and no distributed wrapper is used.

    A method may thus run the model as often as it likes, and differently in each process. A wrapper
    could overlap that exchange with the one backward pass in many that gives weight gradients.
    No `Accelerator` is made either: its precision and its gradient accumulation are global, and
    belong to the caller's own loop.

    Attributes:
        pieces: How many parts each batch is split into. It doubles whenever memory runs out.
    """

    learner: Learner
    optimizer: torch.optim.Optimizer
    average: EMA | None
    clip: float | None
    bf16: bool
    pieces: int = 1
    state: distributed.Process = field(default_factory=distributed.state)

    def step(self, batches: list[Batch], number: int | Tensor) -> Metrics:
        """Step `number`, from 0, on batches that are on the device. It never waits for that.

        If the loss or the gradient isn't finite, nothing changes, the metric `skipped` is 1, and
        the others are 0.
        """
        buffers = _Saved(self.learner.buffers())
        while True:
            try:
                metrics = self._gradients(batches)
                break
            except RuntimeError as error:
                # BatchNorm needs two samples in a piece.
                if not is_out_of_memory(error) or max(map(len, batches)) < 4 * self.pieces:
                    raise
            self.optimizer.zero_grad()
            buffers.restore()
            self.pieces *= 2
        weights = [weight for group in self.optimizer.param_groups for weight in group["params"]]
        if self.state.num_processes > 1:
            metrics["loss"] = self._averaged(weights, metrics["loss"])
        norm = nn.utils.get_total_norm([w.grad for w in weights if w.grad is not None])
        finite = (metrics["loss"] + norm).isfinite()
        if self.clip:
            nn.utils.clip_grads_with_norm_(weights, self.clip, norm)
        step_if(self.optimizer, finite)
        self.optimizer.zero_grad()
        buffers.restore(unless=finite)
        metrics = {name: torch.where(finite, value, 0) for name, value in metrics.items()}
        if self.average:
            method, usual = self.learner.method, self.average.decay
            decay = (
                usual
                if self.learner.rolled_back or self.learner.clean
                else method.decay(metrics, usual)
            )
            self.average.update(number, decay, finite)
        return metrics | {"skipped": ~finite}

    def _gradients(self, batches: list[Batch]) -> Metrics:
        metrics: dict[str, Any] = defaultdict(float)
        for batch in batches:
            count = max(1, min(self.pieces, len(batch) // 2))
            for part in [batch] if count == 1 else (batch[first::count] for first in range(count)):
                share = len(part) / sum(map(len, batches))
                with autocast(self.state.device, self.bf16):
                    loss, logged = self.learner(part)
                (loss * share).backward()
                for name, value in {"loss": loss, **logged}.items():
                    metrics[name] += share * torch.as_tensor(value).detach()
        return metrics

    def _averaged(self, weights: list[Tensor], loss: Tensor) -> Tensor:
        """Give each weight the mean of its gradients, and return the mean loss.

        Only if a weight has no gradient here does it wait, to learn whether any process has one.
        """
        gradients = [torch.zeros_like(w) if w.grad is None else w.grad for w in weights]
        here = [weight.grad is not None for weight in weights]
        used = loss.new_ones(len(weights)) if all(here) else loss.new_tensor(here)
        parts = [loss.view(1), used, *(gradient.flatten() for gradient in gradients)]
        means = reduce(torch.cat(parts), "mean").split(list(map(len, parts)))
        shaped = [mean.view(w.shape) for mean, w in zip(means[2:], weights, strict=True)]
        torch._foreach_copy_(gradients, shaped)
        anywhere = here if all(here) else means[1].tolist()
        for weight, gradient, any_use in zip(weights, gradients, anywhere, strict=True):
            weight.grad = gradient if any_use else None
        return means[0][0]


class _Saved:
    """The values of many small tensors, in one for each type."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        kinds = defaultdict[object, list[Tensor]](list)
        for tensor in filter(_is_writable, tensors):
            kinds[tensor.dtype, tensor.device].append(tensor)
        self.parts = [(alike, _joined(alike)) for alike in kinds.values()]

    @torch.no_grad()
    def restore(self, unless: Tensor | None = None) -> None:
        for alike, before in self.parts:
            values = before if unless is None else torch.where(unless, _joined(alike), before)
            pieces = zip(values.split([tensor.numel() for tensor in alike]), alike, strict=True)
            torch._foreach_copy_(alike, [piece.view_as(tensor) for piece, tensor in pieces])


def _is_writable(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and all(tensor.stride()) and not tensor.is_inference()


def _joined(tensors: list[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])
