"""A study as it was written: recipes × methods × seeds."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field

from ..config import catalogue, document, yaml_text
from ..config.document import Document, Pairs
from ..config.schema import Errors, convert
from ..errors import ToughenError, did_you_mean, listing
from ..runs.folder import read_document
from ..runs.trust import Consent
from ..runtime.files import check_format

KEYS = ("like", "recipes", "methods", "seeds", "baseline", "set")
MOST_CELLS = 10_000
Seeds = Annotated[list[Annotated[int, Field(ge=0, lt=2**63)]], Field(min_length=1)]
Entries = dict[str, dict[str, Any]]
# An override, and the label of the cells that it is for.
Scoped = tuple[str | None, tuple[str, Any]]


class Cell(NamedTuple):
    """One run, by its labels in the study."""

    recipe: str
    method: str
    seed: int

    def __str__(self) -> str:
        return f"{self.recipe}, {self.method}, seed {self.seed}"


@dataclass(frozen=True)
class StudyGrid:
    """The recipe of each cell, and the label of the method that the others are compared with.

    `consent` covers the code that the command line and the user's own files name.
    """

    title: str
    cells: dict[Cell, Document]
    baseline: str
    consent: Consent

    @classmethod
    def read(cls, study: str, overrides: Sequence[str] = (), trust: bool = False) -> Self:
        path = catalogue.locate(study)
        written, files = _inherited(study)
        typed = [document.split_override(text) for text in overrides]
        own = {key: value for key, value in typed if key in KEYS}
        if unsettable := {"like", "set"} & set(own):
            raise ToughenError(f"Give {listing(unsettable)} in the file, or set each recipe key.")
        recipes, methods = (
            _entries(f"{kind}s", kind, written.get(f"{kind}s"), own.get(f"{kind}s"))
            for kind in ("recipe", "method")
        )
        errors = Errors()
        seeds = convert(own.get("seeds", written.get("seeds", [0])), Seeds, "seeds", errors)
        errors.report()
        labels = [*recipes, *methods]
        scoped = [_scoped(key, value, labels) for key, value in typed if key not in KEYS]
        shared = list(_mapping(written.get("set"), "set").items())
        variants = [variant for item in methods.items() for variant in _variants(*item)]
        if len(recipes) * len(variants) * len(seeds) > MOST_CELLS:
            raise ToughenError(f"{path} has more cells than the limit of {MOST_CELLS:,}.")
        cells = {}
        for (label, entry), (family, variant, keys) in product(recipes.items(), variants):
            pairs = [*shared, *entry.items(), *keys, *_given(scoped, label, family, methods)]
            for seed in seeds:
                cells[Cell(label, variant, seed)] = _document(pairs, seed, f"{label}, {variant}")
            files.add(str(dict(pairs)["recipe"]))
        baseline = _baseline(written, own, [variant for _, variant, _ in variants])
        opening = catalogue.read(path).startswith("#")
        title = catalogue.description(path) if opening else path.stem
        return cls(title, cells, baseline, Consent.of(trust, typed).with_files(files))


def _inherited(study: str) -> tuple[dict[str, Any], set[str]]:
    """The study's keys over those of any study that it is like, and the names of both."""
    written = _written(catalogue.locate(study))
    if (like := written.pop("like", None)) is None:
        return written, {study}
    written = _written(catalogue.locate(str(like))) | written
    if "like" in written:
        raise ToughenError(f"{like} is itself like another study; name that one.")
    return written, {study, str(like)}


def _given(scoped: list[Scoped], recipe: str, method: str, methods: Entries) -> Pairs:
    """The overrides that apply to the cells of these labels."""
    given = [pair for scope, pair in scoped if scope in (None, recipe, method)]
    if swept := [key for key, _ in given if key in (methods[method].get("sweep") or ())]:
        raise ToughenError(f"{method} sweeps {listing(swept)}; change that in the file.")
    return given


def _baseline(written: dict[str, Any], typed: dict[str, Any], names: list[str]) -> str:
    # A choice of methods on the command line may leave out the file's baseline.
    left_out = "methods" in typed and written.get("baseline") not in names
    baseline = typed.get("baseline") or (not left_out and written.get("baseline")) or names[0]
    if baseline not in names:
        raise ToughenError(f"The baseline {baseline} isn't among the methods {listing(names)}.")
    return str(baseline)


def _written(path: Path) -> dict[str, Any]:
    written = yaml_text.parse(catalogue.read(path), str(path))
    if not isinstance(written, dict) or "adapter" in written:
        raise ToughenError(f"{path} isn't a study; start from one with `toughen cp STUDY FILE`.")
    check_format(written, path)
    written.pop("format", None)
    for key in written:
        if key not in KEYS:
            raise ToughenError(
                f"In {path}, {key} is unknown.{did_you_mean(key.lower(), KEYS)} A study takes "
                f"{listing(KEYS)}; the keys of a recipe go under set."
            )
    return written


def _mapping(value: Any, where: str) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise ToughenError(f"{where} must map keys to values, as in {{train.epochs: 5}}.")
    return dict(value or {})


def _entries(section: str, kind: str, written: Any, chosen: Any) -> Entries:
    """Each label with its keys, among which `kind` is the label itself unless it is given."""
    if not isinstance(written, dict):
        written = dict.fromkeys(_names(written, section))
    labels = list(written) if chosen is None else _names(chosen, section)
    if not labels:
        raise ToughenError(f"The study has no {section}; list some, as in {section}: [a, b].")
    entries = {}
    for label in labels:
        if label in (*KEYS, *document.KEYS):
            raise ToughenError(f"{label} is a key, so it can't label one of the {section}.")
        entry = written.get(label)
        entry = {kind: entry} if isinstance(entry, str) else _mapping(entry, f"{section}.{label}")
        entries[label] = {kind: label} | entry
    return entries


def _names(value: Any, section: str) -> list[str]:
    names = value if isinstance(value, list) else [] if value is None else [value]
    if not all(isinstance(name, str) for name in names):
        raise ToughenError(f"{section} must be a list of names, or map each label to its keys.")
    return list(map(str, names))


def _variants(label: str, entry: dict[str, Any]) -> Iterator[tuple[str, str, Pairs]]:
    """The method's label, and each variant's own label and keys."""
    keys = dict(entry)
    sweep = _mapping(keys.pop("sweep", None), f"The sweep of {label}")
    if not all(isinstance(values, list) and values for values in sweep.values()):
        raise ToughenError(f"The sweep of {label} needs a list of values for each key.")
    if prod(map(len, sweep.values())) > MOST_CELLS:
        raise ToughenError(f"The sweep of {label} has more cells than the limit of {MOST_CELLS:,}.")
    for values in product(*sweep.values()):
        swept = dict(zip(sweep, values, strict=True))
        told = [f"{key.removeprefix('method.')}={_spelt(value)}" for key, value in swept.items()]
        yield label, " ".join([label, *told]), [*keys.items(), *swept.items()]


def _spelt(value: Any) -> str:
    return "null" if value is None else re.sub(r"['\"]", "", str(value))


def _scoped(key: str, value: Any, labels: list[str]) -> Scoped:
    """An override is for all cells, unless a label comes before its key."""
    for label in sorted(labels, key=len, reverse=True):
        if key.startswith(f"{label}."):
            return label, (key.removeprefix(f"{label}."), value)
    top, known = key.partition(".")[0], [*KEYS[1:-1], *document.SECTIONS, *labels]
    if top not in document.KEYS:
        raise ToughenError(
            f"{key} is unknown.{did_you_mean(top, known)} A key starts with one of "
            f"{listing(known, 30)}."
        )
    if key in ("method", "method.name"):
        raise ToughenError("A study has several methods; choose them with methods=[a,b].")
    return None, (key, value)


def _document(pairs: Pairs, seed: int, where: str) -> Document:
    if any(key == "seed" for key, _ in pairs):
        raise ToughenError("A study has several seeds; choose them with seeds=[0,1].")
    try:
        written = read_document(str(dict(pairs)["recipe"]))
        keys = [(key, value) for key, value in pairs if key != "recipe"]
        return document.with_values(written, [*keys, ("seed", seed)])
    except ToughenError as error:
        raise ToughenError(f"In {where}: {error}") from error
