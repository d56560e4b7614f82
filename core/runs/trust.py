"""The one decision on whether a recipe's code may be imported, or its model file unpickled.

Code runs if the user named it in this command, named the same code in an earlier one, or passed
--trust. What a run's or an export's folder names was not named by the user.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

from ..config import catalogue, components, document, yaml_text
from ..config.imports import source_files
from ..config.schema import inferred
from ..errors import ToughenError

# The files that mark a folder as written by toughen, each with the key that its reader needs.
MARKERS = (("run.json", "recipe"), ("export.json", "files"), ("study.json", "cells"))


@dataclass(frozen=True)
class Code:
    """Something in a recipe that runs code when it is loaded.

    Attributes:
        role: What the recipe uses it as, such as "model".
        name: An import path, or the name of a model's file, as the recipe has it.
        arguments: What the recipe passes to it. A string among them may name further code.
        pickle: The model's file, if `name` stands for one.
    """

    role: str
    name: str
    arguments: Mapping[str, Any]
    pickle: Path | None = None

    def files(self) -> list[Path]:
        """The user's source files behind it."""
        return source_files(self.name, list(strings_in(self.arguments)))

    def hashes(self) -> dict[str, str]:
        """By what it covers, a hash of the code, of each module it imports and of each string."""
        if self.pickle is not None:
            return {self.name: components.digest(self.pickle) if self.pickle.is_file() else ""}
        files = self.files()
        entry = [
            self.name.removeprefix(components.file_of(self.name) or ""),
            *map(_hash_of, files[:1]),
        ]
        found = {str(file): _hash_of(file) for file in files}
        found |= {text: _hash(*entry, text) for text in strings_in(self.arguments)}
        return found | {self.name: _hash(*entry)}


Admit = Callable[[Code], None]
"""Is called before any code is loaded, and raises to prevent that."""


@dataclass(frozen=True)
class Consent:
    """What the user has asked for in one command.

    Attributes:
        everything: Whether --trust was given.
        named: The strings on the command line, and in the user's own recipes and studies.
        model: The model on the command line. Only there does a pickle count as named, since a
            recipe that names one doesn't look like code.
    """

    everything: bool = False
    named: frozenset[str] = frozenset()
    model: str | None = None

    @classmethod
    def of(cls, trust: bool, pairs: document.Pairs) -> Self:
        """`pairs` are the keys and values that were typed."""
        models = [value for key, value in pairs if key in ("model", "model.name")]
        names = [model.get("name") if isinstance(model, dict) else model for model in models]
        named = frozenset(strings_in([value for _, value in pairs]))
        return cls(trust, named, next(filter(None, reversed(names)), None))

    def with_files(self, files: Iterable[str]) -> Self:
        """Adds what these recipes and studies name, but for those that toughen stored."""
        written = set(self.named)
        for path in map(catalogue.locate, files):
            values = yaml_text.parse(catalogue.read(path), str(path))
            if "format" not in values and not _is_stored(path):
                written.update(strings_in(values, keys=True))
        return replace(self, named=frozenset(written))

    def admit(self, code: Code) -> None:
        """Raise unless the code may run."""
        if self.everything or self._names(code):
            return
        unknown = [what for what, digest in code.hashes().items() if not _is_remembered(digest)]
        if code.name not in unknown and self.named.issuperset(unknown):
            return
        raise ToughenError(
            f"The {code.role} is {code.name}, and loading that runs code. {_reason(code, unknown)} "
            "If you trust whoever made it, pass --trust, or trust=True in Python."
        )

    def _names(self, code: Code) -> bool:
        if code.pickle is not None:
            typed = code.name == self.model and not Path(code.name).expanduser().is_dir()
            return typed and not _is_stored(code.pickle)
        return {code.name, *strings_in(code.arguments)} <= self.named


def remember(code: Code) -> None:
    """From now on, this user's commands open folders that name this code without --trust."""
    with suppress(OSError):  # Without the record, the user is only asked again.
        _memory().mkdir(parents=True, exist_ok=True)
        for digest in filter(None, code.hashes().values()):
            (_memory() / digest).touch()


def _memory() -> Path:
    return Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache") / "toughen" / "trusted"


def _is_remembered(digest: str) -> bool:
    return os.path.isfile(_memory() / digest)  # noqa: PTH113


def _reason(code: Code, unknown: Sequence[str]) -> str:
    if code.name in unknown:
        return "You haven't named it before, or it has changed since."
    return f"You have named it before, but not with {unknown[0]} as it is now."


def _is_stored(file: Path) -> bool:
    """Whether the file lies in the folder of a run, an export or a study."""
    for folder in {*file.absolute().parents, *file.resolve().parents}:
        for marker, key in MARKERS:
            with suppress(OSError, ValueError, TypeError, RecursionError):
                if key in json.loads((folder / marker).read_bytes()):
                    return True
    return False


def strings_in(value: Any, keys: bool = False) -> Iterator[str]:
    """With `keys`, those of mappings too, since a study's labels may be its methods' names."""
    if isinstance(value, Mapping):
        yield from strings_in([*value.values(), *(value if keys else ())], keys)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from strings_in(item, keys)
    elif isinstance(inferred(value), str):
        yield str(value)


def _hash_of(source: Path) -> str:
    """Code that finds other files by its own location is other code in another folder."""
    place = str(source) if b"__file__" in source.read_bytes() else ""
    return _hash(components.digest(source), place)


def _hash(*parts: str) -> str:
    return sha256(ascii(parts).encode()).hexdigest()
