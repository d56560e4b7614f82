"""Matches the data's labels to the classes that a published model already has."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..shared.outside.matching import by_name_or_number
from ..shared.outside.names import Names, without_placeholders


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
    return without_placeholders([name for _, name in sorted((config.id2label or {}).items())])


def match(labels: Sequence[str], names: Sequence[str]) -> Matched | None:
    """By name, where pos stands for POSITIVE, or else by number. None if they are other classes."""
    if not (found := by_name_or_number(labels, Names(names), len(names))):
        return None
    way, numbers = found
    own = {number: label for label, number in numbers.items() if way == "by name"}
    return Matched(numbers, [own.get(number, name) for number, name in enumerate(names)])
