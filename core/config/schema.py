"""A constructor is the schema of its settings: its parameters are the keys, with their types."""

import inspect
import re
import typing
from collections.abc import Callable, Collection, Mapping
from dataclasses import is_dataclass
from functools import lru_cache, partial
from os.path import expanduser
from pathlib import Path
from typing import Any

import yaml
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from torch import Tensor

from ..errors import ToughenError, did_you_mean, listing
from .yaml_text import Typed

NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
FRACTION = re.compile(rf"\s*({NUMBER})\s*/\s*({NUMBER})\s*")
PYDANTIC = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)


class Errors(list[str]):
    """Gathers errors, so that the user hears of them all at once."""

    def report(self) -> None:
        if len(self) == 1:
            raise ToughenError(self[0])
        if self:
            raise ToughenError(f"{len(self)} settings are wrong:\n- " + "\n- ".join(self))


def parameters(factory: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The parameters that can be given by name, with their annotations resolved."""
    return dict(_of_class(factory)) if isinstance(factory, type) else _parameters(factory)


@lru_cache(maxsize=256)
def _of_class(factory: type) -> dict[str, inspect.Parameter]:
    return _parameters(factory)


def _parameters(factory: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    owner: Any = factory.func if isinstance(factory, partial) else factory
    owner = owner.__init__ if inspect.isclass(owner) and not is_dataclass(owner) else owner
    try:
        hints = typing.get_type_hints(owner, include_extras=True)
    except (NameError, TypeError):
        hints = {}
    return {
        name: parameter.replace(annotation=hints.get(name, Any))
        for name, parameter in inspect.signature(factory).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


def validate(
    factory: Callable[..., Any],
    given: Mapping[str, Any],
    section: str,
    errors: Errors,
    *,
    supplied: Collection[str] = (),
    complete: bool = True,
) -> dict[str, Any]:
    """The settings in their right types, with defaults filled in.

    Args:
        section: What precedes each key in messages, such as "train.".
        supplied: Parameters that the caller will fill, so that they need no value here.
        complete: Whether a required parameter without a value is an error.
    """
    known = parameters(factory)
    offered = [name for name in known if name not in supplied and not _python_only(known[name])]
    settings: dict[str, Any] = {}
    for name in offered:
        default = known[name].default
        if default is not inspect.Parameter.empty and _is_plain(default):
            settings[name] = default
        elif default is inspect.Parameter.empty and name not in given and complete:
            errors.append(f"{section}{name} has no value; set it, as in {section}{name}=….")
    for name, value in given.items():
        if name in known and name != "threat" and not _python_only(known[name]):
            settings[name] = convert(value, known[name].annotation, f"{section}{name}", errors)
        elif _takes_any_keyword(factory):
            settings[name] = inferred(value)
        else:
            keys = f"The keys here are {listing(offered, 30)}." if offered else "It takes no keys."
            errors.append(f"{section}{name} is unknown.{did_you_mean(name, offered)} {keys}")
    return settings


def convert(value: Any, annotation: Any, key: str, errors: Errors) -> Any:
    """`value` in the type that `annotation` asks for. Where that is a float, 8/255 is one."""
    if annotation is Any or annotation is inspect.Parameter.empty:
        return inferred(value)
    adapter = _adapter(annotation)
    # A choice between a string and a number would always give the string.
    either = _mentions(annotation, str) and _mentions(annotation, int, float)
    plain = inferred(value) if either else _untyped(value, _mentions(annotation, float))
    attempts = [plain] if isinstance(plain, list | dict) or plain is None else [plain, [plain]]
    refusals = []
    for attempt in attempts:
        try:
            return adapter.validate_python(attempt)
        except ValidationError as error:
            refusals.append(error.errors()[0]["msg"])
    wanted = refusals[0].removeprefix("Input ").split(", unable to")[0].replace("valid ", "")
    wanted = wanted.replace("a integer", "an integer")
    comma = isinstance(value, str) and re.fullmatch(r"-?\d+(,\d+)+", value)
    hint = " Write decimals with a point, and lists in brackets." if comma else ""
    errors.append(f"{key} is {'empty' if value is None else value}, but it {wanted}.{hint}")
    return value


def as_json(value: Any) -> Any:
    """Settings as they are stored. Paths become absolute, so a run opens from any folder."""
    if isinstance(value, Mapping):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, Path):
        return str(Path(expanduser(value)).resolve())
    return str(value) if isinstance(value, str) else getattr(value, "value", value)


def _adapter(annotation: Any) -> TypeAdapter[Any]:
    try:
        hash(annotation)
    except TypeError:
        return _cached_adapter.__wrapped__(annotation, "")
    return _cached_adapter(annotation, repr(annotation))


@lru_cache(maxsize=512)
def _cached_adapter(annotation: Any, written: str) -> TypeAdapter[Any]:
    """`written` tells apart unions that are equal but for their order, which pydantic follows."""
    try:
        return TypeAdapter(annotation, config=PYDANTIC)
    except PydanticUserError:
        return TypeAdapter(annotation)


def _untyped(value: Any, fractions: bool) -> Any:
    if isinstance(value, list):
        return [_untyped(item, fractions) for item in value]
    if isinstance(value, dict):
        return inferred(value)
    if not isinstance(value, str):
        return value
    if fractions and (match := FRACTION.fullmatch(value)) and float(match[2]):
        return float(match[1]) / float(match[2])
    return str(value)


def inferred(value: Any) -> Any:
    """The likeliest meaning of a value whose parameter has no annotation."""
    if isinstance(value, list):
        return [inferred(item) for item in value]
    if isinstance(value, dict):
        return {key: inferred(item) for key, item in value.items()}
    if not isinstance(value, Typed):
        return value
    if re.fullmatch(r"[-+]?(0|[1-9][0-9]{0,99})|true|false|True|False", value):
        return yaml.safe_load(str(value))
    if re.fullmatch(NUMBER, value) and not value.isdigit():
        return float(value)
    return _untyped(value, fractions=True)


def _mentions(annotation: Any, *kinds: type) -> bool:
    return annotation in kinds or any(_mentions(p, *kinds) for p in typing.get_args(annotation))


def _python_only(parameter: inspect.Parameter) -> bool:
    return _mentions(parameter.annotation, Tensor) and not _mentions(parameter.annotation, str)


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


def _takes_any_keyword(factory: Callable[..., Any]) -> bool:
    found = inspect.signature(factory).parameters.values()
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in found)
