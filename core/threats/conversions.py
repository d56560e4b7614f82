"""Budgets for other threats, and levels of noise, that follow from the user's own threat."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..batch import Batch, along, constant, per_sample
from ..errors import ToughenError
from .bands import Band
from .base import Threat
from .bounds import span
from .discrete import Discrete
from .norms import L1, L2, LInf, NormThreat
from .regions import Ball
from .sparse import SparseRegion, Unbounded

# The usual budgets of pixels, as a share of their range, and of embeddings.
OF_THE_RANGE, OF_A_TOKEN = 8 / 255, 0.05


def per_element(threat: Threat, batch: Batch) -> LInf | None:
    """The L∞ threat that spreads the budget evenly or, for no ball, the usual one."""
    threat = threat.members[0]
    if isinstance(threat, NormThreat | Band):
        box, tokens = LInf(threat.eps, threat.bounds, relative=threat.relative), batch.tokens
        relative = tokens is not None if threat.relative is None else threat.relative
        if relative or isinstance(threat, LInf | Band):
            return box
        free = (box.at(1).bind(batch).eps > 0).expand_as(batch.x)
        count = batch.x.shape[-1] if tokens is not None else free.sum() / len(batch)
        return box.at(box.level / max(1.0, float(count)) ** (1 / threat.ball.order))
    if isinstance(threat, Discrete):
        return LInf(OF_A_TOKEN)
    if not threat.bounds:
        return None
    whole = LInf(span(threat.bounds), threat.bounds)
    return whole.at(OF_THE_RANGE * whole.level)


def other_norms(threat: Threat, batch: Batch) -> list[Threat]:
    """The others of L∞, L2 and L1, each with the budget at which its ball has the same volume."""
    own, named = threat.members[0], {type(member) for member in threat.members}
    if not isinstance(own, NormThreat) or batch.tokens is not None or not own.level:
        return []
    size = max(1.0, float((own.bind(batch).eps > 0).expand_as(batch.x).sum()) / len(batch))

    def width(kind: type[NormThreat]) -> float:
        """Half the side of a cube that is as large as the ball of a budget of 1."""
        root = 1 / kind.ball.order
        side = math.gamma(1 + root) * math.exp(-math.lgamma(1 + size * root) / size)
        return float(side * size**root if own.relative else side)

    def matched(kind: type[NormThreat]) -> Threat:
        other = kind(own.eps, own.bounds, relative=own.relative, support=own.support)
        return other.at(float(f"{own.level * width(type(own)) / width(kind):.2g}"))

    return [matched(kind) for kind in (LInf, L2, L1) if kind not in named]


def usual_sigma(threat: Threat | None, batch: Batch) -> Tensor:
    """Half an L2 or L1 budget, or four times an L∞ one. A relative budget is averaged."""
    ball = threat if isinstance(threat, L1 | L2) else threat and per_element(threat, batch)
    if not isinstance(ball, NormThreat):
        raise ToughenError("No level of noise follows from this threat; give a sigma.")
    return ball.bind(batch).eps.flatten(1).amax(1).mean() * (4 if isinstance(ball, LInf) else 0.5)


def has_budget(described: Mapping[str, Any]) -> bool:
    """An attack under a threat that has none says nothing by succeeding."""
    return described["name"] != Unbounded.name


def enclosing_radius(threat: Threat, batch: Batch) -> Tensor:
    """For each sample, the radius of an L2 ball that holds all that the threat allows.

    Each channel is measured in its share of the budget. An unknown kind of region has no such ball.
    """
    if len(threat.members) > 1:
        return torch.stack([enclosing_radius(member, batch) for member in threat.members]).amax(0)
    region, shares = threat.bind(batch), channel_shares(threat, batch).clamp_min(1e-30)
    if isinstance(region, Ball) and region.order <= 2:
        return (region.eps / shares).flatten(1).amax(1)
    if isinstance(region, Ball | SparseRegion):
        return (region.direction(torch.ones_like(batch.x)) / shares).flatten(1).norm(dim=1)
    return batch.x.new_full((len(batch),), torch.inf)


def rms_change(threat: Threat, batch: Batch) -> Tensor | None:
    """The RMS of a perturbation that spreads a norm's budget evenly, broadcastable against `x`."""
    if not isinstance(threat, NormThreat):
        return None
    valid = torch.ones_like(batch.x) if batch.valid is None else batch.valid.expand_as(batch.x)
    count = per_sample(valid.flatten(1).sum(1), batch.x)
    return threat.bind(batch).eps / count ** (1 / threat.ball.order)


def channel_shares(threat: Threat | None, batch: Batch) -> Tensor:
    """Each channel's budget as a share of the largest, broadcastable against the inputs."""
    if threat is None or not isinstance(threat.eps, tuple) or not threat.level:
        return batch.x.new_ones(())
    shares = constant([round(eps / threat.level, 12) for eps in threat.eps], batch.x)
    return along(shares, batch.dim("C", "A budget per channel"), batch.x)


def nearest_rivals(threat: Threat, batch: Batch) -> Tensor | None:
    """Each sample's distance in budgets to the nearest of another class, under one norm ball."""
    if not isinstance(threat, NormThreat) or threat.relative or threat.support is not None:
        return None
    eps = threat.bind(replace(batch, mask=None, fixed=None)).eps.clamp_min(1e-12)
    points = (batch.x / eps).flatten(1).float()
    between = torch.cdist(points, points, threat.ball.order, "donot_use_mm_for_euclid_dist")
    # Equal inputs with different labels are no fault of the budget.
    return between.where((batch.y[:, None] != batch.y) & (between > 0), torch.inf).amin(1)
