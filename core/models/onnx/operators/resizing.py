"""Resampling. Resize works on one axis at a time, by picking rows or with a matrix of weights."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from .base import Floats, Ints, Operators, chosen

ROUNDINGS: Mapping[str, Callable[..., Any]] = MappingProxyType(
    {
        "round_prefer_floor": lambda at: np.ceil(at - 0.5),
        "round_prefer_ceil": lambda at: np.floor(at + 0.5),
        "floor": np.floor,
        "ceil": np.ceil,
    }
)


@dataclass(frozen=True)
class Sampling:
    """The attributes of Resize."""

    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    antialias: int = 0
    extrapolation_value: float = 0.0

    def resized(self, x: Tensor, axis: int, new: int, scale: float) -> Tensor:
        old = x.shape[axis]
        sources = self._sources(old, new, np.float32(scale))
        if self.mode == "nearest":
            rows = ROUNDINGS[self.nearest_mode](sources).clip(0, old - 1).astype(np.int64)
            return x.index_select(axis, torch.as_tensor(rows, device=x.device))
        weights = self._weights(sources, old, min(scale, 1) if self.antialias else 1)
        matrix = torch.as_tensor(weights, dtype=x.dtype, device=x.device)
        return (x.movedim(axis, -1) @ matrix).movedim(-1, axis)

    def _sources(self, old: int, new: int, scale: np.float32) -> np.ndarray:
        """Where each new element lies among the old ones. In float32, as onnxruntime finds it."""
        at = np.arange(new, dtype=np.float32)
        centred = (at + 0.5) / scale - 0.5
        modes = {
            "half_pixel": centred,
            "half_pixel_symmetric": centred + old / 2 * (1 - new / (scale * old)),
            "pytorch_half_pixel": centred if new > 1 else at,
            "align_corners": at * (old - 1) / max(new - 1, 1),
            "asymmetric": at / scale,
            "tf_half_pixel_for_nn": (at + 0.5) / scale,
        }
        return chosen(modes, self.coordinate_transformation_mode, "coordinate_transformation_mode")

    def _weights(self, sources: np.ndarray, old: int, sharpness: float) -> np.ndarray:
        """Shaped (old, new). Elements beyond an end count as the one at that end."""
        reach, a = math.ceil(2 / sharpness) + 1, self.cubic_coeff_a
        taps = np.floor(sources).astype(np.int64) + np.arange(-reach, reach + 1)[:, None]
        gap = np.abs(taps - sources) * sharpness
        if self.mode == "cubic":
            near, far = ((a + 2) * gap - a - 3) * gap**2 + 1, a * (gap - 1) * (gap - 2) ** 2
            shares = np.where(gap <= 1, near, np.where(gap < 2, far, 0))
        else:
            shares = (1 - gap).clip(0)
        if self.exclude_outside:
            shares = np.where((taps >= 0) & (taps < old), shares, 0)
        weights = np.zeros((old, len(sources)))
        np.add.at(weights, (taps.clip(0, old - 1), np.arange(len(sources))), shares / shares.sum(0))
        return weights


def resize(
    x: Tensor,
    roi: Floats = (),
    scales: Floats = (),
    sizes: Ints = (),
    *,
    axes: Ints = (),
    keep_aspect_ratio_policy: str = "stretch",
    opset: int,
    **settings: Any,
) -> Tensor:
    if opset < 11:
        return upsample(x, roi, **settings)
    old = [x.shape[axis] for axis in axes or range(x.ndim)]
    if sizes:
        # A file that was made for one sample has that number among its sizes.
        sizes = [old[0], *sizes[1:]] if not axes and x.ndim > 2 and sizes[0] == 1 else sizes
        scales = [new / size for new, size in zip(sizes, old, strict=True)]
    else:
        sizes = (
            np.floor(np.array(scales, np.float32) * np.array(old, np.float32)).astype(int).tolist()
        )
    if keep_aspect_ratio_policy != "stretch":
        scale = min(scales) if keep_aspect_ratio_policy == "not_larger" else max(scales)
        scales, sizes = [scale] * len(old), [int(scale * size + 0.5) for size in old]
    for axis, new, scale in zip(axes or range(x.ndim), sizes, scales, strict=True):
        if scale != 1:
            x = Sampling(**settings).resized(x, axis, new, scale)
    return x


def upsample(x: Tensor, scales: Floats, *, mode: str = "nearest") -> Tensor:
    rounding = "ceil" if min(scales) < 1 else "floor"
    settings: Any = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
    return resize(x, scales=scales, opset=11, mode=mode, **settings)


def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Tensor:
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    return F.grid_sample(x, grid, mode, padding_mode, bool(align_corners))


OPERATORS: Operators = MappingProxyType(
    {"Resize": resize, "Upsample": upsample, "GridSample": grid_sample}
)
