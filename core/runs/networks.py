"""`model.trials`: several settings of one model, among which short trials choose."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from ..config.schema import Errors, as_json, convert, validate

KEY = "trials"
# The fact that holds the keys which the trials chose.
CHOSEN = "chosen_network"

Keys = dict[str, Any]


def to_try(
    factory: Callable[..., Any], written: Any, stated: Collection[str], errors: Errors
) -> dict[str, list[Keys]]:
    """The key as a run stores it, with every varied key in each item. A stated key isn't varied."""
    before = len(errors)
    items = convert(written, list[Keys], f"model.{KEY}", errors)
    if len(errors) > before:
        return {}
    keys = [key for key in dict.fromkeys(k for item in items for k in item) if key not in stated]
    found: list[Keys] = []
    for item in items:
        whole = validate(factory, item, f"model.{KEY}.", errors, complete=False)
        if (own := as_json({key: whole[key] for key in keys if key in whole})) not in found:
            found.append(own)
    return {KEY: found} if keys else {}


def varied(model: Mapping[str, Any]) -> set[str]:
    return {key for item in model.get(KEY, ()) for key in item}


def keys_for(
    factory: Callable[..., Any], model: Mapping[str, Any], facts: Mapping[str, Any]
) -> Keys:
    """The arguments that the trials chose or, until they have, the first of those to try.

    Weights that no trials led to are taken to fit the constructor's own defaults.
    """
    if KEY not in model or ("weights" in model and CHOSEN not in facts):
        return {}
    keys = {k: v for k, v in facts.get(CHOSEN, model[KEY][0]).items() if k in varied(model)}
    typed = validate(factory, keys, f"model.{KEY}.", errors := Errors(), complete=False)
    errors.report()
    return {key: typed[key] for key in keys}


def chosen_in(stored: Mapping[str, Any]) -> dict[str, Keys]:
    """That fact alone, of what a run stores with its weights."""
    return {key: value for key, value in stored.get("facts", {}).items() if key == CHOSEN}


def title(keys: Keys) -> str:
    return " ".join(f"{key}={value}".replace(" ", "") for key, value in keys.items())
