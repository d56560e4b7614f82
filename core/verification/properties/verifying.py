"""Settles one property of one model."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import cycle
from os import PathLike
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from ...arguments import checked
from ...batch import Batch
from ...errors import ToughenError
from ...models.calling import as_outputs, call, placement
from ...models.modes import evaluating
from ...models.onnx.flat import FlatOnnx
from ..branching.lanes import started, usual_workers
from ..branching.question import Question
from ..branching.search import ProofSearch
from ..domain import Domain
from ..faithful import require_explained
from ..graph import Graph, weights_of
from ..nodes import Box
from ..reasons import Reason
from ..specification import Specification
from .property import Condition, Property, Violations, first_box, require_room, violations

CHECKED = 4
# With this added, a bound of exactly 0 rules out a strict condition.
LEAST = 1e-300
NO_CONDITION = Condition((), (), -1.0)


@dataclass(frozen=True)
class Verification:
    """What `verify` found. It is true only if the property is proved.

    Attributes:
        status: As the field's tools say it: `unsat` if the property holds, `sat` if it is violated.
        counterexample, outputs: An input that violates it, and the model's own outputs there.
        bound: If it is `unknown`, the lowest bound of any open branch. A proof needs it above 0.
        reason: Why it is `unknown`, as for an open sample.
        seconds: Those of the search.
    """

    status: Literal["unsat", "sat", "unknown"]
    seconds: float
    branches: int
    counterexample: Tensor | None = field(default=None, repr=False)
    outputs: Tensor | None = field(default=None, repr=False)
    bound: float | None = None
    reason: Reason | None = None

    def __bool__(self) -> bool:
        return self.status == "unsat"

    def __str__(self) -> str:
        """In the competition's form: the status, and then each value of any counterexample."""
        if self.counterexample is None or self.outputs is None:
            return self.status
        named = (("X", self.counterexample), ("Y", self.outputs))
        pairs = (
            f"({kind}_{at} {np.format_float_positional(value, trim='0')})"
            for kind, values in named
            for at, value in enumerate(values.flatten().tolist())
        )
        return "sat\n(" + "\n ".join(pairs) + ")"


@checked
def verify(
    model: nn.Module | str | PathLike,
    claim: Property | str | PathLike,
    seconds: float = 60.0,
    *,
    shape: tuple[int, ...] | None = None,
    workers: int | None = None,
) -> Verification:
    """Proves a property of a model, or finds a counterexample and checks it on the model itself.

    Args:
        model: A module, which runs in eval mode on a batch of one sample, or an ONNX file.
        claim: A `Property`, or a VNN-LIB file.
        seconds: The search's limit. Reading the files and exporting the graph come before it.
        shape: That of a module's sample, if the property's box is flat.
        workers: Threads; by default as many as torch has, up to 16.
    """
    if not 0 < seconds <= 1e6 or (workers is not None and workers < 1):
        raise ToughenError(
            f"seconds must be above 0 and at most a million, and workers 1 or more, not {seconds} "
            f"and {workers}."
        )
    claim = claim if isinstance(claim, Property) else Property.read(claim)
    model = model if isinstance(model, nn.Module) else FlatOnnx(Path(model).expanduser())
    with evaluating(model), torch.no_grad():
        case = _Case(model, claim, shape)
        with started(workers or usual_workers(case.lower.device)) as lanes:
            return case.settled(ProofSearch(case.question, lanes, attacked=False), seconds)


class _WithInput(nn.Module):
    """For conditions that tie inputs to outputs, or to each other."""

    def __init__(self, deployed: nn.Module) -> None:
        super().__init__()
        self.deployed = deployed

    def forward(self, x: Tensor) -> Tensor:
        outputs = as_outputs(call(self.deployed, x.clone(), None, {}), 1)
        return torch.cat([outputs.reshape(1, -1), x.reshape(1, -1)], 1)


class _Case:
    """A property of a model, as a question.

    Attributes:
        lower, upper: The boxes as the property gives them, each shaped like a batch of one.
    """

    def __init__(self, model: nn.Module, claim: Property, shape: tuple[int, ...] | None) -> None:
        self.model, corner = model, torch.tensor(first_box(claim))
        if isinstance(model, FlatOnnx):
            device, self.dtype, shape = None, model.dtype, (sum(model.sizes),)
        else:
            device, dtype = placement(model)
            self.dtype = dtype or torch.float32
        if shape is not None and (np.prod(shape) != corner.numel() or min(shape, default=1) < 1):
            raise ToughenError(
                f"The property has {corner.numel():,} inputs, but the network takes "
                f"{np.prod(shape):,}."
            )
        x = corner.reshape(1, *shape or corner.shape).to(device, self.dtype)
        self.violations = found = violations(claim, len(self._answer(x)))
        if isinstance(model, FlatOnnx) and found.shapes:
            _require_shapes(found.shapes, [*model.shapes.values()])
        self.lower, self.upper = (
            torch.tensor(end, device=device).reshape(-1, *x.shape)
            for end in (found.lower, found.upper)
        )
        self.is_tied = any(c.inputs for clause in found.clauses for c in clause.conditions)
        whole = _WithInput(model) if self.is_tied else model
        graph = Graph(whole, Batch(x, x.new_zeros(1, dtype=torch.long)), whole=True)
        networks = [graph.network(weights_of(whole), {}, t) for t in (torch.float64, torch.float32)]
        box = self._covered()
        boxes = torch.tensor([clause.box for clause in found.clauses], device=device)
        clauses = _matrices(found, graph.width, x.device)
        if self.is_tied:  # Its conditions are on the input before it is rounded.
            kind, sizes = torch.finfo(self.dtype), box.size.flatten(1)[boxes, :, None]
            moved = clauses.coefficients[..., found.outputs :].abs() @ (
                kind.eps * sizes + kind.tiny
            )
            clauses = clauses._replace(offsets=clauses.offsets - moved[..., 0])
        self.question = Question(networks[0], networks[1], Domain(box, ()), clauses, boxes)
        self._require_faithful(graph, whole)

    def settled(self, search: ProofSearch, seconds: float) -> Verification:
        began = time.monotonic()
        search.lanes.deadline = deadline = began + seconds
        while search.advance(lambda: time.monotonic() >= deadline):
            if found := self._violating(search.descent.point, search.descent.clause):
                return Verification("sat", time.monotonic() - began, search.branches, *found)
        spent = time.monotonic() - began
        if search.proved:
            return Verification("unsat", spent, search.branches)
        reason = search.obstacle or "time"
        return Verification("unknown", spent, search.branches, bound=search.lowest, reason=reason)

    def _covered(self) -> Box:
        """The boxes, both as given and as the model sees them. A fixed input is just rounded."""
        lower, upper = (end.to(self.dtype).double() for end in (self.lower, self.upper))
        is_free = self.lower < self.upper
        return Box(
            lower.minimum(self.lower).where(is_free, lower),
            upper.maximum(self.upper).where(is_free, upper),
        )

    def _answer(self, x: Tensor) -> Tensor:
        if isinstance(self.model, FlatOnnx):
            return self.model.answer(x)
        try:
            return as_outputs(call(self.model, x.clone(), None, {}), 1).flatten()
        except (RuntimeError, IndexError) as error:
            raise ToughenError(
                f"The model fails on a sample shaped {tuple(x.shape[1:])}: {error}. Give the "
                "property's ends in a sample's shape, or pass shape=."
            ) from error

    def _violating(self, point: Tensor, number: int) -> tuple[Tensor, Tensor] | None:
        """The point inside the box as it was given, and the model's outputs, if they violate."""
        clause = self.violations.clauses[number]
        lower, upper = self.lower[clause.box], self.upper[clause.box]
        # Each input is a number of the model's type, unless its range has none.
        x = point.double().clamp(lower, upper).to(self.dtype)
        x = x.nextafter(x.where(x >= lower, torch.inf).where(x <= upper, -torch.inf))
        x = x.double().clamp(lower, upper)
        y = self._answer(x.to(self.dtype)).double()
        values = x.flatten().cpu().numpy(), y.cpu().numpy()
        return (x[0], y) if all(c.holds(*values) for c in clause.conditions) else None

    def _require_faithful(self, graph: Graph, whole: nn.Module) -> None:
        """On a few inputs, the model's own outputs have to be the graph's."""
        (lower, upper), generator = self.question.domain.box, torch.Generator().manual_seed(0)
        boxes = torch.randint(len(lower), (CHECKED,), generator=generator)
        shares = torch.rand(CHECKED, *lower.shape[1:], generator=generator).to(lower)
        x = lower[boxes].lerp(upper[boxes], shares).to(self.dtype)
        theirs = torch.stack([self._answer(sample).to(x.device) for sample in x])
        theirs = torch.cat([theirs, x.flatten(1)], 1) if self.is_tied else theirs
        require_explained(graph, weights_of(whole), x, {}, theirs)


def _require_shapes(declared: Sequence[Sequence[int]], taken: Sequence[Sequence[int]]) -> None:
    ours, theirs = ([[n for n in shape if n > 1] for shape in each] for each in (declared, taken))
    if ours != theirs:
        raise ToughenError(
            f"The property declares inputs shaped {declared}, but the network takes {taken}."
        )


def _matrices(found: Violations, width: int, device: torch.device) -> Specification:
    """A clause with fewer conditions than another repeats its own. Inputs follow the outputs."""
    most = max(1, *(len(clause.conditions) for clause in found.clauses))
    require_room(len(found.clauses), len(found.clauses) * most * width, "The property")
    coefficients = np.zeros((len(found.clauses), most, width))
    offsets = np.zeros(coefficients.shape[:2])
    for number, clause in enumerate(found.clauses):
        for row, condition in zip(range(most), cycle(clause.conditions or [NO_CONDITION])):
            tied = ((found.outputs + at, c) for at, c in condition.inputs)
            for place, coefficient in (*condition.outputs, *tied):
                coefficients[number, row, place] = coefficient
            offsets[number, row] = condition.constant + LEAST * condition.strict
    return Specification(*(torch.from_numpy(part).to(device) for part in (coefficients, offsets)))
