"""Matches the data's labels to the outputs of a model that is trained already."""

import re
from collections.abc import Mapping, Sequence
from itertools import filterfalse, starmap
from typing import Any

from ..errors import ToughenError, listing
from .classes import IMAGENET, ClassNames

Outputs = dict[str, list[int]]


def match_classes(
    labels: Sequence[str], names: Sequence[str] | None, outputs: int, given: Any
) -> tuple[Outputs, list[str], list[str]]:
    """The outputs that each label stands for, the name of every output, and notes on that.

    Args:
        names: The model's own, if it has any.
        given: The list or the mapping of `eval.classes`.
    """
    listed, mapping = _given(given, labels, outputs)
    known, notes = listed or (ClassNames(names).with_wordnet() if names else None), []
    rest = list(filterfalse(mapping.__contains__, labels))
    if not known and outputs == IMAGENET and (known := _as_imagenet(rest, mapping)):
        notes.append("The model doesn't name its 1,000 outputs; they were taken for ImageNet's.")
    index = ClassNames(map(ClassNames.spelling, known or ()))
    mapped = filter(mapping.__contains__, labels)
    found = {label: _mapped(label, mapping[label], index, outputs) for label in mapped}
    ways = ["by eval.classes"] if found else []
    if rest:
        way, matched = _unaided(rest, index, outputs, alone=not found)
        found |= {label: [output] for label, output in matched.items()}
        ways.append(way)
    if known is None or all(map(str.isdecimal, known)):
        known = _named_by_labels(known, mapping, found, outputs)
    if labels:
        notes.append(_summary({label: found[label] for label in labels}, known, " and ".join(ways)))
    return found, known, notes


def _named_by_labels(
    known: list[str] | None, mapping: Mapping[str, Any], found: Outputs, outputs: int
) -> list[str]:
    """Outputs that have only numbers take the names of their labels."""
    named = {value: key for key, value in mapping.items() if type(value) is int and not known}
    named |= {group[0]: label for label, group in found.items() if len(group) == 1}
    return [named.get(n, known[n] if known else str(n)) for n in range(outputs)]


def _unaided(
    labels: Sequence[str], index: ClassNames, outputs: int, alone: bool
) -> tuple[str, dict[str, int]]:
    if matched := index.matched(labels, outputs):
        return matched
    named = {label: index.outputs(label) for label in labels}
    if label := next((label for label in labels if len(named[label]) > 1), None):
        found = named[label]
        choices = "; ".join(f"{n} ({index[n]})" for n in found[:6])
        raise ToughenError(
            f"The label {label} could be any of the model's outputs {choices}. Say which, as in "
            f"'eval.classes={{{label}: {found[0]}}}'."
        )
    if all(named.values()):  # Several labels are synonyms of one output.
        return "by name", {label: found[0] for label, found in named.items()}
    nameless = all(name == str(n) for n, name in enumerate(index))
    if nameless and alone and len(labels) == outputs:
        way = "in sorted order, since it doesn't name them (if that is wrong, set eval.classes)"
        return way, {label: number for number, label in enumerate(labels)}
    raise _unmatched([label for label in labels if not named[label]], index, outputs, nameless)


def _unmatched(unknown: list[str], index: ClassNames, outputs: int, nameless: bool) -> ToughenError:
    fault = f"The model has {outputs:,} outputs without names, and the data's labels are"
    if not nameless:
        theirs = listing([name.partition(", ")[0] for name in index])
        fault = f"The model tells {theirs} apart, but none of its {outputs:,} outputs is"
    return ToughenError(
        f"{fault} {listing(unknown)}. Set eval.classes to a mapping from labels to outputs, as "
        f"in 'eval.classes={{{unknown[0]}: 0}}'; to a list of the outputs' names; to a file of "
        "either; or to none, which ignores the labels."
    )


def _as_imagenet(labels: Sequence[str], mapping: Mapping[str, Any]) -> list[str] | None:
    """ImageNet's names, if the labels are words among them."""
    wanted = [*labels, *(item for value in mapping.values() for item in _items(value))]
    words = [word for word in wanted if not word.isdecimal()]
    if not words or not (names := ClassNames.imagenet(IMAGENET)):
        return None
    return list(names) if all(map(names.outputs, words)) else None


def _items(value: Any) -> list[str]:
    return [ClassNames.spelling(item) for item in (value if isinstance(value, list) else [value])]


def _mapped(label: str, value: Any, index: ClassNames, outputs: int) -> list[int]:
    """An output is given by its name, or else its number, or as a span such as 151..268."""
    numbers: list[int] = []
    for item in _items(value) or [""]:
        found = index.outputs(item)
        if not found and (span := re.fullmatch(r"([0-9]{1,9})(?:\.\.([0-9]{1,9}))?", item)):
            first, last = int(span[1]), int(span[2] or span[1])
            if first <= last < outputs:
                numbers += range(first, last + 1)
                continue
        if len(found) != 1:
            fault = (
                f"could be the output {' or '.join(map(str, found))}" if found else "is no output"
            )
            raise ToughenError(
                f"eval.classes maps {label} to {item!r}, which {fault}; give one output's name, or "
                f"its number from 0 to {outputs - 1}."
            )
        numbers += found
    return numbers


def _given(
    given: Any, labels: Sequence[str], outputs: int
) -> tuple[list[str] | None, dict[str, Any]]:
    """The outputs' names and the mapping that `eval.classes` gives."""
    if isinstance(given, list | tuple):
        if len(given) != outputs:
            raise ToughenError(
                f"eval.classes names {len(given):,} outputs, but the model has {outputs:,}; name "
                "them all in order, or give a mapping from labels to outputs."
            )
        return ClassNames(map(str, given)).with_wordnet(), {}
    mapping = (
        {ClassNames.spelling(k): v for k, v in given.items()} if isinstance(given, dict) else {}
    )
    if mapping and labels and not mapping.keys() & set(labels):
        raise ToughenError(
            f"eval.classes maps {listing(list(mapping))}, but the data's labels are "
            f"{listing(labels)}; write each as label: output."
        )
    return None, mapping


def _summary(found: Outputs, names: Sequence[str], way: str) -> str:
    def pair(label: str, group: list[int]) -> str:
        if len(group) > 1:
            return f"{label} as any of {len(group):,}"
        name = names[group[0]].partition(", ")[0]
        return f"{label} as {group[0]}" + ("" if label in (name, names[group[0]]) else f" ({name})")

    note = f"The labels are matched to the model's {len(names):,} outputs {way}: "
    note += f"{listing(starmap(pair, found.items()))}."
    if others := len(names) - len({output for group in found.values() for output in group}):
        note += f" It keeps the other {others:,}, and an answer among those is wrong."
    return note
