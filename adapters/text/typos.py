"""Keyboard typos in a share of a text's words."""

import random
import re
from dataclasses import dataclass, replace

import torch

from toughen.core import Batch, Noise

from .texts import Texts
from .words import Words

SHARES = (0.05, 0.1, 0.2, 0.3, 0.5)
KEYBOARD = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
WORD = re.compile(r"[^\W\d_]{2,}")


@dataclass(frozen=True)
class Typos:
    words: Words

    def __call__(self, batch: Batch, severity: int, noise: Noise) -> Batch:
        assert batch.index is not None
        seeds = noise.uniform(batch.x.float(), ()).tolist()
        samples = [
            tuple(mistyped(text, SHARES[severity - 1], seed) for text in self.words.samples[index])
            for index, seed in zip(batch.index.tolist(), seeds, strict=True)
        ]
        texts = Texts.of(self.words.encoder, samples, batch.y.tolist())
        return replace(texts.batch(torch.arange(len(texts))), index=batch.index)


def mistyped(text: str, share: float, seed: float) -> str:
    """Each word gets a typo with probability `share`. A higher share keeps a lower one's typos."""
    draws = random.Random(seed)

    def retyped(match: re.Match[str]) -> str:
        changed = _typo(match[0], draws)
        return changed if draws.random() < share else match[0]

    return WORD.sub(retyped, text)


def _typo(word: str, draws: random.Random) -> str:
    """A letter is dropped, doubled, swapped with the next or replaced by the key beside it."""
    at = draws.randrange(len(word) - 1)
    before, letter, following, after = word[:at], word[at], word[at + 1], word[at + 2 :]
    keys = [row[max(0, n - 1) : n + 2] for row in KEYBOARD if (n := row.find(letter)) >= 0]
    typos = [following, 2 * letter + following, following + letter]
    typos += [draws.choice(near.replace(letter, "")) + following for near in keys]
    return before + draws.choice([typo for typo in typos if typo != letter + following]) + after
