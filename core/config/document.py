"""A recipe as it was written, with the command line's overrides laid over it."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

from ..errors import ToughenError, did_you_mean, listing
from ..runtime.files import check_format
from . import catalogue, yaml_text

SECTIONS = ("data", "model", "method", "threat", "train", "eval")
COMPONENTS = ("model", "method", "threat")
KEYS = ("adapter", *SECTIONS, "seed")
# Threats whose `eps` is a share of the sample.
PARTS = ("border", "patch", "spikes", "burst")

Document = dict[str, Any]
Pairs = Sequence[tuple[str, Any]]


def read(recipe: str) -> Document:
    path = catalogue.locate(recipe)
    written = yaml_text.parse(catalogue.read(path), str(path))
    if not isinstance(written, dict):
        raise ToughenError(f"{path} isn't a recipe; start from one with `toughen cp RECIPE FILE`.")
    if "recipes" in written:
        raise ToughenError(f"{path} is a study; run it with `toughen study`.")
    check_format({"format": written.pop("format", 1)}, path)
    document: Document = {section: {} for section in SECTIONS}
    for key, value in written.items():
        _set(document, key, value, swap=False)
    return document


def overridden(document: Document, overrides: Iterable[str]) -> Document:
    """The document after `key=value` overrides."""
    return with_values(document, [split_override(text) for text in overrides])


def with_values(document: Document, pairs: Pairs) -> Document:
    """Components are swapped first, then their presets apply, and then all other values.

    So the order of different keys doesn't matter, and a value that the user gave always wins.
    """
    document, pairs = copy.deepcopy((document, pairs))
    for key, value in pairs:
        section = key.removesuffix(".name")
        name = value.get("name") if isinstance(value, dict) else value
        if section in COMPONENTS and name is not None:
            _set(document, section, name, swap=True)
    presets = [pair for pair in pairs if pair[0].split(".")[1:2] == ["presets"]]
    for key, value in presets:
        _set(document, key, value, swap=False)
    for section in COMPONENTS:
        _apply_preset(document, section)
    for key, value in (pair for pair in pairs if pair not in presets):
        _set(document, key, value, swap=False)
    return document


def split_override(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise ToughenError(
            f"{text!r} isn't an override; write key=value, as in train.epochs=5, and put quotes "
            "around one that holds spaces."
        )
    return key.strip(), yaml_text.parse_value(value.strip())


def _set(document: Document, key: str, value: Any, swap: bool) -> None:
    top, _, rest = key.partition(".")
    if top not in KEYS:
        raise ToughenError(
            f"{key} is unknown.{did_you_mean(top.lower(), KEYS)} A key starts with one of "
            f"{listing(KEYS)}, as in train.epochs or threat.eps."
        )
    if top not in SECTIONS:
        if rest:
            raise ToughenError(f"{key} is unknown, since {top} is one value; write {top}=….")
        document[top] = value
    elif rest:
        *parents, leaf = rest.split(".")
        if len(parents) > yaml_text.MOST_LEVELS:
            raise ToughenError(f"{key[:60]}… nests too deeply; a recipe needs only a few levels.")
        target = document[top]
        for parent in parents:
            if not isinstance(target.get(parent), dict):
                target[parent] = {}
            target = target[parent]
        target[leaf] = value
    elif isinstance(value, dict):
        document[top].update(value)
    elif top in COMPONENTS and isinstance(value, str):
        if swap and document[top].get("name") != value:
            # One component's arguments mean nothing to another, but threats share some.
            kept = _carried_over(document[top], value) if top == "threat" else {}
            document[top] = kept | {k: v for k, v in document[top].items() if k == "presets"}
        document[top]["name"] = value
    elif value is not None:
        example = {"data": "data.path", "train": "train.epochs", "eval": "eval.suite"}
        raise ToughenError(f"{top} holds keys, as in {example.get(top, f'{top}.name')}=….")


def _carried_over(old: dict[str, Any], new: str) -> dict[str, Any]:
    """Norms share their budget. Without bounds, it becomes the height of a burst or its like."""
    names = {new, old.get("name")}
    shared = ["bounds"] if names & {"rectangle", *PARTS} else ["bounds", "eps", "relative"]
    kept = {key: old[key] for key in shared if key in old and "word-swaps" not in names}
    if new in PARTS and "eps" in old and not old.get("bounds"):
        height = old.get("height") if old.get("name") in PARTS else old["eps"]
        kept |= {"height": height, "relative": old.get("relative") or False}
    return kept


def _apply_preset(document: Document, section: str) -> None:
    """Take the settings that the recipe lists for the chosen component, and drop the others."""
    presets = document[section].pop("presets", None) or {}
    if not isinstance(presets, dict) or not all(isinstance(p, dict) for p in presets.values()):
        raise ToughenError(f"{section}.presets must map each name to its settings.")
    preset = presets.get(str(document[section].get("name")).lower(), {})
    _set(document, "train", preset.pop("train", None), swap=False)
    document[section] = preset | document[section]
