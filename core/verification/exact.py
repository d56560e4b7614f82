"""The exact search on one sample, within its time limit."""

import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .program import MILP
from .specification import Specification
from .workers import Answer

# The solver first stops at any solution that is well below 0, and only then at the lowest.
GAPS = (20.0, 1e-3)
# A violation of less than this may vanish in float32, so the search goes on for a larger one.
CLEARLY = 1e-3
# A solution counts as inside an ellipsoid up to this share beyond it.
NEARLY_INSIDE = 1e-4


def search(
    program: MILP,
    specification: Specification,
    solve: Callable[[dict[str, Any]], Answer],
    seconds: float,
) -> tuple[bool, Tensor | None]:
    """Whether the specification is proved, and else an input that violates it, if one was found.

    The program knows only the box around an ellipsoid. A solution outside the ellipsoid is cut off
    by a tangent plane, and the solver is asked again.
    """
    deadline, proved, doubtful = time.monotonic() + seconds, True, None
    network, domain, cuts = program.bounds.network, program.bounds.domain, list[Any]()
    for row in range(len(specification.offsets)):
        gaps, infeasible = list(GAPS), False
        while gaps and (left := deadline - time.monotonic()) > 0:
            question = program.question(row)
            question.update(seconds=left, gap=gaps[0], constraints=question["constraints"] + cuts)
            infeasible, solution = solve(question)
            if solution is None:
                break
            x, outside = program.inputs(solution), False
            if domain.ball:
                centre, radii = domain.ball
                shares = ((x - centre) / radii).where(radii > 0, 0)
                norm = float(shares.norm())
                x, outside = centre + (x - centre) / max(norm, 1), norm > 1 + NEARLY_INSIDE
                if outside:
                    normal = (shares / norm / radii).where(radii > 0, 0)
                    cuts.append(program.half_space(normal, 1 + float((normal * centre).sum())))
            with torch.no_grad():
                values = specification.coefficients @ network.value(x).flatten()
            lowest = float((values + specification.offsets).min())
            if lowest < -CLEARLY * max(1.0, float(values.abs().max())):
                return False, x
            doubtful = x if lowest < 0 else doubtful
            if not outside:
                del gaps[0]
        proved &= infeasible
    return proved and doubtful is None, doubtful
