"""How long work tells a display what it is doing."""

from collections.abc import Mapping
from typing import Any


class Progress:
    """Receives news of the work in hand. This base class shows none of it."""

    def start(self, label: str, total: float | None, done: float = 0) -> None:
        """A task begins, and ends the one before it."""

    def advance(self, amount: float) -> None:
        """Some of the present task is done."""

    def epoch(self, metrics: Mapping[str, Any]) -> None:
        """An epoch has ended, with the metrics that `metrics.jsonl` holds."""

    def say(self, text: str) -> None:
        """A line worth keeping."""
