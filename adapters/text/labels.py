"""Matches the data's labels to the classes that a published model already has."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from toughen.core import ClassNames, DeclaredHead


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
    return DeclaredHead.of({"id2label": config.id2label}).names


def match(labels: Sequence[str], names: Sequence[str]) -> Matched | None:
    """By name, where pos stands for POSITIVE, or else by number. None if they are other classes."""
    if not (found := ClassNames(names).matched(labels, len(names))):
        return None
    way, numbers = found
    own = {number: label for label, number in numbers.items() if way == "by name"}
    return Matched(numbers, [own.get(number, name) for number, name in enumerate(names)])
