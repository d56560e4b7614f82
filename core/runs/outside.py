"""Plans for a model that was trained elsewhere, whose data needs no training split or labels."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..config.document import Document
from ..config.schema import parameters
from ..data.providers import providers
from ..data.samples import Samples, Splits
from ..errors import ToughenError, listing
from ..methods.base import Design
from ..models.hooks import Hooks, class_names
from ..progress import Progress
from ..runtime.files import read_tensors
from ..task import is_classification
from ..warnings import Caution
from . import targets
from .folder import RunFolder
from .layouts import outputs_and_layout
from .loading import Trained, rebuilt
from .merging import grouped
from .plan import Facts, Plan, apart, new_model
from .recipe import Recipe
from .weights import Misfit, load_weights


@dataclass(frozen=True)
class Reading:
    """The data as a trained model takes it, before its labels are matched to the model's."""

    recipe: Recipe
    splits: Splits
    samples: Samples
    facts: Facts
    test_only: bool

    @classmethod
    def of(
        cls, document: Document, facts: Facts | None, test_only: bool, progress: Progress
    ) -> "Reading":
        """`facts` are those that toughen has stored with the model, if it has."""
        draft = Recipe.resolve(document)
        adapter = draft.adapter()
        adapter.progress, adapter._queried = progress, hasattr(draft.factories["model"], "_whole")
        if facts is not None:  # The model's task is settled.
            adapter.target_kind = draft.task().target_kind
        progress.start("Reading", None)
        splits = adapter.read_all(draft.values["model"]["name"], facts, test_only)
        samples = splits.test or splits.train
        found = {"classes": max(2, len(splits.classes)), **splits.facts}
        if facts and found.get("channels") != facts.get("channels"):
            raise ToughenError(
                f"The data has {found.get('channels')} channels, but the model takes "
                f"{facts.get('channels')}; choose one with the same."
            )
        document = targets.with_task(document, draft, splits)
        if splits.classes and not is_classification(task := Recipe.resolve(document).task()):
            # The model gives its targets in their own units already.
            measured = targets.facts_of(task, samples, splits.facts)
            found |= {key: value for key, value in measured.items() if key != "targets"}
        suggested = adapter.suggest(Splits(samples, None, splits.classes, found))
        recipe = Recipe.resolve(document, facts=facts or found, suggested=suggested)
        notes = [f"The data is read by the adapter {recipe.values['adapter']}.", *splits.notes]
        return cls(recipe, replace(splits, notes=notes), samples, facts or found, test_only)

    @property
    def labels(self) -> Sequence[str]:
        return [] if self.recipe.eval_config.classes == "none" else self.splits.classes

    def plan(
        self,
        numbers: Mapping[str, int],
        classes: list[str],
        notes: Sequence[str],
        stored: Mapping[str, Any],
    ) -> Plan:
        """`numbers` give each label's class."""
        notes, labels = [*self.splits.notes, *notes], torch.zeros(len(self.samples)).long()
        task = self.recipe.task(self.facts)
        notes += targets.note_on(task)
        if self.labels and not is_classification(task):
            labels = task.targets(self.samples.labels)
        elif self.labels:
            labels = torch.tensor([numbers[label] for label in self.labels])[self.samples.labels]
        else:
            notes.append("There are no labels, so the model's own clean answers stand in for them.")
        test = apart(self.samples.with_targets(labels, task), notes)
        threat = self.recipe.threat().describe()
        keys = (
            f"{k}={_short(v)}"
            for k, v in threat.items()
            if k not in ("name", "edits") and v is not None
        )
        notes.append(f"The threat is {', '.join([threat['name'], *keys])}.")
        warnings = list(self.splits.warnings)
        if self.splits.test is not None and (count := len(self.splits.train)):
            message = (
                f"{count:,} of the {len(self.samples):,} samples are from a training split. If the "
                "model learnt from them, that flatters every figure; give the test split alone."
            )
            warnings.append(Caution("training-split", message, doubt=True))
        outside = {"test_only": self.test_only, "numbers": dict(numbers), **stored}
        parts = (test.subset(torch.arange(0)), test, classes, self.facts, notes)
        return Plan(self.recipe, *parts, bool(self.labels), outside, warnings)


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
    stored = read_tensors(folder.model_file)[1]
    same_method = theirs["method"]["name"] == recipe.values["method"]["name"]
    return stored | {"design": stored.get("design") if same_method else None}


def first_plan(
    reading: Reading, stored: Mapping[str, Any], progress: Progress, trust: bool
) -> tuple[Plan, nn.Module]:
    """Build the model, and match the data's labels to its outputs."""
    for note in reading.splits.notes:  # They explain why a model may not fit.
        progress.say(note)
    model, facts, notes = _built(reading.recipe, reading.facts, stored.get("design"), trust)
    if reason := Hooks.of(model).untrained:
        raise ToughenError(f"{reason} Train it with `toughen run`, or name a fine-tuned model.")
    few = reading.samples.batch(torch.arange(min(2, len(reading.samples))))
    task = reading.recipe.task(facts)
    outputs, layout = outputs_and_layout(model, replace(few, y=few.y.long(), task=task))
    if layout:
        notes.append(f"The model takes each sample {layout}.")
    names = (
        (stored.get("outside") or {}).get("names") or stored.get("classes") or class_names(model)
    )
    names = names if names and len(names) == outputs else None
    given = reading.recipe.eval_config.classes
    if is_classification(task):
        outputs_of, names, matching = providers().match_classes(
            reading.labels, names, outputs, given
        )
        numbers, classes, groups = grouped(outputs_of, _titles(names))
    else:
        reading, classes, matching = _with_outputs(reading, names, outputs)
        numbers, groups = {}, None
    kept = {"names": names, "groups": groups, "layout": layout, "notes": [*notes, *matching]}
    facts = facts | {key: reading.facts[key] for key in ("task",) if key in reading.facts}
    plan = replace(reading, facts=facts).plan(numbers, classes, [*notes, *matching], kept)
    for note in plan.notes[len(reading.splits.notes) :]:
        progress.say(note)
    return plan, model


def _with_outputs(
    reading: Reading, names: Sequence[str] | None, outputs: int
) -> tuple[Reading, list[str], list[str]]:
    """Under another task: the targets in the order of the outputs, their names, and any note."""
    given, y = list(reading.labels), reading.samples.labels
    numbered = [str(number) for number in range(outputs)]
    if not given:
        return reading, list(names or numbered), []
    for known in (names, numbered) if reading.splits.target_kind == "sets" else (names,):
        if known and y.ndim == 2 and set(given) <= set(known):
            if len(given) < outputs and reading.splits.target_kind != "sets":
                break
            wider = y.new_zeros(len(y), outputs)
            wider[:, [list(known).index(name) for name in given]] = y
            samples = reading.samples.with_targets(wider)
            facts = reading.facts | {"task": reading.recipe.task().defaults(wider)}
            return replace(reading, samples=samples, facts=facts), list(names or known), []
    if y[0].numel() != outputs:
        raise ToughenError(
            f"The model has {outputs:,} outputs, but the data has {y[0].numel():,} targets a "
            f"sample: {listing(given)}. Name the right columns in data.label, or the outputs in "
            "model.class_names."
        )
    notes = [f"The model's outputs are taken to be, in order: {listing(given)}."]
    return reading, given, notes if len(given) > 1 else []


def later_plan(document: Document, trained: Trained, digest: str, progress: Progress) -> Plan:
    """A plan to evaluate a run again: on its own data, whose hash is `digest`, or other."""
    stored = trained.outside or {}
    reading = Reading.of(document, trained.facts, stored.get("test_only", True), progress)
    ours, theirs = reading.recipe.values, trained.recipe.values
    same_key = ours["eval"].get("classes") == theirs["eval"].get("classes")
    numbers, notes = stored.get("numbers", {}) if same_key else {}, list[str]()
    if same_key and numbers.keys() == set(reading.labels):
        notes = stored.get("notes", [])
    if not is_classification(trained.task):
        outputs = len(trained.classes)
        if reading.labels and reading.splits.target_kind != "sets":
            outputs = trained.facts["classes"]
        reading = replace(
            _with_outputs(reading, stored.get("names"), outputs)[0], facts=trained.facts
        )
    elif not numbers.keys() >= set(reading.labels):
        names, given = stored.get("names", trained.classes), reading.recipe.eval_config.classes
        outputs_of, _, notes = providers().match_classes(reading.labels, names, len(names), given)
        groups = stored.get("groups") or [[output] for output in range(len(names))]
        class_of = {output: number for number, group in enumerate(groups) for output in group}
        numbers = {label: class_of[outputs[0]] for label, outputs in outputs_of.items()}
        if any(groups[numbers[label]] != sorted(set(own)) for label, own in outputs_of.items()):
            raise ToughenError(
                "These labels would merge the model's outputs otherwise than the run did; use "
                "`toughen audit` for a new run."
            )
    plan = reading.plan(numbers, trained.classes, notes, {})
    if same_key and ours["data"] == theirs["data"] and plan.data["sha256"] != digest:
        raise ToughenError(
            "The run's data has changed since it was made. Restore it or, to evaluate on other "
            "data, put that elsewhere and give its data.path."
        )
    return plan.announced(progress)


def _built(
    recipe: Recipe, facts: Facts, design: Design | None, trust: bool
) -> tuple[nn.Module, Facts, list[str]]:
    """The weights decide how many classes a constructor is given, since the data may have few."""
    if design:
        model = rebuilt(recipe, facts, design, trust)
        return model, facts, load_weights(model, Path(recipe.values["model"]["weights"]))
    try:
        model, notes = new_model(recipe, facts)
    except Misfit as misfit:
        rows = misfit.rows.get(facts["classes"])
        if not rows or "classes" not in parameters(recipe.factories["model"]):
            raise
        model, notes = new_model(recipe, facts := facts | {"classes": rows})
    return model, facts, notes


def _titles(names: Sequence[str]) -> list[str]:
    """A distinct name for each output. A WordNet synset goes by its first synonym."""
    firsts = [re.sub(r"(, .*)?, n\d{8}$", "", name) for name in names]
    counts = Counter(firsts)
    return [first if counts[first] == 1 else f"{first} ({n})" for n, first in enumerate(firsts)]


def _short(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{listing(map(_short, value))}]"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
