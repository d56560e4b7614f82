"""Sets attributes for the length of a block."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

Settings = list[tuple[Any, str, Any]]


@contextmanager
def changed(settings: Settings) -> Iterator[None]:
    """Set each (object, attribute, value) for the length of a block."""
    with ExitStack() as stack:
        for owner, name, value in settings:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield
