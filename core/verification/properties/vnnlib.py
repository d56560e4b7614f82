"""Reads a VNN-LIB file: declarations, and and/or of linear inequalities that a violation meets."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, pairwise, product
from pathlib import Path

import numpy as np

from ...errors import ToughenError
from .expressions import Expression, Malformed, expressions_in, refusal, shown
from .property import (
    LARGEST,
    MOST_CLAUSES,
    Clause,
    Condition,
    Violations,
    require_room,
)

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
SCALAR = re.compile(r"([XY])_(0|[1-9]\d{0,7})", re.ASCII)
INDEXED = re.compile(r"([^\[]*)\[([\d\s,]*)\]", re.ASCII)
IGNORED = (
    "set-logic",
    "set-info",
    "set-option",
    "check-sat",
    "get-model",
    "exit",
    "vnnlib-version",
)
# For each comparison of a with b: the signs s such that s·(a − b) is at most 0, or below it.
COMPARISONS = {"<=": (1,), "<": (1,), ">=": (-1,), ">": (-1,), "=": (1, -1), "==": (1, -1)}
CONSTANT = ("", 0)
# Each condition that multiplying out writes counts as so many numbers, which keeps that quick.
CONDITION_SIZE = 5

# By ("X" or "Y", place) or CONSTANT, a coefficient.
Sum = dict[tuple[str, int], float]
# Any one of these conjunctions.
Alternatives = list[tuple[Condition, ...]]


def read_vnnlib(path: Path) -> Violations:
    reader, shared, choices = _Reader(path), list[Condition](), list[Alternatives]()
    for line, command in expressions_in(path):
        try:
            found = reader.command(command)
        except Malformed as error:
            raise refusal(path, line, error) from None
        if len(found) == 1:
            shared += found[0]
        else:
            choices.append(found)
    sizes = [reader.count(kind) for kind in "XY"]
    shapes = [shape for kind, _, shape in reader.tensors.values() if kind == "X"]
    return replace(_violations(path, shared, reader.all_of(choices), *sizes), shapes=shapes)


class _Reader:
    """
    Attributes:
        tensors: By name, the kind, the first place and the shape of each that is declared.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.scalars = path, dict[str, tuple[str, int]]()
        self.tensors: dict[str, tuple[str, int, list[int]]] = {}
        self.sizes, self.written = {"X": 0, "Y": 0}, 0
        self.limits: dict[tuple[str, str, str], Alternatives] = {}

    def count(self, kind: str) -> int:
        places = {place for own, place in self.scalars.values() if own == kind}
        if missing := set(range(len(places))) - places:
            raise ToughenError(
                f"{self.path} declares later variables, but no {kind}_{min(missing)}."
            )
        if not (count := len(places) + self.sizes[kind]):
            raise ToughenError(f"{self.path} declares no variable {kind}_0, so it is no property.")
        return count

    def command(self, command: Expression) -> Alternatives:
        match command:
            case ["assert", formula]:
                return self.formula(formula, negated=False)
            case ["declare-const", str(name), "Real"] | ["declare-fun", str(name), [], "Real"]:
                if not (parts := SCALAR.fullmatch(name)) or self.tensors:
                    raise Malformed(f"{shown(name)} is not a name such as X_0 or Y_0")
                self.scalars[name] = parts[1], int(parts[2])
            case ["declare-network", str(), *ports] if not (self.tensors or self.scalars):
                for port in ports:
                    self._declare(port)
            case ["declare-network", *_]:
                raise Malformed("it declares a second network, and only one can be verified")
            case [str(name), *_] if name in IGNORED:
                pass
            case _:
                raise Malformed(
                    f"{shown(command)} is neither an assertion nor a declaration of a real"
                )
        return [()]

    def _declare(self, port: Expression) -> None:
        match port:
            case ["declare-input" | "declare-output" as role, str(name), str(), str(shape)]:
                kind, (before, sizes) = "XY"[role == "declare-output"], _indexed(shape)
                if before or name in self.tensors:
                    raise Malformed(f"{shown(name)} needs a name of its own, and a shape")
                self.tensors[name] = kind, self.sizes[kind], sizes
                self.sizes[kind] += math.prod(sizes)
                require_room(0, 2 * self.sizes[kind], self.path)
            case _:
                raise Malformed(
                    f"{shown(port)} is not a plain input or output, as it has to be here"
                )

    def formula(self, formula: Expression, negated: bool) -> Alternatives:
        match formula:
            case ["<=" | ">=" as name, str(variable), str(number)] if (
                not negated and variable in self.scalars and number not in self.scalars
            ):  # Nearly all of a large file, and often the same again.
                key = name, variable, number
                if key not in self.limits:
                    first, second, (sign,) = (
                        self._atom(variable),
                        self._atom(number),
                        COMPARISONS[name],
                    )
                    self.limits[key] = [(_condition(first, second, sign, False, False),)]
                return self.limits[key]
            case [str(name), first, second, *more] if name in COMPARISONS:
                sums = pairwise(map(self.sum, (first, second, *more)))
                strict = name in ("<", ">")
                found = [
                    _condition(a, b, s, strict, negated) for a, b in sums for s in COMPARISONS[name]
                ]
                return [(condition,) for condition in found] if negated else [tuple(found)]
            case ["and" | "or" as name, *parts]:
                each = [self.formula(part, negated) for part in parts]
                return self.all_of(each) if (name == "and") != negated else self._any_of(each)
            case ["not", part]:
                return self.formula(part, not negated)
            case ["=>", first, second]:
                return self.formula(["or", ["not", first], second], negated)
            case ["!=" | "distinct", first, second]:
                return self.formula(["=", first, second], not negated)
            case "true" | "false":
                return [()] if (formula == "true") != negated else []
        raise Malformed(f"{shown(formula)} is not a comparison, or an and/or of those")

    def all_of(self, parts: list[Alternatives]) -> Alternatives:
        if all(len(part) == 1 for part in parts):
            return [tuple(chain.from_iterable(part[0] for part in parts))]
        count = 1
        for part in parts:
            count = min(count * len(part), MOST_CLAUSES + 1)
        self.written += count * sum(max(map(len, part), default=0) + 1 for part in parts)
        require_room(count, CONDITION_SIZE * self.written, self.path)
        return [tuple(chain.from_iterable(choice)) for choice in product(*parts)]

    def _any_of(self, parts: list[Alternatives]) -> Alternatives:
        require_room(sum(map(len, parts)), 0, self.path)
        return list(chain.from_iterable(parts))

    def sum(self, term: Expression) -> Sum:
        match term:
            case str():
                return self._atom(term)
            case ["+", first, *rest]:
                return _added((1.0, self.sum(part)) for part in (first, *rest))
            case ["-", only]:
                return _added([(-1.0, self.sum(only))])
            case ["-", first, *rest]:
                return _added([(1.0, self.sum(first)), *((-1.0, self.sum(part)) for part in rest)])
            case ["*", first, *rest]:
                *numbers, last = sorted(map(self.sum, (first, *rest)), key=_varies)
                if not any(map(_varies, numbers)):
                    return _added([(math.prod(n[CONSTANT] for n in numbers), last)])
            case ["/", first, second]:
                if not _varies(divisor := self.sum(second)) and divisor[CONSTANT]:
                    return _added([(1 / divisor[CONSTANT], self.sum(first))])
        raise Malformed(f"{shown(term)} is not a linear term")

    def _atom(self, token: str) -> Sum:
        if token in self.scalars:
            return {self.scalars[token]: 1.0}
        if NUMBER.fullmatch(token):
            return {CONSTANT: float(token)}
        name, index = _indexed(token) if "[" in token else (token, [])
        if name not in self.tensors:
            raise Malformed(f"{shown(token)} is neither a number nor a declared variable")
        kind, first, shape = self.tensors[name]
        if len(index) != len(shape) or any(at >= n for at, n in zip(index, shape, strict=True)):
            raise Malformed(f"{shown(token)} needs an index within the shape {shape}")
        place = sum(at * math.prod(shape[axis + 1 :]) for axis, at in enumerate(index))
        return {(kind, first + place): 1.0}


def _indexed(token: str) -> tuple[str, list[int]]:
    if not (parts := INDEXED.fullmatch(token)):
        raise Malformed(f"{shown(token)} has no list of whole numbers in brackets")
    return parts[1], list(map(int, parts[2].replace(",", " ").split()))


def _varies(terms: Sum) -> bool:
    return terms.keys() != {CONSTANT}


def _added(parts: Iterable[tuple[float, Sum]]) -> Sum:
    total: Sum = defaultdict(float)
    for factor, terms in parts:
        for key, coefficient in terms.items():
            total[key] += factor * coefficient
    return total


def _condition(first: Sum, second: Sum, sign: int, strict: bool, negated: bool) -> Condition:
    sign = -sign if negated else sign
    terms = _added([(sign, first), (-sign, second)])
    if not all(map(math.isfinite, terms.values())):
        raise Malformed("a number is too large")
    inputs, outputs = (
        tuple((place, c) for (own, place), c in terms.items() if own == kind and c) for kind in "XY"
    )
    return Condition(inputs, outputs, terms[CONSTANT], strict != negated)


def _violations(
    path: Path, shared: list[Condition], choices: Alternatives, inputs: int, outputs: int
) -> Violations:
    """A condition on one input alone narrows the box. An alternative whose box is empty goes."""
    whole = np.array([[-np.inf], [np.inf]]).repeat(inputs, 1)
    common, boxes, clauses = _narrow(whole, shared), dict[bytes, int](), list[Clause]()
    require_room(0, len(choices) * len(common), path)
    seen: dict[tuple[Condition, ...], int | None] = {}
    for conditions in choices:
        ends = tuple(filter(_is_end, conditions))
        if ends not in seen:
            require_room(0, (len(seen) + 1) * whole.size, path)
            _narrow(box := whole.copy(), ends)
            seen[ends] = _number_of(box, boxes, path)
        if (number := seen[ends]) is not None:
            clauses.append(Clause(number, (*common, *(c for c in conditions if not _is_end(c)))))
    if not clauses:
        raise ToughenError(
            f"{path} allows no input at all, so it would hold for any network. Check that each "
            "lower end lies under its upper end."
        )
    lower, upper = np.frombuffer(b"".join(boxes)).reshape(-1, 2, inputs).swapaxes(0, 1).copy()
    return Violations(lower, upper, clauses, outputs)


def _is_end(condition: Condition) -> bool:
    return len(condition.inputs) == 1 and not condition.outputs


def _narrow(box: np.ndarray, conditions: Sequence[Condition]) -> list[Condition]:
    """Returns the conditions that aren't ends of the box."""
    for condition in filter(_is_end, conditions):
        ((place, coefficient),) = condition.inputs
        end = -condition.constant / coefficient + 0.0
        if condition.strict:
            end = math.nextafter(end, -coefficient * math.inf)
        if coefficient > 0:
            box[1, place] = min(box[1, place], end)
        else:
            box[0, place] = max(box[0, place], end)
    return [condition for condition in conditions if not _is_end(condition)]


def _number_of(box: np.ndarray, boxes: dict[bytes, int], path: Path) -> int | None:
    if (box[0] > box[1]).any():
        return None
    if not (finite := np.abs(box) < LARGEST).all():
        side, place = np.argwhere(~finite)[0]
        raise ToughenError(
            f"{path} gives the input X_{place} no finite {('lower', 'upper')[side]} end. Each "
            "input needs both; the file may be cut short."
        )
    return boxes.setdefault(box.tobytes(), len(boxes))
