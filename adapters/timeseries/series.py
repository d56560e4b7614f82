"""Series as they come from any file, and how they become one padded batch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from toughen.core import Batch, InMemory, Samples, ToughenError

from ..shared.limits import require_series, require_values


def padded(
    series: Sequence[np.ndarray], y: Sequence[int], where: Callable[[int], str]
) -> tuple[InMemory, list[int]]:
    """Trailing NaN becomes masked padding. Gaps are filled by linear interpolation, and counted.

    Args:
        series: Each shaped (channels, steps).
        where: Names a series by its place, for messages.
    """
    shapes = [values.shape for values in series]
    if odd := [at for at, shape in enumerate(shapes) if shape[0] != shapes[0][0]]:
        raise ToughenError(
            f"{where(odd[0])} has {shapes[odd[0]][0]} channels, but the first series has "
            f"{shapes[0][0]}; give every series the same channels."
        )
    channels, steps = max(shapes)
    require_series(channels * steps, "A series")
    require_values(len(series) * channels * steps, "Padded to its longest series, the data")
    exact = np.full((len(series), channels, steps), np.nan)
    for row, values in zip(exact, series, strict=True):
        row[:, : values.shape[1]] = values
    known = ~np.isnan(exact)
    if (empty := ~known.any(2).all(1)).any():
        raise ToughenError(
            f"{where(empty.argmax())} has a channel without any value; fill it or remove it."
        )
    if (enormous := (np.abs(exact) > np.finfo(np.float32).max).any((1, 2))).any():
        raise ToughenError(
            f"{where(enormous.argmax())} holds an infinite or enormous value; replace it with NaN."
        )
    require_resolution([exact], where(0))
    lengths = steps - known.any(1)[:, ::-1].argmax(1)
    x = exact[..., : lengths.max()].astype(np.float32)
    mask = torch.from_numpy(np.arange(lengths.max()) < lengths[:, None])
    gapped = np.flatnonzero(known.sum((1, 2)) < channels * lengths)
    gaps = [fill(x[row, :, : lengths[row]]) for row in gapped]
    filled = torch.from_numpy(np.nan_to_num(x, copy=False))
    return InMemory(Batch(filled, torch.tensor(y), None if mask.all() else mask, axes="CT")), gaps


def require_resolution(series: Sequence[np.ndarray], source: str) -> None:
    """Each array is one series, or a stack of them."""
    if np.mean(np.hstack(list(map(_rounds_away, series)))) > 0.5:
        raise ToughenError(
            f"{source}: its series vary too little beside their size for float32, which models "
            "compute in; subtract their common offset."
        )


def _rounds_away(values: np.ndarray) -> np.ndarray:
    spread = np.fmax.reduce(values, -1) - np.fmin.reduce(values, -1)
    rounding = np.fmax.reduce(np.abs(values - values.astype(np.float32)), -1)
    return ((spread > 0) & (rounding > spread / 20)).any(-1)


def fill(values: np.ndarray) -> int:
    """Fill the gaps in place, and count them."""
    missing = np.isnan(values)
    for channel, gap in zip(values, missing, strict=True):
        if gap.any() and not gap.all():
            channel[gap] = np.interp(np.flatnonzero(gap), np.flatnonzero(~gap), channel[~gap])
    return int(missing.sum())


def facts_of(samples: Samples) -> dict[str, Any]:
    whole = samples.batch(torch.arange(len(samples)))
    _, channels, steps = whole.x.shape
    shortest = int(whole.lengths("A series").min())
    return {"channels": channels, "steps": steps, "shortest": shortest, **statistics_of(samples)}


def statistics_of(samples: Samples) -> dict[str, Any]:
    """Each channel's mean and deviation, over the valid steps."""
    count, first, sums = 0, samples.batch(torch.arange(1)).x[0, :, 0].double(), []
    for batch in samples.batches(256):
        values = batch.x.transpose(1, 2)
        values = (values.flatten(0, 1) if batch.mask is None else values[batch.mask]) - first
        count += len(values)
        sums.append([values.sum(0).tolist(), values.square().sum(0).tolist()])
    mean, square = torch.tensor(sums, dtype=torch.float64).sum(0) / count
    return {"mean": (first + mean).tolist(), "std": (square - mean**2).clamp_min(0).sqrt().tolist()}
