"""The templates, with the filters that they share."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from toughen.core.evaluation.display import curves, wording

from .drawing import embedded, new_axes


def render(template: str, **values: Any) -> str:
    return _pages().get_template(template).render(**values)


@cache
def _pages() -> Environment:
    """It keeps the templates that it has compiled."""
    pages = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for name in ("percent", "interval", "eps", "suite", "threat", "duration", "capital", "number"):
        pages.filters[name] = getattr(wording, name)
    for name in ("certified", "against_eps", "figure_against_eps", "against_queries"):
        pages.filters[name] = partial(_drawn, getattr(curves, f"draw_{name}"))
    pages.filters["count"] = "{:,}".format
    return pages


def _drawn(draw: Callable[..., None], subject: Any) -> str:
    draw(axes := new_axes(), subject)
    return embedded(axes)
