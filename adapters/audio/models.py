"""A classifier for waveforms shaped (N, steps), with a mask for padding."""

import math
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torchaudio import transforms

from toughen.core import ToughenError

from ..shared.networks.layers import blank
from ..shared.networks.resnet1d import ResNet

HIGHEST_USUAL_RATE = 16000
LARGEST_KERNEL = 10**7
FRAME_RATE, WINDOW_SECONDS = 100, 0.032


class MelFeatures(nn.Module):
    """log(1 + mel power / floor) of a waveform at unit RMS, in frames of 32 ms every 10 ms.

    A plain logarithm would magnify the quiet bands, where a faint perturbation is all there is.
    """

    def __init__(self, rate: int, inner_rate: int, mels: int, floor: float) -> None:
        super().__init__()
        self.floor = floor
        self.rate, self.inner_rate, self.hop = rate, inner_rate, inner_rate // FRAME_RATE
        if rate * inner_rate / math.gcd(rate, inner_rate) ** 2 > LARGEST_KERNEL:
            raise ToughenError(
                f"Resampling from {rate} to {inner_rate} Hz would take too much memory; set "
                f"data.rate={inner_rate}."
            )
        self.resample = transforms.Resample(rate, inner_rate)
        window = 2 * round(WINDOW_SECONDS * inner_rate / 2)
        with warnings.catch_warnings(action="ignore"):
            self.mel = transforms.MelSpectrogram(
                inner_rate, window, hop_length=self.hop, n_mels=mels, pad_mode="constant"
            )
        if not self.mel.mel_scale.fb.any(0).all():
            raise ToughenError(f"At {inner_rate} Hz, some of {mels} mels are empty; lower mels.")

    def forward(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The features, shaped (N, mels, frames), and their mask."""
        with torch.autocast(x.device.type, enabled=False):
            x, lengths = blank(x, mask), mask.sum(1, keepdim=True)
            x = x * (x.square().sum(1, keepdim=True) / lengths.clamp_min(1) + 1e-16).rsqrt()
            if self.rate != self.inner_rate:
                x = self.resample(x)
                lengths = (lengths * self.inner_rate + self.rate - 1) // self.rate
                x = blank(x, torch.arange(x.shape[1], device=x.device) < lengths)
            features = (self.mel(x) / self.floor).log1p()
        return features, torch.arange(features.shape[2], device=x.device) <= lengths // self.hop


class MelResNet(nn.Module):
    """The 1D ResNet over mel features, which lie inside the model so attacks reach the audio.

    Args:
        rate: The data's sample rate in Hz.
        inner_rate: What the model resamples that to; by default 16,000 at most.
        floor: The mel power below which the features fade out.
        widths: The features of each block.
        stride: How far each block shortens the frames.
    """

    def __init__(
        self,
        classes: int,
        rate: int,
        *,
        inner_rate: int | None = None,
        mels: int = 40,
        floor: float = 1.0,
        widths: Sequence[int] = (64, 64, 128),
        stride: int = 2,
    ) -> None:
        super().__init__()
        inner_rate = min(rate, HIGHEST_USUAL_RATE) if inner_rate is None else inner_rate
        if inner_rate < FRAME_RATE or mels < 1:
            raise ToughenError(
                f"inner_rate must be 100 or more and mels 1 or more, not {inner_rate} and {mels}."
            )
        if not floor > 0:
            raise ToughenError(f"floor must be above 0, not {floor}.")
        self.features = MelFeatures(rate, inner_rate, mels, floor)
        self.network = ResNet(mels, classes, mean=[2.0], std=[2.0], widths=widths, stride=stride)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        mask = torch.ones_like(x, dtype=torch.bool) if mask is None else mask.bool()
        return self.network(*self.features(x, mask))
