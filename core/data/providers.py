"""What the core asks of the installed adapters about data that came without one."""

from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import Any, Protocol

from torch import nn

from ..batch import Batch
from .samples import Samples
from .tokens import Lexicon


class Providers(Protocol):
    def tokenized(self, model: nn.Module, data: Any, tokenizer: Any) -> tuple[nn.Module, Samples]:
        """A model and its data as the engine takes them, given their tokenizer."""

    def corruptions(self, axes: str, lexicon: Lexicon | None) -> Mapping[str, Any]:
        """As `Adapter.corruptions`, for the modality that has these axes."""

    def unseen_attacks(self, batch: Batch, threat: Any) -> Mapping[str, Any]:
        """As `Adapter.unseen_attacks`."""

    def input_names(self, tokens: bool) -> tuple[str, str]:
        """What an exported model calls its input and its mask."""


def providers() -> Providers:
    return entry_points(group="toughen.providers")["builtin"].load()
