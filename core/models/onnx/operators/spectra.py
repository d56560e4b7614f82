"""Fourier transforms. ONNX holds a complex number in a last axis of two."""

from collections.abc import Callable
from types import MappingProxyType

import torch
from torch import Tensor

from .base import Operators


def _numbers(x: Tensor) -> Tensor:
    return torch.complex(x[..., 0], x[..., 1]) if x.shape[-1] == 2 else x[..., 0]


def dft(
    x: Tensor,
    length: int | None = None,
    axis: int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    opset: int,
) -> Tensor:
    axis = (1 if opset < 20 else -2) if axis is None else axis
    if inverse and onesided:
        return torch.fft.irfft(_numbers(x), length, axis % x.ndim)[..., None]
    transform = torch.fft.ifft if inverse else torch.fft.rfft if onesided else torch.fft.fft
    return torch.view_as_real(transform(_numbers(x), length, axis % x.ndim))


def stft(
    x: Tensor,
    step: int,
    window: Tensor | None = None,
    length: int | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    signal = x if x.ndim == 2 else _numbers(x)
    frames = signal.unfold(1, length if window is None else len(window), step)  # type: ignore[arg-type]
    transform = torch.fft.rfft if onesided else torch.fft.fft
    return torch.view_as_real(transform(frames if window is None else frames * window))


def _window(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(size: int, *, periodic: int = 1, output_datatype: int = 1) -> Tensor:
        return function(size, bool(periodic))

    return run


OPERATORS: Operators = MappingProxyType(
    {
        "DFT": dft,
        "STFT": stft,
        "HannWindow": _window(torch.hann_window),
        "BlackmanWindow": _window(torch.blackman_window),
    }
)
