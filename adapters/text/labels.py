"""Matches the data's labels to the classes that a published model already has."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Matched:
    """Each label's class number, and each class's name."""

    numbers: dict[str, int]
    classes: list[str]

    @classmethod
    def as_given(cls, labels: Sequence[str]) -> "Matched":
        return cls({label: number for number, label in enumerate(labels)}, list(labels))


def label_names(config: Any) -> list[str] | None:
    """A model's own names for its classes, unless they are the placeholders of transformers."""
    names = [str(name) for _, name in sorted((config.id2label or {}).items())]
    return None if all(re.fullmatch(r"LABEL_\d+", name) for name in names) else names


def match(labels: Sequence[str], names: Sequence[str]) -> Matched | None:
    """By name, where pos stands for POSITIVE, or else by number. None if they are other classes."""
    found = {label: _named(label, names) for label in labels}
    numbers = {label: number for label, number in found.items() if number is not None}
    if len(set(numbers.values())) == len(labels):
        own = {number: label for label, number in numbers.items()}
        return Matched(numbers, [own.get(number, name) for number, name in enumerate(names)])
    if set(labels) <= set(map(str, range(len(names)))):
        return Matched({label: int(label) for label in labels}, list(names))
    return None


def _named(label: str, names: Sequence[str]) -> int | None:
    keys, key = [name.casefold() for name in names], label.casefold()
    if key in keys:
        return keys.index(key)
    long = {n: name for n, name in enumerate(keys) if min(len(key), len(name)) >= 3}
    alike = [n for n, name in long.items() if name.startswith(key) or key.startswith(name)]
    return alike[0] if len(alike) == 1 else None
