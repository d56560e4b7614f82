"""Asks HiGHS whether a program has a solution."""

from typing import Any

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import csr_array

# A hundred times the solver's own tolerance on a row.
TOLERANCE = 1e-5


def solve(question: dict[str, Any]) -> tuple[bool, np.ndarray | None]:
    """Whether objective·v + constant is surely above 0, and else the lowest point found, if any.

    The solver's word counts only if it ends in time, and calls the program infeasible. Presolve
    is off, because it is known to call some feasible programs infeasible.
    """
    objective, constant = question["objective"], question["constant"]
    numbers = [objective, constant, *(matrix.data for matrix, _, _ in question["constraints"])]
    ends = [end for _, *both in question["constraints"] for end in both]
    if not all(np.isfinite(n).all() for n in numbers) or any(np.isnan(e).any() for e in ends):
        return False, None
    rows = [(objective[None], -np.inf, TOLERANCE - constant), *question["constraints"]]
    # A last variable carries the constant, so that the solver's gap is relative to the margin.
    padded = [LinearConstraint(_widened(matrix), low, high) for matrix, low, high in rows]
    lower, upper = question.get("bounds") or (np.zeros_like(objective), np.ones_like(objective))
    result = milp(
        np.append(objective, constant),
        integrality=np.append(question["integral"], False),
        bounds=Bounds(np.append(lower, 1), np.append(upper, 1)),
        constraints=padded,
        options={
            "time_limit": question["seconds"],
            "mip_rel_gap": question["gap"],
            "presolve": False,
        },
    )
    # scipy gives a faulty model the same status.
    infeasible = result.status == 2 and result.message.startswith("The problem is infeasible")
    return infeasible, None if result.x is None else result.x[:-1]


def _widened(matrix: Any) -> Any:
    wider = csr_array(matrix)
    wider.resize(wider.shape[0], wider.shape[1] + 1)
    return wider
