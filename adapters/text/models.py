"""Classifiers of tokens, which can also start from the tokens' embeddings."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from toughen.core import HiddenSequence, ToughenError

from ..shared.networks.layers import mean_over_steps
from .encoder import Encoder
from .texts import Texts


class TextModel(nn.Module, ABC):
    """Takes a list of texts or of pairs, ids shaped (N, T), or embeddings shaped (N, T, C)."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder, self.hidden = encoder, HiddenSequence("TC")

    @abstractmethod
    def embed(self, ids: Tensor) -> Tensor:
        """Each token's row of the table, before any position is added."""

    @abstractmethod
    def score(self, x: Tensor, mask: Tensor, extras: Mapping[str, Tensor]) -> Tensor:
        """The logits of ids or of embeddings. Padding comes last."""

    def forward(
        self, x: Tensor | Sequence[Any], mask: Tensor | None = None, **extras: Tensor
    ) -> Tensor:
        if not isinstance(x, Tensor):
            given = [x] if isinstance(x, str) else x
            samples = [(text,) if isinstance(text, str) else tuple(text) for text in given]
            texts = Texts.of(self.encoder, samples, [0] * len(samples))
            batch = texts.batch(torch.arange(len(texts))).to(next(self.parameters()).device)
            x, mask, extras = batch.x, batch.mask, dict(batch.extras)
        mask = x.new_ones(x.shape[:2]) if mask is None else mask
        return self.score(x, mask.bool(), extras)

    def export_files(self) -> dict[str, str]:
        return {"tokenizer.json": self.encoder.for_export()}


class LSTM(TextModel):
    """A forward LSTM over learned word embeddings, whose states are averaged.

    Args:
        embedding: The size of a word's embedding.
        dropout: Between the layers, and before the last.
    """

    def __init__(
        self,
        tokenizer: Mapping[str, Any],
        classes: int,
        *,
        width: int = 256,
        layers: int = 2,
        embedding: int = 128,
        dropout: float = 0.3,
    ) -> None:
        super().__init__(Encoder(**tokenizer))
        if min(width, layers, embedding) < 1 or not 0 <= dropout < 1:
            raise ToughenError(
                "width, layers and embedding must be 1 or more, and dropout from 0 to below 1."
            )
        self.table = nn.Embedding(self.encoder.size, embedding)
        # Small rows are soon outweighed by what is learned, even for a rare word.
        nn.init.normal_(self.table.weight, std=0.1)
        between = dropout if layers > 1 else 0.0
        self.lstm = nn.LSTM(embedding, width, layers, batch_first=True, dropout=between)
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(width, classes))

    def embed(self, ids: Tensor) -> Tensor:
        return self.table(ids)

    def score(self, x: Tensor, mask: Tensor, extras: Mapping[str, Tensor]) -> Tensor:
        states = self.lstm(x if x.is_floating_point() else self.embed(x))[0]
        return self.head(mean_over_steps(self.hidden(states, mask), mask))
