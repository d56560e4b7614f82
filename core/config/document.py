"""A recipe as it was written, with the command line's overrides laid over it."""

import copy
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ..errors import ToughenError, did_you_mean, listing
from ..runtime.files import check_format
from . import catalogue, components, yaml_text
from .schema import as_json, inferred, parameters

SECTIONS = ("data", "task", "model", "method", "threat", "train", "eval")
COMPONENTS = ("task", "model", "method", "threat")
KEYS = ("adapter", *SECTIONS, "seed", "device", "guessed")

Document = dict[str, Any]
Pairs = Sequence[tuple[str, Any]]


def empty() -> Document:
    return {section: {} for section in SECTIONS}


def read(recipe: str) -> Document:
    """The recipe of this name or file. One that a run stored keeps its `format`."""
    path = catalogue.locate(recipe)
    written = yaml_text.parse(catalogue.read(path), str(path))
    if not isinstance(written, dict):
        raise ToughenError(f"{path} isn't a recipe; start from one with `toughen cp RECIPE FILE`.")
    if "recipes" in written:
        raise ToughenError(f"{path} is a study; run it with `toughen study`.")
    check_format(written, path)
    document = empty()
    if "format" in written:
        document["format"] = written.pop("format")
    for key, value in written.items():
        _set(document, key, _as_union(key, value), swap=False)
    return document


def overridden(document: Document, overrides: Iterable[str]) -> Document:
    """The document after `key=value` overrides."""
    return with_values(document, [split_override(text) for text in overrides])


def with_values(document: Document, pairs: Pairs) -> Document:
    """Components are swapped first, then their presets apply, and then all other values.

    So the order of different keys doesn't matter, and a value that the user gave always wins.
    """
    original = document
    document, pairs = copy.deepcopy((document, pairs))
    pairs = [("eval.suite" if key == "eval.suite.name" else key, value) for key, value in pairs]
    pairs = [(key, _as_union(key, value)) for key, value in pairs]
    pairs.sort(key=lambda pair: pair[0].startswith("eval.suite."))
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
    if document.get("guessed") and "guessed" not in dict(pairs):
        _drop_guesses(document, original["data"], _data_keys(pairs))
    return document


def _as_union(key: str, value: Any) -> Any:
    """A list of threats stands for their union."""
    is_list = key == "threat" and isinstance(value, list)
    return {"name": "union", "members": value} if is_list else value


def _data_keys(pairs: Pairs) -> set[str]:
    """The keys of `data` that these overrides give."""
    given = empty()
    for key, value in pairs:
        if key.partition(".")[0] == "data":
            _set(given, key, value, swap=False)
    return set(given["data"])


def _drop_guesses(document: Document, before: dict[str, Any], stated: set[str]) -> None:
    """A key that is stated is no guess any more, and other `data` settings need new guesses."""
    data = document["data"]
    guessed = [key for key in _as_list(document["guessed"]) if str(key) not in stated]
    if all(_meaning(key, before.get(key)) == _meaning(key, data[key]) for key in stated):
        document["guessed"] = guessed
    else:
        document["data"] = {key: value for key, value in data.items() if key not in guessed}
        document["guessed"] = []


def _meaning(key: str, value: Any) -> Any:
    """What is equal for two spellings of a `data` value, such as 1 and [1], or two paths."""
    if key == "path" and isinstance(value, str | Path):
        return as_json(Path(value))
    return _as_list(inferred(value))


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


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
        if key.startswith("eval.suite."):
            target["suite"] = _only_suite(target, key)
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
    before, after = (_threat_class(name) for name in (old.get("name"), new))
    if "count" in (units := {before.eps_unit, after.eps_unit}):
        return {}
    shared = ["bounds", "eps", "relative"] if units == {"distance"} else ["bounds"]
    kept = {key: old[key] for key in shared if key in old}
    if before.eps_unit == "distance" and after.eps_unit == "budgets" and "relative" in old:
        kept["relative"] = old["relative"]
    if "height" in parameters(after) and "eps" in old and not old.get("bounds"):
        height = old.get("eps" if before.eps_unit == "distance" else "height")
        kept |= {"height": height, "relative": old.get("relative") or False}
    return kept


def _threat_class(name: Any) -> Any:
    """A threat of the user's own isn't imported yet, and is taken for a norm."""
    name = str(name).lower()
    return components.find(name if name in components.THREATS else "linf", components.THREATS, "")


def _only_suite(settings: dict[str, Any], key: str) -> dict[str, Any]:
    """The one item of `eval.suite` as a mapping, so that `key` can be set in it."""
    suites = settings.get("suite") or "fast"
    item, *others = suites if isinstance(suites, list) else [suites]
    if others:
        raise ToughenError(
            f"eval.suite names several suites, so {key} is ambiguous. Give the key in the list, "
            "as in 'eval.suite=[fast, {name: pgd, steps: 50}]'."
        )
    return item if isinstance(item, dict) else {"name": item}


def _apply_preset(document: Document, section: str) -> None:
    """Take the settings that the recipe lists for the chosen component, and drop the others."""
    presets = document[section].pop("presets", None) or {}
    if not isinstance(presets, dict) or not all(isinstance(p, dict) for p in presets.values()):
        raise ToughenError(f"{section}.presets must map each name to its settings.")
    preset = presets.get(str(document[section].get("name")).lower(), {})
    _set(document, "train", preset.pop("train", None), swap=False)
    document[section] = preset | document[section]
