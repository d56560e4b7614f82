"""Ways to train with PGD-10. Each takes a workload, and gives a function that times an epoch."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from workloads import CLASSES, Workload

from toughen.core import Batch, LInf, Progress, fit
from toughen.core.models.modes import evaluating, frozen
from toughen.core.runtime.precision import autocast, has_bf16
from toughen.core.speedups.layout import channels_last

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
EPS, STEPS = 8 / 255, 10

Epoch = Callable[[], float]


def clock() -> float:
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def timed(work: Callable[[], object]) -> Epoch:
    def seconds() -> float:
        began = clock()
        work()
        return clock() - began

    return seconds


def ours(workload: Workload, eval_mode: bool = True, **settings: Any) -> Epoch:
    """Its checks before training aren't timed, as the others too are set up only once."""
    model, data, moments = workload.build(), workload.data(), []

    class Watch(Progress):
        def start(self, *_: Any) -> None:
            moments.append(clock())

        epoch = start

    def seconds() -> float:
        fit(
            model,
            data,
            method={"name": "pgd-at", "steps": STEPS, "eval_mode": eval_mode},
            threat=LInf(EPS, None if workload.tokens else (0, 1), relative=False),
            progress=Watch(),
            **{"epochs": 1, "batch_size": workload.batch_size, "validation": 0, **settings},
        )
        return moments[-1] - moments[-2]

    return seconds


def _loop(
    workload: Workload, model: nn.Module, attacked: Callable[[Tensor, Tensor], Tensor]
) -> Epoch:
    optimizer = torch.optim.AdamW(model.parameters())
    batches = [part.to(DEVICE).split(workload.batch_size) for part in workload.data()]

    def epoch() -> None:
        for x, y in zip(*batches, strict=True):
            loss = nn.functional.cross_entropy(model(attacked(x, y)), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    return timed(epoch)


def torchattacks_loop(workload: Workload) -> Epoch:
    import torchattacks

    model = workload.build().to(DEVICE)
    return _loop(workload, model, torchattacks.PGD(model, EPS, EPS / 4, STEPS))


def plain_loop(workload: Workload) -> Epoch:
    """For tokens, which neither peer takes."""
    model: Any = workload.build().to(DEVICE)

    def attacked(ids: Tensor, y: Tensor) -> Tensor:
        x = model.embed(ids)
        delta = torch.empty_like(x).uniform_(-EPS, EPS)
        model.eval()
        for _ in range(STEPS):
            loss = nn.functional.cross_entropy(model(x.detach() + delta.requires_grad_()), y)
            (gradient,) = torch.autograd.grad(loss, delta)
            delta = (delta.detach() + EPS / 4 * gradient.sign()).clamp(-EPS, EPS)
        model.train()
        return x + delta

    return _loop(workload, model, attacked)


def art_trainer(
    model: nn.Module,
    optimizer: Any,
    shape: tuple[int, ...],
    classes: int,
    threat: LInf,
    **options: Any,
) -> Any:
    from art.defences.trainer import AdversarialTrainerMadryPGD
    from art.estimators.classification import PyTorchClassifier

    logging.getLogger("art").setLevel(logging.ERROR)
    classifier = PyTorchClassifier(
        model, nn.CrossEntropyLoss(), shape, classes, optimizer, clip_values=threat.bounds
    )
    steps = {"eps": threat.level, "eps_step": threat.level / 4, "max_iter": STEPS}
    return AdversarialTrainerMadryPGD(classifier, nb_epochs=1, **steps, **options)


def art(workload: Workload) -> Epoch:
    model, (x, y) = workload.build(), workload.data()
    optimizer, threat = torch.optim.AdamW(model.parameters()), LInf(EPS, (0, 1))
    trainer = art_trainer(
        model, optimizer, workload.shape, CLASSES, threat, batch_size=workload.batch_size
    )
    return timed(partial(trainer.fit, x.numpy(), nn.functional.one_hot(y, CLASSES).float().numpy()))


def floor(workload: Workload, last: bool, bf16: bool, eval_mode: bool) -> Epoch:
    """Ten passes for the input's gradient and one for the weights', and nothing else."""
    model: Any = workload.build().to(DEVICE)
    x, y = (part[: workload.batch_size].to(DEVICE) for part in workload.data())
    x = (model.embed(x).detach() if workload.tokens else x).requires_grad_()
    stack = ExitStack()
    if last:
        stack.enter_context(channels_last(model, Batch(x[:2].detach(), y[:2])))

    def total(inputs: Tensor) -> Tensor:
        with autocast(DEVICE, bf16):
            return nn.functional.cross_entropy(model(inputs), y)

    def epoch(_: ExitStack = stack) -> None:
        for _step in range(workload.steps):
            with frozen(model), evaluating(model) if eval_mode else nullcontext():
                for _pass in range(STEPS):
                    torch.autograd.grad(total(x), x)
            model.zero_grad()
            total(x.detach()).backward()

    return timed(epoch)


def floors(workload: Workload) -> dict[str, dict[str, bool]]:
    """Each layout and precision that `floor` can have here."""
    return {
        f"{'channels-last' if last else 'plain'}, {'bf16' if bf16 else 'float32'}": {
            "last": last,
            "bf16": bf16,
        }
        for last in {False, not workload.tokens}
        for bf16 in {False, has_bf16(DEVICE)}
    }
