"""One map from labels to class numbers, for every split of a data set."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from toughen.core import ClassNames, ToughenError

from .tables.numbers import MISSING, is_number

class_name = ClassNames.spelling


def first_few(names: Sequence[str]) -> str:
    return ", ".join(names if len(names) <= 12 else [*names[:12], "…"])


def missing_labels(labels: Iterable[str]) -> set[str]:
    """The spellings of no label. Among numbers NA is one, but among words it may be a place."""
    numeric = all(is_number(label) or label.lower() in MISSING for label in labels)
    return MISSING if numeric else {"", "?", "nan"}


def ordered_classes(labels: Iterable[str]) -> list[str]:
    """The distinct labels: by value if all are numbers, and otherwise as `sorted` orders text."""
    classes = sorted(set(labels))
    if all(re.fullmatch(r"[-+]?\d+(\.\d+)?", label) for label in classes):
        classes.sort(key=float)
    return classes


def check_spellings(
    labels: Iterable[str], source: Path, stated: bool, ask: Callable[[str], None]
) -> list[str]:
    """Ask about labels that look alike. If the task is `stated`, only about a rare one."""
    spellings: dict[str, list[tuple[str, int]]] = defaultdict(list)
    for label, count in Counter(labels).most_common():
        folded = unicodedata.normalize("NFKC", label).casefold().rstrip(". ")
        spellings[folded].append((label, count))
    notes = []
    for alike in (found for found in spellings.values() if len(found) > 1):
        (usual, many), (other, few) = alike[0], alike[-1]
        if 3 * few <= many and len(usual) > 1:
            ask(
                f"{source} has {many} samples of {usual!r} and {few} of {other!r}. Spell them "
                "alike or, if they are two classes, give them names that differ more."
            )
        elif len(usual) > 1 and not stated:
            ask(
                f"{source} has the labels {usual!r} and {other!r}. Spell them alike or, if they "
                "are two classes, set task=classification or task=multi-label."
            )
        notes.append(f"{usual!r} and {other!r} look alike, but are taken as two classes.")
    return notes


def class_numbers(labels: Sequence[str], classes: Sequence[str], source: Path) -> list[int]:
    numbers = {name: number for number, name in enumerate(classes)}
    if unseen := Counter(label for label in labels if label not in numbers):
        found = ", ".join(f"{label!r} ({n} samples)" for label, n in unseen.most_common(5))
        known = first_few(classes)
        raise ToughenError(
            f"{source} has labels that the training data lacks: {found}. The classes are {known}. "
            "Fix the spelling, remove those samples, or add training samples of that class."
        )
    return [numbers[label] for label in labels]
