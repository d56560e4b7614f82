"""Planes above a ReLU that are tighter than its chord: those of its hull over the variables' box.

For v in [−1, 1]ⁿ and any t in [0, 1]ⁿ with Σ tᵢ|wᵢ| = (b + ‖w‖₁) / 2 = T,

    relu(w·v + b) ≤ Σ tᵢwᵢvᵢ + T,

and these planes are the unit's concave envelope (Anderson et al., 2020). A t for each weight would
cost far more than a bound. Here tᵢ = c + d·sign(wᵢ)·qᵢ, where all units share the `tilt` q, from −1
to 1, and d is as large as it can be. That takes products with w and |w| alone, and is still exact
at any corner v = −q. Since stable units are folded into w, the box is tight in later layers too.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from .products import Matrix

# Keeps each t inside [0, 1] whatever the rounding, and each quotient finite.
MARGIN = 1e-6


class Planes(NamedTuple):
    """relu(w·v + b) ≤ c·(w·v) + d·(|w|·(q ⊙ v)) + T, where `lean` is w·q / ‖w‖₁."""

    c: Tensor
    d: Tensor
    lean: Tensor


class Hulls:
    """
    Args:
        bias: A column, with its error added, since a ReLU only rises.
    """

    def __init__(self, weight: Matrix, bias: Tensor) -> None:
        self.weight, self.sizes = weight, weight.map(torch.abs)
        self.norm = self.sizes.push(bias.new_ones(weight.span.stop, 1)).clamp_min(1e-30)
        self.chord = ((bias / self.norm + 1) / 2).clamp(0, 1)
        # The second term counts only for a unit that is active on the whole box.
        self.offset = (self.chord * self.norm).maximum(bias)

    def planes(self, tilt: Tensor) -> Planes:
        lean = self.weight.push(tilt).div_(self.norm)
        falling, rising = lean + (1 + MARGIN), (1 + MARGIN) - lean
        d = torch.minimum(self.chord / falling, (1 - self.chord) / rising)
        return Planes(torch.addcmul(self.chord, d, lean, value=-1), d, lean)
