"""The threat of swapped words."""

from typing import Any, Self

from ..batch import Batch
from ..errors import ToughenError
from .base import Threat
from .regions import Region


class WordSwaps(Threat):
    """Up to `eps` words may each give way to another. It is for evaluation, and not for training.

    Args:
        neighbours: A word's substitutes are so many words, the nearest by cosine in the model's own
            embeddings. They needn't keep the sentence's meaning.
    """

    eps_unit = "count"

    def __init__(self, eps: float = 3, *, neighbours: int = 50) -> None:
        if not (eps >= 0 and float(eps).is_integer()):
            raise ToughenError(f"eps counts swapped words, so it must be 0, 1, 2, …, not {eps}.")
        if neighbours < 1:
            raise ToughenError(f"neighbours must be 1 or more, not {neighbours}.")
        self.eps, self.neighbours = float(eps), neighbours

    def bind(self, batch: Batch) -> Region:
        raise ToughenError(
            "Word swaps can only be evaluated. Train against linf or l2, and set eval.swaps."
        )

    def at(self, level: float) -> Self:
        return type(self)(level, neighbours=self.neighbours)

    def describe(self) -> dict[str, Any]:
        return {"name": "word-swaps", "eps": self.eps, "neighbours": self.neighbours}
