"""Weights over frequencies, which run from 0 to 1, the Nyquist frequency."""

import torch
from torch import Tensor, nn

from ..errors import ToughenError


class BandWeights(nn.Module):
    """Weight 1 for low < f ≤ high and 0 elsewhere. A band that starts at 0 includes it."""

    def __init__(self, low: float = 0.0, high: float = 1.0) -> None:
        super().__init__()
        if not 0 <= low < high <= 1:
            raise ToughenError(
                f"A band needs 0 ≤ low < high ≤ 1 (the Nyquist frequency), not {low} and {high}."
            )
        self.low, self.high = low, high

    def forward(self, frequencies: Tensor) -> Tensor:
        inside = frequencies <= self.high
        return (inside & (frequencies > self.low) if self.low else inside).to(frequencies.dtype)


class LearnedWeights(nn.Module):
    """A piecewise-linear weighting that learns where the weighted power is greatest.

    Trained to shrink the loss, it would move to wherever nothing changes. So its gradient is
    reversed, its mean is held at one, and no weight is more than e⁴ times another.
    """

    def __init__(self, knots: int = 16) -> None:
        super().__init__()
        self.knots = nn.Parameter(torch.zeros(knots))

    def forward(self, frequencies: Tensor) -> Tensor:
        reversed_knots = 2 * self.knots.detach() - self.knots
        position = frequencies * (len(self.knots) - 1)
        left = position.long().clamp_max(len(self.knots) - 2)
        share = (position - left).to(self.knots.dtype)
        weights = (2 * reversed_knots[left].lerp(reversed_knots[left + 1], share).tanh()).exp()
        return weights / weights.mean()
