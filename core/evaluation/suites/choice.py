"""Turns what a user gives as a suite into one."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from ...attacks.base import Attack
from ...config.components import SUITES, find
from ...config.schema import Errors, validate
from ...errors import ToughenError
from .base import AttackSuite, Chain, Suite, SuiteList

Item = str | Mapping[str, Any] | Attack | Suite


def as_suites(given: Item | Sequence[Item]) -> list[Suite]:
    """A list of suites means what it does in a recipe. A list of attack objects is one suite."""
    if not isinstance(given, list | tuple) or not given:
        return [_one(given)]
    if all(isinstance(item, Attack) for item in given):
        return [Chain(given)]
    suites = [suite for item in given for suite in as_suites(item)]
    attacking = [suite for suite in suites if isinstance(suite, AttackSuite)]
    others = [suite for suite in suites if not isinstance(suite, AttackSuite)]
    return [SuiteList(attacking), *others] if len(attacking) > 1 else [*attacking, *others]


def as_suite(given: Item | Sequence[Item]) -> Suite:
    """Likewise where a list must give one evaluation."""
    *others, last = as_suites(given)
    if others:
        raise ToughenError(
            f"The suite {last.name} has threats of its own, so its results don't merge with "
            "those of other suites; make it an item of its own in eval.suite."
        )
    return last


def _one(given: Any) -> Suite:
    """From a suite, an attack, the name of either, or a mapping with its keys."""
    if isinstance(given, str | Mapping):
        errors = Errors()
        name, factory, settings = resolved(given, "suite.", errors)
        errors.report()
        return built(name, factory, settings)
    if isinstance(given, Suite | Attack):
        return given if isinstance(given, Suite) else Chain([given])
    raise ToughenError(
        f"suite must be a name such as 'fast', an attack such as PGD(20), or a list of those, "
        f"not {given!r}."
    )


def resolved(item: Any, section: str, errors: Errors) -> tuple[str, Any, dict[str, Any]]:
    """An item's name, its class or function, and the keys that it sets, checked against that."""
    given = dict(item) if isinstance(item, Mapping) else {"name": item}
    if not isinstance(name := given.pop("name", None), str):
        raise ToughenError(f"{section[:-1]} needs a name, as in fast or {{name: pgd, steps: 50}}.")
    factory = find(name, SUITES, "suite or attack")
    settings = validate(factory, given, section, errors)
    return name, factory, {key: value for key, value in settings.items() if key in given}


def built(name: str, factory: Any, settings: Mapping[str, Any]) -> Suite:
    """What a function gives, such as a list of attacks, takes the function's name."""
    made = factory(**settings)
    if not isinstance(made, Suite | Attack | list | tuple):
        raise ToughenError(
            f"The suite {name} gives {made!r}, which must be an AttackSuite, an "
            "Attack, or a list of those."
        )
    suite = copy.copy(as_suite(made))
    if inspect.isfunction(factory):
        suite.name = factory.__name__.replace("_", "-")
    return suite
