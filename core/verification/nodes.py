"""The affine nodes of a network. Every tensor here is that of one sample; `vmap` does batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .rounding import HALF_ROUNDINGS, Arithmetic

# Passing over an element takes about as long as this many multiply-adds in a convolution.
WORK_PER_ELEMENT = 10

SERIALS = count()


class Box(NamedTuple):
    lower: Tensor
    upper: Tensor

    @property
    def centre(self) -> Tensor:
        return self.lower.lerp(self.upper, 0.5)

    @property
    def radius(self) -> Tensor:
        return (self.upper - self.lower) * 0.5

    @property
    def size(self) -> Tensor:
        return torch.maximum(-self.lower, self.upper)

    def widened(self, by: Tensor | None) -> "Box":
        return self if by is None else Box(self.lower - by, self.upper + by)

    def within(self, other: "Box") -> "Box":
        return Box(self.lower.maximum(other.lower), self.upper.minimum(other.upper))


def dot(first: Tensor, second: Tensor) -> Tensor:
    return first.flatten() @ second.expand(first.shape).flatten()


class Node(ABC):
    """A tensor that depends on the model's input.

    Attributes:
        serial: Greater than that of each of its inputs.
        work: What one pass through it costs, in multiply-adds.
        memory: The elements that one pass allocates.
        arithmetic: What the model computes it in.
        colours: Those of the input's elements, once local bounds have needed them.
    """

    arithmetic = Arithmetic()
    colours: Tensor | None = None

    def __init__(self, inputs: Sequence["Node"], shape: Sequence[int]) -> None:
        self.inputs, self.shape, self.serial = tuple(inputs), torch.Size(shape), next(SERIALS)
        self.memory = self.shape.numel()
        self.work = WORK_PER_ELEMENT * self.memory

    @abstractmethod
    def value(self, *values: Tensor) -> Tensor: ...

    def interval(self, *boxes: Box) -> Box:
        """Holds every value on inputs in the boxes. This default is for an increasing function."""
        return Box(*(self.value(*ends) for ends in zip(*boxes, strict=True)))

    def rounding(self, result: Box, *boxes: Box) -> Tensor | None:
        """How far the model's own arithmetic may lie from the exact value, if at all."""
        return None

    def spread(self, *sizes: Tensor) -> Tensor:
        """Above 0 at each element that depends on an input whose size is."""
        return sizes[0] if sizes[0].shape == self.shape else sizes[0].sum(-1)


class Input(Node):
    def value(self, *values: Tensor) -> Tensor:
        return values[0]


class Affine(Node):
    """An affine function of its inputs.

    Attributes:
        one_to_one: Whether each element follows at most one of the input's, and no two the same.
    """

    one_to_one = False

    def linear(self, *values: Tensor) -> Tensor:
        """The value without its constant part."""
        zeros = (torch.zeros(v.shape, dtype=v.dtype, device=v.device) for v in values)
        return self.value(*values) - self.value(*zeros)

    def spread(self, *sizes: Tensor) -> Tensor:
        return self.linear(*sizes).abs()

    def transposed(self, form: Tensor) -> tuple[Sequence[Tensor], Tensor | float]:
        """Writes ⟨form, value⟩ as a form on each input, plus a constant."""
        zeros = (torch.zeros(n.shape, dtype=form.dtype, device=form.device) for n in self.inputs)
        offset, pull = torch.func.vjp(self.value, *zeros)[:2]
        return pull(form), dot(form, offset)


class Reshape(Affine):
    one_to_one = True

    def __init__(self, x: Node, shape: Sequence[int]) -> None:
        super().__init__([x], shape)
        self.work = 0

    def value(self, *values: Tensor) -> Tensor:
        return values[0].reshape(self.shape)

    linear = value

    def transposed(self, form: Tensor) -> tuple[Sequence[Tensor], float]:
        return [form.reshape(self.inputs[0].shape)], 0.0


class Scale(Affine):
    """factor · x + shift, element by element.

    Args:
        size: That of the terms which make up `shift`, if they may cancel.
    """

    one_to_one = True

    def __init__(
        self, x: Node, factor: Tensor | float, shift: Tensor | float, size: Tensor | None = None
    ) -> None:
        super().__init__([x], x.shape)
        self.factor: Any = factor
        self.shift: Any = shift
        self.size = abs(self.shift) if size is None else size

    def value(self, *values: Tensor) -> Tensor:
        return self.linear(*values) + self.shift

    def linear(self, *values: Tensor) -> Tensor:
        return values[0] * self.factor

    def interval(self, *boxes: Box) -> Box:
        first, second = map(self.value, boxes[0])
        if isinstance(self.factor, Tensor):
            # Unlike `minimum`, this gives ends that coincide a gradient each.
            rising = self.factor >= 0
            return Box(first.where(rising, second), second.where(rising, first))
        return Box(first, second) if self.factor >= 0 else Box(second, first)

    def rounding(self, result: Box, *boxes: Box) -> Tensor:
        return self.arithmetic.slack(boxes[0].size * abs(self.factor) + self.size)

    def transposed(self, form: Tensor) -> tuple[Sequence[Tensor], Tensor]:
        shift = self.shift
        offset = dot(form, shift) if isinstance(shift, Tensor) else form.sum() * shift
        is_one = not isinstance(self.factor, Tensor) and self.factor == 1
        return [form if is_one else form * self.factor], offset


class Cast(Scale):
    """The same values in a narrower type."""

    def __init__(self, x: Node) -> None:
        super().__init__(x, 1.0, 0.0)

    def rounding(self, result: Box, *boxes: Box) -> Tensor:
        return self.arithmetic.slack(result.size, half_roundings=1)


class Limited(Scale):
    """The same values, which have no bounds where their size may exceed `most`."""

    def __init__(self, x: Node, most: float) -> None:
        super().__init__(x, 1.0, 0.0)
        self.most = most

    def rounding(self, result: Box, *boxes: Box) -> Tensor:
        return torch.zeros_like(result.lower).where(result.size <= self.most, torch.nan)


class Mixing(Affine):
    """An affine function without negative weights: it moves, copies, adds or averages elements.

    Args:
        terms: How many it adds up in each, or 0 if it only moves them. A sum has no constant.
        narrow: Whether it adds up in its result's type, and not in float32.
    """

    def __init__(
        self,
        function: Callable[..., Tensor],
        inputs: Sequence[Node],
        shape: Sequence[int],
        terms: float = 0,
        one_to_one: bool = False,
        narrow: bool = False,
    ) -> None:
        super().__init__(inputs, shape)
        self.function, self.terms, self.one_to_one = function, terms, one_to_one
        self.narrow = narrow

    def value(self, *values: Tensor) -> Tensor:
        return self.function(*values).to(values[0].dtype)

    def rounding(self, result: Box, *boxes: Box) -> Tensor | None:
        if not self.terms:
            return None
        size = self.value(*(box.size for box in boxes))
        if not self.narrow:
            return self.arithmetic.slack(size, self.terms)
        overflows = self.arithmetic.slack(size * self.terms).isnan()
        slack = self.arithmetic.slack(size, self.terms, half_roundings=HALF_ROUNDINGS + self.terms)
        return slack.masked_fill(overflows, torch.nan)


class Filled(Mixing):
    """A constant where a mask says so, and elsewhere its one input."""

    def __init__(self, function: Callable[[Tensor], Tensor], x: Node, zeros: Tensor) -> None:
        super().__init__(function, [x], x.shape, one_to_one=True)
        self.zeros = zeros


class Interpolated(Mixing):
    """Its weights come from rounded positions, so their error grows with the length of an axis."""

    def rounding(self, result: Box, *boxes: Box) -> Tensor:
        lengths = self.inputs[0].shape[2:]
        peak = boxes[0].size.amax(list(range(2, 2 + len(lengths))), keepdim=True)
        roundings = HALF_ROUNDINGS * len(lengths)
        slack = self.arithmetic.slack(peak, 8 * sum(lengths), half_roundings=roundings)
        return slack.expand(self.shape)


class Variance(Affine):
    """The variance of `x` as a normalisation finds it, which fails where x² overflows.

    Args:
        cancels: Whether it may be found as E[x²] − E[x]².
    """

    def __init__(self, variance: Node, x: Node, dims: Sequence[int], cancels: bool) -> None:
        super().__init__([variance, x], variance.shape)
        self.dims, self.cancels = list(dims), cancels

    def value(self, *values: Tensor) -> Tensor:
        return values[0]

    def rounding(self, result: Box, *boxes: Box) -> Tensor:
        squares = boxes[1].size.square().mean(self.dims, keepdim=True)
        slack = Arithmetic().slack(3 * squares, self.inputs[1].shape.numel() / self.shape.numel())
        return slack if self.cancels else slack.where(slack.isnan(), 0)


class Alike(Affine):
    """The values of `exact`, which the model takes from `rounded`, and so with its error."""

    def __init__(self, exact: Node, rounded: Scale) -> None:
        super().__init__([exact, *rounded.inputs], exact.shape)
        self.rounded = rounded

    def value(self, *values: Tensor) -> Tensor:
        return values[0]

    def rounding(self, result: Box, *boxes: Box) -> Tensor:
        return self.rounded.rounding(result, boxes[1])


class Weighted(Affine):
    """function(x, weight, bias), such as a convolution: sums of `terms` products, plus a bias.

    Args:
        columns: The elements that it unrolls its input into.
        pieces: How many partial sums it adds up in its result's type, and not in float32.
    """

    def __init__(
        self,
        function: Callable[[Tensor, Tensor, Tensor | None], Tensor],
        x: Node,
        weight: Tensor,
        bias: Tensor | None,
        shape: Sequence[int],
        terms: int,
        columns: int = 0,
        pieces: int = 1,
    ) -> None:
        super().__init__([x], shape)
        self.function, self.weight, self.bias, self.terms = function, weight, bias, terms
        self.work += terms * self.memory + WORK_PER_ELEMENT * columns
        self.memory += columns
        self.pieces = pieces

    def value(self, *values: Tensor) -> Tensor:
        return self.function(values[0], self.weight, self.bias)

    def interval(self, *boxes: Box) -> Box:
        centre = self.value(boxes[0].centre)
        return Box(centre, centre).widened(self.spread(boxes[0].radius))

    def linear(self, *values: Tensor) -> Tensor:
        return self.function(values[0], self.weight.to(values[0].dtype), None)

    def spread(self, *sizes: Tensor) -> Tensor:
        return self.function(sizes[0], self.weight.abs(), None)

    def reach(self, radii: Tensor) -> Tensor:
        """How far each element moves as the input moves within an ellipsoid of these radii."""
        return self.function(radii.square(), self.weight.square(), None).clamp_min(1e-30).sqrt()

    def rounding(self, result: Box, *boxes: Box) -> Tensor:
        bias = None if self.bias is None else self.bias.abs()
        inputs = boxes[0].size
        size = self.function(inputs, self.weight.abs(), bias)
        # Adding a zero is exact, and after a ReLU many terms are.
        terms = self.function(inputs.sign(), self.weight.sign().abs(), None) + 1
        # No partial sum exceeds the total of the positive terms, or that of the negative ones.
        partial = (size + result.size) / 2
        # In half precision the pieces are rounded, and then the result.
        roundings = self.pieces + (result.size / size).nan_to_num()
        slack = self.arithmetic.slack(size, terms, partial, roundings)
        if self.arithmetic.half == torch.bfloat16:
            # Hardware for bfloat16 takes a subnormal factor for zero, however large the other is.
            tiny, weight = torch.finfo(torch.bfloat16).tiny, self.weight.abs()
            slack = slack + self.function(inputs.clamp_max(tiny), weight, None)
            slack = slack + self.function(inputs, weight * (weight < tiny), None)
        return slack + self.arithmetic.products * size
