"""What a plan's data holds, for `toughen check` and for the report's help with ε."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..batch import Batch
from ..data.samples import Samples, sample_across_classes
from ..task import is_classification
from ..threats.base import Threat
from ..threats.conversions import nearest_rivals, rms_change

# Ranges come from at most so many values.
MOST_VALUES = 2**26
# The samples whose distances are compared, and their values in all.
MOST_COMPARED, MOST_HELD = 256, 2**22


@dataclass(frozen=True)
class ChannelStatistics:
    """The valid values of `n` samples. Each tensor has a number for each channel.

    Attributes:
        change: The RMS of a change that uses up the budget, under L∞ or L2.
    """

    n: int
    low: Tensor
    high: Tensor
    mean: Tensor
    std: Tensor
    change: Tensor | None


def scale_of(samples: Samples, threat: Threat) -> ChannelStatistics | None:
    """Tokens have no scale."""
    example = samples.batch(torch.arange(1))
    if not example.x.is_floating_point():
        return None
    some = sample_across_classes(samples, max(8, MOST_VALUES // example.x.numel()), 0)
    dim = example.dim("C", "") if "C" in (example.axes or "") else None
    rows = []
    for batch in some.batches(max(1, 2**20 // example.x.numel())):
        valid = torch.ones_like(batch.x).bool() if batch.valid is None else batch.valid
        rms = rms_change(threat, batch)
        eps = torch.zeros(()) if rms is None else rms
        x, eps, valid = (_by_channel(v.expand_as(batch.x), dim) for v in (batch.x, eps, valid))
        sums = [(v * valid).sum(1) for v in (1, x.double(), x.double() ** 2, eps.double() ** 2)]
        ends = [x.where(valid, torch.inf).amin(1), x.where(valid, -torch.inf).amax(1)]
        rows.append(torch.stack([*sums, *ends]))
    table = torch.stack(rows)
    mean, square, change = table[:, 1:4].sum(0) / table[:, 0].sum(0)
    std = (square - mean**2).clamp_min(0).sqrt()
    low, high = table[:, 4].amin(0), table[:, 5].amax(0)
    return ChannelStatistics(
        len(some), low, high, mean, std, None if rms is None else change.sqrt()
    )


def yardsticks(samples: Samples, threat: Threat) -> dict[str, Any]:
    """What a budget can be held against, as JSON values. It is empty unless the threat is a norm.

    `change`, `std` and `noise` have a number for each channel. `apart` has, in budgets, the lower
    quartile and the median of the distance to the nearest sample of another class.
    """
    size = samples.batch(torch.arange(1)).x.numel()
    some = sample_across_classes(samples, max(2, min(MOST_COMPARED, MOST_HELD // size)), 0)
    if not threat.level or (scale := scale_of(some, threat)) is None or scale.change is None:
        return {}
    batch = some.batch(torch.arange(len(some)))
    found = {"change": scale.change, "std": scale.std, "noise": _noise(batch)}
    if is_classification(samples.task) and (nearest := nearest_rivals(threat, batch)) is not None:
        found["apart"] = nearest.quantile(nearest.new_tensor([0.25, 0.5]), interpolation="lower")
    known = {k: v.tolist() for k, v in found.items() if v is not None and v.isfinite().all()}
    return {"n": len(some), **known} if "change" in known else {}


def _noise(batch: Batch) -> Tensor | None:
    """The deviation of white noise that would make neighbouring values as uneven as they are.

    A second difference of such noise has √6 times its deviation. The median ignores edges.
    """
    axes = batch.axes or ""
    if not (along := next((axes.index(a) + 1 for a in "WT" if a in axes), None)):
        return None
    if batch.x.shape[along] < 8:
        return None
    x = batch.x if batch.valid is None else batch.x.where(batch.valid, torch.nan)
    dim = batch.dim("C", "") if "C" in axes else None
    return _by_channel(x.diff(2, along).abs(), dim).nanmedian(1).values / (0.6745 * 6**0.5)


def _by_channel(values: Tensor, dim: int | None) -> Tensor:
    return values.reshape(1, -1) if dim is None else values.movedim(dim, 0).flatten(1)


def duplicates_in(train: Samples, test: Samples) -> dict[str, int]:
    """Counts of samples whose input another has too, by the words that follow each count."""
    ours, theirs = train.fingerprints(), test.fingerprints()
    labels = torch.cat([train.labels, test.labels])
    labels = labels.reshape(len(labels), -1).unique(dim=0, return_inverse=True)[1]
    pairs = set(zip(torch.cat([ours, theirs]).tolist(), labels.tolist(), strict=True))
    labels_of = Counter(fingerprint for fingerprint, _ in pairs)
    return {
        "test samples are in the training data too": int(torch.isin(theirs, ours).sum()),
        "training samples repeat another": len(ours) - len(ours.unique()),
        "inputs have more than one label": sum(count > 1 for count in labels_of.values()),
    }
