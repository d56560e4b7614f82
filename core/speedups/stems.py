"""A quicker gradient through a strided convolution of few input channels, such as a stem.

Kernels work on blocks of 16 channels, so the usual gradient of three wastes most of its work, and
an attack takes that gradient at every step. But the input's positions fall into one phase for each
offset within a stride. Each phase's gradient is a plain convolution of the output's, and all phases
together fill a block.
"""

from math import ceil, prod
from typing import Any

import torch
from torch import Tensor, nn

CONVOLVE: dict[int, Any] = {2: nn.functional.conv2d, 3: nn.functional.conv3d}
MOST_CHANNELS, MOST_PHASES = 4, 16


def is_stem(module: Any) -> bool:
    return (
        type(module) in STEMS
        and module.weight.is_cpu
        and not isinstance(module.padding, str)
        and module.in_channels <= MOST_CHANNELS
        and 4 <= prod(module.stride) <= MOST_PHASES
        and (module.groups, max(module.dilation), module.padding_mode) == (1, 1, "zeros")
    )


class _Stem:
    stride: Any
    padding: Any

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        usual: Any = super()._conv_forward  # type: ignore[misc]
        learning = weight.requires_grad or (bias is not None and bias.requires_grad)
        if learning or not input.requires_grad or input.ndim != weight.ndim:
            return usual(input, weight, bias)
        return _Phased.apply(input, weight, bias, self.stride, self.padding)


class Stem2d(_Stem, nn.Conv2d):
    pass


class Stem3d(_Stem, nn.Conv3d):
    pass


STEMS: dict[type, type] = {nn.Conv2d: Stem2d, nn.Conv3d: Stem3d}


class _Phased(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Any, stride: Any, padding: Any) -> Any:
        ctx.weight, ctx.geometry = weight, (x.shape[2:], stride, padding)
        return CONVOLVE[len(stride)](x, weight, bias, stride, padding)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return _to_input(gradient, ctx.weight.to(gradient.dtype), *ctx.geometry), *[None] * 4


def _to_input(gradient: Tensor, weight: Tensor, sides: Any, stride: Any, padding: Any) -> Tensor:
    """With padding, position m·s + r gets Σₜ weight[r + t·s] · gradient[m − t] along each axis."""
    axes, channels = len(stride), weight.shape[1]
    taps = [ceil(size / step) for size, step in zip(weight.shape[2:], stride, strict=True)]
    margins, crops = [], list[int]()
    for side, step, pad, count, outputs in zip(
        sides, stride, padding, taps, gradient.shape[2:], strict=True
    ):
        # Values of m that lie wholly in the padding, at both ends, are left out.
        whole = outputs + count - 1
        skipped = max(0, min(pad // step, whole - ceil((pad + side) / step), count - 1))
        margins.append(count - 1 - skipped)
        before = pad - skipped * step
        crops[:0] = [-before, before + side - (whole - 2 * skipped) * step]
    lacking = [t * s - k for t, s, k in zip(taps, stride, weight.shape[2:], strict=True)]
    padded = nn.functional.pad(weight, [n for more in reversed(lacking) for n in (0, more)])
    sizes = (n for pair in zip(taps, stride, strict=True) for n in pair)
    split = padded.reshape(-1, channels, *sizes)
    tap_dims, phase_dims = range(2, 2 + 2 * axes, 2), range(3, 3 + 2 * axes, 2)
    phased = split.flip(list(tap_dims)).permute(1, *phase_dims, 0, *tap_dims).flatten(0, axes)
    found = CONVOLVE[axes](gradient, phased, padding=margins).unflatten(1, (channels, *stride))
    woven = found.permute(0, 1, *(dim for k in range(2, 2 + axes) for dim in (k + axes, k)))
    lengths = (m * step for m, step in zip(found.shape[2 + axes :], stride, strict=True))
    return nn.functional.pad(woven.reshape(len(found), channels, *lengths), crops)
