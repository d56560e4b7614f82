"""Texts in calls from Python, which name no adapter. Each part is imported when it is used."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from toughen.core import Language, Samples, Site, Task, ToughenError

from . import encoder, typos


class Sentences(Language):
    input_names = "input_ids", "attention_mask"

    def adopt(self, model: Any, data: Any, tokenizer: Any, task: Task) -> tuple[nn.Module, Samples]:
        from .adoption import adopt

        return adopt(model, data, tokenizer, task)

    def labelled(self, data: Any, tokenizer: Any) -> tuple[Samples, Sequence[str]]:
        from .adoption import labels_of

        return labels_of(data, tokenizer)

    def tokenizer_of(self, model: nn.Module) -> Any:
        from .adoption import own_tokenizer

        return own_tokenizer(model)

    def decode(self, x: Tensor) -> list[Any]:
        return encoder.strings(x)

    def synonyms(self, source: Any, senses: int, most: int) -> Any:
        """From the user's own table, or else from WordNet."""
        from . import english, substitutes, wordnet

        is_table = isinstance(source, Path) and source.is_file() and source.suffix.lower() != ".zip"
        if is_table or isinstance(source, Mapping):
            return substitutes.from_source(source, most)
        if source is not None and not source.exists():
            raise ToughenError(
                f"There is no file or folder {source.absolute()}; fix threat.source."
            )
        return english.English(wordnet.opened(source or wordnet.located()), senses, most)

    def is_english(self, samples: Samples) -> bool:
        from .language import is_english

        return is_english(text for row in getattr(samples.lexicon, "samples", ()) for text in row)

    def typos(self, sentence: str) -> Sequence[Site]:
        return typos.sites(sentence)
