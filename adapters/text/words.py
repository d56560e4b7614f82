"""Which tokens are whole words, and how a text reads once some of them are swapped."""

import json
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from toughen.core import Lexicon, Rewrites

from .encoder import Encoder
from .rewriting import Rewritten
from .substitutes import cased_like

# A word is swapped only within its kind. Some tokenizers have one token for a word after a space
# and another for it at the start, and the second also continues longer words.
NO_WORD, SPACED, BARE, IDEOGRAPH, FRAGMENT = range(5)


class Words(Lexicon):
    """Words of two letters or more that are one token, and single ideographs."""

    def __init__(self, encoder: Encoder, samples: Sequence[tuple[str, ...]]) -> None:
        self.encoder, self.samples = encoder, samples
        self._rewritten: dict[tuple[type, str], Rewritten] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rewritten": {}}

    def candidates(self, threat: Rewrites) -> Rewritten:
        key = type(threat), json.dumps(threat.describe() | {"eps": None})
        if key not in self._rewritten:
            self._rewritten[key] = Rewritten(self.encoder, self.samples, threat)
        return self._rewritten[key]

    def joined(self, rows: Tensor, other: Any, other_rows: Tensor) -> "Words":
        pairs = (self, rows), (other, other_rows)
        return Words(self.encoder, [own.samples[row] for own, at in pairs for row in at.tolist()])

    def swappable(self, tokens: Tensor) -> Tensor:
        kinds = self._kinds[tokens]
        before = nn.functional.pad(self._lettered[tokens], (1, 0))[:, :-1]
        joins = (kinds == BARE) | (kinds == FRAGMENT)
        continued = nn.functional.pad(joins, (0, 1))[:, 1:]
        whole = (kinds == SPACED) | ((kinds == BARE) & ~before)
        return (whole & ~continued) | (kinds == IDEOGRAPH)

    def substitutes(self, tokens: Tensor) -> Tensor:
        allowed = self._kinds[tokens, None] == self._kinds
        return allowed.scatter(1, tokens[:, None], False)

    def rewritten(self, index: int, tokens: Tensor) -> list[tuple[str, str | None]] | None:
        texts = self.samples[index]
        (encoding,) = self.encoder.encode([texts])
        wanted = tokens[: len(encoding)].tolist()
        swaps: list[list[tuple[int, int, str]]] = [[] for _ in texts]
        places = zip(encoding.ids, wanted, encoding.sequence_ids, encoding.offsets, strict=True)
        for old, new, which, (start, end) in places:
            if old != new:
                swaps[which or 0].append((start, end, self._spellings[new]))
        for keep_case in (True, False):
            parts = [_spliced(*pair, keep_case) for pair in zip(texts, swaps, strict=True)]
            written = tuple("".join(text for text, _ in part) for part in parts)
            if self.encoder.encode([written])[0].ids == wanted:
                return [piece for part in parts for piece in [("\t", None), *part]][1:]
        return None

    def spellings(self, index: int) -> list[str]:
        texts, done, pieces = self.samples[index], [0, 0], []
        (encoding,) = self.encoder.encode([texts])
        for which, (_, end) in zip(encoding.sequence_ids, encoding.offsets, strict=True):
            if which is None:
                pieces.append(" ")
            else:
                pieces.append(texts[which][done[which] : end])
                done[which] = max(done[which], end)
        return pieces

    @cached_property
    def _spellings(self) -> list[str]:
        tokens = [[number] for number in range(self.encoder.size)]
        return [text.strip() for text in self.encoder.tokenizer.decode_batch(tokens)]

    @cached_property
    def _lettered(self) -> Tensor:
        return torch.tensor([text[-1:].isalnum() for text in self._spellings])

    @cached_property
    def _kinds(self) -> Tensor:
        """Found by asking the tokenizer, so that none needs rules of its own here."""
        encode = self.encoder.tokenizer.encode_batch
        spaced = encode([f". {text}" for text in self._spellings], add_special_tokens=False)
        bare = encode(self._spellings, add_special_tokens=False)
        kinds = []
        for number, text in enumerate(self._spellings):
            word = len(text) > 1 and all(unicodedata.category(c)[0] in "LM" for c in text)
            if len(text) == 1 and text.isalpha() and unicodedata.east_asian_width(text) == "W":
                kinds.append(IDEOGRAPH)
            elif spaced[number].ids[-1:] == [number]:
                kinds.append(SPACED if word else NO_WORD)
            elif word and bare[number].ids == [number] and len(spaced[number]) == 2:
                kinds.append(BARE)
            else:
                kinds.append(FRAGMENT if text.lstrip("#")[:1].isalnum() else NO_WORD)
        return torch.tensor(kinds)


def _spliced(
    text: str, swaps: list[tuple[int, int, str]], keep_case: bool
) -> list[tuple[str, str | None]]:
    pieces: list[tuple[str, str | None]] = []
    done = 0
    for start, end, word in swaps:
        old = text[start:end].lstrip()
        word = cased_like(old, word) if keep_case else word
        pieces += [(text[done : end - len(old)], None), (word, old)]
        done = end
    return [*pieces, (text[done:], None)]
