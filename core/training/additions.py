"""What the `train` keys add to any method: a view, a consistency term, ELLE and AWP."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ..config.schema import Errors, validate
from ..errors import ToughenError, did_you_mean, listing
from ..frequency.views import VIEWS
from ..methods.awp import AWP
from ..methods.base import Method
from ..methods.elle import ELLE
from ..methods.parts import Consistency, OnView
from .settings import Part, TrainConfig

KEYS = ("view", "consistency", "elle", "awp")
TERMS: tuple[Any, ...] = ("jsd", "kl", "cosine", "spectral")


def with_additions(method: Method, settings: TrainConfig) -> Method:
    if settings.view:
        method = OnView(method, _built("train.view", settings.view, VIEWS))
    if settings.consistency:
        keys, key = _as_keys(settings.consistency), "train.consistency"
        view = keys.pop("view", None)
        terms = {term: partial(Consistency, method, term) for term in TERMS}
        method = _built(key, keys, terms, view=view and _built(f"{key}.view", view, VIEWS))
    if settings.elle:
        method = ELLE(method, settings.elle, adaptive=settings.elle_adaptive)
    return AWP(method, settings.awp, start=settings.awp_start) if settings.awp else method


def _as_keys(part: Part) -> dict[str, Any]:
    return {"name": part} if isinstance(part, str) else dict(part)


def _built(key: str, part: Part, known: Mapping[str, Callable[..., Any]], **made: Any) -> Any:
    keys, errors = _as_keys(part), Errors()
    if (name := str(keys.pop("name", "")).lower()) not in known:
        raise ToughenError(
            f"{key} names {name or 'nothing'}; choose from {listing(known, 30)}."
            f"{did_you_mean(name, known)} With arguments, write {{name: …, …}}."
        )
    keys = validate(known[name], keys, f"{key}.", errors)
    errors.report()
    return known[name](**keys | made)
