"""Adds an evaluation to a run's files, and works out the headline over all of them."""

import math
import platform
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from typing import Any

import torch
from torch import Tensor

from ..data.samples import Samples
from ..evaluation.figures import Measured, standing
from ..evaluation.probing.findings import FINDINGS
from ..evaluation.results import Evaluation
from ..evaluation.scores import Score, as_json
from ..runtime.devices import choose_device
from ..runtime.files import FORMAT, read_tensors, write_tensors, write_text
from ..task import Task
from . import migrate
from .channels import channel_names
from .data_stats import yardsticks
from .folder import RunFolder, write_json
from .loading import Trained
from .plan import Plan
from .spreadsheet import samples_table

Json = Mapping[str, Any]
# A tensor by name with a row for each sample and, under other tasks, what was `measured`.
Outcomes = dict[str, Any]

STORED = (
    *("labels", "predicted", "attacked", "survived", "breaking_eps"),
    *("adversarial", "radii", "proved", "proved_eps", "worst_outputs", "proved_outputs"),
    "editable",
)
MERGED = {"breaking_eps": torch.minimum, "proved": torch.maximum, "proved_eps": torch.maximum}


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
    results = folder.results() or _opening(trained, plan)
    evaluations = results["evaluations"]
    entry = result.summary()
    entry["test_sha256"], entry["versions"] = plan.data["test_sha256"], versions(plan.recipe.device)
    entry["transfer"] = None if result.title else plan.recipe.values["eval"]["transfer"]
    entry |= {"notes": list(plan.notes), **origin}
    entry["headline"] = not origin["attacker"] and _alike(entry, (evaluations or [entry])[0])
    evaluations.append(entry)

    tensors = {name: getattr(result, name) for name in STORED if getattr(result, name) is not None}
    facts: dict[str, Any] = {"sentences": result.sentences}
    facts["places"] = samples.places() if len(evaluations) == 1 else {}
    if measured := result._measured:
        tensors |= {"measures": measured.values, "harm": measured.harm, "correct": result.correct}
        facts |= {"names": measured.names, "levels": measured.levels}
    path = folder.outcomes_file(len(evaluations))
    path.parent.mkdir(exist_ok=True)
    write_tensors(path, {"index": samples.positions(), **tensors}, facts)

    own, worst = (worst_case(folder, evaluations, base) for base in (len(evaluations), 1))
    score = partial(_score, task=samples.task, classes=len(trained.classes))
    entry["combined"] = score(own, own["survived"], level_of(entry))
    if entry["headline"]:
        _headline(results, worst, score)
    if own["refuted"].any():
        entry["warnings"].append(asdict(FINDINGS["proof-refuted"]))
    results["cost"]["eval_seconds"] = sum(evaluation["seconds"] for evaluation in evaluations)
    sets = samples.task.target_kind == "sets"
    write_text(
        folder.samples_file, samples_table(worst, trained.classes, "verified" in results, sets)
    )
    write_json(folder.results_file, results)


def _headline(results: dict[str, Any], worst: Outcomes, score: Callable[..., Json]) -> None:
    evaluations, n = results["evaluations"], len(worst["labels"])
    whole = [e for e in evaluations if e["headline"] and e["clean"]["n"] >= n]
    levels = sorted({point["eps"] for evaluation in whole for point in evaluation["curve"]})
    results["clean"] = score(worst, worst["correct"], 0)
    results["robust"] = score(worst, worst["survived"], level_of(evaluations[0]))
    if "task" in (first := evaluations[0]):
        results |= {"task": first["task"], "baseline": first["baseline"]}
    results["curve"] = [
        {"eps": eps, "robust": score(worst, worst["breaking_eps"] > eps, eps)} for eps in levels
    ]
    if proofs := [evaluation["verified"] for evaluation in whole if "verified" in evaluation]:
        alike = (proof for proof in proofs if proof["n"] == n and "figures" in proof)
        best = sorted(alike, key=partial(standing, evaluations[0].get("task")))[-1:]
        results["verified"] = {**dict(*best), **score(worst, worst["proved"])}
        results["verified_curve"] = [
            {"eps": eps, "verified": score(worst, worst["proved_eps"] >= eps)} for eps in levels
        ]


def _score(
    worst: Outcomes, held: Tensor, level: float | None = None, *, task: Task, classes: int
) -> Json:
    """With a `level`, it includes the figures of any other task within that budget."""
    if (measured := worst.get("measured")) is None:
        return as_json(Score.of(held, worst["labels"], classes))
    share = Score.of(held, torch.zeros_like(held).long(), 1)
    return as_json(share if level is None else measured.score(task, share, measured.at(level)))


def level_of(evaluation: Json) -> float:
    """Its threat's budget, or that of the widest channel."""
    eps = evaluation["threat"]["eps"]
    return float(max(eps) if isinstance(eps, list) else math.inf if eps is None else eps)


def note_skipped(folder: RunFolder, suite: str, reasons: dict[str, str]) -> None:
    """Record the parts of a suite that have no meaning for the run's data."""
    results = folder.results()
    assert results is not None
    results["skipped"][suite] = results["skipped"].get(suite, {}) | reasons
    write_json(folder.results_file, results)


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


def label_of(evaluation: Json) -> str:
    """The suite's name, with the keys that the recipe gave it."""
    keys = ", ".join(f"{key}={value}" for key, value in evaluation["keys"].items())
    return f"{evaluation['suite']} ({keys})" if keys else evaluation["suite"]


def _alike(first: Json, second: Json) -> bool:
    """Worst cases merge only within one kind and one threat, on one test set."""
    same = all(first[key] == second[key] for key in ("kind", "threat", "test_sha256"))
    same &= first.get("task", {}).get("settings") == second.get("task", {}).get("settings")
    return same and (not first["code"] or not second["code"] or first["code"] == second["code"])


def worst_case(folder: RunFolder, evaluations: Sequence[dict[str, Any]], base: int) -> Outcomes:
    """The samples of evaluation number `base`, each with its worst outcome in any like it.

    A proof from any of those counts too, unless another has `refuted` it by breaking the sample.
    """
    worst = _outcomes(folder, base)
    for number, evaluation in enumerate(evaluations, start=1):
        if number == base or not _alike(evaluation, evaluations[base - 1]):
            continue
        other = _outcomes(folder, number)
        # Both indices ascend, so the shared samples line up.
        ours = torch.isin(worst["index"], other["index"]).nonzero()[:, 0]
        theirs = torch.isin(other["index"], worst["index"])
        broke = worst["survived"][ours] & ~other["survived"][theirs]
        worst["survived"][ours[broke]] = False
        if "measured" in worst:
            broke = _merge_measures(worst, other, ours, theirs, level_of(evaluation))
        worst["attacked"][ours[broke]] = other["attacked"][theirs][broke]
        for name, merged in MERGED.items():
            worst[name][ours] = merged(worst[name][ours], other[name][theirs])
    worst["refuted"] = worst["proved_eps"] >= worst["breaking_eps"]
    worst["proved"] &= ~worst["refuted"]
    worst["proved_eps"][worst["refuted"]] = -1
    return worst


def _merge_measures(
    worst: Outcomes, other: Outcomes, ours: Tensor, theirs: Tensor, level: float
) -> Tensor:
    """Returns which of the shared samples the other evaluation harmed more."""
    before = len(worst["measured"].levels)
    worst["measured"] = merged = worst["measured"].joined(other["measured"], ours, theirs)
    return merged.worst_within(level)[ours] >= before


def _outcomes(folder: RunFolder, number: int) -> Outcomes:
    stored, facts = read_tensors(folder.outcomes_file(number))
    unproved = torch.full_like(stored["breaking_eps"], -1)
    found: Outcomes = {"proved": unproved > 0, "proved_eps": unproved} | stored
    found["places"] = migrate.outcomes(facts)["places"]
    if "measures" not in stored:
        return found | {"correct": stored["predicted"] == stored["labels"]}
    measured = Measured(facts["names"], facts["levels"], stored["measures"], stored["harm"])
    return found | {"measured": measured}


def on_own_data(results: Json) -> list[Json]:
    evaluations = results["evaluations"]
    return [e for e in evaluations if e["test_sha256"] == evaluations[0]["test_sha256"]]


def own(results: Json) -> list[Json]:
    """The evaluations of the whole model on the run's own test data."""
    return [evaluation for evaluation in on_own_data(results) if not evaluation["attacker"]]
