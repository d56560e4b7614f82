"""Several threats as one: the adversary may choose any of them."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from ..batch import Batch
from ..config.components import THREATS, find
from ..config.schema import Errors, parameters, validate
from ..errors import ToughenError, listing
from ..runtime.rng import Noise
from .base import Threat, as_budget, require_threat
from .bounds import Bounds
from .norms import L1, L2, LInf
from .regions import Region


class Union(Threat):
    """A sample is robust only if it is so under each of the threats.

    Evaluation attacks every sample under each. In training they share the samples of a batch, so
    a step costs what it does under one. Its `eps` is 1, and multiplies all of their budgets.
    """

    eps_unit = "budgets"
    eps: float
    # Decides which member each sample gets.
    _turn = 0

    def __init__(self, *threats: Threat) -> None:
        for threat in threats:
            require_threat(threat)
            if threat.attack_family == "discrete":
                raise ToughenError(
                    "Edits of words can't join a union; evaluate them one by one, as with "
                    "eval.threats."
                )
        self._members, self.eps = [m for threat in threats for m in threat.members], 1.0
        if len(self._members) < 2:
            raise ToughenError("A union needs two threats or more, as in Union(LInf(a), L1(b)).")
        first, *others = (member.bounds for member in self._members)
        self.bounds = first if all(bounds == first for bounds in others) else None

    @property
    def is_norm(self) -> bool:  # type: ignore[override]
        return all(member.is_norm for member in self._members)

    @property
    def members(self) -> list[Threat]:
        return self._members if self.eps == 1 else [m.scaled(self.eps) for m in self._members]

    def at(self, level: float) -> Self:
        if isinstance(as_budget(level), tuple):
            raise ToughenError("A union's eps is one number, which multiplies each budget.")
        return super().at(level)

    def drawn(self) -> Self:
        """L∞ takes the longest to learn, so it gets twice the share of any other threat."""
        threat, members = copy.copy(self), self._members
        boxes = [member for member in members if isinstance(member, LInf)]
        threat._members = [*(m for m in members if not _is_between(m, members)), *boxes[:1]]
        threat._turn = int(torch.randint(len(threat._members), (), device="cpu"))
        return threat

    def sparing(self, label: int) -> Self:
        threat = copy.copy(self)
        threat._members = [member.sparing(label) for member in self._members]
        return threat

    def bind(self, batch: Batch) -> "UnionRegion":
        regions = tuple(member.bind(batch) for member in self.members)
        index = (
            torch.arange(len(batch), device=batch.x.device) if batch.index is None else batch.index
        )
        return UnionRegion(
            regions[0].x, regions, (index.to(batch.x.device) + self._turn) % len(regions)
        )

    def check(self, batch: Batch) -> None:
        for member in self.members:
            member.check(batch)

    def describe(self) -> dict[str, Any]:
        return {"name": "union", "eps": self.eps, "members": [m.describe() for m in self.members]}

    def __repr__(self) -> str:
        return f"Union({', '.join(map(repr, self.members))})"


class UnionOfNames(Union):
    """A union as a recipe writes it.

    Args:
        members: Built-in threats, each a mapping of `name` and its keys.
        bounds, relative: For the members that take these keys, and don't set them.
        eps: Multiplies all of their budgets.
    """

    def __init__(
        self,
        members: Sequence[str | Mapping[str, Any]],
        bounds: Bounds | None = None,
        relative: bool | None = None,
        eps: float = 1.0,
    ) -> None:
        shared = {"bounds": bounds, "relative": relative}
        super().__init__(*(_member(item, shared) for item in members))
        self.eps = self.at(eps).eps


def _is_between(member: Threat, members: Sequence[Threat]) -> bool:
    """Whether it is an L2 ball within the convex hull of an L∞ and an L1 ball of the union.

    Training on those two covers it (Croce & Hein, 2022). The hull holds the radius √(ε∞·ε₁).
    """
    plain = [m for m in members if m.describe().keys() == {"name", "eps", "bounds"}]
    plain = [m for m in plain if not isinstance(m.eps, tuple)]
    budgets = {type(m): m.level for m in plain}
    hull = budgets.get(LInf, 0) * budgets.get(L1, 0)
    return type(member) is L2 and member in plain and 0 < member.level**2 <= hull


def _member(item: str | Mapping[str, Any], shared: Mapping[str, Any]) -> Threat:
    keys = dict(item) if isinstance(item, Mapping) else {"name": item}
    if (name := str(keys.pop("name", None)).lower()) not in THREATS or "eps" not in keys:
        raise ToughenError(
            f"Each threat of a union needs its eps and one of the names {listing(THREATS, 20)}, as "
            f"in 'threat=[{{name: linf, eps: 8/255}}, {{name: l1, eps: 12}}]', and not {item}."
        )
    factory, errors = find(name, THREATS, "threat"), Errors()
    taken = {k: v for k, v in shared.items() if v is not None and k in parameters(factory)}
    keys = validate(factory, taken | keys, f"{name}.", errors)
    errors.report()
    threat: Threat = factory(**keys)
    return threat


@dataclass(frozen=True, eq=False)
class UnionRegion(Region):
    """Each sample is searched in the one of `regions` that `which` names. Any may contain it."""

    regions: tuple[Region, ...]
    which: Tensor

    def start(self, noise: Noise) -> Tensor:
        return self._each(lambda region, rows: region.start(noise[rows]))

    def direction(self, gradient: Tensor) -> Tensor:
        return self._each(lambda region, rows: region.direction(gradient[rows]))

    def project(self, delta: Tensor) -> Tensor:
        return self._each(lambda region, rows: region.project(delta[rows]))

    def size(self, delta: Tensor) -> Tensor:
        return self._each(lambda region, rows: region.size(delta[rows]))

    def apply(self, delta: Tensor) -> Tensor:
        return self._each(lambda region, rows: region.apply(delta[rows]))

    def step(self, delta: Tensor, gradient: Tensor, size: float) -> Tensor:
        return self._each(lambda region, rows: region.step(delta[rows], gradient[rows], size))

    def extreme(self, gradient: Tensor) -> Tensor:
        return self._each(lambda region, rows: region.extreme(gradient[rows]))

    def contains(self, inputs: Tensor) -> Tensor:
        return torch.stack([region.contains(inputs) for region in self.regions]).any(0)

    def __getitem__(self, rows: Tensor) -> Self:
        return replace(super().__getitem__(rows), regions=tuple(r[rows] for r in self.regions))

    @cached_property
    def _parts(self) -> list[tuple[Region, Tensor]]:
        rows = ((self.which == number).nonzero()[:, 0] for number in range(len(self.regions)))
        return [
            (region[own], own) for region, own in zip(self.regions, rows, strict=True) if len(own)
        ]

    @cached_property
    def _order(self) -> Tensor:
        return torch.cat([rows for _, rows in self._parts]).argsort()

    def _each(self, operation: Callable[[Region, Tensor], Tensor]) -> Tensor:
        return torch.cat([operation(*part) for part in self._parts])[self._order]
