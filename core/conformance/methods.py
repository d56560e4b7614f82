"""The contract of a method, as checks."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from ..batch import Batch
from ..methods.base import Loss, Method
from ..models.hidden import HiddenSequence
from ..models.modes import evaluating
from ..runtime.seeding import seeded
from ..threats.norms import LInf
from .checklist import Checklist, close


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
        _examine_step(checks, method, model, batch)
        _examine_resuming(checks, method, fresh, model, batch)
    checks.report()


def _examine_step(checks: Checklist, method: Method, model: nn.Module, batch: Batch) -> None:
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    values, inputs, flags = [w.detach().clone() for w in weights], batch.x.clone(), _flags(model)
    result = method(model, batch)
    if not isinstance(result, Loss):
        raise TypeError(f"it must be a Loss(loss, metrics), but is a {type(result).__name__}.")
    checks.expect(
        all(weight.grad is None for weight in weights),
        "it calls `backward` itself",
        "those gradients would miss accumulation and other processes; use `torch.autograd.grad`",
    )
    checks.expect(
        all(map(torch.equal, weights, values)),
        "it changes the model's weights",
        "the optimiser would step from the wrong place",
    )
    checks.expect(
        _flags(model) == flags,
        "it leaves the model in another mode, or with other weights frozen",
        "the next steps would train something else",
    )
    checks.expect(
        torch.equal(inputs, batch.x),
        "it changes the batch in place",
        "data that stays on the device would drift from epoch to epoch",
    )
    checks.expect(
        all(torch.as_tensor(value).ndim == 0 for value in (result.loss, *result.metrics.values())),
        "the loss or a metric isn't one number",
        "it can't be minimised or logged",
    )
    slopes: Any = ()
    if result.loss.requires_grad:
        slopes = torch.autograd.grad(result.loss.sum(), weights, allow_unused=True)
    found: list[Tensor] = [slope for slope in slopes if slope is not None]
    checks.expect(
        all(tensor.isfinite().all() for tensor in (result.loss, *found)),
        "the loss or its gradient isn't finite",
        "every step would be skipped",
    )
    checks.expect(
        any(slope.any() for slope in found),
        "no gradient reaches the model's weights",
        "it would learn nothing",
    )


def _examine_resuming(
    checks: Checklist, used: Method, fresh: Method, model: nn.Module, batch: Batch
) -> None:
    state = copy.deepcopy(used.state_dict())
    checks.expect(
        all(isinstance(value, Tensor) for value in state.values()),
        "its state holds more than tensors",
        "a checkpoint can't store it",
    )
    fresh.load_state_dict(state)
    losses = []
    for method in (used, fresh):
        with seeded(batch.x.device, "resuming"):
            losses.append(method(copy.deepcopy(model), batch).loss.detach().nan_to_num())
    checks.expect(
        close(*losses),
        "its loss depends on something besides its buffers and torch's seed",
        "a resumed run would differ from an uninterrupted one",
    )


def _flags(model: nn.Module) -> list[bool]:
    return [m.training for m in model.modules()] + [w.requires_grad for w in model.parameters()]


def _network() -> nn.Module:
    layers = [nn.Conv1d(2, 8, 5), nn.BatchNorm1d(8), nn.ReLU(), HiddenSequence("CT")]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(8, 3))


def _waves() -> Batch:
    x = torch.rand(6, 2, 24, generator=torch.Generator().manual_seed(0))
    return Batch(x, torch.arange(6) % 3, index=torch.arange(6), axes="CT")
