"""Adds an evaluation to a run's files, and works out the headline over all of them."""

import platform
from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from typing import Any

import torch

from ..data.samples import Samples
from ..errors import ToughenError
from ..evaluation.outcomes import Outcomes, Scoring
from ..evaluation.probing.findings import FINDINGS
from ..evaluation.records import EvalRecord, Json, Results
from ..evaluation.results import Evaluation
from ..evaluation.scores import TaskScore, as_json
from ..runtime.devices import choose_device
from ..runtime.files import FORMAT, read_tensors, write_tensors, write_text
from . import migrate
from .channels import channel_names
from .data_stats import yardsticks
from .folder import RunFolder, write_json
from .loading import Trained
from .plan import Plan
from .spreadsheet import samples_table

STORED = (
    *("labels", "predicted", "attacked", "survived", "breaking_eps", "adversarial", "radii"),
    *("proved", "proved_eps", "worst_outputs", "proved_outputs", "editable", "measures", "harm"),
    *("open_bound", "open_reason"),
)


def results_of(folder: RunFolder) -> Results:
    if (stored := folder.results()) is None:
        raise ToughenError(f"{folder.path} holds no results; finish it with `toughen run`.")
    try:
        return Results.from_json(stored)
    except (LookupError, TypeError, AttributeError) as error:
        raise ToughenError(f"{folder.results_file} is damaged ({error}); restore it.") from error


def add(
    folder: RunFolder,
    trained: Trained,
    plan: Plan,
    samples: Samples,
    result: Evaluation,
    origin: Json,
) -> None:
    """`results.json` is written last, so an evaluation is either in it whole or not at all.

    Args:
        origin: The `request`, the suite's `keys`, the hashes of the user's `code` for its threat
            and task, and the name of a limited `attacker`. That one's evaluation is no headline,
            but whatever it breaks counts as broken.
    """
    results, entry = folder.results() or _opening(trained, plan), result.summary()
    entry["test_sha256"], entry["versions"] = plan.data["test_sha256"], versions(plan.recipe.device)
    entry["transfer"] = None if result.title else plan.recipe.values["eval"]["transfer"]
    entry |= {"notes": list(plan.notes), **origin}
    results["evaluations"].append(entry)
    *earlier, new = map(EvalRecord.from_json, results["evaluations"])
    entry["headline"] = not new.attacker and new.merges_with((earlier or [new])[0])
    records = [*earlier, replace(new, headline=entry["headline"])]
    _store_outcomes(folder, len(records), samples, result)

    own, worst = (worst_case(folder, records, base) for base in (len(records), 1))
    classes = len(trained.classes)
    entry["combined"] = as_json(Scoring(own, samples.task, classes).within(new.level, own.survived))
    if entry["headline"]:
        results |= _headline(records, Scoring(worst, samples.task, classes))
    if own.refuted is not None and own.refuted.any():
        entry["warnings"].append(asdict(FINDINGS["proof-refuted"]))
    results["cost"]["eval_seconds"] = sum(record.seconds for record in records)
    sets = samples.task.target_kind == "sets"
    table = samples_table(worst, trained.classes, "verified" in results, sets)
    write_text(folder.samples_file, table)
    write_json(folder.results_file, results)


def _store_outcomes(folder: RunFolder, number: int, samples: Samples, result: Evaluation) -> None:
    found = result._outcomes
    tensors = {name: column for name, column in found.columns().items() if name in STORED}
    facts = {"sentences": result.sentences, "places": samples.places() if number == 1 else {}}
    if found.measured is not None:
        tensors["correct"] = found.correct
        facts |= {"names": found.names, "levels": found.levels}  # type: ignore[dict-item]
    path = folder.outcomes_file(number)
    path.parent.mkdir(exist_ok=True)
    write_tensors(path, {"index": samples.positions(), **tensors}, facts)


def _headline(records: list[EvalRecord], scoring: Scoring) -> dict[str, Any]:
    """The figures of each sample's worst case, as JSON."""
    first, worst = records[0], scoring.outcomes
    whole = [record for record in records if record.headline and record.clean.n >= len(worst)]
    levels = sorted({point.eps for record in whole for point in record.curve})
    found: dict[str, Any] = {
        "clean": as_json(scoring.within(0, worst.correct)),
        "robust": as_json(scoring.within(first.level, worst.survived)),
        "curve": list(map(as_json, scoring.curve(levels))),
    }
    if first.task:
        found |= {"task": first.task, "baseline": first.baseline and as_json(first.baseline)}
    if proofs := [record.verified for record in whole if record.verified]:
        assert worst.proved is not None
        bounds = (p for p in proofs if isinstance(p, TaskScore) and p.n == len(worst))
        best = max(bounds, key=first.standing, default=None)
        found["verified"] = (as_json(best) if best else {}) | as_json(scoring.share(worst.proved))
        curve = scoring.verified_curve(levels)
        found["verified_curve"] = [{"eps": p.eps, "verified": as_json(p.robust)} for p in curve]
    return found


def note_skipped(folder: RunFolder, suite: str, reasons: dict[str, str]) -> None:
    """Record the parts of a suite that have no meaning for the run's data."""
    results = folder.results()
    assert results is not None
    results["skipped"][suite] = results["skipped"].get(suite, {}) | reasons
    write_json(folder.results_file, results)


def note_other_norms(folder: RunFolder, found: Sequence[Evaluation]) -> None:
    """They are no evaluations of the run, so neither its headline nor the gate reads them."""
    results = folder.results()
    assert results is not None
    write_json(folder.results_file, results | {"other_norms": [each.summary() for each in found]})


def versions(device: torch.device | None = None) -> dict[str, str]:
    device = device or choose_device(None)
    return {
        **{name: version(name) for name in ("toughen", "torch", "accelerate")},
        "python": platform.python_version(),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
    }


def _opening(trained: Trained, plan: Plan) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "clean": None,
        "robust": None,
        "curve": [],
        "evaluations": [],
        "skipped": {},
        "training": trained.training,
        "versions": versions(plan.recipe.device),
        "data": plan.data,
        "channels": channel_names(plan.facts),
        "yardsticks": yardsticks(plan.test, plan.recipe.threat()),
        "cost": {"train_seconds": (trained.training or {}).get("seconds", 0.0)},
    }


def worst_case(
    folder: RunFolder, records: Sequence[EvalRecord], base: int, with_inputs: bool = False
) -> Outcomes:
    """The samples of evaluation number `base`, each with its worst outcome in any like it."""
    own, record = _outcomes(folder, base, with_inputs), records[base - 1]
    alike = (n for n, other in enumerate(records, 1) if n != base and other.merges_with(record))
    others = (_outcomes(folder, number, with_inputs) for number in alike)
    shared = (other[torch.isin(other.index, own.index)] for other in others)
    return replace(own.merge(*shared, level=record.level), places=own.places)


def _outcomes(folder: RunFolder, number: int, with_inputs: bool) -> Outcomes:
    columns, facts = read_tensors(folder.outcomes_file(number))
    found = Outcomes.from_columns(columns, migrate.outcomes(facts))
    return found if with_inputs else replace(found, adversarial=None)
