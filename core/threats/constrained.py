"""The threat to a table's rows: a budget in a norm, and what else holds the attacker back."""

import copy
import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from ..batch import Batch
from ..data.columns import Overrides, TableSchema
from ..errors import ToughenError, listing
from ..warnings import Caution
from .base import Threat, as_budget, as_plain
from .bounds import span
from .norms import L1, L2, LInf, NormThreat
from .relations import inequalities
from .rows import ROUNDING, RowRegion, RowRules
from .scattered import L0
from .union import Union

Scale = Literal["range", "units"]
ORDERS = {LInf: math.inf, L2: 2, L1: 1, L0: 0}


class Constrained(Threat):
    """A norm's budget on the rows of a table, each of which must stay valid.

    A whole number stays whole, every value stays within its column's range, and a gap stays a gap.
    A column is given by its name, or by a pattern such as "nb_*".

    Args:
        threat: `LInf`, `L2`, `L1` or `L0`. One number is a share of each column's range, and a list
            has a budget for each column in its own units. The same holds for L0's `height`.
        like: A data frame or an array that shows the columns' types and ranges, such as the
            training data. By default the first data that the threat is used on does.
        columns: What overrules those, by column: a type, or a mapping with some of `type`, `min`,
            `max` and `categories`. The types are number, integer, flag and category.
        fixed: The columns that can't change.
        increasing, decreasing: Those that can move only one way.
        categories: How many columns may change their category. By default one, or under L0 any.
        relations: Linear ones that rows must keep, such as "debt + 2 * fees <= income". A row that
            violates one when clean may not violate it further.
        scale: With "units", one number is the same budget for every column, in its own units.
    """

    attack_family = "rows"
    schema: TableSchema | None = None
    # The class whose rows are left alone.
    _spared: int | None = None
    # By column: whether it may fall and rise, and its lowest value, its highest and its reach.
    _ways: np.ndarray
    _limits: np.ndarray
    _inequalities: np.ndarray
    _places: dict[object, tuple[Tensor, Tensor, Tensor, RowRules]]

    def __init__(
        self,
        threat: Threat,
        like: Any = None,
        *,
        columns: Overrides | None = None,
        fixed: Sequence[str] = (),
        increasing: Sequence[str] = (),
        decreasing: Sequence[str] = (),
        categories: int | None = None,
        relations: Sequence[str] = (),
        scale: Scale = "range",
    ) -> None:
        if not is_constrainable(threat):
            raise ToughenError(
                "A table's rows take a budget in L∞, L2, L1 or L0, that is neither relative nor "
                f"limited to a support, and not the threat {threat.describe()['name']} as given."
            )
        if categories is not None and categories < 0:
            raise ToughenError(f"categories counts columns, so it can't be {categories}.")
        self.norm, self.order, self.eps = threat, ORDERS[type(threat)], threat.eps
        vars(self)["eps_unit"] = threat.eps_unit
        self.like, self.columns, self.scale = like, dict(columns or {}), scale
        self.categories = categories if categories is not None or not self.order else 1
        self.named = {"fixed": fixed, "increasing": increasing, "decreasing": decreasing}
        self.named = {key: _listed(names) for key, names in self.named.items()}
        self.relations, self.reach = _listed(relations), _reach(threat)
        if isinstance(self.eps, tuple) and scale == "range":
            self.eps = float(threat.level > 0)  # It multiplies each column's own budget.
        elif self.order:
            self.reach = 1.0 if not isinstance(self.eps, tuple) else _shares(self.eps)

    def on(self, schema: TableSchema) -> Self:
        """The threat for a table with these columns, which its own `columns` have overruled."""
        threat, width = copy.copy(self), len(schema.columns)
        low, high = np.array([column.ends for column in schema.columns], float).T
        for given in (self.reach, *(self.norm.bounds or ())):
            if isinstance(given, tuple) and len(given) != width:
                raise ToughenError(
                    f"The threat lists {len(given)} numbers for {width} columns; give one number, "
                    f"or one for each of {listing(schema.names)}."
                )
        if self.norm.bounds:
            low, high = np.maximum(low, self.norm.bounds[0]), np.minimum(high, self.norm.bounds[1])
        places = {
            key: [at for name in names for at in schema.find(name, key)]
            for key, names in self.named.items()
        }
        ways = np.ones((2, width), bool)
        ways[0, places["fixed"] + places["increasing"]] = False
        ways[1, places["fixed"] + places["decreasing"]] = False
        category = np.array(schema.of_type("category"))
        if ordered := [schema.names[at] for at in np.flatnonzero(category & (ways[0] != ways[1]))]:
            raise ToughenError(f"{ordered[0]} holds categories, which neither rise nor fall.")
        low[category], high[category] = (
            0,
            [c.ends[1] for c in schema.columns if c.type == "category"],
        )
        reach = np.broadcast_to(self.reach, width) * self._spans(schema, high - low, ways.any(0))
        threat.schema, threat._ways, threat._places = schema, ways, {}
        threat._limits = np.stack([low, high, np.where(category, 0, reach)])
        threat._inequalities = inequalities(self.relations, schema)
        return threat

    def bind(self, batch: Batch) -> RowRegion:
        x, counts = batch.x.detach(), torch.ones(len(batch), device=batch.x.device).long()
        (low, high, unit), (down, up), constants, rules = self._constants(x)
        free = torch.ones_like(x, dtype=torch.bool) if batch.free is None else batch.free
        if self._spared is not None:
            free = free & (batch.y != self._spared)[:, None]
        low, high = low.minimum(x).where(free & down, x), high.maximum(x).where(free & up, x)
        room = (-constants - x @ rules.relations.T).relu()
        if batch.valid is not None:
            unknown = (~batch.valid).to(x.dtype).expand_as(x) @ rules.relations.abs().T
            room = room.masked_fill(unknown > 0, torch.inf)
        count = 0 if self.order else int(self.level)
        swaps = count if self.categories is None else self.categories * (self.level > 0)
        swaps = swaps if self.order else min(swaps, count)
        unit = (unit * self.level if self.order else unit).expand_as(x)
        return RowRegion(x, unit, low, high, count * counts, swaps * counts, room, rules)

    def check(self, batch: Batch) -> None:
        width = len(self._schema.columns)
        if batch.x.shape[1:] != (width,) or not batch.x.is_floating_point():
            raise ToughenError(
                f"The threat is for rows of {width} columns, but the inputs are {batch.x.dtype} "
                f"shaped {tuple(batch.x.shape)}."
            )
        if not batch.x.isfinite().all():
            raise ToughenError("The rows hold infinite values; replace or drop them.")

    def at(self, level: float) -> Self:
        threat = super().at(level)
        threat.eps = threat.eps if self.order else float(math.floor(threat.level + 1e-9))
        return threat

    def sparing(self, label: int) -> Self:
        threat = copy.copy(self)
        threat._spared = label
        return threat

    def describe(self) -> dict[str, Any]:
        rows: dict[str, Any] = {"scale": self.scale} | {k: v for k, v in self.named.items() if v}
        if isinstance(self.reach, tuple) and self.scale == "range" and self.order:
            rows["budgets"] = list(self.reach)
        if not self.order:
            rows["height"] = as_plain(self.reach)
        if self.relations:
            rows["relations"] = self.relations
        if self.schema and any(self.schema.of_type("category")):
            rows["categories"] = self.categories
        rows["columns"] = hashlib.sha256(repr(self.schema).encode()).hexdigest()[:8]
        named = {key: self.norm.describe()[key] for key in ("name", "bounds")}
        return named | {"eps": as_plain(self.eps), "rows": rows}

    def immovable(self) -> list[Caution]:
        """Says which columns the budget leaves as they are, though nothing has fixed them."""
        schema, (low, high, reach) = self._schema, self._limits
        reach, free = reach * (self.level if self.order else 1), self._ways.any(0) & (low < high)
        short = (reach > 0) & (reach * (1 + ROUNDING) < 1) & schema.of_type("integer", "flag")
        kept = np.array(schema.of_type("category")) & (self.categories == 0)
        reasons = {
            "hold whole numbers or flags, and their budget is under 1": free & short,
            "hold categories, of which none may change": free & kept,
        }
        sentences = [
            f"{listing(np.array(schema.names)[which], 6)} {reason}."
            for reason, which in reasons.items()
            if which.any() and self.level
        ]
        message = " ".join(["Some columns couldn't change:", *sentences])
        return [Caution("unmoved-columns", message)] if sentences else []

    def __repr__(self) -> str:
        return f"Constrained({self.norm.describe()['name']}, eps={self.eps})"

    @property
    def _schema(self) -> TableSchema:
        if self.schema is None:
            raise ToughenError(
                "The threat doesn't know the table's columns. Give the data as (frame, y) or as "
                "(array, y), or give the threat like=."
            )
        return self.schema

    def _spans(self, schema: TableSchema, spans: np.ndarray, free: Any) -> Any:
        """What each column's budget is a share of."""
        if self.scale == "units" or isinstance(self.reach, tuple):
            return 1.0
        if not self.order and not self.norm.limited:  # type: ignore[attr-defined]
            return 1.0
        for column in np.array(schema.columns)[free & np.isinf(spans)]:
            if (column.min is None) != (column.max is None):  # An empty column has neither.
                raise ToughenError(
                    f"The range of {column.name} has no end, so a share of it is no budget. Give "
                    "it a min and a max, or give each column a budget in its own units."
                )
        return np.where(np.isfinite(spans), spans.clip(0), 0)

    def _constants(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor, RowRules]:
        """On the device of `x`, to which they are copied once."""
        schema, key = self._schema, (x.dtype, x.device)
        if key not in self._places:
            whole, category = schema.of_type("integer", "flag"), schema.of_type("category")
            with torch.inference_mode(False):
                flags = torch.tensor(np.array([*self._ways, whole, category]), device=x.device)
                limits, linear = (x.new_tensor(part) for part in (self._limits, self._inequalities))
            rules = RowRules(self.order, flags[2], flags[3], linear[:, :-1])
            self._places[key] = limits, flags[:2], linear[:, -1], rules
        return self._places[key]


def is_constrainable(threat: Threat) -> bool:
    if isinstance(threat, NormThreat) and (threat.relative or threat.support is not None):
        return False
    return type(threat) in ORDERS and not threat.describe().get("relative")


def constraints_in(threat: Threat) -> list[Constrained]:
    """The threat, or those of a union, if they are for the rows of a table."""
    return [member for member in threat.members if isinstance(member, Constrained)]


def on_rows(threat: Threat, schema: TableSchema, **keys: Any) -> Threat:
    """The threat for such a table. `keys` are those of `Constrained`, for any that isn't one."""
    members = [m if isinstance(m, Constrained) else Constrained(m, **keys) for m in threat.members]
    first, *others = (member.on(schema) for member in members)
    return Union(first, *others) if others else first


def with_fixed(threat: Threat, name: str) -> Threat:
    """A threat to rows, with this column fixed too."""
    members = list(map(copy.copy, constraints_in(threat)))
    for member in members:
        member.named = member.named | {"fixed": [*member.named["fixed"], name]}
    return on_rows(Union(*members) if members[1:] else members[0], members[0]._schema)


def _reach(threat: Threat) -> float | tuple[float, ...]:
    """How far each column can move: under L0, by its height or else across the bounds."""
    if not isinstance(threat, L0):
        return threat.eps
    described = threat.describe()
    return as_budget(described["height"]) if threat.limited else span(described["bounds"])


def _shares(budgets: tuple[float, ...]) -> tuple[float, ...]:
    return tuple(eps / (max(budgets) or 1) for eps in budgets)


def _listed(names: str | Sequence[str] | Mapping[str, Any]) -> list[str]:
    return [names] if isinstance(names, str) else list(map(str, names))
