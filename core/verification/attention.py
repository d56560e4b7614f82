"""The rules for softmax, and for attention."""

import copy

import torch
from torch import Tensor

from . import algebra
from .calls import Call, NoRule
from .layers import product
from .nodes import SERIALS, Filled, Limited, Mixing, Node, Reshape, Scale

# A score that a mask sets or lowers to this has no weight, if no other score exceeds `LARGEST`.
MASKED, LARGEST = -1e4, 4e3


def softmax(call: Call) -> Node:
    dim = call["dim"] % len(call.shape)
    if "log" in call.name:
        return algebra.scaled(algebra.named("log", _odds_against(call.x, dim, None)), -1.0)
    return _weights(call.x, dim)


def logsumexp(call: Call) -> Node:
    dims = algebra.axes_of(call.x, call["dim"])
    mean = algebra.reduced(torch.mean, call.x, dims)
    terms = algebra.named("exp", algebra.subtract(call.x, mean))
    total = algebra.named("log", algebra.reduced(torch.sum, terms, dims))
    return Reshape(algebra.add(total, mean), call.shape)


def scaled_dot_product(call: Call) -> Node:
    query, key, value, mask = call.operands[:4]
    if call["dropout_p"] or isinstance(mask, Node):
        raise NoRule("with dropout, or a mask that depends on the input")
    if call["enable_gqa"]:
        heads = query.shape[-3] // key.shape[-3]
        key, value = (_repeated(part, heads) for part in (key, value))
    scores = product(query, algebra.moved(key, lambda keys: keys.mT))
    scale = query.shape[-1] ** -0.5 if call["scale"] is None else call["scale"]
    scores = algebra.multiply(scores, scale)
    if call["is_causal"]:
        mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=call.zero.device).tril()
    if mask is not None:
        scores = algebra.add(
            scores, mask if mask.is_floating_point() else ~mask * (call.zero + MASKED)
        )
    weights = (
        _weights(scores, len(scores.shape) - 1) if isinstance(scores, Node) else scores.softmax(-1)
    )
    return product(weights, value)


def _repeated(x: algebra.Operand, times: int) -> algebra.Operand:
    if not isinstance(x, Node):
        return x.repeat_interleave(times, -3)
    shape = (*x.shape[:-3], times * x.shape[-3], *x.shape[-2:])
    return Mixing(lambda value: value.repeat_interleave(times, -3), [x], shape)


def _weights(x: Node, dim: int) -> Node:
    scores, hidden = _unmasked(x)
    if hidden is None:
        return algebra.named("reciprocal", _odds_against(x, dim, None))
    odds = _odds_against(Limited(scores, LARGEST), dim, hidden := hidden.expand(x.shape))
    return _zeroed(algebra.named("reciprocal", odds), hidden)


def _odds_against(x: Node, dim: int, hidden: Tensor | None) -> Node:
    """Σⱼ exp(xⱼ − xᵢ) over the j that aren't hidden, which is 1 / softmax(x)ᵢ."""
    before, size, after = x.shape[:dim], x.shape[dim], x.shape[dim + 1 :]
    others, own = (*before, 1, size, *after), (*before, size, 1, *after)
    gaps = algebra.subtract(Reshape(x, others), Reshape(x, own))

    def needed(value: Tensor) -> Tensor:
        idle = torch.eye(size, dtype=torch.bool, device=value.device)
        idle = idle.view(size, size, *[1] * len(after))
        idle = idle if hidden is None else idle | hidden.reshape(others) | hidden.reshape(own)
        return value * ~idle

    odds = algebra.named("exp", Mixing(needed, [gaps], gaps.shape))
    odds = odds if hidden is None else _zeroed(odds, hidden.reshape(others))
    return Reshape(algebra.reduced(torch.sum, odds, [dim + 1]), x.shape)


def _zeroed(x: Node, hidden: Tensor) -> Node:
    """By a product, so that a score without bounds leaves its whole row without them."""
    return Mixing(lambda value: value * ~hidden, [x], x.shape, one_to_one=True)


def _adds_a_tensor(x: Node) -> bool:
    if type(x) is not Scale or isinstance(x.factor, Tensor):
        return False
    return x.factor == 1 and isinstance(x.shift, Tensor)


def _unmasked(x: Node) -> tuple[Node, Tensor | None]:
    """The scores without the masks that were last applied to them, and what those hide."""
    if not (isinstance(x, Reshape | Filled) or _adds_a_tensor(x)):
        return x, None
    scores, hidden = _unmasked(x.inputs[0])
    if isinstance(x, Reshape):
        if hidden is None:
            return x, None
        return Reshape(scores, x.shape), hidden.expand(scores.shape).reshape(x.shape)
    made = copy.copy(x)
    made.inputs, made.serial = (scores,), next(SERIALS)
    if isinstance(made, Scale):
        own = made.shift <= MASKED
        made.shift = made.shift.where(~own, 0)
        made.size = made.shift.abs()
        return made, own if hidden is None else own | hidden
    assert isinstance(made, Filled)
    own = made.value(made.zeros) <= MASKED
    if hidden is None:
        return _zeroed(made, own), own
    # A score that is hidden already stays so, unless this mask sets it to a higher number.
    return _zeroed(made, own), made.value(made.zeros + hidden * MASKED) <= MASKED
