"""Plans for a model that was trained elsewhere, with the data's labels matched to its outputs."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from ..batch import Batch
from ..config import document
from ..data.classes import ClassNames
from ..data.matching import match_classes
from ..data.samples import WithoutTargets, sample_across_classes
from ..errors import ToughenError, listing
from ..methods.base import Design
from ..models.access import Access, access_of
from ..models.answers import answers
from ..models.black_box import DEFAULT_QUERIES
from ..models.declarations import require_classifier
from ..models.files import ModelFile
from ..models.frames import endpoint_in
from ..models.hooks import Hooks, class_names, own_task
from ..models.layouts import rearranged
from ..models.onnx.opening import box_if_needed, why_queried
from ..models.onnx.training import why_untrainable
from ..models.own_precision import saved_halves
from ..models.purpose import gives_one_number
from ..models.trees.ensemble import NotTrees
from ..progress import Progress
from ..runtime.files import read_tensors
from ..task import is_classification
from . import agreement, heads, migrate, targets
from .again import CHANGED, Again, blaming_changes
from .folder import RunFolder
from .heads import Facts
from .layouts import doubted_layout, outputs_and_layout
from .loading import rebuilt
from .merging import Groups, grouped
from .ordering import ALIASES, Order
from .plan import Plan
from .reading import AuditData
from .recipe import Recipe
from .weights import load_weights

# The mean concordance that another matching of labels must add, for the assumed one to be doubted.
LEAST_GAIN = 0.1


def stored_with(recipe: Recipe) -> dict[str, Any]:
    """The classes, facts and design of `model.weights`, if those are a like recipe's run's."""
    if not (weights := recipe.values["model"].get("weights")):
        return {}
    folder = RunFolder(Path(weights).parent)
    if Path(weights) != folder.model_file or not folder.identity_file.exists():
        return {}
    theirs = folder.identity()["recipe"]
    ours = (recipe.values["adapter"], recipe.values["model"]["name"])
    if (theirs["adapter"], theirs["model"]["name"]) != ours:
        return {}
    stored = migrate.model(read_tensors(folder.model_file)[1])
    same_method = theirs["method"]["name"] == recipe.values["method"]["name"]
    return stored | {"design": stored["design"] if same_method else None}


def first_plan(
    reading: AuditData, stored: Mapping[str, Any], progress: Progress, trust: bool
) -> tuple[Plan, nn.Module]:
    """Build the model, and match the data's labels to its outputs."""
    for note in reading.splits.notes:  # They explain why a model may not fit.
        progress.say(note)
    recipe = reading.recipe
    model, facts, notes = built(recipe, reading.facts, stored.get("design"), trust)
    if (reason := Hooks.of(model).untrained) and "weights" not in recipe.values["model"]:
        raise ToughenError(f"{reason} Its answers would be random; name a fine-tuned model.")
    if not recipe.names_task:
        if own := own_task(model):
            written = targets.named(reading.document, own.name)
            again = AuditData.of(written, None, reading.test_only, progress)
            return first_plan(again, stored, progress, trust)
        require_classifier(model)
    few = reading.samples.batch(torch.arange(min(2, len(reading.samples))))
    task = recipe.task(facts)
    example = replace(few, y=few.y.long(), task=task)
    if recipe.model_file and box_if_needed(model, example):
        return _by_queries(reading, str(why_queried(model)), stored, progress, trust)
    notes += filter(None, [why_queried(model)])
    outputs, layout = outputs_and_layout(model, example)
    if layout:
        notes.append(f"The model takes each sample {layout}.")
    arranged, stored = rearranged(model, layout), stored or heads.stored_in_weights(recipe)
    names = heads.stored_names(stored) or class_names(model)
    names = names if names and len(names) == outputs else None
    if not recipe.names_task and names is None and outputs == 2:
        _require_two_classes(reading, arranged, few)
    match = _of_classes if is_classification(task) else _of_targets
    found = match(reading, arranged, names, outputs, stored.get("facts", {}))
    reading, misfit = found.reading, None if layout or stored else _layout_doubt(reading, model)
    doubts = {code: why for code, why in (("class-order", found.doubt), ("layout", misfit)) if why}
    notes += [*found.notes, *doubts.values()]
    kept: Facts = {"names": found.names, "groups": found.groups, "layout": layout, "notes": notes}
    kept |= {
        "doubts": doubts,
        "halves": saved_halves(model),
        "obstacle": why_unhardenable(model, recipe),
    }
    facts = facts | {key: reading.facts[key] for key in {"task"} & reading.facts.keys()}
    plan = replace(reading, facts=facts).plan(found.numbers, found.classes, notes, kept, doubts)
    for note in plan.notes[len(reading.splits.notes) :]:
        progress.say(note)
    return plan, model


def why_unhardenable(model: nn.Module, recipe: Recipe) -> str | None:
    if Access.TREES in access_of(model):
        return _why_unrefittable(model, recipe.model_file)
    if Access.GRADIENTS not in access_of(model):
        return "it gives no gradients. Harden the network behind it, or leave out model.queries"
    if next(model.parameters(), None) is None:
        return "it has no weights to train, as with a frozen graph. Give it as it was before that"
    return why_untrainable(model)


def _why_unrefittable(model: nn.Module, file: Path | None) -> str | None:
    if file is None:
        return "its trees come from code, and have no file to go back into. Save them to one"
    if (kind := ModelFile(file).kind) in ("ONNX", "XGBoost dump"):
        return f"no library fits trees from an {kind} file. Give the model that it was made from"
    try:
        endpoint_in(model).trees()  # type: ignore[union-attr]
    except NotTrees as reason:
        return str(reason)
    return None


def _by_queries(
    reading: AuditData, reason: str, stored: Mapping[str, Any], progress: Progress, trust: bool
) -> tuple[Plan, nn.Module]:
    """The recipe asks for a black box from now on, so that the run opens as one."""
    written = document.with_values(reading.document, [("model.queries", DEFAULT_QUERIES)])
    again = AuditData.of(written, None, reading.test_only, progress)
    splits = replace(again.splits, notes=[*again.splits.notes, reason])
    return first_plan(replace(again, splits=splits), stored, progress, trust)


class Matching(NamedTuple):
    """How the data's labels fit a model's outputs.

    Attributes:
        names: That of each output.
        classes: That of each class, which may be a group of outputs.
        numbers: Each label's class.
        doubt: Why the labels may mean other outputs.
    """

    reading: AuditData
    names: Sequence[str] | None
    classes: list[str]
    numbers: Mapping[str, int]
    groups: Groups | None
    notes: list[str]
    doubt: str | None


def _of_classes(
    reading: AuditData, model: nn.Module, names: Sequence[str] | None, outputs: int, facts: Facts
) -> Matching:
    given = _given(reading, facts, outputs)
    outputs_of, matched, notes = match_classes(reading.labels, names, outputs, given)
    doubt = None if given else _doubt(reading, model, outputs_of, names, outputs)
    numbers, classes, groups = grouped(outputs_of, ClassNames(matched).titles())
    return Matching(reading, matched, classes, numbers, groups, notes, doubt)


def _of_targets(
    reading: AuditData, model: nn.Module, names: Sequence[str] | None, outputs: int, facts: Facts
) -> Matching:
    ordered, classes, notes = _with_outputs(reading, names, outputs)
    in_order = {label: [n] for n, label in enumerate(reading.labels)}
    doubt = _doubt(reading, model, in_order, None, outputs) if notes else None
    return Matching(_with_tolerance(ordered, model), names, classes, {}, None, notes, doubt)


def _layout_doubt(reading: AuditData, model: nn.Module) -> str | None:
    recipe, count = reading.recipe, len(reading.labels)
    is_told = heads.is_published(recipe) or recipe.values["model"].get("channels_last")
    if is_told or count < 2 or not is_classification(task := recipe.task(reading.facts)):
        return None
    samples = targets.tasked(reading.samples, task)
    return doubted_layout(model, samples, count, recipe.eval_config.fixed_batch_size)


def _require_two_classes(reading: AuditData, model: nn.Module, few: Batch) -> None:
    """One number for each sample is a logit only if the data's labels are two classes.

    Not even then for a head of transformers, which takes one output for a regression.
    """
    if 0 < len(reading.labels) <= 2 and not heads.is_published(reading.recipe):
        return
    if gives_one_number(model, few):
        raise ToughenError(
            f"{reading.recipe.values['model']['name']} gives one number for each sample. Set "
            "task=regression if it is a quantity or a score, as a reranker's is, or "
            "task=classification if it is the logit or the probability of one of two classes."
        )


def _given(reading: AuditData, facts: Mapping[str, Any], outputs: int) -> Any:
    """`eval.classes`, or else the classes that a run was told its labels stand for."""
    aliases = {k: v for k, v in facts.get(ALIASES, {}).items() if k in reading.labels}
    return reading.recipe.given_classes(outputs) or aliases or None


def _doubt(
    reading: AuditData,
    model: nn.Module,
    guess: Mapping[str, Sequence[int]],
    names: Sequence[str] | None,
    outputs: int,
) -> str | None:
    """Why labels that were matched by their order or number are likely to mean other outputs.

    The other matching isn't adopted, since one that is chosen on the test data flatters the model.
    """
    labels, settings = list(reading.labels), reading.recipe.eval_config
    if len(ClassNames(names or ()).named(labels)) == len(labels):
        return None
    # Beyond ten, a data set that sorted its folders as words has another order.
    if names is None and outputs <= 10 and labels == [str(n) for n in range(outputs)]:
        return None
    samples = targets.tasked(reading.samples, reading.recipe.task(reading.facts))
    most = min(agreement.MOST_SAMPLES, settings.limit or agreement.MOST_SAMPLES)
    found = agreement.concordance(model, samples, len(labels), settings.fixed_batch_size, most)
    clear = agreement.clear_matches(found)
    other = {n: output for n, output in clear.items() if output != guess[labels[n]][0]}
    gain = sum(found[n, output] - found[n, guess[labels[n]][0]] for n, output in other.items())
    if gain < LEAST_GAIN * len(labels):
        return None
    pairs = listing(f"{labels[n]}: {output}" for n, output in clear.items())
    return (
        "The labels were matched to the model's outputs by their order or their numbers, but its "
        f"answers fit another matching far better. If so, set 'eval.classes={{{pairs}}}'."
    )


def _with_tolerance(reading: AuditData, model: nn.Module) -> AuditData:
    """Without targets, a task's open settings follow from the answers that stand in for them."""
    task, settings = reading.recipe.task(reading.facts), reading.recipe.eval_config
    if reading.labels or task.describe().get("tolerance", 0) is not None:
        return reading
    blank = WithoutTargets(reading.samples, task)
    few = sample_across_classes(blank, agreement.MOST_SAMPLES, reading.recipe.seed)
    y = answers(model, few, settings.fixed_batch_size)
    if len(y) < 2 or not (y.std(0) > 0).all() or task.name != "regression":
        return reading  # The evaluation asks for a tolerance.
    found = {"tolerance": task.defaults(y)["tolerance"]}
    return replace(reading, facts=reading.facts | {"task": reading.facts.get("task", {}) | found})


def _with_outputs(
    reading: AuditData, names: Sequence[str] | None, outputs: int
) -> tuple[AuditData, list[str], list[str]]:
    """Under another task: the targets in the order of the outputs, their names, and any note.

    The note says that their order was assumed.
    """
    labels, y = list(reading.labels), reading.samples.labels
    given = reading.recipe.given_classes(outputs)
    numbered, are_sets = [str(n) for n in range(outputs)], reading.splits.target_kind == "sets"
    if not labels:
        return reading, list(given if isinstance(given, list | tuple) else names or numbered), []
    found = ClassNames(names or ()).named(labels)
    if given and y.ndim == 2:
        outputs_of, names, _ = match_classes(labels, names, outputs, given)
        found = {label: own[0] for label, own in outputs_of.items() if len(own) == 1}
    elif are_sets and len(found) < len(labels) and set(labels) <= set(numbered):
        found = {label: int(label) for label in labels}
    is_whole = are_sets or len(labels) == outputs
    if y.ndim == 2 and len(set(found.values())) == len(labels) and is_whole:
        order = Order(list(names or numbered), {label: found[label] for label in labels})
        task = reading.recipe.task()
        samples = order.applied(reading.samples.with_targets(y, task))
        facts = reading.facts | {"task": task.defaults(samples.labels)}
        return replace(reading, samples=samples, facts=facts), order.classes, []
    if y[0].numel() != outputs:
        raise ToughenError(
            f"The model has {outputs:,} outputs, but the data has {y[0].numel():,} targets a "
            f"sample: {listing(labels)}. Name the right columns in data.label, or the outputs in "
            "model.class_names."
        )
    if y.ndim == 2 and any(labels.index(label) != output for label, output in found.items()):
        raise ToughenError(
            f"The model gives {listing(names or [])}, but the data has {listing(labels)}. "
            "Map each target to its output in eval.classes."
        )
    is_assumed = len(labels) > 1 and y.ndim == 2
    notes = [f"The model's outputs are taken to be, in order: {listing(labels)}."]
    return reading, labels, notes if is_assumed else []


def later_plan(again: Again) -> Plan:
    """A plan to evaluate a run again, with the data's labels matched to its outputs anew."""
    trained, progress, stored = again.trained, again.progress, again.trained.audited or {}
    if (
        not stored
        and again.recipe().values["eval"]["classes"] == trained.recipe.values["eval"]["classes"]
    ):
        return again.plan()  # Any such key was used in training.
    manifest, digest = (None, None) if again.changed_keys else again.stored()
    test_only = stored.get("test_only", True)
    with blaming_changes() if manifest else nullcontext():
        reading = AuditData.of(again.document, trained.facts, test_only, progress, manifest)
    ours, theirs = reading.recipe.values, trained.recipe.values
    same_key = ours["eval"]["classes"] == theirs["eval"]["classes"]
    numbers, notes = stored.get("numbers", {}) if same_key else {}, list[str]()
    doubts = {k: v for k, v in stored.get("doubts", {}).items() if same_key or k == "layout"}
    if same_key and numbers.keys() == set(reading.labels):
        notes = stored.get("notes", [])
    reading, numbers, matching = rematched(reading, numbers, stored, trained.classes, trained.facts)
    plan = reading.plan(numbers, trained.classes, matching or notes, {}, doubts)
    if same_key and digest not in (None, plan.data["test_sha256"]):
        raise ToughenError(CHANGED)
    return plan.announced(progress)


def rematched(
    reading: AuditData,
    numbers: Mapping[str, int],
    audited: Mapping[str, Any],
    classes: list[str],
    facts: Facts,
) -> tuple[AuditData, Mapping[str, int], list[str]]:
    """Further data for a model with these classes, each label's class, and notes on that.

    Args:
        numbers: The classes of the labels that are known.
    """
    if not is_classification(reading.recipe.task(facts)):
        outputs = len(classes)
        if reading.labels and reading.splits.target_kind != "sets":
            outputs = facts["classes"]
        names = audited.get("names") or (classes if len(classes) == outputs else None)
        return replace(_with_outputs(reading, names, outputs)[0], facts=facts), numbers, []
    if numbers.keys() >= set(reading.labels):
        return reading, numbers, []
    names = audited.get("names", classes)
    given = _given(reading, facts, len(names))
    outputs_of, _, notes = match_classes(reading.labels, names, len(names), given)
    groups = audited.get("groups") or [[output] for output in range(len(names))]
    class_of = {output: number for number, group in enumerate(groups) for output in group}
    numbers = {label: class_of[outputs[0]] for label, outputs in outputs_of.items()}
    if any(groups[numbers[label]] != sorted(set(own)) for label, own in outputs_of.items()):
        raise ToughenError(
            "These labels would merge the model's outputs otherwise than the run did; use "
            "`toughen audit` for a new run."
        )
    return reading, numbers, notes


def built(
    recipe: Recipe, facts: Facts, design: Design | None, trust: bool
) -> tuple[nn.Module, Facts, list[str]]:
    if design:
        model = rebuilt(recipe, facts, design, trust)
        return model, facts, load_weights(model, Path(recipe.values["model"]["weights"]))
    return heads.with_own_head(recipe, facts)
