"""The rules for RNN, GRU and LSTM layers and cells, unrolled over their steps."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from . import algebra
from .algebra import Operand
from .calls import Call, NoRule
from .nodes import Node, Reshape, Weighted
from .relaxations import ReLU

# The hidden state, and for an LSTM the cell state too.
State = Sequence[Operand]
Cell = Callable[[Operand, State], State]


def cell(call: Call) -> Node | list[Node]:
    weights = [call[name] for name in ("w_ih", "w_hh", "b_ih", "b_hh")]
    state = _cell(call.name.removesuffix("_cell"), weights)(call["input"], _start(call))
    return list(state) if len(state) > 1 else state[0]


def layers(call: Call) -> list[Node]:
    """The last layer's outputs, and each layer's and direction's last state."""
    if "input" not in call.arguments:
        raise NoRule("on packed sequences")
    if call["train"] and call["dropout"]:
        raise NoRule("with dropout")
    x, time, directions = call["input"], int(call["batch_first"]), 1 + call["bidirectional"]
    steps = [
        algebra.moved(x, partial(torch.select, dim=time, index=t)) for t in range(x.shape[time])
    ]
    each, ends = len(call["params"]) // (call["num_layers"] * directions), list[State]()
    for _ in range(call["num_layers"]):
        outputs = []
        for way in (1, -1)[:directions]:
            weights = list(call["params"][len(ends) * each :][:each])
            if not call["has_biases"]:
                weights[2:2] = None, None
            step, first = _cell(call.name, weights), partial(torch.select, dim=0, index=len(ends))
            state, found = [algebra.moved(part, first) for part in _start(call)], []
            for given in steps[::way]:
                found.append((state := list(step(given, state)))[0])
            outputs.append(found[::way])
            ends.append(state)
        steps = [algebra.joined(p, -1) if len(p) > 1 else p[0] for p in zip(*outputs, strict=True)]
    return [_stacked(steps, time), *(_stacked(parts, 0) for parts in zip(*ends, strict=True))]


def _start(call: Call) -> State:
    return call["hx"] if isinstance(call["hx"], list | tuple) else [call["hx"]]


def _stacked(parts: Sequence[Node], dim: int) -> Node:
    return algebra.joined([Reshape(p, (*p.shape[:dim], 1, *p.shape[dim:])) for p in parts], dim)


def _cell(name: str, weights: Sequence[Tensor | None]) -> Cell:
    """`weights` are those of the input and of the state, their biases, and any projection."""
    if any(isinstance(weight, Node) for weight in weights):
        raise NoRule("with weights that depend on the input")
    of_input, of_state, *rest = weights
    assert of_input is not None and of_state is not None
    biases = [of_input.new_zeros(len(of_input)) if b is None else b for b in rest[:2]]
    # A kernel may add up all four in any order, so they are one sum here.
    whole = torch.cat([of_input, of_state, *(bias[:, None] for bias in biases)], 1)

    def gates(x: Operand, h: Operand, weight: Tensor) -> Node:
        if not (isinstance(x, Node) or isinstance(h, Node)):
            raise NoRule("whose first step doesn't depend on the input")
        return _linear(algebra.joined([x, h, whole.new_ones(*x.shape[:-1], 2)], -1), weight)

    def lstm(x: Operand, state: State) -> State:
        admit, keep, new, emit = algebra.chunks(gates(x, state[0], whole), 4)
        kept = algebra.multiply(algebra.named("sigmoid", keep), state[1])
        added = algebra.multiply(algebra.named("sigmoid", admit), algebra.named("tanh", new))
        c = algebra.add(kept, added)
        h = algebra.multiply(algebra.named("sigmoid", emit), algebra.named("tanh", c))
        return _linear(h, rest[2]) if rest[2:] else h, c

    def gru(x: Operand, state: State) -> State:
        (h,), size = state, len(whole) // 3
        reset, update = algebra.chunks(algebra.named("sigmoid", gates(x, h, whole[:-size])), 2)
        recalled = algebra.multiply(reset, _linear(h, of_state[-size:], biases[1][-size:]))
        given = _linear(x, of_input[-size:], biases[0][-size:])
        new = algebra.named("tanh", algebra.add(given, recalled))
        return [algebra.add(new, algebra.multiply(update, algebra.subtract(h, new)))]

    def plain(x: Operand, state: State) -> State:
        z = gates(x, state[0], whole)
        return [ReLU(z) if name == "rnn_relu" else algebra.named("tanh", z)]

    return {"lstm": lstm, "gru": gru}.get(name, plain)


def _linear(x: Operand, weight: Tensor | None, bias: Tensor | None = None) -> Operand:
    assert weight is not None
    if not isinstance(x, Node):
        return functional.linear(x, weight, bias)
    shape = (*x.shape[:-1], len(weight))
    return Weighted(functional.linear, x, weight, bias, shape, weight.shape[1])
