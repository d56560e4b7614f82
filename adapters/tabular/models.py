"""The default network for tables."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn

from toughen.core import TableSchema


class MLP(nn.Module):
    """Fully connected layers on the scaled numbers, and a vector for each category and each gap.

    Args:
        schema: The table's columns.
        mean, std: What each column is standardised by.
    """

    centre: Tensor
    gain: Tensor
    offsets: Tensor
    sizes: Tensor

    def __init__(
        self,
        schema: Sequence[Mapping[str, Any]],
        classes: int,
        mean: Sequence[float],
        std: Sequence[float],
        widths: Sequence[int] = (128, 128),
    ) -> None:
        super().__init__()
        self.schema = TableSchema.from_json(schema)
        columns = self.schema.columns
        self.coded = [at for at, column in enumerate(columns) if column.type == "category"]
        sizes = torch.tensor(
            [max(1, len(columns[at].categories)) for at in self.coded], dtype=torch.long
        )
        # Divided by its deviation alone, a rare count would move by dozens within the budget.
        spans = [0 if math.isinf(span := c.ends[1] - c.ends[0]) else span for c in columns]
        scales = [max(spread, span / 4) for spread, span in zip(std, spans, strict=True)]
        gain = torch.tensor([1 / scale if scale else 0.0 for scale in scales])
        gain[self.coded] = 0
        self.register_buffer("centre", torch.tensor(mean))
        self.register_buffer("gain", gain)
        self.register_buffer("offsets", sizes.cumsum(0) - sizes, persistent=False)
        self.register_buffer("sizes", sizes, persistent=False)
        first = (layers := [*widths, classes])[0]
        self.numbers = nn.Linear(len(columns), first)
        # Both start at 0, so that what training never saw adds nothing.
        self.gaps = nn.Parameter(torch.zeros(len(columns), first))
        self.categories = nn.Parameter(torch.zeros(int(sizes.sum()), first))
        hidden = (layer for pair in pairwise(layers) for layer in (nn.ReLU(), nn.Linear(*pair)))
        self.rest = nn.Sequential(*hidden)

    @classmethod
    def for_frame(cls, frame: Any, classes: int, **keys: Any) -> Self:
        """For the columns of a data frame of training rows, without their labels."""
        schema = TableSchema.of(frame)
        return cls(schema.as_json(), classes, **statistics_of(*schema.encode(frame)), **keys)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        scaled = (x - self.centre) * self.gain
        hidden = self.numbers(scaled if mask is None else scaled * mask)
        if mask is not None:
            hidden = hidden + (~mask).to(hidden.dtype) @ self.gaps
        if self.coded:
            codes = x[:, self.coded].round().long().clamp_min(0).minimum(self.sizes - 1)
            vectors = nn.functional.embedding(codes + self.offsets, self.categories)
            hidden = hidden + (
                vectors if mask is None else vectors * mask[:, self.coded, None]
            ).sum(1)
        return self.rest(hidden)


def statistics_of(x: Tensor, mask: Tensor | None) -> dict[str, Any]:
    """Each column's `mean` and `std`, without its gaps."""
    x = x if mask is None else x.masked_fill(~mask, torch.nan)
    mean = x.nanmean(0)
    std = (x - mean).square().nanmean(0).sqrt()
    return {"mean": mean.nan_to_num(0).tolist(), "std": std.nan_to_num(0).tolist()}
