"""The contract of a task, as checks."""

import json

import torch
from torch import Tensor

from ..arguments import checked
from ..batch import Batch
from ..runtime.seeding import seeded
from ..task import Task
from .checklist import INFLATED, Checklist, Problems, close


@checked
def check_task(task: Task, outputs: Tensor, y: Tensor) -> None:
    """Raise a ToughenError that says what the task gets wrong, and why that matters.

    Args:
        outputs: What a model might give for a few samples, whose targets are `y`.
    """
    checks = Checklist(task)
    with seeded(outputs.device, "conformance"), checks.trying("Scoring the outputs"):
        y = task.targets(y)
        with checks.trying("Storing `describe` and `defaults` as JSON"):
            json.dumps([task.describe(), task.defaults(y)], allow_nan=False)
        task = task.with_defaults(task.defaults(y))
        outputs = task.read(outputs.detach().float(), Batch(outputs, y, task=task))
        checks.add(_shape_problems(task, outputs, y))
        if not checks.errors:
            checks.add(_meaning_problems(task, outputs, y))
            checks.add(_limit_problems(task, outputs, y))
    checks.report()


def _shape_problems(task: Task, outputs: Tensor, y: Tensor) -> Problems:
    outputs, n = outputs.clone().requires_grad_(), len(y)
    for name, axes in {"loss": 1, "harm": 1, "margins": 2, "aims": 2}.items():
        values = (method := getattr(task, name))(outputs, y)
        if values.ndim != axes or len(values) != n:
            wanted = "(N,)" if axes == 1 else "(N, any)"
            yield f"`{name}` isn't shaped {wanted}, so samples can't be attacked side by side"
            continue
        if not close(values[-1:], method(outputs[-1:], y[-1:])):
            yield f"`{name}` depends on the rest of the batch, so results would vary with its size"
        moves = (
            values.requires_grad and torch.autograd.grad(values.square().sum(), outputs)[0].any()
        )
        if name != "harm" and not moves:
            yield f"`{name}` has no gradient, so attacks would fail, and {INFLATED}"
    if task.predict(outputs).shape != y.shape:
        yield "`predict` doesn't give answers shaped as the targets, so they can't stand in for any"
    if (
        len({value.reshape(len(value), -1).shape for value in task.measures(outputs, y).values()})
        != 1
    ):
        yield "`measures` aren't all of one shape, so no figure can be made of them"
    strata = task.strata(y)
    if strata.shape != (n,) or strata.dtype != torch.long or strata.min() < 0:
        yield "`strata` aren't int64 numbers from 0, one for each sample, so no split can be made"


def _meaning_problems(task: Task, outputs: Tensor, y: Tensor) -> Problems:
    own = task.predict(outputs)
    if (task.margins(outputs, own) > 0).any():
        yield "`margins` fail on the task's own answers, so a margin has the wrong sign"
    if task.loss(outputs, own).mean() > task.loss(outputs, y).mean() + 1e-6:
        yield "`loss` is lower on other targets than on its own answers, so training would unlearn"
    other = outputs + torch.randn_like(outputs)
    if (
        task.divergence(outputs, outputs).abs().max() > 1e-6
        or task.divergence(outputs, other).min() <= 0
    ):
        yield "`divergence` isn't 0 for equal outputs and above 0 for others, so it would do harm"
    if task.each_output and task.margins(outputs, y).shape != outputs.shape:
        yield "`each_output` is set, but there isn't one goal for each output"
    if not 0 <= task.merit(outputs, y) <= 1:
        yield "`merit` isn't from 0 to 1, so validation would keep the wrong weights"


def _limit_problems(task: Task, outputs: Tensor, y: Tensor) -> Problems:
    if (limits := task.limits(y)) is None:
        return
    far = outputs.abs().max() * 10 + 10
    low, high = (end.clamp(y.min() - far, y.max() + far) for end in limits)
    inside = (low.lerp(high, share) for share in (1e-3, 0.5, 1 - 1e-3))
    if any((task.margins(point, y) > 0).any() for point in inside):
        yield f"outputs within its `limits` fail, so false proofs would be given, and {INFLATED}"
