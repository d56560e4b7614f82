"""Turns texts into tokens, with a tokenizer that is stored as plain JSON."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from tokenizers import Encoding, Tokenizer, normalizers, pre_tokenizers, processors, trainers
from tokenizers.models import WordLevel

from toughen.core import ToughenError

from ..shared.limits import require_length

MOST_WORDS, FEWEST_USES = 30_000, 2


@dataclass(frozen=True)
class Encoder:
    """A tokenizer's whole definition.

    Attributes:
        definition: The contents of its tokenizer.json.
        roles: Its special tokens, by names such as pad_token.
        typed: Whether the model takes token_type_ids.
        limit: The most tokens in a sample.
        side: Where a longer text is cut.
    """

    definition: str
    roles: dict[str, str]
    typed: bool
    limit: int
    side: str = "right"

    @classmethod
    def of(cls, tokenizer: Any, limit: int) -> Self:
        """From a tokenizer of transformers."""
        if getattr(tokenizer, "backend_tokenizer", None) is None:
            raise ToughenError(
                f"A {type(tokenizer).__name__} can't tell where its tokens stand in a text; use a "
                "tokenizer that has a tokenizer.json, as AutoTokenizer gives for most models."
            )
        definition = json.loads(tokenizer.backend_tokenizer.to_str())
        roles = {key: v for key, v in tokenizer.special_tokens_map.items() if isinstance(v, str)}
        return cls(
            json.dumps(definition | {"padding": None, "truncation": None}, ensure_ascii=False),
            roles,
            "token_type_ids" in tokenizer.model_input_names,
            min(limit, tokenizer.model_max_length),
            tokenizer.truncation_side,
        )

    @classmethod
    def of_words(cls, texts: Iterable[str], limit: int) -> Self:
        """A token for each word that the texts repeat, in lower case. Rarer words train [UNK]."""
        roles = {"pad_token": "[PAD]", "unk_token": "[UNK]", "sep_token": "[SEP]"}
        tokenizer = Tokenizer(WordLevel(unk_token="[UNK]"))
        steps = [normalizers.NFKC(), normalizers.BertNormalizer(strip_accents=False)]
        tokenizer.normalizer = normalizers.Sequence(steps)
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        tokenizer.post_processor = processors.TemplateProcessing(
            single="$A", pair="$A [SEP] $B", special_tokens=[("[SEP]", 2)]
        )
        trainer = trainers.WordLevelTrainer(
            vocab_size=MOST_WORDS,
            min_frequency=FEWEST_USES,
            special_tokens=list(roles.values()),
            show_progress=False,
        )
        tokenizer.train_from_iterator(texts, trainer)
        return cls(tokenizer.to_str(), roles, False, limit)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        tokenizer = Tokenizer.from_str(self.definition)
        if self.limit <= tokenizer.num_special_tokens_to_add(True) + 1:
            raise ToughenError(f"{self.limit} tokens leave no room; raise data.max_length.")
        tokenizer.enable_truncation(self.limit, direction=self.side)
        return tokenizer

    @property
    def size(self) -> int:
        return int(self.tokenizer.get_vocab_size())

    @property
    def pad(self) -> int:
        """GPT-2 and its like have no token for padding, and use the one that ends a text."""
        name = self.roles.get("pad_token") or self.roles.get("eos_token")
        return (self.tokenizer.token_to_id(name) or 0) if name else 0

    @cached_property
    def special(self) -> list[int]:
        """The tokens that stand for no text. An unknown word does stand for text."""
        added = self.tokenizer.get_added_tokens_decoder()
        unknown = self.roles.get("unk_token")
        shared = list(self.roles.values()).count(unknown or "") > 1
        return [n for n, t in added.items() if t.special and (shared or t.content != unknown)]

    def encode(self, samples: Sequence[tuple[str, ...]]) -> list[Encoding]:
        """Each sample is one text or a pair."""
        for text in (text for texts in samples for text in texts):
            require_length(text, "A text")
        inputs = [texts if len(texts) > 1 else texts[0] for texts in samples]
        return list(self.tokenizer.encode_batch(inputs))

    def for_export(self) -> str:
        """A tokenizer.json that cuts and pads as the model expects."""
        tokenizer = Tokenizer.from_str(self.tokenizer.to_str())
        tokenizer.enable_padding(pad_id=self.pad, pad_token=tokenizer.id_to_token(self.pad))
        return str(tokenizer.to_str())
