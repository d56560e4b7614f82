"""What a run on a table keeps of its attacks: the rows that broke, and the columns that did it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..attacks.objectives import margin
from ..attacks.oracle import Oracle
from ..data.columns import TableSchema, spelling, with_gaps
from ..data.samples import Samples
from ..evaluation.job import EvalJob
from ..evaluation.outcomes import Outcomes
from ..evaluation.robust_accuracy import attack
from ..evaluation.suites.standard import Fast
from ..models.black_box import box_in
from ..progress import Progress
from ..runtime.files import write_tensors, write_text
from ..threats.constrained import constraints_in, with_fixed
from .folder import RunFolder
from .plan import Plan
from .results_file import results_of, worst_case
from .spreadsheet import answers_of, as_csv

# So many broken rows show which columns matter, and so many columns are then fixed in turn.
STUDIED, FIXED, SHOWN = 100, 5, 4
FIXING_EFFORT = 0.05


def store(folder: RunFolder, plan: Plan, classes: Sequence[str]) -> None:
    """`adversarial.csv`, from each sample's worst case in all evaluations of the headline."""
    schema, (worst, samples) = _schema(plan), _broken(folder, plan)
    before, after = _rows(worst, samples)
    own: dict[str, Sequence[Any]] = {"index": worst.index.tolist()}
    own |= answers_of(worst, classes, plan.test.task.target_kind == "sets")
    own["changed"] = [";".join(np.array(schema.names)[row]) for row in _differ(before, after)]
    titles = [_apart(title, schema.names) for title in own]
    titles += [*schema.names, *(f"original({name})" for name in schema.names)]
    columns = [*own.values(), *_cells(schema, after), *_cells(schema, before)]
    write_text(folder.adversarial_file, as_csv([titles, *zip(*columns, strict=True)]))


def explain(folder: RunFolder, plan: Plan, job: EvalJob) -> None:
    """Which columns the attacks lean on, and how many rows would hold if each were fixed.

    A black box whose queries may cost something isn't asked again.
    """
    schema, (worst, samples) = _schema(plan), _broken(folder, plan)
    some = torch.randperm(len(worst), generator=torch.Generator().manual_seed(0))[:STUDIED].sort()[
        0
    ]
    facts: dict[str, Any] = {"broken": len(worst), "studied": len(some), "columns": [], "rows": []}
    if len(some):
        worst, samples = worst[some], samples.subset(some)
        before, after = _rows(worst, samples)
        changed, box = _differ(before, after), box_in(job.model)
        is_free = box is None or box._source.is_local
        needed = _needed(replace(job, data=samples), after, changed) if is_free else changed
        order = np.lexsort((-changed.sum(0), -needed.sum(0)))[:FIXED]
        for at in (at for at in order.tolist() if changed[:, at].any()):
            rows, name = torch.from_numpy(np.flatnonzero(changed[:, at])), schema.names[at]
            saved = (
                _held_without(name, replace(job, data=samples.subset(rows))) if is_free else None
            )
            facts["columns"].append({"name": name, "changed": len(rows), "saved": saved})
        answers = answers_of(worst, plan.classes, plan.test.task.target_kind == "sets")
        cells = list(zip(_cells(schema, before), _cells(schema, after), strict=True))
        for row in changed.sum(1).argsort(stable=True)[:SHOWN].tolist():
            columns = np.flatnonzero(changed[row]).tolist()
            changes = [[schema.names[at], *(own[row] for own in cells[at])] for at in columns]
            given = {title: own[row] for title, own in answers.items()}
            facts["rows"].append({"index": int(worst.index[row]), "changes": changes} | given)
    write_tensors(folder.explanations_file, {}, {"table": facts})


def _schema(plan: Plan) -> TableSchema:
    schema = constraints_in(plan.recipe.threat())[0].schema
    assert schema is not None
    return schema


def _broken(folder: RunFolder, plan: Plan) -> tuple[Outcomes, Samples]:
    worst = worst_case(folder, results_of(folder).evaluations, 1, with_inputs=True)
    worst = worst[(worst.correct & ~worst.survived).nonzero()[:, 0]]
    places = {index: at for at, index in enumerate(plan.test.positions().tolist())}
    rows = torch.tensor([places[index] for index in worst.index.tolist()], dtype=torch.long)
    return worst, plan.test.subset(rows)


def _rows(worst: Outcomes, samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    """The clean and the attacked ones. A network's float32 changes no cell by its rounding."""
    assert worst.adversarial is not None
    clean = samples.batch(torch.arange(len(samples)))
    before, after = with_gaps(clean.x, clean.mask), worst.adversarial.numpy()
    is_rounded = (after == after.astype(np.float32))[~np.isnan(after)].all()
    is_kept = (after == before) | (is_rounded & (after == before.astype(np.float32)))
    return before, np.where(is_kept, before, after)


def _differ(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    return (before != after) & ~np.isnan(before)


def _cells(schema: TableSchema, rows: np.ndarray) -> list[list[str]]:
    """By column. A number has all the digits that give it back exactly."""
    frame = schema.decode(rows).astype(object)
    return [
        [
            "" if gap else cell if isinstance(cell, str) else spelling(cell)
            for cell, gap in zip(frame[name], gaps, strict=True)
        ]
        for name, gaps in zip(schema.names, np.isnan(rows).T, strict=True)
    ]


def _apart(title: str, names: Sequence[str]) -> str:
    return _apart(f"_{title}", names) if title in names else title


def _needed(job: EvalJob, after: np.ndarray, changed: np.ndarray) -> np.ndarray:
    """For each change, how much of the attack's margin goes if that alone is undone."""
    needed = np.zeros(changed.shape)
    with replace(job, progress=Progress()).opened("") as (model, _, chunks, _):
        (chunk,) = (batch for _, _, batch in chunks)
        attacked = chunk.with_inputs(torch.from_numpy(np.nan_to_num(after)).to(chunk.x))
        oracle = Oracle(model, job.batch_size)
        whole, clean = (margin(oracle.logits(each), chunk.y) for each in (attacked, chunk))
        for at in np.flatnonzero(changed.any(0)).tolist():
            undone: Tensor = attacked.x.clone()
            undone[:, at] = chunk.x[:, at]
            lost = whole - margin(oracle.logits(chunk.with_inputs(undone)), chunk.y)
            needed[:, at] = (lost / (whole - clean)).nan_to_num(0, 0, 0).clamp(0, 1).cpu().numpy()
    return needed


def _held_without(name: str, job: EvalJob) -> int:
    threat = with_fixed(job.threat, name)
    job = replace(job, threat=threat, scratch=None, effort=FIXING_EFFORT * job.effort)
    result = attack(job, Fast(), title=f"with {name} fixed")
    return (result.verified or result.robust).correct
