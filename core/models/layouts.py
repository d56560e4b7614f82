"""How a model takes its inputs: the order of their axes, and the size of a batch."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import ToughenError
from .calling import call

Shape = tuple[int | None, ...]
LAST, FLAT, ONE_CHANNEL = "with its channels last", "flattened", "as one channel"
# A declared shape is met by the first of these that fits it.
LAYOUTS: Mapping[str, Callable[[Tensor], Tensor]] = MappingProxyType(
    {
        "as it is": lambda x: x,
        LAST: lambda x: x.movedim(1, -1),
        "without its one channel": lambda x: x.squeeze(1),
        ONE_CHANNEL: lambda x: x.unsqueeze(1),
        "as one channel, which comes last": lambda x: x.unsqueeze(-1),
        "with its frames first": lambda x: x.transpose(1, 2) if x.ndim == 5 else x,
        "with its last axis first": lambda x: x.movedim(-1, 1),
        FLAT: lambda x: x.flatten(1),
    }
)


def sizes_of(declared: Iterable[Any]) -> Shape:
    """None for each size that is left open."""
    return tuple(size if type(size) is int and size > 0 else None for size in declared)


def _vector_length(shape: Sequence[int | None]) -> int | None:
    """Of a vector among any number of axes of one, such as (1, 1, 5) or (784, 1), or else None."""
    length = math.prod(size or 0 for size in shape)
    return length if length in shape else None


def laid_out(x: Tensor, declared: Sequence[Any]) -> Tensor:
    """The samples in the shape that a file declares for one, if it declares any."""
    wanted: Any = sizes_of(declared)
    if _vector_length(wanted) == math.prod(x.shape[1:]):
        return x.reshape(-1, *wanted)
    for form in (layout(x) for layout in LAYOUTS.values()):
        sizes = zip(wanted, form.shape[1:], strict=False)
        if form.ndim == 1 + len(wanted) and all(size in (None, n) for size, n in sizes):
            return form.contiguous()
    if not wanted:
        return x
    raise ToughenError(
        f"The model takes samples shaped {tuple(declared)}, but these are {tuple(x.shape[1:])}; "
        "give it data of its own size."
    )


def fixed_batches(count: int, size: int) -> Iterator[Tensor]:
    """The rows of each batch, for a model that takes one size only. Copies fill up the last."""
    for first in range(0, count, size):
        yield torch.arange(first, first + size).clamp_max(count - 1)


class Rearranged(nn.Module):
    """`layout` is one of `LAYOUTS`."""

    def __init__(self, model: nn.Module, layout: str) -> None:
        super().__init__()
        self.model, self.layout = model, layout

    def forward(self, x: Tensor, mask: Tensor | None = None, **extras: Any) -> Any:
        return call(self.model, LAYOUTS[self.layout](x).contiguous(), mask, extras)


def rearranged(model: nn.Module, layout: str | None) -> nn.Module:
    return Rearranged(model, layout) if layout else model


class Standardise(nn.Module):
    """(x − mean) / std for each channel, so that a budget is in the data's own units."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(list(mean), dtype=torch.float32))
        self.register_buffer("std", torch.tensor([value or 1.0 for value in std]).float())

    def forward(self, x: Tensor) -> Tensor:
        shape = (-1, *[1] * (x.ndim - 2))
        return (x - self.mean.view(shape)) / self.std.view(shape)
