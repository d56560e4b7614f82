"""Inputs that are tokens, which attacks and methods meet as embeddings."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any, ClassVar

from torch import Tensor, nn

from ..batch import Batch
from ..config.components import TOKENS, adapter_for
from ..errors import ToughenError

# A stretch of a sentence, and what stood there before if it was swapped.
Piece = tuple[str, str | None]


class Lexicon(ABC):
    """What a data set knows of its tokens as words. `index` is a sample's position in it."""

    @abstractmethod
    def swappable(self, tokens: Tensor) -> Tensor:
        """Which of the tokens, shaped (N, T), are each a whole word."""

    @abstractmethod
    def substitutes(self, tokens: Tensor) -> Tensor:
        """For each of some tokens, which of all tokens are words that could take its place."""

    @abstractmethod
    def rewritten(self, index: int, tokens: Tensor) -> list[Piece] | None:
        """The sample's own sentence with the words of `tokens`, if that is read as those tokens."""

    def candidates(self, threat: Any) -> Any:
        """What a threat that rewrites sentences may make of these samples."""
        raise ToughenError(
            f"A {type(self).__name__} can't tokenise new sentences, which that threat needs; "
            "choose word-swaps."
        )

    def joined(self, rows: Tensor, other: "Lexicon", other_rows: Tensor) -> "Lexicon":
        """That of these of its samples, followed by those of the other's."""
        raise ToughenError(f"The samples of two of {type(self).__name__} can't be joined.")

    def spellings(self, index: int) -> list[str]:
        """The sample's sentence cut into a piece for each token, if that can be done."""
        return []


def with_steps(batch: Batch, steps: int) -> Batch:
    """A batch of tokens, cut or padded to so many steps."""
    shape, padding = batch.x.shape, (0, steps - batch.x.shape[1])
    return batch.map_inputs(lambda t: nn.functional.pad(t, padding) if t.shape == shape else t)


def trimmed(batch: Batch) -> Batch:
    """A batch of tokens without the padding that all its samples share.

    That saves work, and keeps such padding from changing a random draw.
    """
    if batch.mask is None:
        return batch
    return with_steps(batch, int(replace(batch, axes="T").lengths("Trimming").max()))


def counterparts(clean: Batch, edited: Batch) -> Tensor:
    """For each of the clean tokens, the position of the edited one that stands in its place."""
    assert clean.tokens is not None and edited.tokens is not None
    lengths = (batch.lengths("Aligning").tolist() for batch in (clean, edited))
    rows = []
    for old, new, n, m in zip(clean.tokens.tolist(), edited.tokens.tolist(), *lengths, strict=True):
        row: list[int] = []
        for _, a, b, c, d in SequenceMatcher(None, old[:n], new[:m], False).get_opcodes():
            row += [min(m - 1, c + step * (d - c) // (b - a)) for step in range(b - a)]
        rows.append(row + [0] * (len(old) - n))
    return clean.tokens.new_tensor(rows)


class Language(ABC):
    """What an adapter for sentences offers to calls in Python, which name no adapter.

    Attributes:
        input_names: What an exported model calls its ids and its mask.
    """

    input_names: ClassVar[tuple[str, str]]

    @abstractmethod
    def adopt(self, model: Any, data: Any, tokenizer: Any, task: Any) -> tuple[nn.Module, Any]:
        """A user's model and sentences, as a module that takes embeddings and as `Samples`."""

    @abstractmethod
    def labelled(self, data: Any, tokenizer: Any) -> tuple[Any, Sequence[str]]:
        """The sentences as `Samples`, and their labels as they are written."""

    @abstractmethod
    def tokenizer_of(self, model: nn.Module) -> Any:
        """The one that a model carries. A black box gets one that keeps every character."""

    @abstractmethod
    def decode(self, x: Tensor) -> list[Any]:
        """The sentences, or pairs of them, behind the tokens of a black box."""

    @abstractmethod
    def synonyms(self, source: Any, senses: int, most: int) -> Any:
        """What finds the `Site`s of `Synonyms` in a sentence."""

    @abstractmethod
    def is_english(self, samples: Any) -> bool:
        """Whether the sentences of these `Samples` are English, as far as can be told."""

    @abstractmethod
    def typos(self, sentence: str) -> Sequence[Any]:
        """The `Site`s of `Typos`."""


def language() -> Language:
    return adapter_for(TOKENS).language
