"""RNN, GRU and LSTM. Torch's fused layers run the usual settings, and a loop runs the others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from . import elementwise
from .base import Floats, Operators, chosen

State = tuple[Tensor, ...]
# The activations that take an alpha, and how many of alpha and beta.
SETTINGS = MappingProxyType({"HardSigmoid": 2, "LeakyRelu": 1, "Elu": 1, "ThresholdedRelu": 1})


@dataclass(frozen=True)
class RecurrentCell:
    """One direction of a layer. Its methods take W·x + Wb, and give the next state."""

    recurrence: Tensor
    bias: Tensor
    peepholes: Tensor | None
    activations: Sequence[Callable[[Tensor], Tensor]]
    linear_before_reset: int

    def rnn(self, given: Tensor, h: Tensor) -> State:
        return (self.activations[0](given + F.linear(h, self.recurrence, self.bias)),)

    def gru(self, given: Tensor, h: Tensor) -> State:
        (f, g), size = self.activations, h.shape[-1]
        own = F.linear(h, self.recurrence, self.bias)
        update, reset = f(given[:, :-size] + own[:, :-size]).chunk(2, 1)
        if self.linear_before_reset:
            recalled = reset * own[:, -size:]
        else:
            recalled = F.linear(reset * h, self.recurrence[-size:], self.bias[-size:])
        return ((1 - update) * g(given[:, -size:] + recalled) + update * h,)

    def lstm(self, given: Tensor, h: Tensor, c: Tensor) -> State:
        f, g, last = self.activations
        admit, emit, keep, new = (given + F.linear(h, self.recurrence, self.bias)).chunk(4, 1)
        peep = (0, 0, 0) if self.peepholes is None else self.peepholes.chunk(3)
        c = f(keep + peep[2] * c) * c + f(admit + peep[0] * c) * g(new)
        return f(emit + peep[1] * c) * last(c), c


@dataclass(frozen=True)
class Layer:
    """A kind of recurrent layer. Calling it runs the operator.

    Attributes:
        gates: Where each of torch's gates lies among ONNX's.
        states: How many tensors its state has.
    """

    step: Callable[..., State]
    fused: Callable[..., State]
    activations: tuple[str, ...]
    gates: tuple[int, ...]
    states: int = 1

    def __call__(
        self,
        x: Tensor,
        w: Tensor,
        r: Tensor,
        b: Tensor | None = None,
        lengths: Tensor | None = None,
        h: Tensor | None = None,
        c: Tensor | None = None,
        p: Tensor | None = None,
        *,
        hidden_size: int = 0,
        direction: str = "forward",
        layout: int = 0,
        linear_before_reset: int = 0,
        input_forget: int = 0,
        activations: Sequence[str] = (),
        activation_alpha: Floats = (),
        activation_beta: Floats = (),
    ) -> State:
        chosen({0: None}, input_forget, "input_forget")
        x = x.transpose(0, layout)
        b = w.new_zeros(len(w), 2 * w.shape[1]) if b is None else b
        zeros = x.new_zeros(len(w), x.shape[1], r.shape[2])
        start = [zeros if s is None else zeros + s.transpose(0, layout) for s in (h, c)]
        names = tuple(activations or self.activations * len(w))
        functions, each = (
            _activations(names, activation_alpha, activation_beta),
            len(self.activations),
        )
        if lengths is not None and bool((lengths == len(x)).all()):
            lengths = None
        usual = (
            names[: each * len(w)] == self.activations * len(w) and p is None and lengths is None
        )
        usual &= self.step is not RecurrentCell.gru or bool(linear_before_reset)
        found = []
        for at in range(len(w)):
            state, backwards = (
                tuple(s[at] for s in start[: self.states]),
                at == 1 or direction == "reverse",
            )
            weights = [w[at], r[at], *b[at].chunk(2)]
            if usual:
                found.append(self._fused(x, weights, state, backwards))
                continue
            own = functions[at * each : (at + 1) * each]
            cell = RecurrentCell(
                r[at], weights[3], None if p is None else p[at], own, linear_before_reset
            )
            found.append(
                self._looped(F.linear(x, w[at], weights[2]), cell, state, lengths, backwards)
            )
        y, *last = (
            torch.stack(parts, -3).movedim(-2, 0 if layout else -2)
            for parts in zip(*found, strict=True)
        )
        return y, *last

    def _fused(self, x: Tensor, weights: list[Tensor], state: State, backwards: bool) -> State:
        parts = [weight.chunk(len(self.gates)) for weight in weights]
        weights = [torch.cat([part[gate] for gate in self.gates]) for part in parts]
        start: Any = [s[None] for s in state] if self.states > 1 else state[0][None]
        # cuDNN differentiates only in train mode, which without dropout changes nothing.
        settings = (True, 1, 0.0, torch.is_grad_enabled(), False, False)
        y, *last = self.fused(x.flip(0) if backwards else x, start, weights, *settings)
        return y.flip(0) if backwards else y, *(s[0] for s in last)

    def _looped(
        self,
        given: Tensor,
        cell: RecurrentCell,
        state: State,
        lengths: Tensor | None,
        backwards: bool,
    ) -> State:
        steps, outputs = list(enumerate(given.unbind())), {}
        for at, step in reversed(steps) if backwards else steps:
            new = self.step(cell, step, *state)
            outputs[at] = new[0]
            if lengths is not None:
                within = (at < lengths)[:, None]
                new = tuple(now.where(within, old) for now, old in zip(new, state, strict=True))
                outputs[at] = outputs[at] * within
            state = new
        return torch.stack([outputs[at] for at, _ in steps]), *state


def _activations(
    names: Sequence[str], alphas: Floats, betas: Floats
) -> list[Callable[[Tensor], Tensor]]:
    """Each takes the next alpha and beta, if it has such settings."""
    left = (list(alphas), list(betas))

    def activation(name: str) -> Callable[[Tensor], Tensor]:
        function = chosen(elementwise.OPERATORS, name, "activations")
        settings = [values.pop(0) for values in left[: SETTINGS.get(name, 0)] if values]
        return lambda x: function(x, *settings)

    return list(map(activation, names))


lstm = Layer(RecurrentCell.lstm, torch.lstm, ("Sigmoid", "Tanh", "Tanh"), (0, 2, 3, 1), states=2)

OPERATORS: Operators = MappingProxyType(
    {
        "RNN": Layer(RecurrentCell.rnn, torch.rnn_tanh, ("Tanh",), (0,)),
        "GRU": Layer(RecurrentCell.gru, torch.gru, ("Sigmoid", "Tanh"), (1, 0, 2)),
        "LSTM": lstm,
    }
)
