"""The samples of `data.unlabelled`, and the labels that `data.teacher` gives them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from ..config import document
from ..data.classes import ClassNames
from ..data.manifest import Manifest
from ..data.samples import Samples, Splits, WithoutTargets
from ..errors import ToughenError, listing
from ..models.answers import answers
from ..models.devices import move
from ..models.own_precision import as_it_runs
from ..progress import Progress
from ..task import is_classification
from ..training.self_training import pseudo_labels
from . import leakage
from .audit_plan import first_plan, stored_with
from .folder import RunFolder
from .loading import matched
from .plan import Plan
from .reading import AuditData
from .recipe import UNLABELLED_KEYS, Recipe
from .trust import Admit, Consent, remember

# The keys of `data` that say where its samples lie, and how that one place is laid out.
PLACE_KEYS = ("name", "config", "split", "fold", "layout", "lists", *UNLABELLED_KEYS)
# Those that a run's model was built for, and that leave the samples the same ones.
MODEL_KEYS = ("size", "grey", "frames", "snippet", "rate", "max_length", "tokenizer")


def elsewhere(values: Mapping[str, Any], path: str) -> document.Document:
    """A recipe for the data at another path, with the keys that say what a sample is."""
    if path == values["data"].get("path"):
        return dict(values)
    data = {key: value for key, value in values["data"].items() if key not in PLACE_KEYS}
    guessed = [key for key in values.get("guessed") or () if key in data]
    return document.with_values({**values, "data": data, "guessed": guessed}, [("data.path", path)])


def read_training(
    recipe: Recipe,
    facts: Mapping[str, Any],
    progress: Progress,
    stored: Manifest | None = None,
    whole: bool = False,
) -> Splits:
    adapter = recipe.adapter()
    adapter.progress, adapter.manifest = progress, stored
    adapter.target_kind = recipe.task().target_kind
    progress.start("Reading", None)
    return adapter.read_training(recipe.values["model"]["name"], facts, whole)


def with_unlabelled(plan: Plan, progress: Progress, trust: bool, label: bool = True) -> Plan:
    """The plan with the samples of `data.unlabelled`, less any that it trains or tests on.

    Args:
        label: Whether to ask the teacher, which a mere check needn't.
    """
    data = plan.recipe.values["data"]
    if not (path := data.get("unlabelled")):
        if "teacher" in data:
            raise ToughenError(
                "data.teacher labels the samples of data.unlabelled; give those too."
            )
        return plan
    written = elsewhere(plan.recipe.values, path)
    recipe = Recipe.resolve(written, facts=plan.facts)
    more = read_training(recipe, plan.facts, progress, whole=True).train
    require_alike(more, plan.test, "data.unlabelled")
    count, task = len(more), plan.test.task
    if is_taught := label and "teacher" in data:
        more = more.with_targets(_taught(plan, written, count, progress, trust), task)
    else:
        more = WithoutTargets(more, task)
    by_group = not data.get("same_groups") and "horizon" not in plan.facts
    for others in filter(None, (plan.test, plan.validation)):
        more = leakage.apart_from(more, others, by_group, by_steps=True)
    if not len(more := leakage.apart_from(more, plan.train, by_group=False)):
        raise ToughenError(f"Every sample of {path} is in the labelled data; give other inputs.")
    more.labelled = is_taught
    by = "data.teacher" if "teacher" in data else "the model itself"
    note = f"{len(more):,} further samples are labelled by {by}."
    if lost := count - len(more):
        note += f" {lost:,} that repeat the labelled data or overlap the test's were left out."
    progress.say(note)
    return replace(plan, more=more, notes=[*plan.notes, note])


def require_alike(samples: Samples, test: Samples, what: str) -> None:
    """Only time may differ."""
    ours, theirs = (part.batch(torch.arange(1)) for part in (samples, test))
    sizes = zip(ours.axes or "?" * 9, ours.x.shape[1:], theirs.x.shape[1:], strict=False)
    if ours.x.ndim != theirs.x.ndim or any(a != b and axis != "T" for axis, a, b in sizes):
        raise ToughenError(
            f"The samples of {what} are shaped {tuple(ours.x.shape[1:])}, and those to test on "
            f"{tuple(theirs.x.shape[1:])}; give data of one kind."
        )


def admit_teacher(written: document.Document, admit: Admit) -> None:
    """Where a recipe is first read. Its teacher then opens without --trust."""
    if written["data"].get("teacher"):
        teacher = _teacher(written)
        Recipe.resolve(teacher, admit=admit)
        Recipe.resolve(teacher, admit=remember)


def _teacher(written: Mapping[str, Any], named: Any = None) -> document.Document:
    """The recipe of an audit of the teacher, on this data and without its labels."""
    named = named or written["data"]["teacher"]
    model = dict(named) if isinstance(named, Mapping) else {"name": named}
    data = {key: value for key, value in written["data"].items() if key not in UNLABELLED_KEYS}
    if (run := RunFolder(str(model.get("name")))).recipe_file.exists():
        model, own = run.model_keys(), run.document()["data"]
        data |= {key: own[key] for key in MODEL_KEYS if key in own}
    shared = {key: written[key] for key in ("adapter", "task", "guessed") if key in written}
    return document.empty() | shared | {"data": data, "model": model, "eval": {"classes": "none"}}


def _taught(
    plan: Plan, written: document.Document, count: int, progress: Progress, trust: bool
) -> torch.Tensor:
    """The teacher reads the files in its own way, with its own tokenizer or scaling."""
    teacher = _teacher(written, plan.recipe.values["data"]["teacher"])
    try:
        stored = stored_with(Recipe.resolve(teacher, admit=Consent(trust).admit))
        reading = AuditData.of(teacher, stored.get("facts"), False, Progress())
        theirs, model = first_plan(reading, stored, Progress(), trust)
        inputs = read_training(theirs.recipe, theirs.facts, progress, whole=True).train
    except ToughenError as error:
        raise ToughenError(f"In data.teacher: {error}") from error
    if len(inputs) != count:
        raise ToughenError(
            f"data.teacher reads {len(inputs):,} samples where the model reads {count:,}; choose "
            "a teacher that takes the same samples."
        )
    progress.start("Labelling", None)
    model = as_it_runs(move(matched(model, theirs.audited), plan.recipe.device))
    inputs = WithoutTargets(inputs, plan.test.task)
    outputs = answers(model, inputs, theirs.recipe.eval_config.fixed_batch_size)
    return pseudo_labels(outputs[:, _columns(plan, theirs, outputs.shape[1])], plan.train)


def _columns(plan: Plan, theirs: Plan, outputs: int) -> list[int]:
    """The teacher's output for each of the model's: by name or, if it names none, by order."""
    named = ClassNames(theirs.classes).named(plan.classes)
    is_classifier = is_classification(plan.test.task)
    if len(named) == len(plan.classes) and outputs == len(theirs.classes):
        return [named[name] for name in plan.classes]
    width = len(plan.classes) if is_classifier else plan.test.labels[0].numel()
    is_nameless = any(all(map(str.isdecimal, own.classes)) for own in (plan, theirs))
    if outputs != width or (is_classifier and not is_nameless):
        raise ToughenError(
            f"data.teacher gives {listing(theirs.classes)}, but the model gives "
            f"{listing(plan.classes)}. Choose a teacher with the same, or name its outputs, as in "
            "'data.teacher={name: teacher.onnx, class_names: [a, b]}'."
        )
    return list(range(outputs))
