"""The threats of changed words: synonyms, typos, and neighbours in the model's embeddings."""

import hashlib
import json
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from os import PathLike
from os.path import expanduser
from pathlib import Path
from typing import Any, NamedTuple

from ..batch import Batch
from ..data.tokens import language
from ..errors import ToughenError
from ..warnings import Caution
from .discrete import Candidates, Discrete
from .neighbours import Neighbours


class Site(NamedTuple):
    """The characters from `start` up to `end` of a sentence, and what may take their place."""

    start: int
    end: int
    options: tuple[str, ...]


class Rewrites(Discrete):
    """Edits of the sentence itself, the same for every model. Each result is tokenised anew."""

    @abstractmethod
    def sites(self, sentence: str) -> Sequence[Site]:
        """Where a sentence may change, in order and without overlap."""

    def candidates(self, batch: Batch) -> Candidates:
        return batch.lexicon.candidates(self)

    def describe(self) -> dict[str, Any]:
        share = {"share": True} if self.is_share else {}
        return {"name": type(self).__name__, "eps": self.eps, "edits": True, **share}


class Synonyms(Rewrites):
    """Up to `eps` words may each give way to a synonym; below 1, that share of the words.

    Args:
        source: WordNet's folder or archive, or substitutes of your own in any language: a table,
            a JSON file or a mapping. By default WordNet is fetched on first use.
        senses: How many of a word's commonest senses in WordNet count.
        most: The most substitutes for one word.
    """

    def __init__(
        self,
        eps: float = 3,
        source: Path | dict[str, Any] | None = None,
        *,
        senses: int = 2,
        most: int = 50,
    ) -> None:
        super().__init__(eps)
        if not isinstance(source, str | PathLike | Mapping | None):
            raise ToughenError(f"source must be a path or a mapping of words, not {source!r:.60}.")
        if min(senses, most) < 1:
            raise ToughenError(f"senses and most must be 1 or more, not {senses} and {most}.")
        self.source = Path(expanduser(source)) if isinstance(source, str | PathLike) else source
        self.senses, self.most = senses, most

    def sites(self, sentence: str) -> Sequence[Site]:
        return self._finder(sentence)

    def check(self, batch: Batch) -> None:
        super().check(batch)
        self.sites("")

    def cautions(self, sentences: Iterable[str]) -> list[Caution]:
        if self._own or not (language := self._finder.foreign_language(sentences)):
            return []
        message = (
            f"WordNet's synonyms are English, and many of the samples seem to be in {language}, "
            "so the threat misses most of their words. Choose threat=typos, or give a table of "
            "synonyms in their language as threat.source."
        )
        return [Caution("foreign-language", message, doubt=True)]

    def files(self) -> dict[str, Path]:
        return {"source": self.source} if isinstance(self.source, Path) and self._own else {}

    def describe(self) -> dict[str, Any]:
        origin: dict[str, Any] = self._own or {"source": "WordNet", "senses": self.senses}
        return super().describe() | {"name": "synonyms", **origin, "most": self.most}

    @cached_property
    def _finder(self) -> Any:
        return language().synonyms(self.source, self.senses, self.most)

    @cached_property
    def _own(self) -> dict[str, str]:
        """What tells substitutes of the user's own from any others."""
        if isinstance(source := self.source, Mapping):
            content = json.dumps(sorted(map(repr, source.items()))).encode()
        elif source is not None and source.is_file() and source.suffix.lower() != ".zip":
            content = source.read_bytes()
        else:
            return {}
        return {"source": f"table {hashlib.sha256(content).hexdigest()[:12]}"}


class Typos(Rewrites):
    """Up to `eps` words may each get a typo; below 1, that share of the words.

    A letter is dropped, doubled, swapped with the next, or replaced by a key beside it or by a
    look-alike. A word's first letter only ever gives way to a look-alike.
    """

    def __init__(self, eps: float = 2) -> None:
        super().__init__(eps)

    def sites(self, sentence: str) -> Sequence[Site]:
        return language().typos(sentence)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"name": "typos"}


class WordSwaps(Discrete):
    """Up to `eps` words that are one token may each give way to another.

    Args:
        neighbours: A word's substitutes are so many words, the nearest by cosine in the model's own
            embeddings. They needn't keep the sentence's meaning.
    """

    takes_shares = False

    def __init__(self, eps: float = 3, *, neighbours: int = 50) -> None:
        super().__init__(eps)
        if neighbours < 1:
            raise ToughenError(f"neighbours must be 1 or more, not {neighbours}.")
        self.neighbours = neighbours

    def check(self, batch: Batch) -> None:
        super().check(batch)
        if batch.embed is None:
            raise ToughenError(
                "Word swaps come from a model's embeddings, and this one shows none; choose the "
                "threat synonyms or typos."
            )

    def candidates(self, batch: Batch) -> Candidates:
        return Neighbours(batch, self.neighbours)

    def describe(self) -> dict[str, Any]:
        return {"name": "word-swaps", "eps": self.eps, "neighbours": self.neighbours}
