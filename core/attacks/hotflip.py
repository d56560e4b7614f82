"""Gradient-guided word swaps (Ebrahimi et al., 2018)."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from ..batch import Batch
from ..data.tokens import Lexicon
from .objectives import margin
from .oracle import Oracle

MOST_ELEMENTS = 2**23


@dataclass(frozen=True)
class Swaps:
    """The swaps that are open to a batch.

    Attributes:
        table: Every token's embedding.
        words: For each distinct word of the batch, its substitutes; -1 where it has no more.
        places: Shaped (N, T): each position's row in `words`, or -1 where nothing may change.
    """

    table: Tensor
    words: Tensor
    places: Tensor

    @classmethod
    def of(
        cls, batch: Batch, lexicon: Lexicon, embed: Callable[[Tensor], Tensor], neighbours: int
    ) -> "Swaps":
        assert batch.tokens is not None
        tokens, free = batch.tokens, batch.free
        swappable = lexicon.swappable(tokens.cpu()).to(tokens.device)
        if free is not None:
            swappable &= free[..., 0]
        distinct, numbers = tokens[swappable].unique(return_inverse=True)
        size = lexicon.substitutes(distinct[:0].cpu()).shape[1]
        table = embed(torch.arange(size, device=tokens.device)[None])[0]
        unit, words = nn.functional.normalize(table, dim=1), []
        for part in distinct.split(max(1, MOST_ELEMENTS // size)):
            allowed = lexicon.substitutes(part.cpu()).to(tokens.device)
            nearest = (unit[part] @ unit.T).masked_fill(~allowed, -2).topk(min(neighbours, size))
            words.append(nearest.indices.masked_fill(nearest.values == -2, -1))
        places = torch.full_like(tokens, -1).masked_scatter(swappable, numbers)
        return cls(table, torch.cat(words), places)

    def gains(self, rows: Tensor, tokens: Tensor, gradient: Tensor) -> Tensor:
        """⟨new embedding − old, gradient⟩ for each position and substitute; −∞ for no swap."""
        places, each = self.places[rows], self.words.shape[1]
        gains = gradient.new_full((*places.shape, each), -torch.inf)
        for part in (places >= 0).nonzero().split(MOST_ELEMENTS // (each * len(self.table[0])) + 1):
            at = tuple(part.T)
            words = self.words[places[at]]
            moves = self.table[words] - self.table[tokens[at]][:, None]
            gain = (moves @ gradient[at][:, :, None])[..., 0]
            gains[at] = gain.masked_fill(words < 0, -torch.inf)
        return gains

    def batch(self, like: Batch, tokens: Tensor) -> Batch:
        """`like` with other tokens. Those outside the lexicon, such as padding, never change."""
        assert like.tokens is not None
        changed = tokens != like.tokens
        x = like.x.index_put((changed,), self.table[tokens[changed]])
        return replace(like, x=x, tokens=tokens)


def proposals(oracle: Oracle, swaps: Swaps, rows: Tensor, batch: Batch, tried: int) -> Tensor:
    """For each sample, its tokens after each of some single swaps, from the most harmful down.

    The gradient ranks all swaps, and the model itself ranks the first `tried` of them. The result
    is shaped (N, tried, T). Where swaps have run out, the tokens are unchanged.
    """
    assert batch.tokens is not None
    gains = swaps.gains(rows, batch.tokens, oracle.probe(batch, margin, batch.y).gradient)
    best = gains.flatten(1).topk(min(tried, gains[0].numel()))
    variants, harms = [], []
    for gain, choice in zip(best.values.T, best.indices.T, strict=True):
        able = (gain > -torch.inf).nonzero()[:, 0]
        position, which = choice[able] // gains.shape[2], choice[able] % gains.shape[2]
        tokens, harm = batch.tokens.clone(), torch.full_like(gain, -torch.inf)
        if len(able):
            tokens[able, position] = swaps.words[swaps.places[rows[able], position], which]
            logits = oracle.logits(swaps.batch(batch[able], tokens[able]))
            harm[able] = margin(logits, batch.y[able]).nan_to_num(torch.inf).to(harm.dtype)
        variants.append(tokens)
        harms.append(harm)
    order = torch.stack(harms, 1).argsort(dim=1, descending=True, stable=True)
    return torch.stack(variants, 1).take_along_dim(order[..., None], 1)
