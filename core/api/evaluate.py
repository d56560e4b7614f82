"""The one evaluator."""

import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ..arguments import checked
from ..attacks.base import require_classes, require_positive
from ..attacks.goal import Target
from ..data.inputs import Data, is_labelled, is_shuffled, positions
from ..errors import ToughenError
from ..evaluation.job import EvalJob
from ..evaluation.results import Evaluation
from ..evaluation.robust_accuracy import attack
from ..evaluation.suites.base import AttackSuite, Suite
from ..evaluation.suites.choice import Item, as_suites
from ..evaluation.suites.composite import CompositeSuite, parts_of, weakest
from ..models.adoption import adopted
from ..models.box_setup import as_model
from ..models.devices import device_of, on_device
from ..models.frames import tabled
from ..models.hooks import class_names
from ..models.modes import exclusive
from ..progress import Progress, as_progress
from ..runtime.devices import Device, choose_device
from ..runtime.precision import Precision
from ..task import Task
from ..threats.base import Threat, require_threat
from .opening import open_model, opened_if_named


@checked
def evaluate(
    model: Any,
    data: Data,
    threat: Threat,
    *,
    suite: Item | Sequence[Item] = "fast",
    eps: float | Sequence[float] = (),
    target: Any = None,
    task: Task | None = None,
    effort: float = 1.0,
    batch_size: int = 128,
    mask: Tensor | None = None,
    axes: str | None = None,
    tokenizer: Any = None,
    transfer: Any = None,
    attacker: Any = None,
    keep_adversarial: bool = False,
    precision: Precision = "auto",
    seed: int = 0,
    device: Device = None,
    progress: Progress | bool | None = None,
    shard: bool = False,
) -> Evaluation:
    """Attack a model, and count the samples that it gets right whatever is tried.

    The model is attacked in eval mode, and is left as it was.

    Args:
        model: A module, or anything else that `open_model` takes. So are `transfer` and `attacker`.
        data: (x, y), a Dataset or a DataLoader. Labels are class numbers from 0. x may be a
            data frame.
        suite: "fast", "autoattack", "pgd" (PGD-20), an attack or an `AttackSuite`, or a list of
            those, of which each sample's worst case counts. A mapping such as {"name": "pgd",
            "steps": 50} sets a suite's keys. "distance" gives each sample's smallest breaking
            budget, up to the threat's, and with that the whole curve. "unseen" and "corruptions"
            give their most harmful part, which holds all as its `parts`. "certify" is about the
            model smoothed by noise.
        eps: Further budgets, for a curve.
        target: A class that the attacker wants: a name, a number, or one of those for each sample.
            Only that answer then breaks a sample.
        task: Such as Regression(tolerance=10) or MultiLabel(), with their targets as labels. By
            default classification, unless the model is a run's or a fitted estimator.
        effort: Scales the passes that the cascade may spend on the survivors nearest the boundary.
        batch_size: The most samples in one pass through the model.
        mask: True where the inputs hold data. Nothing else is perturbed.
        axes: The inputs' axes after the first, such as "CHW".
        tokenizer: For a transformers model. `data` then holds sentences or token ids, and labels.
        transfer: A second model, whose adversarial inputs are tried on this one too.
        attacker: The model as a limited attacker knows it. Attacks then search on this one alone,
            so the figure is not the model's robust accuracy.
        keep_adversarial: Whether to return each sample's worst input.
        precision: "float32" keeps bfloat16 out of the search. Verdicts are in the model's own.
        device: Where the models run meanwhile: "cpu", "cuda", "cuda:1" or "mps". By default it
            is where `model` is.
        shard: Whether several processes share the work. Each must make this call, with the same
            model and all of the data, and each gets the whole result.
    """
    require_threat(threat)
    require_positive(batch_size=batch_size, effort=effort)
    suites = as_suites(suite)
    _require_use(suites, keep_adversarial, target, (transfer, attacker) != (None, None), eps)
    place = None if device is None else choose_device(device)
    transfer, attacker = (None if m is None else open_model(m) for m in (transfer, attacker))
    model, data, threat = tabled(opened_if_named(model), data, threat)
    model, data, tokenizer, task = as_model(model, data, tokenizer, task, threat)
    require_classes(task, target)
    names = class_names(model)
    with exclusive(model), as_progress(progress) as shown, ExitStack() as stack:
        stack.enter_context(on_device(model, place))
        for second in (transfer, attacker):
            stack.enter_context(on_device(second, device_of(model)))
        model, data = adopted(model, data, tokenizer, task)
        settings = (batch_size, mask, axes, precision, seed, shown, keep_adversarial, shard)
        wanted = None if target is None else Target.of(target, names, positions(data))
        if wanted and wanted.classes.ndim and is_shuffled(data):
            raise ToughenError(
                "A target for each sample needs the samples in their order; use shuffle=False."
            )
        job = EvalJob(
            model, data, threat, *settings, target=wanted, effort=effort, labelled=is_labelled(data)
        )
        result = _run(job, suites, eps, transfer, attacker)
    return replace(result, class_names=None if names is None else list(names))


def _require_use(
    suites: list[Suite], keep_adversarial: bool, target: Any, second: bool, eps: Any
) -> None:
    """Each of these arguments must have a meaning for one of the suites."""
    name = suites[0].name
    if all(suite.kind != "attack" for suite in suites):
        if keep_adversarial:
            warnings.warn(f"The suite {name} has no adversarial inputs to keep.", stacklevel=4)
        if target is not None:
            raise ToughenError(f"The suite {name} has no attacker to aim; leave out target.")
    if not isinstance(suites[0], AttackSuite) and (second or torch.as_tensor(eps).numel()):
        raise ToughenError(f"The suite {name} takes no eps, transfer or attacker.")


def _run(
    job: EvalJob,
    suites: list[Suite],
    eps: float | Sequence[float],
    transfer: nn.Module | None,
    attacker: nn.Module | None,
) -> Evaluation:
    """The result of the attacks under the threat, or else the weakest part, with all parts."""
    parts = parts_of(job, [suite for suite in suites if isinstance(suite, CompositeSuite)])
    skipped = {title: part for title, part in parts.items() if isinstance(part, str)}
    result = None
    if isinstance(suites[0], AttackSuite):
        result = attack(replace(job, transfer=transfer, attacker=attacker), suites[0], eps)
    found = {title: part() for title, part in parts.items() if not isinstance(part, str)}
    if result is None and not found:
        raise ToughenError(" ".join(dict.fromkeys(skipped.values())))
    members = result.parts if result else {}
    return replace(result or weakest([*found.values()]), parts=members | found, skipped=skipped)
