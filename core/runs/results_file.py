"""Adds an evaluation to a run's files, and works out the headline over all of them."""

import math
import platform
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import torch
from torch import Tensor

from ..data.samples import Samples
from ..evaluation.results import Evaluation, Kind, Point, Score
from ..runtime.files import FORMAT, read_tensors, write_tensors, write_text
from .folder import RunFolder, write_json
from .loading import Trained, best_device
from .plan import Plan
from .spreadsheet import as_csv

Json = Mapping[str, Any]


def add(
    folder: RunFolder,
    trained: Trained,
    plan: Plan,
    samples: Samples,
    result: Evaluation,
    keys: dict[str, Any],
    attacker: str | None,
) -> None:
    """`results.json` is written last, so an evaluation is either in it whole or not at all.

    An evaluation by a limited `attacker` is no headline, but whatever it breaks counts as broken.
    """
    results = folder.results() or _opening(trained, plan)
    evaluations = results["evaluations"]
    entry = result.summary() | {"test_sha256": plan.data["test_sha256"], "versions": versions()}
    entry["transfer"] = None if result.title else plan.recipe.values["eval"]["transfer"]
    entry["notes"], entry["keys"] = list(plan.notes), keys
    entry["attacker"], entry["request"] = attacker, plan.request
    entry["headline"] = not attacker and _alike(entry, (evaluations or [entry])[0])
    evaluations.append(entry)

    names = ("labels", "predicted", "attacked", "survived", "breaking_eps", "adversarial", "radii")
    tensors = {name: getattr(result, name) for name in names if getattr(result, name) is not None}
    path = folder.outcomes_file(len(evaluations))
    path.parent.mkdir(exist_ok=True)
    write_tensors(path, {"index": samples.positions(), **tensors}, {"sentences": result.sentences})

    classes = len(trained.classes)
    own = worst_case(folder, evaluations, len(evaluations))
    entry["combined"] = asdict(Score.of(own["survived"], own["labels"], classes))
    worst = worst_case(folder, evaluations, 1)
    labels = worst["labels"]
    whole = [e for e in evaluations if e["headline"] and e["clean"]["n"] >= len(labels)]
    levels = sorted({point["eps"] for evaluation in whole for point in evaluation["curve"]})
    results["clean"] = asdict(Score.of(worst["predicted"] == labels, labels, classes))
    results["robust"] = asdict(Score.of(worst["survived"], labels, classes))
    results["curve"] = [
        asdict(Point(eps, Score.of(worst["breaking_eps"] > eps, labels, classes))) for eps in levels
    ]
    results["cost"]["eval_seconds"] = sum(evaluation["seconds"] for evaluation in evaluations)
    write_text(folder.samples_file, _samples_table(worst, trained.classes))
    write_json(folder.results_file, results)


def note_skipped(folder: RunFolder, suite: str, reasons: dict[str, str]) -> None:
    """Record the parts of a suite that have no meaning for the run's data."""
    results = folder.results()
    assert results is not None
    results["skipped"][suite] = results["skipped"].get(suite, {}) | reasons
    write_json(folder.results_file, results)


def versions() -> dict[str, str]:
    device = best_device()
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
        "versions": versions(),
        "data": plan.data,
        "cost": {"train_seconds": (trained.training or {}).get("seconds", 0.0)},
    }


def kind_of(evaluation: Json) -> Kind:
    """An evaluation that was stored without its kind is of a built-in suite."""
    older: dict[str, Kind] = {"certify": "proof", "corruptions": "corruption"}
    return evaluation.get("kind") or older.get(evaluation["suite"], "attack")


def label_of(evaluation: Json) -> str:
    """The suite's name, with the keys that the recipe gave it."""
    keys = ", ".join(f"{key}={value}" for key, value in evaluation.get("keys", {}).items())
    return f"{evaluation['suite']} ({keys})" if keys else evaluation["suite"]


def _alike(first: Json, second: Json) -> bool:
    """Worst cases merge only within one kind and one threat, on one test set."""
    same = all(first[key] == second[key] for key in ("threat", "test_sha256"))
    return same and kind_of(first) == kind_of(second)


def worst_case(
    folder: RunFolder, evaluations: Sequence[dict[str, Any]], base: int
) -> dict[str, Tensor]:
    """The samples of evaluation number `base`, each with its worst outcome in any like it."""
    worst = read_tensors(folder.outcomes_file(base))[0]
    for number, evaluation in enumerate(evaluations, start=1):
        if number == base or not _alike(evaluation, evaluations[base - 1]):
            continue
        other = read_tensors(folder.outcomes_file(number))[0]
        # Both indices ascend, so the shared samples line up.
        ours = torch.isin(worst["index"], other["index"]).nonzero()[:, 0]
        theirs = torch.isin(other["index"], worst["index"])
        broke = worst["survived"][ours] & ~other["survived"][theirs]
        worst["survived"][ours[broke]] = False
        worst["attacked"][ours[broke]] = other["attacked"][theirs][broke]
        worst["breaking_eps"][ours] = worst["breaking_eps"][ours].minimum(
            other["breaking_eps"][theirs]
        )
    return worst


def _samples_table(worst: dict[str, Tensor], classes: Sequence[str]) -> str:
    def name(number: int) -> str:
        return classes[number] if 0 <= number < len(classes) else ""

    columns = ("index", "labels", "predicted", "attacked", "survived", "breaking_eps")
    rows: list[Sequence[object]] = [
        ("index", "label", "predicted", "attacked", "correct", "survived", "breaking_eps")
    ]
    for index, label, clean, attacked, survived, eps in zip(
        *(worst[column].tolist() for column in columns), strict=True
    ):
        found = f"{eps:.6g}" if math.isfinite(eps) else ""
        rows.append(
            (
                index,
                name(label),
                name(clean),
                name(attacked),
                int(clean == label),
                int(survived),
                found,
            )
        )
    return as_csv(rows)


def on_own_data(results: Json) -> list[Json]:
    evaluations = results["evaluations"]
    return [e for e in evaluations if e["test_sha256"] == evaluations[0]["test_sha256"]]


def own(results: Json) -> list[Json]:
    """The evaluations of the whole model on the run's own test data."""
    return [evaluation for evaluation in on_own_data(results) if not evaluation["attacker"]]
