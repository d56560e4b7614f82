"""One sample's network as a mixed-integer linear program (Tjeng et al., 2019).

Only the inputs and the unstable units have variables. Whatever is affine between them is folded
into their rows. Other functions than ReLU and the maximum stay between two parallel lines, so with
those the program can prove a sample, but its solutions needn't be counterexamples.
"""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from .forms import back_substituted
from .intervals import mapped
from .linear import LinearBounds
from .nodes import Box, Node
from .relaxations import Lines, Maximum, Nonlinear, ReLU
from .specification import Specification

# A ReLU that crosses zero by less than this share of its range is taken as stable, with an error.
BARELY = 1e-5
# The solver drops small coefficients silently, so those below this are moved into the row's ends.
NEGLIGIBLE = 1e-8
MOST_COEFFICIENTS = 2 * 10**6


class Unsolvable(Exception):
    """The program is too large, or its numbers can't be trusted."""


def switches(node: Nonlinear, box: Box) -> Tensor:
    """The elements of the node's input that need a binary variable each."""
    if isinstance(node, ReLU):
        return torch.minimum(-box.lower, box.upper) > BARELY * (box.upper - box.lower)
    unstable = node.unstable(box)
    return unstable if isinstance(node, Maximum) else torch.zeros_like(unstable)


def binaries(bounds: LinearBounds) -> int:
    return sum(int(switches(node, bounds.boxes[node.inputs[0]]).sum()) for node in bounds.lines)


class MILP:
    """Every variable runs from 0 to 1, and every row is scaled, so that tolerances are relative.

    Attributes:
        free: The input's elements that can move. Theirs are the first variables.
        margins: Each row of the specification as (coefficients, constant, error).
    """

    def __init__(self, bounds: LinearBounds, specification: Specification) -> None:
        network, self.bounds = bounds.network, bounds
        self.lines: dict[Nonlinear, Lines] = {}
        self.errors, self.entries = dict(bounds.errors), 0
        self.ends, self.integral = np.zeros((2, 0)), np.zeros(0, dtype=bool)
        box, ball = bounds.domain
        # The variables' values on one input, which must satisfy the program.
        values, self.witness = network.values(ball[0] if ball else box.centre), np.zeros(0)
        self.rows: list[tuple[sparse.coo_array, np.ndarray, np.ndarray]] = []
        # For each node with variables: which of its elements have one, and which that is.
        self.owners: dict[Node, tuple[Tensor, np.ndarray]] = {}
        self.free = (box.lower < box.upper).flatten().nonzero()[:, 0]
        self.fixed = box.lower.where(box.lower == box.upper, 0).flatten()
        self.owners[network.input] = (
            self.free,
            self._variables(box, values[network.input], self.free),
        )
        for node in bounds.lines:
            self._encode(node, bounds.boxes[node.inputs[0]], values[node.inputs[0]])
        self.margins = []
        for form, offset in zip(*specification, strict=True):
            matrix, constant, error = self._affine(network.output, form[None])
            self.margins.append((matrix.toarray()[0], float(constant[0] + offset), float(error[0])))
        self.constraints = self._scaled_rows()
        self._require_feasible()

    def question(self, row: int) -> dict[str, Any]:
        """For the solver: how low can this row go, given that it goes to 0?"""
        coefficients, constant, error = self.margins[row]
        low, high = self.ends
        objective = coefficients * (high - low)
        least = constant - error + coefficients @ low
        scale = np.abs(objective).max(initial=1e-30)
        small = np.abs(objective) < NEGLIGIBLE * scale
        least += objective[small].clip(max=0).sum()
        objective = np.where(small, 0, objective) / scale
        return {
            "objective": objective,
            "constant": least / scale,
            "integral": self.integral,
            "constraints": [self.constraints],
        }

    def inputs(self, solution: np.ndarray) -> Tensor:
        box = self.bounds.domain.box
        shares = torch.zeros_like(self.fixed)
        shares[self.free] = shares.new_tensor(solution[: len(self.free)].clip(0, 1))
        return box.lower.lerp(box.upper, shares.view(box.lower.shape))

    def half_space(self, normal: Tensor, most: float) -> tuple[Any, np.ndarray, np.ndarray]:
        """The constraint ⟨normal, input⟩ ≤ most."""
        box, row = self.bounds.domain.box, np.zeros((1, len(self.integral)))
        row[0, : len(self.free)] = _array((normal * (box.upper - box.lower)).flatten()[self.free])
        most -= float((normal * box.lower).sum())
        return _normalised(sparse.csr_array(row), np.array([-np.inf]), np.array([most]))

    def _encode(self, node: Nonlinear, box: Box, value: Tensor) -> None:
        chosen = switches(node, box)
        self._pass_through(node, box, chosen)
        if not len(units := chosen.flatten().nonzero()[:, 0]):
            return
        source, (low, high) = node.inputs[0], (_array(end.flatten()[units]) for end in box)
        z, done = self._variables(box, value, units), 0
        for forms in self.bounds.unit_forms(source, units):
            matrix, constant, error = self._affine(source, forms)
            own = self._matrix((z[done : done + len(forms)], -1))
            self.rows.append(((matrix + own).tocoo(), -constant - error, -constant + error))
            done += len(forms)
        state = (value > 0).to(value)
        if isinstance(node, Maximum):
            top = value.where(chosen, -torch.inf).argmax(-1, keepdim=True)
            state = torch.zeros_like(value).scatter_(-1, top, 1.0)
        either = Box(torch.zeros_like(state), torch.ones_like(state))
        on = self._variables(either, state, units, integral=True)
        width = source.shape.numel() // node.shape.numel()
        outputs, groups = (units // width).unique(return_inverse=True)
        results = self._variables(node.interval(box), node.value(value), outputs)
        self.owners[node], h = (outputs, results), results[_array(groups)]
        # h ≥ z, and h ≤ z where its switch is on.
        gap = self.ends[1, h] - low if isinstance(node, Maximum) else -low
        self._constrain(0, np.inf, (h, 1), (z, -1))
        self._constrain(-np.inf, gap, (h, 1), (z, -1), (on, gap))
        if isinstance(node, Maximum):
            shape, ones = (len(results), len(self.integral)), np.ones(len(results))
            one_each = sparse.coo_array((np.ones(len(on)), (_array(groups), on)), shape)
            self.rows.append((one_each, ones, ones))
        else:
            self._constrain(-np.inf, 0, (h, 1), (on, -high))

    def _pass_through(self, node: Nonlinear, box: Box, chosen: Tensor) -> None:
        """One line for each element without a variable, and an error for its distance from that."""
        if isinstance(node, ReLU):
            slope = (node.usual_choice(box) * ~chosen).to(box.lower)
            offset = gap = torch.minimum(-box.lower, box.upper).clamp_min(0) * ~chosen / 2
        elif isinstance(node, Maximum):
            slope = (node.contenders(box) & ~chosen).to(box.lower)
            offset = gap = box.lower.new_zeros(node.shape)
        else:
            slope, lower, _, upper = node.parallel(box)
            offset, gap = (lower + upper) / 2, (upper - lower) / 2
        self.lines[node] = Lines(slope, offset, slope, offset)
        self.errors[node] = self.errors.get(node, 0) + gap

    def _affine(self, start: Node, forms: Tensor) -> tuple[Any, np.ndarray, np.ndarray]:
        """Each form of a node in the variables so far: a matrix, constants, and their errors."""
        network = self.bounds.network

        def pulled(form: Tensor) -> Tensor:
            found = back_substituted(network.nodes[1:], start, form, self.lines, self.errors)
            parts = [
                found.forms[node].flatten()[units] if node in found.forms else units * 0.0
                for node, (units, _) in self.owners.items()
            ]
            constant = found.offset + found.forms[network.input].flatten() @ self.fixed
            return torch.cat([*parts, constant[None], found.error[None]])

        found = _array(mapped(pulled)(forms))
        matrix = sparse.coo_array(found[:, :-2])
        if (entries := self.entries + matrix.nnz) > MOST_COEFFICIENTS:
            raise Unsolvable
        self.entries = entries
        columns = np.concatenate([variables for _, variables in self.owners.values()])
        places, shape = (matrix.row, columns[matrix.col]), (len(forms), len(self.integral))
        return sparse.coo_array((matrix.data, places), shape), found[:, -2], found[:, -1]

    def _variables(
        self, box: Box, value: Tensor, units: Tensor, integral: bool = False
    ) -> np.ndarray:
        self.witness = np.concatenate([self.witness, _array(value.flatten()[units])])
        ends = np.stack([_array(end.flatten()[units]) for end in box])
        self.ends = np.concatenate([self.ends, ends], 1)
        self.integral = np.concatenate([self.integral, np.full(ends.shape[1], integral)])
        return np.arange(len(self.integral) - ends.shape[1], len(self.integral))

    def _matrix(self, *terms: tuple[np.ndarray, Any]) -> sparse.coo_array:
        """Each term gives every row one variable and its coefficient."""
        n = len(terms[0][0])
        values = np.concatenate([np.broadcast_to(value, n) for _, value in terms]).astype(float)
        places = np.tile(np.arange(n), len(terms)), np.concatenate([at for at, _ in terms])
        return sparse.coo_array((values, places), (n, len(self.integral)))

    def _constrain(self, low: Any, high: Any, *terms: tuple[np.ndarray, Any]) -> None:
        n = len(terms[0][0])
        self.rows.append((self._matrix(*terms), np.broadcast_to(low, n), np.broadcast_to(high, n)))

    def _scaled_rows(self) -> tuple[Any, np.ndarray, np.ndarray]:
        low, high = self.ends
        self._constrain(0, 0, (np.zeros(0, dtype=int), 0))  # There may be no other.
        matrices, lowest, highest = zip(*self.rows, strict=True)
        for matrix in matrices:
            matrix.resize(matrix.shape[0], len(low))
        whole = sparse.csr_array(sparse.vstack(matrices))
        ends = [np.concatenate(end) - whole @ low for end in (lowest, highest)]
        whole.data *= (high - low)[whole.indices]
        return _normalised(whole, *ends)

    def _require_feasible(self) -> None:
        """A program that has no solution at all would prove anything."""
        (low, high), (matrix, lowest, highest) = self.ends, self.constraints
        shares = (self.witness - low) / np.where(high > low, high - low, 1)
        rows = matrix @ shares
        beyond = np.concatenate([-shares, shares - 1, lowest - rows, rows - highest])
        if not (beyond <= NEGLIGIBLE).all():
            raise Unsolvable


def _normalised(matrix: Any, low: np.ndarray, high: np.ndarray) -> tuple[Any, Any, Any]:
    """Rows whose largest coefficient is 1, and which allow all that they did."""
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    scales = np.full(matrix.shape[0], 1e-30)
    np.maximum.at(scales, rows, np.abs(matrix.data))
    matrix.data /= scales[rows]
    dropped = np.where(np.abs(matrix.data) < NEGLIGIBLE, matrix.data, 0)
    slack = np.bincount(rows, np.abs(dropped), len(scales))
    matrix.data -= dropped
    matrix.eliminate_zeros()
    return matrix, low / scales - slack, high / scales + slack


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy()
