"""What a model was trained on, by name, so that other files are read alike or refused."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from toughen.core import ModelFile, ToughenError

from ..shared.classes import first_few
from ..shared.manifest.reading import Reading, once
from ..shared.networks.shapes import declared
from ..shared.tables.header import LABEL_NAMES
from ..shared.tables.table import Table, column_key


@dataclass(frozen=True)
class Header:
    """The names in a table with a series in each row.

    Attributes:
        values: Those of the columns that the model takes, in its order.
        ragged: Whether its series differ in length, so that other tables may have other steps.
    """

    values: Sequence[str]
    label: str | None = None
    ragged: bool = False

    @classmethod
    def of(cls, facts: Mapping[str, Any]) -> "Header | None":
        if facts.get("features"):
            return None
        if stored := facts.get("header"):
            return cls(**stored)
        names = facts.get("names") or ()
        return cls(names) if facts.get("channels") == 1 and len(names) > 1 else None

    def columns_in(self, table: Table, free: Sequence[int]) -> list[int] | None:
        """None if its columns go by position: without a header, or as steps of other numbers.

        Args:
            free: The columns that no key gives a role.
        """
        if not table.names:
            return None
        ours, theirs = set(table.names), set(self.values)
        if _are_steps(self.values):
            if self.ragged or not ours & theirs:
                return None
            forms = set(map(_form, theirs))
            others = [n for n in map(table.title, free) if n not in theirs and n != self.label]
            if more := [name for name in others if _form(name) in forms]:
                raise ToughenError(
                    f"{table.source} has the column {first_few(more)}, which the model wasn't "
                    "trained on; rename or remove it."
                )
        require_columns(table, self.values)
        places = {name: at for at, name in enumerate(table.names)}
        return [places[name] for name in self.values]


@once
def expected(reading: Reading) -> dict[str, Any]:
    """What the model tells of its inputs, with their `size` and whether their length is `fixed`."""
    if facts := reading.trained:
        size, fixed = facts["channels"] * facts["steps"], facts.get("shortest") == facts["steps"]
        return {**facts, "size": size, "fixed": fixed}
    shape, facts = declared(reading.model) if reading.purpose == "audit" else ((), {})
    if all(re.fullmatch(r"Column_\d+", name) for name in facts.get("features", ())):
        facts.pop("features", None)  # LightGBM made them up.
    return facts | {"size": math.prod(filter(None, shape)) if shape and all(shape) else None}


def exported_channels(model: str) -> list[str]:
    """Their names, if the model is one that `toughen export` wrote."""
    file = ModelFile.named(model)
    return list(file.export.get("channels") or ()) if file else []


def features_in(table: Table, reading: Reading) -> list[int]:
    """The columns that an estimator was fitted on, in its order, if the table has a header."""
    features = expected(reading).get("features")
    if not (features and table.names):
        return []
    require_columns(table, names := list(map(column_key, features)))
    columns, reading.facts["features"] = list(map(table.names.index, names)), features
    if wordy := list(filter(table.holds_words, columns)):
        raise ToughenError(
            f"The estimator takes the column {table.title(wordy[0])}, which holds words, and only "
            "numbers can be attacked. Audit its last step on the transformed table, with 0 in "
            "threat.eps for each column that must stay."
        )
    return columns


def require_columns(table: Table, wanted: Sequence[str]) -> None:
    """Refuse a header that lacks one of the columns that a model takes, or has one twice."""
    known, needed = set(table.names), set(wanted)
    if lacking := [name for name in wanted if name not in known]:
        others = table.without(needed | LABEL_NAMES)
        raise _lacking(table.source, lacking, [table.names[at] for at in others])
    if len(found := [name for name in table.names if name in needed]) > len(needed):
        twice = next(name for name in found if found.count(name) > 1)
        raise ToughenError(f"{table.source} has two columns named {twice}; rename one.")


def require_names(source: object, ours: Sequence[str] | None, theirs: Sequence[str] | None) -> None:
    """Refuse channels or features that were read by position, if their names say otherwise."""
    if not ours or not theirs or list(ours) == list(theirs):
        return
    if _are_steps(ours) and _are_steps(theirs) and not set(ours) & set(theirs):
        return
    if lacking := [name for name in theirs if name not in ours]:
        raise _lacking(source, lacking, [name for name in ours if name not in theirs])
    raise ToughenError(
        f"{source} has the columns {first_few(ours)}, but the training data has "
        f"{first_few(theirs)}; give them the same names, in the same order."
    )


def compare(shape: Sequence[int], facts: Mapping[str, Any], reading: Reading) -> None:
    """Refuse another number of channels than in training, and note another length."""
    (_, channels, steps), source, usual = shape, reading.path, facts["steps"]
    if channels != facts["channels"]:
        raise ToughenError(
            f"{source} has {channels} channels, but the training data has "
            f"{facts['channels']}; give both the same channels."
        )
    if facts["shortest"] == usual != steps:
        reading.note(f"{source}: its series have {steps} steps, and those in training {usual}.")


def require_width(source: object, width: int, names: Sequence[str]) -> None:
    """Without a header, only their number can show that named features are all there."""
    if width != len(names) and not _are_steps(names):
        raise ToughenError(
            f"{source} has {width} columns of values and no header, but the model takes "
            f"{len(names)}: {first_few(names)}. Give it a header with those names."
        )


def _lacking(source: object, lacking: Sequence[str], others: Sequence[str]) -> ToughenError:
    remedy = f"add it, or rename one of {first_few(others)}" if any(others) else "add it"
    return ToughenError(
        f"{source} has no column {first_few(lacking)}, which the model takes; {remedy}."
    )


def _form(name: str) -> str:
    return re.sub(r"-?\d+([.,]\d+)?", "#", name)


def _are_steps(names: Sequence[str]) -> bool:
    """Whether they are numbered, as t0, t1 and t2 are, or dated."""
    return all(re.search(r"\d", name) for name in names)
