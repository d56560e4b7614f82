"""Named warnings that travel with a result."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Caution:
    """Something to know before relying on a result.

    Attributes:
        code: A stable name, such as "zero-gradient".
        message: What was seen, and what was done about it.
        doubt: Whether the robust accuracy may be too high because of it.
    """

    code: str
    message: str
    doubt: bool = False
