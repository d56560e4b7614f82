"""The contract of a threat, as checks."""

import json

import torch

from ..arguments import checked
from ..batch import Batch
from ..runtime.rng import Noise
from ..runtime.seeding import seeded
from ..threats.base import Threat
from ..threats.regions import Region
from .checklist import INFLATED, Checklist, Problems, close


@checked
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
        checks.add(_budget_problems(threat))
    if threat.eps_unit == "count":
        return  # Its region is the core's own, which counts the edits.
    with checks.trying("Searching the threat"):
        checks.add(_region_problems(threat, batch))
    with checks.trying("Searching the threat at a budget of zero"):
        region = threat.at(0).bind(batch)
        if not all(torch.equal(region.apply(delta), region.x) for delta in _members(region)):
            harm = "robust accuracy at zero wouldn't be clean accuracy"
            checks.add([f"a budget of zero still changes the inputs, so {harm}"])


def _budget_problems(threat: Threat) -> Problems:
    before = json.dumps(threat.describe())
    wider = threat.at(2 * threat.level + 1)
    if json.dumps(threat.describe()) != before:
        yield "`at` changes the threat itself, so a warm-up or a curve would change later budgets"
    if wider.describe() == threat.describe():
        yield "`describe` doesn't tell two budgets apart, so their results would be merged"


def _region_problems(threat: Threat, batch: Batch) -> Problems:
    threat.check(batch)
    clean, region = batch.x.clone(), threat.bind(batch)
    members, gradient = _members(region), torch.randn_like(region.x)
    for name, delta in zip(("start", "project", "step"), members, strict=True):
        if not region.contains(region.apply(delta)).all():
            harm = f"the evaluator would throw them out, and {INFLATED}"
            yield f"`{name}` gives perturbations outside the budget, so {harm}"
        if not close(delta, region.project(delta)):
            yield "`project` moves allowed perturbations, so attacks would lose ground at each step"
        if batch.free is not None and not ((region.apply(delta) == region.x) | batch.free).all():
            yield f"`{name}` changes padding or fixed steps, so results would depend on the padding"
    if threat.level:
        direction = region.direction(gradient)
        if not ((direction * gradient).flatten(1).sum(1) > 0).all():
            yield f"`direction` doesn't ascend the gradient, so attacks would fail, and {INFLATED}"
        if not ((region.size(direction) - 1).abs() < 0.25).all():
            yield "`direction` isn't a step of one whole budget, so every step size would be wrong"
        if region.contains(region.x + 1e4 * (1 + region.x.abs().max()) * gradient).any():
            yield "`contains` accepts any input, so an attack could leave the budget unnoticed"
    rows, far = torch.tensor([len(batch) - 1], device=gradient.device), 1e3 * gradient
    for part in (region[rows], threat.bind(batch[rows])):
        if not close(region.project(far)[rows], part.project(far[rows])):
            harm = "verdicts would change with the batch size, and as broken samples leave"
            yield f"a sample's region depends on the rest of its batch, so {harm}"
    if not torch.equal(clean, batch.x):
        yield "the clean inputs are changed in place, so later attacks would start from other data"


def _members(region: Region) -> list[torch.Tensor]:
    start, gradient = region.start(Noise()), torch.randn_like(region.x)
    return [start, region.project(1e3 * gradient), region.step(start, gradient, 0.5)]


def _example(threat: Threat) -> Batch:
    low, high = torch.tensor(threat.bounds or (-1.0, 1.0)).view(2, -1, 1, 1)
    x = torch.rand(
        4, 3 if len(low) == 1 else len(low), 16, 16, generator=torch.Generator().manual_seed(0)
    )
    mask = (torch.arange(16) < torch.tensor([[16], [15], [12], [10]]))[:, None, None, :]
    return Batch(low + (high - low) * x, torch.arange(4) % 2, mask, torch.arange(4), "CHW")
