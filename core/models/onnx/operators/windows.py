"""Convolutions and pooling."""

import math
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Self

from torch import Tensor
from torch.nn import functional as F

from .base import Ints, Operators, along


@dataclass(frozen=True)
class SlidingWindow:
    """A sliding window, with a value for each spatial axis.

    Attributes:
        before: The padding at the start of the axis, and `after` that at its end.
        overhang: How far the last window reaches beyond the padding, under `ceil_mode`.
    """

    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    before: list[int]
    after: list[int]
    overhang: list[int]

    @classmethod
    def over(
        cls,
        x: Tensor,
        kernel_shape: Ints,
        strides: Ints = (),
        dilations: Ints = (),
        pads: Ints = (),
        auto_pad: str = "NOTSET",
        ceil_mode: int = 0,
    ) -> Self:
        rank = len(kernel_shape)
        strides, dilations, pads = (
            strides or [1] * rank,
            dilations or [1] * rank,
            pads or [0] * 2 * rank,
        )
        before, after, overhang = list(pads[:rank]), list(pads[rank:]), [0] * rank
        for at, (size, stride) in enumerate(zip(x.shape[2:], strides, strict=True)):
            span = (kernel_shape[at] - 1) * dilations[at] + 1
            if auto_pad.startswith("SAME"):
                total = max(0, (math.ceil(size / stride) - 1) * stride + span - size)
                before[at], after[at] = _halves(total, auto_pad)
            slack = size + before[at] + after[at] - span
            # A window that would start in the padding at the end is left out.
            if ceil_mode and slack + -slack % stride < size + before[at]:
                overhang[at] = -slack % stride
        return cls(list(kernel_shape), list(strides), list(dilations), before, after, overhang)

    @property
    def fits_torch(self) -> bool:
        """Whether torch's pooling can do the padding."""
        small = all(2 * n <= size for n, size in zip(self.before, self.kernel, strict=True))
        return small and self.before == self.after and not any(self.overhang)

    def function(self, name: str) -> Any:
        return getattr(F, f"{name}{len(self.kernel)}d")

    def padded(self, x: Tensor, value: float = 0, beyond: float = 0) -> Tensor:
        x = _pad(x, self.before, self.after, value)
        return _pad(x, [0] * len(self.kernel), self.overhang, beyond)

    def sums(self, padded: Tensor) -> Tensor:
        ones = padded.new_ones(padded.shape[1], 1, *self.kernel)
        return self.function("conv")(padded, ones, None, self.strides, 0, self.dilations, len(ones))


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return before, total - before


def _pad(x: Tensor, before: Ints, after: Ints, value: float = 0) -> Tensor:
    widths = [n for pair in zip(before[::-1], after[::-1], strict=True) for n in pair]
    return F.pad(x, widths, value=value) if any(widths) else x


def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Ints = (),
    **settings: Any,
) -> Tensor:
    window = SlidingWindow.over(x, weight.shape[2:], **settings)
    x, padding = (x, window.before) if window.before == window.after else (window.padded(x), 0)
    return window.function("conv")(
        x, weight, bias, window.strides, padding, window.dilations, group
    )


def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    auto_pad: str = "NOTSET",
    **settings: Any,
) -> Tensor:
    window, rank = SlidingWindow.over(x, weight.shape[2:], **settings), x.ndim - 2
    transposed = window.function("conv_transpose")
    full = transposed(x, weight, None, window.strides, 0, 0, group, window.dilations)
    full = _pad(full, [0] * rank, output_padding or [0] * rank)
    cuts = list(zip(window.before, window.after, strict=True))
    if output_shape or auto_pad.startswith("SAME"):
        same = [n * stride for n, stride in zip(x.shape[2:], window.strides, strict=True)]
        sizes = zip(full.shape[2:], output_shape[-rank:] or same, strict=True)
        cuts = [_halves(n - m, auto_pad) if n > m else (0, n - m) for n, m in sizes]
    found = _pad(full, [-before for before, _ in cuts], [-after for _, after in cuts])
    return found if bias is None else found + along(bias, 1, found)


def max_pool(x: Tensor, *, storage_order: int = 0, **settings: Any) -> Tensor:
    window = SlidingWindow.over(x, **settings)
    if not window.fits_torch:
        x = window.padded(x, -math.inf, -math.inf)
    padding = window.before if window.fits_torch else 0
    return window.function("max_pool")(x, window.kernel, window.strides, padding, window.dilations)


def average_pool(x: Tensor, *, count_include_pad: int = 0, **settings: Any) -> Tensor:
    window = SlidingWindow.over(x, **settings)
    if window.fits_torch and set(window.dilations) == {1}:
        pool = window.function("avg_pool")
        return pool(x, window.kernel, window.strides, window.before, False, bool(count_include_pad))
    counted = window.padded(x.new_ones(1, 1, *x.shape[2:]), count_include_pad)
    return window.sums(window.padded(x)) / window.sums(counted)


def lp_pool(x: Tensor, *, p: int = 2, **settings: Any) -> Tensor:
    window = SlidingWindow.over(x, **settings)
    return window.sums(window.padded(x.abs() ** p)) ** (1 / p)


def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(list(range(2, x.ndim)), True)


OPERATORS: Operators = MappingProxyType(
    {
        "Conv": conv,
        "ConvTranspose": conv_transpose,
        "MaxPool": max_pool,
        "AveragePool": average_pool,
        "LpPool": lp_pool,
        "GlobalAveragePool": global_average_pool,
        "GlobalMaxPool": lambda x: x.amax(list(range(2, x.ndim)), True),
    }
)
