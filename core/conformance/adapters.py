"""The contract of an adapter, as checks."""

import json
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ..batch import Batch
from ..config.components import THREATS, find
from ..config.schema import parameters
from ..data.adapter import Adapter
from ..data.samples import Samples, Splits
from ..models.calling import logits, takes
from ..models.embedding import embedded
from ..models.modes import evaluating
from ..runtime.seeding import seeded
from .checklist import Checklist, close
from .threats import examine_threat

CPU = torch.device("cpu")


def check_adapter(adapter: Adapter, model: str | None = None, **settings: Any) -> None:
    """Raise a ToughenError that says what the adapter gets wrong, and why that matters.

    It reads the adapter's data twice, so point it at a little.

    Args:
        model: One of its `models` to check, with these `settings`; by default the first.
    """
    checks, name = Checklist(adapter), model or next(iter(adapter.models), "")
    with seeded(CPU, "conformance"), checks.trying("Reading the data and running the model"):
        splits = adapter.read_for(name, None)
        _examine_splits(checks, splits, adapter.read_for(name, None))
        facts, suggested = {**splits.facts, "classes": len(splits.classes)}, adapter.suggest(splits)
        factory = find(name, adapter.models, "model")
        wanted = {key: value for key, value in facts.items() if key in parameters(factory)}
        given = wanted | suggested.get("model", {}) | settings
        batch = _examine_model(checks, lambda: factory(**given), splits)
        threat = dict(suggested.get("threat", {}))
        checks.expect(
            "eps" in threat, "`suggest` gives no threat", "no recipe has a default budget"
        )
        kind = find(threat.pop("name", "linf"), THREATS, "threat")
        examine_threat(checks, kind(**{"eps": 0.1} | threat), batch)
    checks.report()


def _examine_splits(checks: Checklist, splits: Splits, again: Splits) -> None:
    classes = list(splits.classes)
    checks.expect(
        all(isinstance(name, str) for name in classes) and len(set(classes)) == len(classes) > 1,
        "`classes` aren't two or more distinct strings",
        "predictions can't be named",
    )
    with checks.trying("Storing `facts` as JSON"):
        json.dumps(dict(splits.facts), allow_nan=False)
    for samples, repeat in ((splits.train, again.train), (splits.test, again.test)):
        if samples is not None and repeat is not None:
            _examine_samples(checks, samples, len(classes))
            checks.expect(
                samples.digest() == repeat.digest() and classes == list(again.classes),
                "two reads give other samples, or another order",
                "no run could be resumed or evaluated again",
            )


def _examine_samples(checks: Checklist, samples: Samples, classes: int) -> None:
    labels, rows = samples.labels, _some(samples)
    checks.expect(
        labels.dtype == torch.long and bool(labels.min() >= 0 and labels.max() < classes),
        "labels aren't int64 positions in `classes`",
        "the loss can't be computed",
    )
    for kind in (samples.batch, samples.training_batch):
        batch, name = kind(rows), f"`{kind.__name__}`"
        checks.expect(
            torch.equal(batch.y, labels[rows]),
            f"{name} gives other labels than `labels` has for those rows",
            "splits and scores would be wrong",
        )
        checks.expect(
            batch.index is not None and torch.equal(batch.index, samples.positions()[rows]),
            f"{name} doesn't set `index` to the samples' positions",
            "random draws and the state of ATAS would go to the wrong samples",
        )
        checks.expect(batch.axes is not None, f"{name} names no `axes`", "VFAT and FDCR can't run")
        checks.expect(batch.x.isfinite(), f"{name} gives NaN or infinity", "the loss would be NaN")
    checks.expect(
        torch.equal(samples.batch(rows).x, samples.batch(rows).x),
        "`batch` is random",
        "an evaluation would attack one input and recheck another; augment in `training_batch`",
    )
    draws = []
    for _ in range(2):
        with seeded(CPU, "augmentation"):
            draws.append(samples.training_batch(rows).x)
    checks.expect(
        torch.equal(*draws),
        "`training_batch` doesn't follow torch's seed",
        "a resumed run would differ from an uninterrupted one",
    )


def _examine_model(checks: Checklist, build: Callable[[], nn.Module], splits: Splits) -> Batch:
    """Returns the batch that it used, with any tokens embedded."""
    model, rows = build(), _some(splits.train)
    with evaluating(model):
        with torch.no_grad():
            batch = embedded(model, splits.train.batch(rows))
        x = batch.x.clone().requires_grad_()
        scores = logits(model, batch.with_inputs(x))
        checks.expect(
            scores.shape[1] == len(splits.classes) and bool(scores.isfinite().all()),
            "the model doesn't give one finite logit for each class",
            "its answers can't be scored",
        )
        gradient = None
        if scores.requires_grad:
            (gradient,) = torch.autograd.grad(scores[:, 0].sum(), x, allow_unused=True)
        checks.expect(
            gradient is not None and bool(gradient.isfinite().all() and gradient.any()),
            "no finite gradient reaches the model's input",
            "attacks would fail, and the model would seem more robust than it is",
        )
        alone = torch.cat([logits(model, splits.train.batch(row)) for row in rows.split(1)])
        checks.expect(
            close(scores, alone),
            "a sample's logits depend on its batch, on its padding or on chance",
            "verdicts would change with the batch size",
        )
        if batch.valid is not None:
            scribbled = batch.with_inputs(torch.where(batch.valid, batch.x, 1 + batch.x.max()))
            checks.expect(
                takes(model, "mask") and close(scores, logits(model, scribbled)),
                "the model doesn't leave out what its `mask` marks as padding",
                "it would learn lengths from values that no attack may change",
            )
    reopened = build()
    reopened.load_state_dict(model.state_dict())
    with evaluating(reopened):
        checks.expect(
            close(scores, logits(reopened, batch)),
            "the model depends on something besides its arguments and its state dict",
            "a stored run would open as another model",
        )
    return batch


def _some(samples: Samples) -> Tensor:
    """A few rows, not in order."""
    return torch.linspace(len(samples) - 1, 0, min(4, len(samples))).long()
