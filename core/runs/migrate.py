"""Turns what format 1 stored into today's form, as it is read. No other module knows that format.

Nothing here writes. Each file has a format of its own, so a folder may hold files of both.
"""

import csv
import io
import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from ..config.document import Document
from ..data.manifest import Manifest, Row
from ..data.samples import Samples, apart
from ..data.samples import split as split_samples
from ..errors import ToughenError
from ..evaluation.probing.findings import UNSTEADY
from ..models.black_box import DEFAULT_QUERIES
from ..models.calling import as_logits
from ..models.files import ModelFile
from ..runtime.files import FORMAT, read_tensors
from ..task import is_classification
from . import probe
from .manifests import manifest_of, with_held_out
from .targets import tasked

if TYPE_CHECKING:
    from .again import Again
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


def model(metadata: Json) -> Json:
    """The metadata of `model.safetensors`."""
    if not _is_format_1(metadata):
        return metadata
    facts = dict(metadata["facts"])
    features = ["_".join(name.casefold().split()) for name in facts.get("features") or ()]
    if "guarded" not in facts and facts.get("names", features) != features:
        facts.pop("features", None)  # The estimator's columns were taken by their places.
    if "annotated" not in facts:
        facts["by_time"] = False  # Frames were sampled by their numbers.
    if isinstance(table := facts.get("layout"), dict):  # The columns of a table of sentences.
        facts["layout"] = _with_defaults(table, {"others": [], "keys": []})
    if (audited := metadata.get("outside")) and "doubt" in audited:
        metadata = metadata | {"outside": audited | {"doubts": {"class-order": audited["doubt"]}}}
    return metadata | {"facts": facts}


def manifest(again: "Again") -> tuple[Manifest, str | None]:
    """The rows of a run that stored none, and the hash that its test samples must have.

    The data is read by today's rules, and by those keys that come nearest to the former ones. The
    test rows are whichever have the stored hash. Where rules that misread the data gave samples
    that can't be made again, the rows that `samples.csv` lists stand in, and there is no hash.
    """
    parts, failure, nearest = again.folder.identity()["parts"], None, None
    for pooled, keys in product((False, True), _former_keys(again)):
        try:
            found = _Former(again, keys, pooled)
        except ToughenError as error:
            failure = failure or error
            continue
        if exact := found.exact(parts):
            return exact, parts["test_sha256"]
        nearest = nearest or found.nearest(parts)
    if nearest:
        again.progress.say("Its data is read otherwise now, so its samples.csv gives the samples.")
        return nearest, None
    listed = [
        Row(row["file"], row["label"], "test")
        for row in _listed(again.folder)
        if set(row) & {"file", "row", "first_row"} == {"file"} and "label" in row
    ]
    if failure and not listed:
        raise failure
    return Manifest(listed), parts["test_sha256"] if len(listed) in (0, parts["test"]) else None


def _former_keys(again: "Again") -> Iterator[Json]:
    data = again.recipe().values["data"]
    lenient = {key: True for key in ("same_groups", "skip_bad") if key in data}
    others: list[Json] = [{"even_steps": False}] if data.get("horizon") else []
    if "layout" in data and data["label"] is None:
        others.append({"label": "folder"})
    if "sheet" in data:
        files = [Path(data["path"] or ""), *Path(data["path"] or "").glob("*.[xo][ld]s*")]
        is_book = any(re.fullmatch(r"\.(xls.?|ods)", file.suffix, re.I) for file in files)
        others += [{"sheet": str(number)} for number in range(1, 25) if is_book]
    yield from ({}, lenient, *(lenient | keys for keys in others))


def _listed(folder: "RunFolder") -> list[dict[str, str]]:
    """The rows of `samples.csv`, less the apostrophe that keeps a cell from being a formula."""
    if not folder.samples_file.exists():
        return []
    rows = csv.DictReader(io.StringIO(folder.samples_file.read_text("utf-8")))
    return [{k: re.sub(r"^'(?=[-=+@])", "", cell) for k, cell in row.items()} for row in rows]


class _Former:
    """One reading of a run's data, with its training rows first, and then any test rows.

    Args:
        pooled: Whether to pass over the data's splits and folds, as the first release did.
    """

    def __init__(self, again: "Again", keys: Json, pooled: bool) -> None:
        trained, recipe = again.trained, again.recipe(**keys)
        self.again, adapter, name = again, recipe.adapter(), recipe.values["model"]["name"]
        adapter.progress = again.progress
        if trained.audited:
            splits = adapter.read_all(name, trained.facts, trained.audited["test_only"])
        else:
            splits = adapter.read_for(name, trained.facts)
        if pooled and splits.manifest and not trained.audited:
            rows = [replace(row, split="train", fold="") for row in adapter.rows() if row.target]
            adapter.manifest = replace(splits.manifest, rows=rows)
            splits = adapter.read_for(name, trained.facts)
        known = trained.audited["numbers"] if trained.audited else trained.classes
        names = {label: _as_spelt(label, known) for label in splits.classes}
        self.splits = replace(splits, classes=list(names.values()))
        found = manifest_of(splits, is_audit=bool(trained.audited))
        self.manifest = replace(
            found, keys=found.keys | keys, outputs=[names.get(n, n) for n in found.outputs]
        )
        for row in found.rows if found.kind == "classes" else ():
            row.target = names.get(row.target, row.target)

    def exact(self, parts: Json) -> Manifest | None:
        """An audit's samples are only counted here, since its own plan makes their hash."""
        splits, trained = self.splits, self.again.trained
        if trained.audited:
            count = len(apart(splits.test or splits.train, []))
            return self.manifest if count == parts["test"] else None
        if not (order := self.again.order_of(splits)):
            return None

        def is_stored(test: Samples) -> bool:
            return order.applied(apart(test, [])).digest() == parts["test_sha256"]

        if splits.test is not None and is_stored(tasked(splits.test, trained.task)):
            return self.manifest
        pool = tasked(splits.train, trained.task)
        for train, test in self._held_out(pool):
            if len(test) and is_stored(pool.subset(test)):
                return self._with_test(len(pool), train.tolist(), test.tolist())
        return None

    def _held_out(self, pool: Samples) -> Iterator[tuple[Tensor, Tensor]]:
        """What was never trained on, or else a split by the run's seed, with groups or without."""
        seen = self._seen(pool)
        yield seen.nonzero()[:, 0], (~seen).nonzero()[:, 0]
        for groups in (pool.groups, None):
            (whole := pool.subset(torch.arange(len(pool)))).groups = groups
            train, test = split_samples(whole, 0.2, self.again.trained.recipe.seed)
            yield train.positions(), test.positions()

    def nearest(self, parts: Json) -> Manifest | None:
        """None unless all training samples are there, and the test samples are read otherwise."""
        samples = [part for part in (self.splits.train, self.splits.test) if part is not None]
        seen = torch.cat(list(map(self._seen, samples))).tolist()
        rows, listed = self.manifest.rows[: len(seen)], _listed(self.again.folder)
        test = _places(listed, rows)
        if self.again.trained.audited or sum(seen) < parts["train"] or len(test) != len(listed):
            return None
        labels = [rows[at].target for at in test]
        relabelled = self.manifest.kind == "classes" and labels != [r.get("label") for r in listed]
        if not test or (len(rows) == parts["train"] + parts["test"] and not relabelled):
            return None
        return self._with_test(len(rows), [at for at, was in enumerate(seen) if was], test)

    def _with_test(self, count: int, train: list[int], test: list[int]) -> Manifest:
        return with_held_out(replace(self.manifest, rows=self.manifest.rows[:count]), train, test)

    def _seen(self, samples: Samples) -> Tensor:
        if not (file := self.again.folder.seen_file).exists():
            return torch.zeros(len(samples), dtype=torch.bool)
        return torch.isin(samples.fingerprints(), read_tensors(file)[0]["fingerprints"])


def _places(listed: list[dict[str, str]], rows: list[Row]) -> list[int]:
    """Where the rows of `samples.csv` lie among a manifest's, as far as they do."""
    index = {(row.source, row.first): at for at, row in enumerate(rows)}
    keys = ((r.get("file", ""), int(r.get("row") or r.get("first_row") or 0)) for r in listed)
    return [index[key] for key in keys if key[0] and key in index]


def _as_spelt(label: str, known: Collection[str]) -> str:
    """A class's name in format 1: 24,000 was 24, and a float32 had all the digits of a float64."""
    if label in known:
        return label
    with suppress(ValueError):
        value = float(label.replace(",", "."))
        same = (name for name in known if float(name) in (value, torch.tensor(value).item()))
        return next(same, label)
    return label


def former_requests(plan: "Plan") -> Iterator[str]:
    """The hashes that `Plan.request` may have had in format 1, one for each way to name the task.

    They are in `results.json`, `unfinished.json` and the names of the scratch folders, and can't
    be converted there, since an evaluation's own recipe isn't stored.
    """
    values = plan.recipe.values
    task = {k: v for k, v in values["task"].items() if (k, v) != ("channels_last", None)}
    settings = {k: v for k, v in values["eval"].items() if (k, v) not in UNWRITTEN_EVAL.items()}
    others: Json = {"classification": [[]], "multi-label": [[task | {"name": "multilabel"}]]}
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
    if not torch.isin(stored["index"], test.positions()).all():  # They come from samples.csv.
        return True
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
        "model": _queried(stored["model"]),
        "train": _with_defaults(stored["train"], UNWRITTEN_TRAIN),
        "eval": _with_defaults(stored["eval"], UNWRITTEN_EVAL),
    }


def _queried(keys: Json) -> Json:
    """An ONNX file was always a black box."""
    file = ModelFile.in_recipe(str(keys.get("name")))
    if file is None or file.path.suffix.lower() != ".onnx":
        return keys
    return keys | {"queries": keys.get("queries") or DEFAULT_QUERIES}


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
