"""Frequency decompositions over named axes."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ..arguments import checked
from ..batch import SPACE, Batch, along
from ..errors import ToughenError
from ..runtime.precision import at_least_float32


def gaussian_taps(kernel: int, sigma: float) -> list[float]:
    """A centred Gaussian of `kernel` taps that add up to one."""
    if kernel < 1 or kernel % 2 == 0 or sigma <= 0:
        raise ToughenError(
            f"A blur needs an odd kernel and a positive sigma, not {kernel} and {sigma}."
        )
    heights = [math.exp(-0.5 * ((tap - kernel // 2) / sigma) ** 2) for tap in range(kernel)]
    return [height / sum(heights) for height in heights]


@checked
def band_split(
    batch: Batch, kernel: int = 3, sigma: float = 0.5, over: str | None = None
) -> tuple[Tensor, Tensor]:
    """The low band (a Gaussian blur) and the high band (the rest), which add up to the input.

    The blur runs over the axes in `over`: by default space, or time where there is no space.
    Borders are reflected, in time at each sample's own end, so padding enters neither band's
    valid part and has no high band.
    """
    user = "A frequency split"
    dims = batch.dims(over, user) if over else wave_dims(batch, user)
    if not dims:
        raise ToughenError(f"{user} needs an axis of time or space; the axes are {batch.axes}.")
    taps, low = gaussian_taps(kernel, sigma), batch.x
    for dim in dims:
        ragged = batch.mask is not None and dim in batch.dims("T", user)
        low = _blur(low, dim, taps, batch.lengths(user) if ragged else None)
    if (valid := batch.valid) is not None:
        low = torch.where(valid, low, batch.x)
    return low, batch.x - low


def _blur(x: Tensor, dim: int, taps: list[float], lengths: Tensor | None) -> Tensor:
    size, reach = x.shape[dim], len(taps) // 2
    positions = torch.arange(-reach, size + reach, device=x.device)
    last = positions.new_full((), size - 1) if lengths is None else lengths[:, None] - 1
    mirrored = (last - (positions % (2 * last).clamp_min(1) - last).abs()).clamp_min(0)
    padded = take(x, dim, mirrored)
    blurred = padded.narrow(dim, 0, size) * taps[0]
    for offset, tap in enumerate(taps[1:], start=1):
        blurred.add_(padded.narrow(dim, offset, size), alpha=tap)
    return blurred


def take(x: Tensor, dim: int, positions: Tensor) -> Tensor:
    """The `positions` of `x` along `dim`: shaped (K,) for all samples, or (N, K) for each."""
    if positions.ndim == 1:
        return x.index_select(dim, positions)
    shape = list(x.shape)
    shape[dim] = positions.shape[1]
    return x.gather(dim, along(positions, dim, x).expand(shape))


def temporal_spectra(batch: Batch) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """The power in each bin of an orthonormal DFT along time, over each sample's valid length.

    Yields (rows, frequencies, power) for each distinct length. Frequencies run from 0 to 1, the
    Nyquist frequency. Power is shaped (rows, bins), summed over all other axes. A bin that has a
    conjugate counts twice, so that each row adds up to the sample's sum of squares.
    """
    user = "A temporal spectrum"
    x, valid = at_least_float32(batch.x), batch.valid
    x = x if valid is None else x * valid
    x = x.movedim(batch.dim("T", user), -1).unsqueeze(1).flatten(1, -2)
    lengths = batch.lengths(user).clamp_min(1)
    for length in [x.shape[-1]] if valid is None else lengths.unique().tolist():
        rows = torch.arange(len(x), device=x.device)
        if valid is not None:
            rows = rows[lengths == length]
        spectrum = torch.fft.rfft(x[rows, :, :length], norm="ortho")
        bins = torch.arange(spectrum.shape[-1], device=x.device)
        copies = 1 + ((bins > 0) & (2 * bins < length))
        yield rows, 2 * bins / length, (spectrum.real**2 + spectrum.imag**2).sum(1) * copies


def wave_dims(batch: Batch, needed_by: str) -> tuple[int, ...]:
    """The dimensions along which a sample has frequencies: space, or time where there is none."""
    if dims := batch.dims(SPACE, needed_by) or batch.dims("T", needed_by):
        return dims
    raise ToughenError(f"{needed_by} needs an axis of time or space; the axes are {batch.axes}.")


def free_steps(batch: Batch, needed_by: str) -> Tensor | None:
    """Shaped (N, T), the steps that a transform along time covers, if it must leave some out."""
    if batch.free is None or batch.dims(SPACE, needed_by):
        return None
    free = batch.free.expand_as(batch.x).movedim(batch.dim("T", needed_by), 1)
    return free.unsqueeze(-1).flatten(2).any(2)


def band_pass(
    x: Tensor, band: tuple[float, float], dims: tuple[int, ...], steps: Tensor | None = None
) -> Tensor:
    """The part of `x` whose frequencies lie in the band, from its first end up to its second.

    Frequencies are shares of the highest. Over several `dims`, a wave has the highest of its own.
    With `steps`, each row is filtered over those alone, and is zero elsewhere.
    """
    if steps is None:
        frequency = _frequencies(x, dims)
        kept = (frequency >= band[0]) & ((frequency < band[1]) | (band[1] >= 1))
        spectrum = torch.fft.rfftn(x, dim=dims) * kept
        return torch.fft.irfftn(spectrum, [x.shape[d] for d in dims], dims)
    filtered = torch.zeros_like(x)
    for cells, part in _by_length(x, dims[0], steps):
        filtered.movedim(dims[0], 1)[cells] = band_pass(part, band, (1,))
    return filtered


def band_powers(batch: Batch, bands: int) -> tuple[Tensor, Tensor]:
    """The total power in each of equal bands, and the number of waves that share it."""
    user, x = "A spectrum", at_least_float32(batch.x)
    dims, steps = wave_dims(batch, user), free_steps(batch, user)
    parts = [x] if steps is None else [part for _, part in _by_length(x, dims[0], steps)]
    dims, totals = dims if steps is None else (1,), x.new_zeros(2, bands)
    for part in parts:
        power = torch.fft.rfftn(part, dim=dims, norm="ortho").abs().square()
        band = (_frequencies(part, dims) * bands).long().clamp_max(bands - 1).expand_as(power)
        rows = torch.stack([power, torch.ones_like(power)]).flatten(1)
        totals.index_add_(1, band.flatten(), rows)
    return totals[0], totals[1]


def _frequencies(x: Tensor, dims: tuple[int, ...]) -> Tensor:
    """Of each bin of a real DFT over `dims`."""
    highest = x.new_zeros([1] * x.ndim)
    for dim in dims:
        size = x.shape[dim]
        bins = torch.arange(size // 2 + 1 if dim == dims[-1] else size, device=x.device)
        highest = highest.maximum(along(2 * bins.minimum(size - bins) / size, dim, x))
    return highest


def _by_length(x: Tensor, time: int, steps: Tensor) -> Iterator[tuple[tuple[Tensor, ...], Tensor]]:
    """For each number of `steps` that some rows have, their indices and values, with time first."""
    lengths = steps.sum(1)
    for length in filter(None, lengths.unique().tolist()):
        rows = (lengths == length).nonzero()
        cells = (rows, steps[rows[:, 0]].nonzero()[:, 1].view(len(rows), length))
        yield cells, x.movedim(time, 1)[cells]
