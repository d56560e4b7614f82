"""What attacks maximise. Each takes logits and a goal per sample, and gives a value per sample.

The goal is the true class, or for a targeted objective the pair (true class, target).
"""

from collections.abc import Callable

import torch
from torch import Tensor

from ..errors import ToughenError, listing

Objective = Callable[[Tensor, Tensor], Tensor]


def cross_entropy(logits: Tensor, y: Tensor) -> Tensor:
    return torch.nn.functional.cross_entropy(logits, y, reduction="none")


def log_odds(logits: Tensor, y: Tensor) -> Tensor:
    """log((1 − p) / p) for the true class's probability p.

    It rises with cross-entropy and has the same gradient up to a positive factor, so a normalised
    step is the same. But that factor is 1 − p, which rounds to zero on a confident model.
    """
    return logits.scatter(1, y[:, None], -torch.inf).logsumexp(1) - _pick(logits, y)


def margin(logits: Tensor, y: Tensor) -> Tensor:
    """The best wrong logit less the true one. It is positive for a wrong answer."""
    return logits.scatter(1, y[:, None], -torch.inf).amax(1) - _pick(logits, y)


def targeted_margin(logits: Tensor, pairs: Tensor) -> Tensor:
    return _pick(logits, pairs[:, 1]) - _pick(logits, pairs[:, 0])


def dlr(logits: Tensor, y: Tensor) -> Tensor:
    """The difference of logits ratio (Croce & Hein, 2020); the margin below three classes."""
    if logits.shape[1] < 3:
        return margin(logits, y)
    top = logits.topk(3).values
    return margin(logits, y) / (top[:, 0] - top[:, 2] + 1e-12)


def targeted_dlr(logits: Tensor, pairs: Tensor) -> Tensor:
    """The targeted form of `dlr`; the targeted margin below four classes."""
    if logits.shape[1] < 4:
        return targeted_margin(logits, pairs)
    top = logits.topk(4).values
    return targeted_margin(logits, pairs) / (top[:, 0] - (top[:, 2] + top[:, 3]) / 2 + 1e-12)


def rivals(logits: Tensor, y: Tensor) -> Tensor:
    """The wrong classes of each sample, from the highest logit down."""
    order = logits.nan_to_num().scatter(1, y[:, None], -torch.inf)
    return order.argsort(dim=1, descending=True, stable=True)[:, :-1]


def named(objective: Objective | str) -> Objective:
    known = {"ce": log_odds, "margin": margin, "dlr": dlr}
    if isinstance(objective, str) and objective not in known:
        raise ToughenError(f"objective must be one of {listing(known)}, not {objective!r}.")
    return known[objective] if isinstance(objective, str) else objective


def short_name(objective: Objective) -> str:
    name = getattr(objective, "__name__", "custom")
    return "ce" if objective in (cross_entropy, log_odds) else name.replace("_", "-")


def _pick(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.gather(1, classes[:, None])[:, 0]
