"""The contract of a threat, as checks."""

import json
from dataclasses import replace

import torch

from ..batch import Batch
from ..runtime.rng import Noise
from ..runtime.seeding import seeded
from ..threats.base import Threat
from ..threats.regions import Region
from .checklist import Checklist, close


def check_threat(threat: Threat, batch: Batch | None = None) -> None:
    """Raise a ToughenError that says what the threat gets wrong, and why that matters.

    Args:
        batch: A few clean samples. By default padded, with the axes CHW, and within its `bounds`.
    """
    checks, batch = Checklist(threat), batch or _example(threat)
    with seeded(batch.x.device, "conformance"):
        examine_threat(checks, threat, batch)
    checks.report()


def examine_threat(checks: Checklist, threat: Threat, batch: Batch) -> None:
    with checks.trying("Changing the threat's budget"):
        before = json.dumps(threat.describe())
        wider = threat.at(2 * threat.level + 1)
        checks.expect(
            json.dumps(threat.describe()) == before,
            "`at` changes the threat itself",
            "a warm-up or a curve would change the budget of everything after it",
        )
        checks.expect(
            wider.describe() != threat.describe(),
            "`describe` doesn't tell two budgets apart",
            "their results would be merged",
        )
    if threat.eps_unit == "count":
        return  # It has no region: the evaluator counts the swapped words itself.
    with checks.trying("Searching the threat"):
        threat.check(batch)
        clean = batch.x.clone()
        _examine_region(checks, threat, batch)
        checks.expect(
            torch.equal(clean, batch.x),
            "the clean inputs are changed in place",
            "later attacks would start from other data",
        )
    with checks.trying("Searching the threat at a budget of zero"):
        region = threat.at(0).bind(batch)
        checks.expect(
            all(torch.equal(region.apply(d), region.x) for d in _members(region)),
            "a budget of zero still changes the inputs",
            "robust accuracy at zero wouldn't be clean accuracy",
        )


def _examine_region(checks: Checklist, threat: Threat, batch: Batch) -> None:
    region = threat.bind(batch)
    members, gradient = _members(region), torch.randn_like(region.x)
    for name, delta in zip(("start", "project", "step"), members, strict=True):
        checks.expect(
            region.contains(region.apply(delta)),
            f"`{name}` gives perturbations outside the budget",
            "the evaluator would throw them out, and the model would seem more robust than it is",
        )
        checks.expect(
            close(delta, region.project(delta)),
            "`project` moves perturbations that are allowed already",
            "attacks would lose ground at each step",
        )
        if batch.free is not None:
            checks.expect(
                (region.apply(delta) == region.x) | batch.free,
                f"`{name}` changes padding or fixed steps",
                "results would depend on how a batch is padded",
            )
    if threat.level:
        direction = region.direction(gradient)
        checks.expect(
            (direction * gradient).flatten(1).sum(1) > 0,
            "`direction` doesn't ascend the gradient",
            "attacks would fail, and the model would seem more robust than it is",
        )
        checks.expect(
            (region.size(direction) - 1).abs() < 0.25,
            "`direction` isn't a step of one whole budget",
            "every step size would mean something else",
        )
        checks.expect(
            ~region.contains(region.x + 1e4 * (1 + region.x.abs().max()) * gradient),
            "`contains` accepts any input",
            "an attack that leaves the budget would go unnoticed",
        )
    rows, far = torch.tensor([len(batch) - 1], device=gradient.device), 1e3 * gradient
    checks.expect(
        all(
            close(region.project(far)[rows], part.project(far[rows]))
            for part in (region[rows], threat.bind(batch[rows]))
        ),
        "a sample's region depends on the rest of its batch",
        "verdicts would change with the batch size, and as broken samples leave",
    )


def _members(region: Region) -> list[torch.Tensor]:
    start, gradient = region.start(Noise()), torch.randn_like(region.x)
    return [start, region.project(1e3 * gradient), region.step(start, gradient, 0.5)]


def _example(threat: Threat) -> Batch:
    low, high = threat.bounds or (-1, 1)
    x = torch.rand(4, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    mask = (torch.arange(16) < torch.tensor([[16], [15], [12], [10]]))[:, None, None, :]
    batch = Batch(low + (high - low) * x, torch.arange(4) % 2, index=torch.arange(4), axes="CHW")
    return replace(batch, mask=mask)
