"""A property, held as the inputs and the outputs that would violate it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from ...arguments import checked
from ...errors import ToughenError

MOST_CLAUSES = 500_000
# Of all boxes' ends together, and of all clauses' coefficients.
MOST_NUMBERS = 5 * 10**7
LARGEST = float(np.finfo(np.float32).max)


class Condition(NamedTuple):
    """Σ coefficient·variable + constant ≤ 0, or < 0 if it is strict.

    Attributes:
        inputs, outputs: Each variable's place in the flat input or output, and its coefficient.
    """

    inputs: tuple[tuple[int, float], ...]
    outputs: tuple[tuple[int, float], ...]
    constant: float
    strict: bool = False

    def holds(self, x: np.ndarray, y: np.ndarray) -> bool:
        value = sum(c * float(x[at]) for at, c in self.inputs) + self.constant
        value += sum(c * float(y[at]) for at, c in self.outputs)
        return value < 0 if self.strict else value <= 0


class Clause(NamedTuple):
    """An input in this box at which all the conditions hold is a counterexample."""

    box: int
    conditions: tuple[Condition, ...]


@dataclass(frozen=True, eq=False)
class Violations:
    """
    Attributes:
        lower, upper: The boxes' ends, along a first axis.
        outputs: How many the network must have.
        shapes: Those of its inputs, if they are declared.
    """

    lower: np.ndarray
    upper: np.ndarray
    clauses: Sequence[Clause]
    outputs: int
    shapes: Sequence[Sequence[int]] = ()


def require_room(clauses: int, numbers: int, name: object) -> None:
    if clauses > MOST_CLAUSES or numbers > MOST_NUMBERS:
        raise ToughenError(
            f"{name} is too large: written out, it has over {MOST_CLAUSES:,} alternatives or "
            f"{MOST_NUMBERS:,} numbers. Split it into several properties."
        )


class Property:
    """That whenever the input lies between `lower` and `upper`, the outputs keep to their limits.

    `a & b` holds where both do. `a | b`, for two with one box, holds if at each input one does.

    Args:
        lower, upper: Shaped like one sample, or one of them a number.
        at_least, at_most: A number, or one for each output. An infinite one is no limit.
        weights: A matrix with a column for each output. The limits are then those of its products
            with the outputs, so `weights=[[1, -1]], at_least=0` keeps the first output ahead.
    """

    @checked
    def __init__(
        self,
        lower: Any,
        upper: Any,
        *,
        at_least: Any = -np.inf,
        at_most: Any = np.inf,
        weights: Any = None,
    ) -> None:
        low, high = _together(lower=lower, upper=upper)
        if not ((low > -LARGEST) & (low <= high) & (high < LARGEST)).all() or not low.size:
            raise ToughenError("Each input needs a finite lower end, and an upper end no smaller.")
        least, most = (end.ravel() for end in _together(at_least=at_least, at_most=at_most))
        if not (least <= most).all() or not np.isfinite([least, most]).any():
            raise ToughenError("Give at_least or at_most, and no at_least that exceeds at_most.")
        if np.isposinf(least).any() or np.isneginf(most).any():
            raise ToughenError("No output can be at least ∞, or at most −∞.")
        matrix = None if weights is None else np.atleast_2d(_together(weights=weights)[0])
        if matrix is not None and (matrix.ndim > 2 or not np.isfinite(matrix).all()):
            raise ToughenError("weights must be a matrix of finite numbers.")
        self._form: Any = _Limits(np.atleast_1d(low), np.atleast_1d(high), least, most, matrix)

    @classmethod
    def read(cls, path: str | PathLike[str]) -> Self:
        """From a VNN-LIB file, which may be gzipped. It holds if the file's formula is `unsat`."""
        from .vnnlib import read_vnnlib

        return cls._of(read_vnnlib(Path(path).expanduser()))

    def __and__(self, other: "Property") -> "Property":
        return self._joined(other, both=True)

    def __or__(self, other: "Property") -> "Property":
        return self._joined(other, both=False)

    def _joined(self, other: object, both: bool) -> Any:
        if not isinstance(other, Property):
            return NotImplemented
        is_alike = isinstance(self._form, _Joined) and self._form.both == both
        return self._of(_Joined((*(self._form.parts if is_alike else [self]), other), both))

    @classmethod
    def _of(cls, form: Any) -> Self:
        made = cls.__new__(cls)
        made._form = form
        return made


class _Limits(NamedTuple):
    lower: np.ndarray
    upper: np.ndarray
    at_least: np.ndarray
    at_most: np.ndarray
    weights: np.ndarray | None


class _Joined(NamedTuple):
    parts: tuple[Property, ...]
    both: bool


def first_box(claim: Property) -> np.ndarray:
    """The lower end of its first box, which has the shape of a sample."""
    while isinstance(claim._form, _Joined):
        claim = claim._form.parts[0]
    return claim._form.lower[0] if isinstance(claim._form, Violations) else claim._form.lower


def violations(claim: Property, outputs: int) -> Violations:
    """For a network of so many outputs."""
    form = claim._form
    if isinstance(form, _Joined):
        parts = (violations(part, outputs) for part in form.parts)
        return reduce(_of_either if form.both else _of_both, parts)
    found = _beyond(form, outputs) if isinstance(form, _Limits) else form
    if found.outputs != outputs:
        raise ToughenError(
            f"The property is about {found.outputs:,} outputs, but the network has {outputs:,}."
        )
    return found


def _beyond(limits: _Limits, outputs: int) -> Violations:
    weights, count = limits.weights, len(limits.at_least)
    if weights is None:
        outputs = outputs if count == 1 else count
        rows: list[tuple[tuple[int, float], ...]] = [((at, 1.0),) for at in range(outputs)]
    elif count in (1, len(weights)):
        outputs = weights.shape[1]
        rows = [tuple((at, c) for at, c in enumerate(row) if c) for row in weights.tolist()]
    else:
        raise ToughenError(f"weights has {len(weights)} rows, but there are {count} limits.")
    ends = (np.broadcast_to(end, len(rows)).tolist() for end in (limits.at_least, limits.at_most))
    clauses = [
        Clause(0, (Condition((), tuple((at, sign * c) for at, c in row), -sign * end, True),))
        for row, least, most in zip(rows, *ends, strict=True)
        for sign, end in ((1, least), (-1, most))
        if np.isfinite(end)
    ]
    return Violations(limits.lower[None], limits.upper[None], clauses, outputs)


def _of_either(first: Violations, second: Violations) -> Violations:
    if first.lower[0].size != second.lower[0].size:
        raise ToughenError("The two properties are about inputs of different sizes.")
    if _share_a_box(first, second):
        return replace(first, clauses=[*first.clauses, *second.clauses])
    later = [clause._replace(box=clause.box + len(first.lower)) for clause in second.clauses]
    lower, upper = (
        np.concatenate([ours, theirs.reshape(-1, *ours.shape[1:])])
        for ours, theirs in ((first.lower, second.lower), (first.upper, second.upper))
    )
    return Violations(lower, upper, [*first.clauses, *later], first.outputs)


def _of_both(first: Violations, second: Violations) -> Violations:
    if not _share_a_box(first, second):
        raise ToughenError("The two sides of | must have the same single box of inputs.")
    require_room(len(first.clauses) * len(second.clauses), 0, "The property")
    pairs = (a.conditions + b.conditions for a in first.clauses for b in second.clauses)
    return replace(first, clauses=[Clause(0, conditions) for conditions in pairs])


def _share_a_box(first: Violations, second: Violations) -> bool:
    ends = ((first.lower, second.lower), (first.upper, second.upper))
    return len(first.lower) == 1 and all(np.array_equal(a.ravel(), b.ravel()) for a, b in ends)


def _together(**given: Any) -> Sequence[np.ndarray]:
    arrays = (v.detach().cpu().double() if hasattr(v, "detach") else v for v in given.values())
    try:
        return np.broadcast_arrays(*(np.array(np.asarray(a), dtype=float) for a in arrays))
    except (TypeError, ValueError) as error:
        names = " and ".join(given)
        raise ToughenError(f"{names} must be numbers, or arrays of one shape: {error}") from error
