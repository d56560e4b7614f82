"""How far a model's own floating-point arithmetic may lie from the exact result."""

from dataclasses import dataclass

import torch
from torch import Tensor

FLOAT32 = torch.finfo(torch.float32)
# Besides the additions of a sum, each operation may err by this many float32 roundings.
ROUNDINGS = 8
# A polynomial that stands for a function may err by so many more.
APPROXIMATION = 40
# In half precision an operation computes in float32, and rounds to half this many times at most.
HALF_ROUNDINGS = 4


@dataclass(frozen=True)
class Arithmetic:
    """That of one operator. Float64 counts as float32, which covers the bounds' own rounding too.

    Attributes:
        half: The half-precision type that its result is rounded to, if any.
        products: The relative error of each product in a convolution or a matrix product, where
            float32 operands are shortened first, as by TF32.
        approximates: Whether it takes polynomials for functions such as exp and tanh, whose error
            doesn't shrink with their value.
    """

    half: torch.dtype | None = None
    products: float = 0.0
    approximates: bool = False

    @property
    def error(self) -> float:
        """About the relative error of one operation."""
        return max(torch.finfo(self.half or torch.float32).eps, self.products)

    def slack(
        self,
        size: Tensor,
        terms: Tensor | float = 1,
        partial: Tensor | None = None,
        half_roundings: Tensor | float = HALF_ROUNDINGS,
    ) -> Tensor:
        """The worst error of a sum of so many terms, whose absolute values add up to `size`.

        It holds for any order of summation, and with underflow to zero. Where the sum may overflow
        it is NaN, which no later operation can turn into a bound.

        Args:
            partial: A bound on each partial sum, if one below `size` is known.
        """
        unit, steps = FLOAT32.eps / 2, ROUNDINGS + terms
        adding = terms * (size if partial is None else partial)
        growth = (torch.zeros_like(size) + steps * unit).exp()
        slack = unit * (ROUNDINGS * size + adding) * growth + steps * FLOAT32.tiny
        # A mean adds up before it divides.
        finite = size * steps < FLOAT32.max
        if self.half is not None:
            half = torch.finfo(self.half)
            share = (torch.zeros_like(size) + half_roundings * half.eps / 2).expm1()
            slack = slack + share * (size + slack) + half_roundings * half.tiny * half.eps
            finite &= size + slack < half.max
        return slack.where(size != 0, 0).where(finite, torch.nan)


def as_stored(number: float, dtype: torch.dtype) -> float:
    return torch.tensor(number, dtype=torch.float64, device="cpu").to(dtype).item()
