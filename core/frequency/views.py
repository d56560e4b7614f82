"""Views of a batch that keep its labels: TF-AUG, STF-AUG (Wang et al., 2025) and their parts."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from ..arguments import Checked
from ..batch import Batch
from ..errors import ToughenError
from .mixes import MixName, partner_share, partners
from .spectra import band_split, gaussian_taps, take

View = Callable[[Batch], Batch]

# Shifts are given in frames of a clip this long, and scale with a sample's own length.
FRAMES = 16


class LowBand(Checked):
    """Each sample loses a share of its high band, drawn uniformly.

    Args:
        kernel: k, the size of the Gaussian blur that gives the low band.
        sigma: The blur's width. With None it follows k, by OpenCV's rule.
    """

    def __init__(self, kernel: int = 5, sigma: float | None = 1.0) -> None:
        self.kernel, self.sigma = kernel, 0.15 * kernel + 0.35 if sigma is None else sigma
        gaussian_taps(self.kernel, self.sigma)

    def bands(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return band_split(batch, self.kernel, self.sigma)

    def __call__(self, batch: Batch) -> Batch:
        x = batch.x
        shares = torch.rand(len(x), *[1] * (x.ndim - 1), device=x.device, dtype=x.dtype)
        return batch.with_inputs(x - shares * self.bands(batch)[1])


class Mix(Checked):
    """Mixes each sample with another of its batch.

    Args:
        gamma: The share that a sample keeps; by default drawn for each.
        dominant: Whether a sample keeps at least half, as it should if its label is to stay.
    """

    def __init__(
        self, kind: MixName = "3d-cutmixup", gamma: float | None = None, dominant: bool = True
    ) -> None:
        if gamma is not None and not 0 <= gamma <= 1:
            raise ToughenError(f"gamma must be from 0 to 1, not {gamma}.")
        self.kind, self.gamma, self.dominant = kind, gamma, dominant

    def __call__(self, batch: Batch) -> Batch:
        other = batch[partners(batch)]
        share = partner_share(batch, self.kind, self.gamma, self.dominant)
        theirs = other.x if other.valid is None else torch.where(other.valid, other.x, batch.x)
        return batch.with_inputs(batch.x.lerp(theirs, share.to(batch.x.dtype)))


class TFAug(Checked):
    """TF-AUG: the low band, plus the high band shifted in time.

    Without a time axis, the high band is exchanged between samples in place of the shift.

    Args:
        shift: N, in sixteenths of a sample. The shift is cyclic, within its valid length.
        kernel: As for `LowBand`, with `sigma`.
        random_shift: Whether each sample draws its shift, uniformly, in place of N.
    """

    def __init__(
        self,
        shift: float = 6,
        kernel: int = 3,
        sigma: float | None = 0.5,
        random_shift: bool = False,
    ) -> None:
        if not 0 <= shift <= FRAMES:
            raise ToughenError(f"A shift counts sixteenths of a sample, from 0 to 16, not {shift}.")
        self.shift, self.random_shift, self.blur = shift, random_shift, LowBand(kernel, sigma)

    def __call__(self, batch: Batch) -> Batch:
        high = self.blur.bands(batch)[1]
        # Adding the difference, and not the bands, leaves x exactly as it was if nothing moved.
        return batch.with_inputs(batch.x + (self._moved(batch.with_inputs(high)) - high))

    def _moved(self, high: Batch) -> Tensor:
        user = "TF-AUG"
        if not self.shift and not self.random_shift:
            return high.x
        if not high.dims("T", user):
            return high.x[partners(high)]
        time, lengths = high.dim("T", user), high.lengths(user)[:, None].clamp_min(1)
        if self.random_shift:
            shifts = (torch.rand(lengths.shape, device=lengths.device) * lengths).long()
        else:
            shifts = (lengths * self.shift / FRAMES + 0.5).long()
        steps = torch.arange(high.x.shape[time], device=lengths.device)
        return take(high.x, time, torch.where(steps < lengths, (steps - shifts) % lengths, steps))


class STFAug(TFAug):
    """STF-AUG: TF-AUG with a wider blur and a longer shift, and then a mix with another sample.

    Args:
        mix: The kind of `Mix`, with its `gamma`, or None for no mix.
        mixed: "high" mixes the high bands alone, as the paper's prose has it. "whole" mixes the
            shifted samples, as its eq. 14 does, and lets the one that gives the label dominate.
    """

    def __init__(
        self,
        shift: float = 8,
        kernel: int = 5,
        sigma: float | None = 1.0,
        random_shift: bool = False,
        mix: MixName | None = "3d-cutmixup",
        gamma: float | None = None,
        mixed: Literal["high", "whole"] = "high",
    ) -> None:
        super().__init__(shift, kernel, sigma, random_shift)
        self.mix = Mix(mix, gamma, dominant=mixed == "whole") if mix else None

    def __call__(self, batch: Batch) -> Batch:
        view = super().__call__(batch)
        return self.mix(view) if self.mix and self.mix.dominant else view

    def _moved(self, high: Batch) -> Tensor:
        moved = high.with_inputs(super()._moved(high))
        return (self.mix(moved) if self.mix and not self.mix.dominant else moved).x


VIEWS: Mapping[str, Callable[..., Any]] = {
    "low-band": LowBand,
    "tf-aug": TFAug,
    "stf-aug": STFAug,
    **{kind: partial(Mix, kind) for kind in get_args(MixName)},
}
