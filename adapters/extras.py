"""Explains a missing optional dependency."""

from collections.abc import Iterator
from contextlib import contextmanager

from toughen.core import ToughenError


@contextmanager
def needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ToughenError(
            f"The {extra} adapter needs {error.name}, which isn't installed. In toughen's "
            "checkout, "
            f'run: pip install ".[{extra}]"'
        ) from error
