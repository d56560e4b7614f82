"""The worst case over the threats of a union, from an evaluation under each."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import torch

from .curves import with_distances
from .job import EvalJob
from .outcomes import Outcomes, Scoring
from .records import level_of
from .results import Evaluation
from .stages.views import kind_of_view

UNPROVED: Mapping[str, Any] = dict.fromkeys(
    (
        "proved",
        "proved_eps",
        "refuted",
        "proved_outputs",
        "proved_measures",
        "open_bound",
        "open_reason",
    )
)


def worst_of(job: EvalJob, parts: Sequence[Evaluation], levels: Sequence[float]) -> Evaluation:
    """Each part was attacked at its threat's shares of the union's `levels`."""
    level = job.threat.level
    each = [_in_budgets(part, level, levels) for part in parts]
    found = Outcomes.empty().merge(*(replace(o, **UNPROVED) for o in each), level=level)
    # Whatever the rounding of the budgets, each part's own verdict counts.
    survived = torch.stack([part.survived for part in parts]).all(0)
    found = replace(found, survived=survived, **_proofs(each))
    scoring = Scoring(found, job.task, len(parts[0].clean.per_class))
    weakest = min(parts, key=lambda part: part.robust.accuracy)
    searches = [part.convergence for part in parts if part.convergence]
    result = replace(
        parts[0],
        threat=job.described,
        robust=scoring.within(level, survived),
        curve=scoring.curve(levels),
        attacks=[attack for part in parts for attack in part.attacks],
        warnings=list(dict.fromkeys(warning for part in parts for warning in part.warnings)),
        seconds=sum(part.seconds for part in parts),
        convergence=reduce(add, searches) if searches else None,
        verified=None if found.proved is None else scoring.share(found.proved),
        verified_curve=[] if found.proved is None else scoring.verified_curve(levels),
        stages=[],
        distortion=None,
        queries=weakest.queries,
        parts=_by_name(parts),
        _outcomes=found,
        _examples=weakest._examples,
    )
    result = with_distances(result, scoring, level) if result.distance else result
    result = kind_of_view(job).conclude(result, scoring)
    return replace(result, warnings=list(dict.fromkeys(result.warnings)))


def _in_budgets(part: Evaluation, level: float, levels: Sequence[float]) -> Outcomes:
    """Its outcomes, with every budget as the union's."""
    found, own = part._outcomes, level_of(part.threat)

    def converted(budgets: torch.Tensor) -> torch.Tensor:
        shares = (budgets / own * level).nan_to_num(0, torch.inf)
        for exact in levels:
            shares = shares.masked_fill((shares - exact).abs() <= 1e-9 * exact, exact)
        return shares

    proved = None if found.proved_eps is None else converted(found.proved_eps.double())
    return replace(
        found,
        breaking_eps=converted(found.breaking_eps),
        proved_eps=None if proved is None else proved.where(proved >= 0, -1),
        levels=converted(torch.tensor(found.levels, dtype=torch.float64)).tolist(),
    )


def _proofs(each: Sequence[Outcomes]) -> dict[str, Any]:
    """A sample is proved only if it is so under every threat."""
    columns = [found.columns() for found in each]
    return {
        name: torch.stack([own[name] for own in columns]).amin(0)
        for name in ("proved", "proved_eps")
        if all(name in own for own in columns)
    }


def _by_name(parts: Sequence[Evaluation]) -> dict[str, Evaluation]:
    found: dict[str, Evaluation] = {}
    for number, part in enumerate(parts, 1):
        name = part.threat["name"]
        title = f"{name} ({number})" if name in found else name
        found[title] = replace(part, title=title)
    return found
