"""Explains a missing optional dependency."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import lazy_loader

from toughen.core import ToughenError


@contextmanager
def needing(extra: str, user: str | None = None) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ToughenError(
            f"{user or f'The {extra} adapter'} needs {error.name}, which isn't installed. In "
            f'''toughen's checkout, run: pip install ".[{extra}]"'''
        ) from error


def lazily(package: str, file: str) -> tuple[Callable[[str], Any], Callable[[], Any], list[str]]:
    """An adapter's `__getattr__`, `__dir__` and `__all__`, for the names in its `__init__.pyi`."""
    load, names, public = lazy_loader.attach_stub(package, file)
    return needing(package.rpartition(".")[2])(load), names, public


def first_line(error: BaseException) -> str:
    """The gist of another library's error, as a sentence."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(". ") + "."
