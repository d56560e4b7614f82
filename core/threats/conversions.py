"""Budgets for other threats, and levels of noise, that follow from the user's own threat."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..batch import Batch, along, per_sample
from ..errors import ToughenError
from .bands import Band
from .base import Threat
from .norms import L2, LInf
from .sparse import Unbounded
from .words import WordSwaps

# The usual budgets of pixels, as a share of their range, and of embeddings.
OF_THE_RANGE, OF_A_TOKEN = 8 / 255, 0.05


def per_element(threat: Threat, batch: Batch) -> LInf | None:
    """The L∞ threat of the same energy or, for a threat that is no ball, the usual one."""
    if isinstance(threat, LInf | L2 | Band):
        box, tokens = LInf(threat.eps, threat.bounds, relative=threat.relative), batch.tokens
        relative = tokens is not None if threat.relative is None else threat.relative
        if relative or not isinstance(threat, L2):
            return box
        free = (box.at(1).bind(batch).eps > 0).expand_as(batch.x)
        count = batch.x.shape[-1] if tokens is not None else free.sum() / len(batch)
        return box.at(box.level / max(1.0, float(count)) ** 0.5)
    if isinstance(threat, WordSwaps):
        return LInf(OF_A_TOKEN)
    bounds = threat.bounds
    return bounds and LInf(OF_THE_RANGE * (bounds[1] - bounds[0]), bounds)


def usual_sigma(threat: Threat | None, batch: Batch) -> Tensor:
    """Half an L2 budget, or four times an L∞ one. A relative budget is averaged over the batch."""
    ball = threat if isinstance(threat, L2) else threat and per_element(threat, batch)
    if not isinstance(ball, L2 | LInf):
        raise ToughenError("No level of noise follows from this threat; give a sigma.")
    return ball.bind(batch).eps.flatten(1).amax(1).mean() * (0.5 if isinstance(ball, L2) else 4)


def has_budget(described: Mapping[str, Any]) -> bool:
    """An attack under a threat that has none says nothing by succeeding."""
    return described["name"] != Unbounded.name


def l2_radius(threat: Threat) -> float | None:
    """The budget, if it is a Euclidean distance in the data's own units."""
    return threat.level if isinstance(threat, L2) and not threat.relative else None


def rms_change(threat: Threat, batch: Batch) -> Tensor | None:
    """The RMS of a perturbation that uses up an L∞ or L2 budget, broadcastable against `x`."""
    if not isinstance(threat, LInf | L2):
        return None
    valid = torch.ones_like(batch.x) if batch.valid is None else batch.valid.expand_as(batch.x)
    count = per_sample(valid.flatten(1).sum(1), batch.x)
    return threat.bind(batch).eps / (count.sqrt() if isinstance(threat, L2) else 1)


def channel_shares(threat: Threat | None, batch: Batch) -> Tensor:
    """Each channel's budget as a share of the largest, broadcastable against the inputs."""
    if threat is None or not isinstance(threat.eps, tuple) or not threat.level:
        return batch.x.new_ones(())
    shares = batch.x.new_tensor(threat.eps) / threat.level
    return along(shares, batch.dim("C", "A budget per channel"), batch.x)
