"""A threat's budgets, given by the names of the data's channels."""

import re
from collections.abc import Mapping
from typing import Any

from ..data.columns import folded
from ..errors import ToughenError, did_you_mean, listing

KEYS = ("eps", "height")
OTHERS = "*"


def by_channel(given: Mapping[str, Any], facts: Mapping[str, Any] | None) -> dict[str, Any]:
    """The threat's keys, with each mapping as a list. It is left out until the facts are known."""
    named = [key for key in KEYS if isinstance(given.get(key), dict)]
    plain = {key: value for key, value in given.items() if key not in named}
    if facts is None:
        return plain
    return plain | {key: _listed(f"threat.{key}", given[key], facts) for key in named}


def channel_names(facts: Mapping[str, Any]) -> list[str]:
    """They are empty if the data has none. A wide table's x_# is that of its x_0, x_1 and so on."""
    names = [re.sub(r"[\W_]*#", "", name).strip("_") or name for name in facts.get("names") or ()]
    return names if len(names) == facts.get("channels") else []


def _listed(key: str, budgets: Mapping[str, Any], facts: Mapping[str, Any]) -> list[Any]:
    if not (names := channel_names(facts)):
        raise ToughenError(
            f"{key} names channels, but the data's have no names; give one number, or a list with "
            "one for each channel."
        )
    budgets, known, found = dict(budgets), list(map(folded, names)), {}
    rest = budgets.pop(OTHERS, None)
    for name, value in budgets.items():
        if folded(name) not in known:
            raise ToughenError(
                f"{key} names {name}, which is no channel.{did_you_mean(name, names)} The channels "
                f"are {listing(names, 30)}."
            )
        if folded(name) in found:
            raise ToughenError(f"{key} names the channel {name} twice; keep one.")
        found[folded(name)] = value
    found = dict.fromkeys(map(folded, facts.get("without_budget", ())), 0) | found
    found = found if rest is None else dict.fromkeys(known, rest) | found
    if missing := [name for name in names if folded(name) not in found]:
        raise ToughenError(
            f"{key} has no budget for {listing(missing, 30)}; give each channel one, and 0 to any "
            f"that can't be changed. The name '{OTHERS}' stands for all others."
        )
    return [found[name] for name in known]
