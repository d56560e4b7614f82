"""The contract of a method, as checks."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from ..arguments import checked
from ..batch import Batch
from ..methods.base import Loss, Method
from ..models.hidden import HiddenSequence
from ..models.modes import evaluating
from ..runtime.seeding import seeded
from ..threats.norms import LInf
from .checklist import UNREPEATABLE, Checklist, Problems, close


@checked
def check_method(
    method: Method, model: nn.Module | None = None, batch: Batch | None = None
) -> None:
    """Raise a ToughenError that says what the method gets wrong, and why that matters.

    Args:
        model: With `batch`, what to try it on; by default a small 1D network. The checks
            run on copies.
    """
    checks = Checklist(method)
    batch = batch or _waves()
    with seeded(batch.x.device, "conformance"), checks.trying("Computing the loss"):
        method = copy.deepcopy(method)
        method.threat = method.threat or LInf(0.1)
        model = method.prepare(copy.deepcopy(model or _network()), batch).train()
        with torch.no_grad(), evaluating(model):
            method.check(model, batch)
        fresh = copy.deepcopy(method)
        checks.add(_step_problems(method, model, batch))
        checks.add(_resuming_problems(method, fresh, model, batch))
    checks.report()


def _step_problems(method: Method, model: nn.Module, batch: Batch) -> Problems:
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    values, inputs, flags = [w.detach().clone() for w in weights], batch.x.clone(), _flags(model)
    result = method(model, batch)
    if not isinstance(result, Loss):
        raise TypeError(f"it must be a Loss(loss, metrics), but is a {type(result).__name__}.")
    if any(weight.grad is not None for weight in weights):
        harm = "those gradients would miss accumulation and other processes"
        yield f"it calls `backward` itself, so {harm}; use `torch.autograd.grad`"
    if not all(map(torch.equal, weights, values)):
        yield "it changes the model's weights, so the optimiser would step from the wrong place"
    if _flags(model) != flags:
        harm = "the next steps would train something else"
        yield f"it leaves the model in another mode, or with other weights frozen, so {harm}"
    if not torch.equal(inputs, batch.x):
        yield "it changes the batch in place, so data on the device would drift between epochs"
    if any(torch.as_tensor(value).ndim for value in (result.loss, *result.metrics.values())):
        yield "the loss or a metric isn't one number, so it can't be minimised or logged"
    gradients: Any = ()
    if result.loss.requires_grad:
        gradients = torch.autograd.grad(result.loss.sum(), weights, allow_unused=True)
    found: list[Tensor] = [gradient for gradient in gradients if gradient is not None]
    if not all(tensor.isfinite().all() for tensor in (result.loss, *found)):
        yield "the loss or its gradient isn't finite, so every step would be skipped"
    if not any(gradient.any() for gradient in found):
        yield "no gradient reaches the model's weights, so it would learn nothing"


def _resuming_problems(used: Method, fresh: Method, model: nn.Module, batch: Batch) -> Problems:
    state = copy.deepcopy(used.state_dict())
    if not all(isinstance(value, Tensor) for value in state.values()):
        yield "its state holds more than tensors, so a checkpoint can't store it"
    fresh.load_state_dict(state)
    losses = []
    for method in (used, fresh):
        with seeded(batch.x.device, "resuming"):
            losses.append(method(copy.deepcopy(model), batch).loss.detach().nan_to_num())
    if not close(*losses):
        yield f"its loss depends on more than its buffers and torch's seed, so {UNREPEATABLE}"


def _flags(model: nn.Module) -> list[bool]:
    return [m.training for m in model.modules()] + [w.requires_grad for w in model.parameters()]


def _network() -> nn.Module:
    layers = [nn.Conv1d(2, 8, 5), nn.BatchNorm1d(8), nn.ReLU(), HiddenSequence("CT")]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(8, 3))


def _waves() -> Batch:
    x = torch.rand(6, 2, 24, generator=torch.Generator().manual_seed(0))
    return Batch(x, torch.arange(6) % 3, index=torch.arange(6), axes="CT")
