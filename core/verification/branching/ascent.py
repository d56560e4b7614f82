"""Raises the bounds of many branches at once, in float32 and without autograd.

A bound is one pass backwards. Its gradient is one pass forwards, from the input that attains it.
"""

import time
from typing import NamedTuple

import torch
from torch import Tensor

from ..nodes import Box
from .condensed import Condensed, Dual, Goal, UnitLayer
from .hulls import Hulls, Planes
from .units import RelaxedUnits, relaxed

MOMENTUM = 0.6
# Learning rates beside that of a slope. β's is a multiple of the coefficients around its unit.
TILT_RATE, SPLIT_RATE = 1.5, 1.0


class Parameters(NamedTuple):
    """Views of one tensor, which has a column for each branch.

    Attributes:
        own: The units' two parameters. A ReLU's second is the share of its plane above it.
    """

    own: Tensor
    tilt: Tensor
    shares: Tensor

    @classmethod
    def of(cls, net: Condensed, chosen: Tensor) -> "Parameters":
        units, tilted = len(net.box.lower), net.size * net.tilted
        own, tilt, shares = chosen.split([2 * units, tilted, len(chosen) - 2 * units - tilted])
        return cls(own.unflatten(0, (2, units)), tilt, shares)


def usual(net: Condensed, goal: Goal) -> Tensor:
    """The parameters to start from."""
    (lower, upper), (rows, branches) = net.box, goal.constant.shape
    chosen = lower.new_zeros(2 * len(lower) + net.size * net.tilted + rows, 1)
    own, _, shares = Parameters.of(net, chosen)
    for layer, span in zip(net.layers, net.spans, strict=True):
        own[0, span] = 0.5 if layer.function else upper[span] > -lower[span]
        own[1, span] = 0.5 if net.hulls(layer) else 0.0
    shares.fill_(0.5)
    return chosen.repeat(1, branches)


class _Pass:
    """One layer's part in the passes, with its views of the ascent's tensors."""

    def __init__(self, ascent: "Ascent", layer: UnitLayer, span: slice) -> None:
        net, self.layer, self.span = ascent.net, layer.quick, span
        self.place = slice(net.width + span.start, net.width + span.stop)
        self.hulls = net.hulls(self.layer)
        box, root = (Box(*(end[span] for end in ends)) for ends in (ascent.box, net.box))
        self.units: RelaxedUnits = relaxed(layer, box, root)
        self.own, self.form = ascent.parameters.own[:, span], ascent.forms[self.place]
        self.a, self.equations = ascent.a[span], ascent.equations[span]
        self.weights = ascent.weights[span]

    def backward(self, forms: Tensor, spread: Tensor, tilt: Tensor) -> None:
        layer, hulls, units = self.layer, self.hulls, self.units
        if len(tilt):
            self.form.addcmul_(spread[self.place], tilt[self.place], value=-1)
        a = torch.mul(self.form, layer.scale, out=self.a)
        if hulls is None:
            units.backward(a, self.own, self.equations)
            layer.matrix.pull(self.equations, forms)
            return
        self.falling = a.clamp_max(0).mul_(units.free).neg_()
        weights = torch.mul(self.falling, self.own[1], out=self.weights)
        units.backward(a + weights, self.own, self.equations)
        self.planes: Planes = hulls.planes(tilt)
        self.turning = weights * self.planes.d
        layer.matrix.pull(torch.addcmul(self.equations, weights, self.planes.c, value=-1), forms)
        hulls.sizes.pull(self.turning, spread)

    def forward(self, values: Tensor, tilted: Tensor, gradient: Parameters) -> Tensor:
        """Writes its variables, and gives its z."""
        layer, by_own = self.layer, gradient.own[:, self.span]
        pushed = layer.matrix.push(values)
        value = self.units.forward(z := pushed + layer.bias, by_own)
        if self.hulls is not None:
            gain = value - self._plane(self.hulls, pushed, tilted, gradient.tilt)
            torch.mul(gain, self.falling, out=by_own[1])
            value.addcmul_(gain, self.falling.sign().mul_(self.own[1]), value=-1)
        torch.addcmul(layer.shift, value, layer.scale, out=values[self.place])
        return z

    def _plane(self, hulls: Hulls, pushed: Tensor, tilted: Tensor, by_tilt: Tensor) -> Tensor:
        """Its value. It adds the gradient that reaches the tilt through c and d."""
        (c, d, lean), turned = self.planes, hulls.sizes.push(tilted)
        plane = torch.addcmul(hulls.offset, c, pushed).addcmul_(d, turned)
        # d is chord / (1 + lean) on one side of this point, and (1 − chord) / (1 − lean) beyond.
        side = (lean + 1 - 2 * hulls.chord).ge_(0).mul_(2.002).sub_(1.001)
        change = turned.addcmul_(lean, pushed, value=-1).div_(side.add_(lean)).add_(pushed)
        self.layer.matrix.pull(change.mul_(self.turning).div_(hulls.norm), by_tilt)
        return plane


class Ascent:
    """
    Args:
        box, chosen: Each branch's ranges of the units, and its parameters, which it changes.

    Attributes:
        a: The coefficient of each unit's value.
        values, z: The variables and the units' inputs, as a mean over the steps so far.
    """

    def __init__(self, net: Condensed, goal: Goal, box: Box, chosen: Tensor) -> None:
        self.net, self.goal, self.box, self.chosen = net, goal, box, chosen
        self.quick = Goal(*(part.float() for part in goal))
        self.parameters = Parameters.of(net, chosen)
        self.forms = chosen.new_empty(net.size, chosen.shape[1])
        self.spread = torch.empty_like(self.parameters.tilt)
        self.a, self.equations, self.weights = chosen.new_zeros(3, *self.parameters.own.shape[1:])
        self.z, self.values = torch.zeros_like(self.a), torch.zeros_like(self.forms)
        self.passes = [_Pass(self, *pair) for pair in zip(net.layers, net.spans, strict=True)]
        self._backward()

    def certified(self, branches: Tensor | slice) -> Tensor:
        """The bounds of these branches, as they can be relied on."""
        found = self.parameters.shares, self.equations, self.weights, self.parameters.tilt
        box = Box(*(end.expand_as(self.a)[:, branches] for end in self.box))
        dual = Dual(*(part[:, branches] for part in found))
        return self.net.certified(self.goal.at(branches), box, dual)

    def lowest(self) -> Tensor:
        """About what `certified` would give."""
        shares, total = (
            self.parameters.shares,
            self.net.inputs.minimum(self.forms[: self.net.width]),
        )
        total += (self.quick.constant * shares).sum(0) / shares.sum(0)
        for step in self.passes:
            total += step.units.offset().sum(0) + step.layer.constant(step.form, step.equations)
            if step.hulls is not None:
                total -= step.hulls.offset[:, 0] @ step.weights
        return total.nan_to_num(-torch.inf, -torch.inf, -torch.inf)

    def run(self, steps: int, rate: Tensor | float, deadline: float = torch.inf) -> None:
        """Signed steps with momentum, whose length falls to 0. `rate` may differ by branch."""
        chosen, (rates, lowest, highest) = self.chosen, self._limits()
        rates *= rate
        gradient, mean = chosen.new_zeros(2, *chosen.shape)
        by_parameter, values = Parameters.of(self.net, gradient), torch.empty_like(self.values)
        for step in range(steps):
            self._forward(values, by_parameter, 2 / (step + 2))
            move = mean.lerp_(gradient, 1 - MOMENTUM).sign()
            chosen.addcmul_(move, rates, value=1 - step / steps).clamp_(lowest, highest)
            self._backward()
            if time.monotonic() > deadline:
                break

    def _limits(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each parameter's learning rate and range."""
        net, lowest = self.net, torch.zeros_like(self.chosen[:, :1])
        rates, highest = self.chosen.new_ones(2, *self.chosen.shape)
        rate, least, most = (Parameters.of(net, limit) for limit in (rates, lowest, highest))
        rate.tilt.fill_(TILT_RATE)
        least.tilt.fill_(-1)
        least.shares.fill_(1e-6)
        for step in self.passes:
            split, size = step.units.side.abs(), step.a.abs() + step.equations.abs()
            size.lerp_(size.mean(0), 0.5).mul_(SPLIT_RATE)
            rate.own[step.units.holder, step.span].lerp_(size, split)
            most.own[step.units.holder, step.span].add_(split, alpha=1e9)
        return rates, lowest, highest

    def _backward(self) -> None:
        (_, tilt, shares), forms, width = self.parameters, self.forms, self.net.width
        if len(shares) == 1:
            forms.copy_(self.quick.weight[:, 0])
        else:
            torch.sum(self.quick.weight * (shares / shares.sum(0)), 1, out=forms)
        self.spread.zero_()
        for step in reversed(self.passes):
            step.backward(forms, self.spread, tilt)
        if len(tilt):
            forms[:width].addcmul_(self.spread[:width], tilt[:width], value=-1)

    def _forward(self, values: Tensor, gradient: Parameters, share: float) -> None:
        """`share` is this step's in the means."""
        (_, tilt, shares), place = self.parameters, slice(self.net.width)
        self.net.inputs.minimiser(self.forms[place], values[place])
        tilted = torch.empty_like(gradient.tilt.zero_())
        for step in self.passes:
            if len(tilt):
                torch.mul(values[place], tilt[place], out=tilted[place])
            self.z[step.span].lerp_(step.forward(values, tilted, gradient), share)
            place = step.place
        if len(tilt):
            gradient.tilt.addcmul_(self.spread, values, value=-1)
        self.values.lerp_(values, share)
        if len(shares) > 1:
            rows = (self.quick.weight * values[:, None]).sum(0) + self.quick.constant
            torch.sub(rows, (rows * shares).sum(0) / shares.sum(0), out=gradient.shares)
