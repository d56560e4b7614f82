"""A layer's weights, in the form that multiplies fastest."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

# A product takes about so many times as long for each entry if the matrix is sparse.
SPARSE_COST = 2


class Entries(NamedTuple):
    """Row after row: each entry's column, where each row begins, and the entries' values."""

    columns: Tensor
    starts: Tensor
    values: Tensor

    @classmethod
    def of(cls, rows: Tensor, columns: Tensor, values: Tensor, count: int) -> "Entries":
        starts = torch.searchsorted(rows.contiguous(), torch.arange(count, device=rows.device))
        return cls(columns.int(), starts.int(), values)

    def __matmul__(self, other: Tensor) -> Tensor:
        """On a CPU, `embedding_bag` is twice as fast as a product with a sparse tensor."""
        return functional.embedding_bag(
            self.columns, other, self.starts, mode="sum", per_sample_weights=self.values
        )


@dataclass(frozen=True)
class Matrix:
    """
    Attributes:
        span: The variables from the first that it uses to the last. It has no other columns.
        work: The multiply-adds of a product with one column.
    """

    span: slice
    forwards: Tensor | Entries
    backwards: Tensor | Entries
    work: int

    @classmethod
    def of(cls, sparse: Tensor) -> "Matrix":
        sparse = sparse.coalesce()
        (rows, columns), values, count = sparse.indices(), sparse.values(), len(sparse)
        first, last = map(int, columns.aminmax()) if len(values) else (0, -1)
        span, columns, width = slice(first, last + 1), columns - first, last + 1 - first
        if SPARSE_COST * len(values) >= count * width:
            dense = values.new_zeros(count, width).index_put_((rows, columns), values)
            return cls(span, dense, dense.T, dense.numel())
        order = columns.argsort(stable=True)
        backwards = Entries.of(columns[order], rows[order], values[order], width)
        forwards = Entries.of(rows, columns, values, count)
        return cls(span, forwards, backwards, SPARSE_COST * len(values))

    def map(self, change: Callable[[Tensor], Tensor]) -> "Matrix":
        """With each entry changed by a function that keeps 0."""
        if isinstance(self.forwards, Tensor):
            return Matrix(self.span, dense := change(self.forwards), dense.T, self.work)
        assert isinstance(self.backwards, Entries)
        first, second = (
            e._replace(values=change(e.values)) for e in (self.forwards, self.backwards)
        )
        return Matrix(self.span, first, second, self.work)

    def push(self, values: Tensor) -> Tensor:
        """weight·values."""
        return self.forwards @ values[self.span]

    def pull(self, multipliers: Tensor, forms: Tensor) -> None:
        """Adds weightᵀ·multipliers to the forms."""
        if isinstance(self.backwards, Tensor):
            forms[self.span].addmm_(self.backwards, multipliers)
        else:
            forms[self.span].add_(self.backwards @ multipliers)
