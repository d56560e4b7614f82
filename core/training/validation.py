"""Watches the validation split, and chooses which epoch's weights to keep."""

import copy
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from torch import Tensor, nn

from ..attacks.oracle import Oracle
from ..attacks.pgd import FGSM, PGD
from ..attacks.problem import BestSoFar, Problem
from ..batch import Batch, end_to_end
from ..data.samples import Samples
from ..evaluation.recheck import Recheck
from ..evaluation.results import Score
from ..methods.base import Method
from ..models.answers import answers
from ..models.embedding import embedded
from ..runtime.rng import Noise
from ..speedups.folding import in_eval_for_attack
from ..task import is_classification
from ..threats.base import Threat
from ..warnings import Caution

Epoch = dict[str, Any]

MOST_CHECKS, MOST_CHECKS_ON_TRAINING = 12, 4
FALLBACK_STEPS = 3
ATTACKS = {"single_step": FGSM(), "robust": PGD(7)}


def is_due(epoch: int, epochs: int, on_training: bool = False) -> bool:
    """Whether to validate after `epoch`, counted from 1. The last one always is."""
    most = MOST_CHECKS_ON_TRAINING if on_training else MOST_CHECKS
    return (epochs - epoch) % math.ceil(epochs / most) == 0


def validate(
    model: nn.Module,
    batches: Iterable[Batch],
    threat: Threat,
    batch_size: int,
    method: Method | None = None,
) -> dict[str, Any]:
    """Balanced accuracy when clean, after one step, after several too, and as `method` proves.

    Under another task than classification, its merit takes the place of balanced accuracy.
    """
    oracle, batches = Oracle(model, batch_size), list(batches)
    task, found = batches[0].task, defaultdict[str, list[Tensor]](list)
    # Bounds read the model's own weights, so they come before any layers are folded.
    proved = [method.proved(model, batch, threat) for batch in batches] if method else []
    measure = _right if is_classification(task) else _outputs
    with in_eval_for_attack(model):
        for batch in (embedded(model, batch) for batch in batches):
            for name, values in measure(oracle, batch, threat):
                found[name].append(values)
    if proved := [rows for rows in proved if rows is not None]:
        found["verified"] = proved
    joined = {name: end_to_end(parts) for name, parts in found.items()}
    y, given = end_to_end([batch.y for batch in batches]), joined.pop("answers")
    facts = {"constant": bool((given == given[0]).all() and (y != y[0]).any()), "n": len(y)}
    if is_classification(task):
        return {
            k: Score.of(right, y, int(y.max()) + 1).balanced for k, right in joined.items()
        } | facts
    merits = {name: task.merit(outputs, y) for name, outputs in joined.items()}
    return {**merits, **facts, "measure": task.merit_title}


def clean_score(model: nn.Module, samples: Samples, batch_size: int) -> float:
    """The clean score of `validate`, in full precision."""
    outputs, y = answers(model, samples, batch_size), samples.labels
    if is_classification(samples.task):
        return Score.of(outputs.argmax(1) == y, y, int(y.max()) + 1).balanced
    return samples.task.merit(outputs.reshape(y.shape), y)


def _right(oracle: Oracle, batch: Batch, threat: Threat) -> Iterator[tuple[str, Tensor]]:
    recheck = Recheck(oracle, batch, threat.bind(batch))
    yield from {"answers": recheck.predicted, "clean": ~recheck.broken}.items()
    noise = Noise.keyed(0, batch)
    for name, attack in ATTACKS.items():
        for member in threat.members:
            recheck.region = member.bind(batch)
            attack.search(Problem.of(oracle, batch, recheck.region, noise, recheck))
            held = ~recheck.settled()
        yield name, held


def _outputs(oracle: Oracle, batch: Batch, threat: Threat) -> Iterator[tuple[str, Tensor]]:
    """Those of the highest loss so far."""
    region = threat.bind(batch)
    clean, best = oracle.logits(batch), BestSoFar(batch, batch.task.loss, region)
    yield from {"answers": batch.task.predict(clean), "clean": clean}.items()
    problem = Problem.of(oracle, batch, region, Noise.keyed(0, batch), best)
    for name, attack in ATTACKS.items():
        attack = copy.copy(attack)
        attack.objective = batch.task.loss
        attack.search(problem)
        yield name, oracle.logits(problem.perturbed(best.delta))


def overfits_catastrophically(check: dict[str, Any]) -> bool:
    """Whether the model withstands a single-step attack far better than a multi-step one."""
    return bool(check["single_step"] - check["robust"] > max(0.2, 2 * _max_stderr(check["n"])))


def merit(check: dict[str, Any], defends: bool) -> float:
    """What a checkpoint is chosen by. A constant model is perfectly steady, and never wins.

    Nor does one that has lost more than `max_clean_drop`.
    """
    if check.get("over_limit"):
        return check["clean"] - 4
    if check["constant"]:
        return -2.0
    if "verified" in check:
        return float(check["verified"])
    if defends and overfits_catastrophically(check):
        return check["robust"] - 1  # Its clean accuracy is high, and must count for nothing.
    return (check["clean"] + check["robust"]) / 2 if defends else check["clean"]


def best(history: Sequence[Epoch], defends: bool) -> Epoch | None:
    """The validated epoch of highest merit, and the latest of equals."""
    checked = [epoch for epoch in reversed(history) if "validation" in epoch]
    return max(checked, key=lambda epoch: merit(epoch["validation"], defends), default=None)


def choose(history: Sequence[Epoch], defends: bool, keep: str) -> tuple[int, list[Caution]]:
    """The epoch to keep, and what went wrong at the end of training, if anything did.

    The last epoch stands unless another beats it by more than chance would: the best of several
    noisy checks is otherwise mostly luck.
    """
    last, top = history[-1], best(history, defends)
    if top is None:
        return last["epoch"], []
    final = last["validation"]
    lead = merit(top["validation"], defends) - merit(final, defends)
    kept = top if keep == "best" and lead > _max_stderr(final["n"]) else last
    outcome = "The last weights were kept."
    if kept is not last:
        outcome = f"The weights of epoch {kept['epoch']} were kept instead."
    cautions = [_rollback_warning(epoch) for epoch in history if "rescued_from" in epoch]
    if final["constant"]:
        message = (
            f"By the last epoch the model gave one answer on all validation samples. {outcome} "
            "Try a longer train.eps_warmup, a lower train.lr or a smaller budget."
        )
        cautions.append(Caution("constant-in-training", message))
    elif defends and overfits_catastrophically(final):
        message = (
            f"By the last epoch the model withstood one step on {final['single_step']:.0%} of the "
            f"validation samples, but several on only {final['robust']:.0%}. {outcome} "
            "A multi-step method such as pgd-at doesn't overfit catastrophically."
        )
        cautions.append(Caution("collapse", message))
    return kept["epoch"], cautions


def _rollback_warning(epoch: Epoch) -> Caution:
    check = epoch["validation"]
    message = (
        f"Catastrophic overfitting in epoch {epoch['epoch']}: one step left "
        f"{check['single_step']:.0%} of the validation samples, and several {check['robust']:.0%}. "
        f"It went on from the weights of epoch {epoch['rescued_from']}, with PGD-AT of "
        f"{FALLBACK_STEPS} steps in place of its method."
    )
    return Caution("collapse-recovered", message)


def _max_stderr(n: int) -> float:
    """The largest standard error of an accuracy on n samples."""
    return 0.5 / math.sqrt(n)
