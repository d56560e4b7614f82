"""Has pydantic check a caller's arguments against their annotations."""

import inspect
import re
import reprlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import cache, wraps
from pathlib import Path
from types import GenericAlias, UnionType
from typing import TYPE_CHECKING, Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from torch import Tensor

from .errors import ToughenError, did_you_mean, listing

if TYPE_CHECKING:
    from pydantic import ValidationError

Function = TypeVar("Function", bound=Callable[..., Any])
# These may be written as fractions, such as "8/255".
BUDGETS = ("eps", "height")
# In place of pydantic's.
WORDS: Mapping[str, str] = {
    "a integer": "a whole number",
    "an instance of Sequence": "a list",
    "an instance of Module": "an nn.Module",
    "an instance of Threat": "a Threat, such as LInf(0.1)",
    "an instance of Method": "a Method, such as TRADES()",
    "an instance of Task": "a Task, such as Regression()",
}


class Checked:
    """Checks the constructor of each of the core's subclasses. A user's own is left alone."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "__init__" in vars(cls) and cls.__module__.startswith("toughen.core."):
            cls.__init__ = checked(cls.__init__)  # type: ignore[method-assign]


def checked(function: Function) -> Function:
    """Converts each argument to the type of its annotation, or raises a `ToughenError`."""

    @wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        positional, classes = _schema(function)
        given = dict(zip(positional, args, strict=False))
        for values in (given, keywords):
            for key, value in values.items():
                if key in classes and not _fits(value, classes[key]):
                    values[key] = _converted(function, args, key, value)
        try:
            return function(*given.values(), *args[len(given) :], **keywords)
        except TypeError:
            _require_signature(function, args, keywords)
            raise

    return cast(Function, call)


@cache
def _schema(function: Callable[..., Any]) -> tuple[list[str], dict[str, tuple[type, ...]]]:
    """The positional parameters' names and, by name, the classes that each takes."""
    hints = get_type_hints(function).items()
    classes = {key: _classes(hint) for key, hint in hints if hint is not Any}
    return inspect.getfullargspec(function).args, classes


def _classes(hint: Any) -> tuple[type, ...]:
    kind = get_origin(hint) or hint
    if kind in (Union, UnionType):
        return tuple(each for option in get_args(hint) for each in _classes(option))
    if kind is float:
        return float, int
    return (kind,) if isinstance(kind, type) else ()


def _fits(value: Any, classes: tuple[type, ...]) -> bool:
    """Whether it is clear without pydantic, which keeps calls inside loops cheap."""
    if type(value) in (bool, str):
        return type(value) in classes
    return isinstance(value, classes) and not isinstance(value, list | tuple | type)


@cache
def _validator(function: Callable[..., Any], key: str) -> Callable[..., Any]:
    from pydantic import TypeAdapter  # Most calls need none, and it is slow to import.

    # In a list, since a dataclass on its own takes no config.
    hint: Any = GenericAlias(list, get_type_hints(function)[key])
    return TypeAdapter(hint, config={"arbitrary_types_allowed": True}).validate_python


def _converted(function: Callable[..., Any], args: Any, key: str, value: Any) -> Any:
    """Shapes and lengths are left to the function, which can say more about them."""
    classes = _schema(function)[1][key]
    if {Tensor, Sequence, tuple} & set(classes) and _holds_arrays(value):
        return value
    if Tensor in classes and isinstance(value, list | tuple):
        return value
    if key in BUDGETS and isinstance(value, str):
        with suppress(ValueError, ZeroDivisionError):
            return float(Fraction(value))
    plain = value.tolist() if hasattr(value, "ndim") else value
    is_strict = isinstance(value, str | bool) and Path not in classes
    try:
        return _validator(function, key)([plain], strict=is_strict)[0]
    except ValueError as error:
        faults = cast("ValidationError", error).errors()
    if all(fault["type"] in ("too_long", "missing") for fault in faults):
        return value
    raise _refusal(key, value, [fault["msg"] for fault in faults], _usage(function, args))


def _holds_arrays(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return any(getattr(item, "ndim", 0) for item in items)


def _refusal(key: str, value: Any, messages: list[str], remedy: str) -> ToughenError:
    found = (re.match(r"Input should be (.*?)(, (unable|got) .*)?$", text) for text in messages)
    words = [match[1].replace("valid ", "") for match in found if match]
    wanted = " or ".join(dict.fromkeys(WORDS.get(word, word) for word in words)) or "a list"
    shown = f"an object of type {type(value).__name__}"
    if isinstance(value, type):
        shown, remedy = value.__name__, f"That is the class; call it, as in {value.__name__}(…)."
    elif isinstance(value, str | float | int | list | None):
        shown = reprlib.repr(value)
    return ToughenError(f"{key} must be {wanted}, not {shown}. {remedy}")


def _require_signature(function: Callable[..., Any], args: Any, keywords: Any) -> None:
    signature = inspect.signature(function)
    try:
        signature.bind(*args, **keywords)
    except TypeError as error:
        unknown = next((key for key in keywords if key not in signature.parameters), "")
        hint = did_you_mean(unknown, signature.parameters)
        raise ToughenError(f"The call is wrong: {error}.{hint} {_usage(function, args)}") from None


def _usage(function: Callable[..., Any], args: Any) -> str:
    spec = inspect.getfullargspec(function)
    name = type(args[0]).__name__ if spec.args[:1] == ["self"] else function.__name__
    words = [*(key for key in spec.args if key != "self"), *(f"{key}=…" for key in spec.kwonlyargs)]
    return f"Call {name}({listing(words, 30)})."
