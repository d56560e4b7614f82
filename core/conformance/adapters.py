"""The contract of an adapter, as checks."""

import json
from typing import Any

import torch
from torch import Tensor, nn

from ..arguments import checked
from ..batch import Batch
from ..config.components import THREATS, find
from ..config.schema import parameters
from ..data.adapter import Adapter
from ..data.samples import Samples, Splits
from ..models.calling import logits, takes
from ..models.embedding import embedded
from ..models.modes import evaluating
from ..runtime.seeding import seeded
from .checklist import INFLATED, UNREPEATABLE, Checklist, Problems, close
from .threats import examine_threat

CPU = torch.device("cpu")


@checked
def check_adapter(adapter: Adapter, model: str | None = None, **settings: Any) -> None:
    """Raise a ToughenError that says what the adapter gets wrong, and why that matters.

    It reads the adapter's data twice, so point it at a little. Where its targets aren't classes,
    only the data is checked.

    Args:
        model: One of its `models` to check, with these `settings`; by default the first.
    """
    checks, name = Checklist(adapter), model or next(iter(adapter.models), "")
    with seeded(CPU, "conformance"), checks.trying("Reading the data and running the model"):
        splits = adapter.read_for(name, None)
        with checks.trying("Storing `facts` as JSON"):
            json.dumps(dict(splits.facts), allow_nan=False)
        checks.add(_split_problems(splits, adapter.read_for(name, None)))
        if splits.target_kind == "classes":
            _check_model(checks, adapter, splits, name, settings)
    checks.report()


def _check_model(
    checks: Checklist, adapter: Adapter, splits: Splits, name: str, settings: dict[str, Any]
) -> None:
    facts, suggested = {**splits.facts, "classes": len(splits.classes)}, adapter.suggest(splits)
    factory = find(name, adapter.models, "model")
    wanted = {key: value for key, value in facts.items() if key in parameters(factory)}
    given = wanted | suggested.get("model", {}) | settings
    network, reopened = factory(**given), factory(**given)
    with evaluating(network), evaluating(reopened):
        with torch.no_grad():
            batch = embedded(network, splits.train.batch(_some(splits.train)))
        checks.add(_model_problems(network, reopened, batch, splits))
    threat = dict(suggested.get("threat", {}))
    if "eps" not in threat:
        checks.add(["`suggest` gives no threat, so no recipe has a default budget"])
    kind = find(threat.pop("name", "linf"), THREATS, "threat")
    offered = {key: value for key, value in threat.items() if key in parameters(kind)}
    built = kind(**{"eps": 0.1} | offered)
    if adapter.threat_keys is not None:
        built = adapter.constrained(built, splits.facts, adapter.threat_keys())
    examine_threat(checks, built, batch)


def _split_problems(splits: Splits, again: Splits) -> Problems:
    classes, named = list(splits.classes), splits.target_kind == "classes"
    if not (all(isinstance(c, str) for c in classes) and len(set(classes)) == len(classes) > named):
        yield "`classes` aren't two or more distinct strings, so predictions can't be named"
    for samples, repeat in ((splits.train, again.train), (splits.test, again.test)):
        if samples is not None and repeat is not None:
            yield from _sample_problems(samples, len(classes) if named else None)
            if samples.digest() != repeat.digest() or classes != list(again.classes):
                harm = "no run could be resumed or evaluated again"
                yield f"two reads give other samples, or another order, so {harm}"


def _sample_problems(samples: Samples, classes: int | None) -> Problems:
    labels, rows = samples.labels, _some(samples)
    if classes and (labels.dtype != torch.long or labels.min() < 0 or labels.max() >= classes):
        yield "labels aren't int64 positions in `classes`, so the loss can't be computed"
    for kind in (samples.batch, samples.training_batch):
        batch, name = kind(rows), f"`{kind.__name__}`"
        if not torch.equal(batch.y, labels[rows]):
            yield f"{name} gives other labels than `labels`, so splits and scores would be wrong"
        if batch.index is None or not torch.equal(batch.index, samples.positions()[rows]):
            harm = "random draws and the state of ATAS would go to the wrong samples"
            yield f"{name} doesn't set `index` to the samples' positions, so {harm}"
        if batch.axes is None:
            yield f"{name} names no `axes`, so VFAT and FDCR can't run"
        if not batch.x.isfinite().all():
            yield f"{name} gives NaN or infinity, so the loss would be NaN"
    if not torch.equal(samples.batch(rows).x, samples.batch(rows).x):
        harm = "an evaluation would attack one input and recheck another"
        yield f"`batch` is random, so {harm}; augment in `training_batch`"
    draws = []
    for _ in range(2):
        with seeded(CPU, "augmentation"):
            draws.append(samples.training_batch(rows).x)
    if not torch.equal(*draws):
        yield f"`training_batch` doesn't follow torch's seed, so {UNREPEATABLE}"


def _model_problems(model: nn.Module, fresh: nn.Module, batch: Batch, splits: Splits) -> Problems:
    x = batch.x.clone().requires_grad_()
    scores, gradient = logits(model, batch.with_inputs(x)), None
    if scores.shape[1] != len(splits.classes) or not scores.isfinite().all():
        yield "the model doesn't give one finite logit for each class, so it can't be scored"
    if scores.requires_grad:
        (gradient,) = torch.autograd.grad(scores[:, 0].sum(), x, allow_unused=True)
    if gradient is None or not (gradient.isfinite().all() and gradient.any()):
        yield f"no finite gradient reaches the model's input, so attacks would fail, and {INFLATED}"
    alone = [logits(model, splits.train.batch(row)) for row in _some(splits.train).split(1)]
    if not close(scores, torch.cat(alone)):
        harm = "verdicts would change with the batch size"
        yield f"a sample's logits depend on its batch, on its padding or on chance, so {harm}"
    if batch.valid is not None:
        repadded = batch.with_inputs(torch.where(batch.valid, batch.x, 1 + batch.x.max()))
        if not (takes(model, "mask") and close(scores, logits(model, repadded))):
            harm = "it would learn lengths from values that no attack may change"
            yield f"the model doesn't leave out what its `mask` marks as padding, so {harm}"
    fresh.load_state_dict(model.state_dict())
    if not close(scores, logits(fresh, batch)):
        harm = "a stored run would open as another model"
        yield f"the model depends on more than its arguments and its state dict, so {harm}"


def _some(samples: Samples) -> Tensor:
    """A few rows, not in order."""
    return torch.linspace(len(samples) - 1, 0, min(4, len(samples))).long()
