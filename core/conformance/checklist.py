"""Gathers what a component gets wrong, so that its author hears of all of it at once."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from torch import Tensor

from ..errors import ToughenError

# Each says what is wrong, and then what harm that does.
Problems = Iterator[str]

INFLATED = "the model would seem more robust than it is"
UNREPEATABLE = "a resumed run would differ from an uninterrupted one"


class Checklist:
    def __init__(self, component: object) -> None:
        self.name, self.errors = type(component).__name__, list[str]()
        self.cause: Exception | None = None

    def add(self, problems: Iterable[str]) -> None:
        for problem in problems:
            self.errors.append(f"{problem}.")

    @contextmanager
    def trying(self, action: str) -> Iterator[None]:
        """An exception is one more problem. The checks after the block still run."""
        try:
            yield
        except Exception as error:
            self.errors.append(f"{action} fails with {type(error).__name__}: {error}")
            self.cause = self.cause or error

    def report(self) -> None:
        if self.errors:
            lines = "\n- ".join(dict.fromkeys(self.errors))
            raise ToughenError(f"{self.name} breaks its contract:\n- {lines}") from self.cause


def close(first: Tensor, second: Tensor) -> bool:
    """Equal up to rounding, at the scale of their own values."""
    if first.shape != second.shape:
        return False
    return bool(((first - second).abs() <= 1e-4 * first.abs().max() + 1e-9).all())
