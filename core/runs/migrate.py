"""Turns what format 1 stored into today's form, as it is read. No other module knows that format.

Nothing here writes. Each file has a format of its own, so a folder may hold files of both.
"""

import json
from collections.abc import Iterator, Mapping
from hashlib import sha256
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from ..config.document import Document
from ..evaluation.probing.findings import UNSTEADY
from ..models.calling import as_logits
from ..runtime.files import FORMAT, read_tensors
from ..task import is_classification
from . import probe

if TYPE_CHECKING:
    from .folder import RunFolder
    from .plan import Plan

Json = dict[str, Any]

# A recipe of format 1 left out these keys where they had these values.
UNWRITTEN_TRAIN: Mapping[str, Any] = {
    "graph": False,
    "eps_hold": 0.0,
    "eps_scale": 1.0,
    "head_first": 0.0,
    "minutes": None,
    "augment": [],
}
UNWRITTEN_EVAL: Mapping[str, Any] = {"effort": 1.0, "target": None, "classes": None, "threats": []}
# The kind of an evaluation that was stored without one, unless it is an attack.
KINDS: Mapping[str, str] = {"certify": "proof", "corruptions": "corruption"}


def document(written: Document) -> Document:
    """A `recipe.yaml`. A recipe without a format was written by hand, and stays as it is."""
    return _recipe(written) if _is_format_1(written) else written


def identity(stored: Json) -> Json:
    """A `run.json`."""
    if not _is_format_1(stored):
        return stored
    return stored | {"format": FORMAT, "recipe": _recipe(stored["recipe"])}


def results(stored: Json) -> Json:
    """A `results.json`."""
    if not _is_format_1(stored):
        return stored
    evaluations = [_evaluation(evaluation) for evaluation in stored["evaluations"]]
    added: Json = {"channels": [], "yardsticks": {}}
    return _with_defaults(stored, added) | {"format": FORMAT, "evaluations": evaluations}


def sentences(stored: Json) -> Json:
    """A `sentences.json`."""
    if not _is_format_1(stored):
        return stored
    found = [_with_defaults(sentence, {"threat": "word-swaps"}) for sentence in stored["sentences"]]
    return {"format": FORMAT, "sentences": found}


def outcomes(metadata: Json) -> Json:
    """The metadata of an evaluation's tensors."""
    return _with_defaults(metadata, {"places": {}}) if _is_format_1(metadata) else metadata


def audit_settings(settings: Json) -> Json:
    """The keys that a model's files give an audit, among them the task in an `export.json`."""
    if not isinstance(task := settings.get("task"), dict):
        return settings
    return settings | {"task": _task(task)}


def former_requests(plan: "Plan") -> Iterator[str]:
    """The hashes that `Plan.request` may have had in format 1, one for each way to name the task.

    They are in `results.json`, `unfinished.json` and the names of the scratch folders, and can't
    be converted there, since an evaluation's own recipe isn't stored.
    """
    values, task = plan.recipe.values, plan.recipe.values["task"]
    settings = {k: v for k, v in values["eval"].items() if (k, v) not in UNWRITTEN_EVAL.items()}
    others = {"classification": [[]], "multi-label": [[task | {"name": "multilabel"}]]}
    files = plan.recipe.suite_files().values()
    for named in [[task], *others.get(task["name"], [])]:
        asked = [values["threat"], settings, values["seed"], *named, *files]
        yield sha256(json.dumps([asked, plan.data["test_sha256"]]).encode()).hexdigest()[:16]


def predicts_as_stored(folder: "RunFolder", model: nn.Module, plan: "Plan") -> bool:
    """For results without a fingerprint, the first evaluation's predictions serve as the probe."""
    test, first = plan.test, next(iter(folder.evaluations()), None)
    if not first or first["test_sha256"] != plan.data["test_sha256"]:
        return True
    if not is_classification(test.task) or UNSTEADY & {w["code"] for w in first["warnings"]}:
        return True
    stored = read_tensors(folder.outcomes_file(1))[0]
    rows = torch.linspace(0, len(stored["index"]) - 1, probe.BOX_SAMPLES).long().unique()
    batch = test.batch(torch.searchsorted(test.positions(), stored["index"][rows]))
    scores = as_logits(probe.outputs(model, [batch], plan), len(batch))
    then = stored["predicted"][rows, None]
    if then.max() >= scores.shape[1]:
        return False
    behind = scores.amax(1, keepdim=True) - scores.gather(1, then.clamp_min(0))
    return not (behind > probe.TOLERANCE * scores.abs().max()).any()


def _is_format_1(stored: Mapping[str, Any]) -> bool:
    return str(stored.get("format")) == "1"


def _with_defaults(stored: Json, defaults: Mapping[str, Any]) -> Json:
    return stored | {key: value for key, value in defaults.items() if key not in stored}


def _recipe(stored: Json) -> Json:
    """The keys of the adapter and the components are left to `Recipe.completed`.

    Only their code knows the defaults, and that may not be imported yet.
    """
    return _with_defaults(stored, {"guessed": []}) | {
        "task": _task(stored.get("task") or {"name": "classification"}),
        "train": _with_defaults(stored["train"], UNWRITTEN_TRAIN),
        "eval": _with_defaults(stored["eval"], UNWRITTEN_EVAL),
    }


def _task(stored: Json) -> Json:
    return stored | {"name": "multi-label"} if stored.get("name") == "multilabel" else stored


def _evaluation(stored: Json) -> Json:
    added: Json = {
        "kind": KINDS.get(stored["suite"], "attack"),
        "success": None,
        "convergence": None,
        "labelled": True,
        "queries": None,
        "transitions": [],
        "keys": {},
        "code": [],
    }
    return _with_defaults(stored, added)
