"""The data of a model that was trained elsewhere, which needs no training split or labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from ..config.components import TASKS
from ..config.document import Document
from ..data.manifest import Manifest
from ..data.samples import Samples, Splits, WithoutTargets, apart
from ..data.tokens import language
from ..errors import ToughenError, listing
from ..evaluation.display import wording
from ..models.declarations import refuse, require_classifier
from ..models.hooks import own_task
from ..progress import Progress
from ..task import is_classification
from ..warnings import Caution
from . import heads, manifests, networks, targets
from .channels import channel_names
from .heads import Facts
from .plan import Plan
from .recipe import Recipe


@dataclass(frozen=True)
class AuditData:
    """The data as a trained model takes it, before its labels are matched to the model's."""

    recipe: Recipe
    splits: Splits
    samples: Samples
    facts: Facts
    test_only: bool
    document: Document

    @classmethod
    def of(
        cls,
        document: Document,
        facts: Facts | None,
        test_only: bool,
        progress: Progress,
        stored: Manifest | None = None,
    ) -> "AuditData":
        """`facts` are those that toughen has stored with the model, if it has."""
        draft = Recipe.resolve(document)
        if facts is None and (own := _declared_task(draft)):
            draft = Recipe.resolve(document := targets.named(document, own))
        adapter = draft.adapter()
        adapter.progress, adapter.manifest = progress, stored
        if facts is not None:  # The model's task is settled.
            adapter.target_kind = draft.task().target_kind
        progress.start("Reading", None)
        splits = adapter.read_all(draft.values["model"]["name"], facts, test_only)
        if stored and stored.held_out and not splits.manifest:  # The adapter selects no rows.
            tested = manifests.held_out_among(splits.test or splits.train, stored)[1]
            splits = replace(splits, test=tested, manifest=stored)
        samples = splits.test or splits.train
        found = {"classes": max(2, len(splits.classes)), **splits.facts}
        found |= networks.chosen_in(heads.stored_in_weights(draft))
        if facts and found.get("channels") != facts.get("channels"):
            raise ToughenError(
                f"The data has {found.get('channels')} channels, but the model takes "
                f"{facts.get('channels')}; choose one with the same."
            )
        document = targets.with_task(document, draft, splits)
        if stored is None:
            document = manifests.with_guesses(document, draft, splits.manifest)
        if splits.classes and not is_classification(task := Recipe.resolve(document).task()):
            # The model gives its targets in their own units already.
            measured = targets.facts_of(task, samples, splits.facts)
            found |= {key: value for key, value in measured.items() if key != "targets"}
        suggested = adapter.suggest(Splits(samples, None, splits.classes, found))
        recipe = Recipe.resolve(document, facts=facts or found, suggested=suggested)
        notes = [f"The data is read by the adapter {recipe.values['adapter']}.", *splits.notes]
        splits = replace(splits, notes=notes)
        return cls(recipe, splits, samples, facts or found, test_only, document)

    @property
    def labels(self) -> Sequence[str]:
        return [] if self.recipe.eval_config.classes == "none" else self.splits.classes

    def with_targets(self, numbers: Mapping[str, int]) -> Samples:
        """The samples as the model's task takes them. `numbers` give each label's class."""
        task = self.recipe.task(self.facts)
        if not self.labels:
            return WithoutTargets(self.samples, task)
        if not is_classification(task):
            return targets.tasked(self.samples, task)
        labels = torch.tensor([numbers[label] for label in self.labels])[self.samples.labels]
        return self.samples.with_targets(labels, task)

    def plan(
        self,
        numbers: Mapping[str, int],
        classes: list[str],
        notes: Sequence[str],
        stored: Mapping[str, Any],
        doubts: Mapping[str, str],
    ) -> Plan:
        """`numbers` give each label's class. `doubts` are on how the model was fitted."""
        notes = [*self.splits.notes, *notes]
        task = self.recipe.task(self.facts)
        notes += targets.note_on(task)
        if not self.labels:
            notes.append("There are no labels, so the model's own clean answers stand in for them.")
        test = apart(self.with_targets(numbers), notes)
        threat = self.recipe.threat().describe()
        keys = (
            f"{k}={_short(v)}"
            for k, v in threat.items()
            if k not in ("name", "edits") and v is not None
        )
        said = wording.threat(threat, channel_names(self.facts)) if "rows" in threat else None
        notes.append(f"The threat is {said or ', '.join([threat['name'], *keys])}.")
        if threat["name"] == "typos" and not language().is_english(self.samples):
            notes.append("The sentences aren't in English, so English synonyms don't apply.")
        warnings = list(self.splits.warnings)
        warnings += [Caution(code, message, doubt=True) for code, message in doubts.items()]
        if self.splits.test is not None and (count := len(self.splits.train)):
            message = (
                f"{count:,} of the {len(self.samples):,} samples are from a training split. If the "
                "model learnt from them, that flatters every figure; give the test split alone."
            )
            warnings.append(Caution("training-split", message, doubt=True))
        audited = {"test_only": self.test_only, "numbers": dict(numbers), **stored}
        parts = (test.subset(torch.arange(0)), test, classes, self.facts, notes)
        return Plan(
            self.recipe,
            *parts,
            bool(self.labels),
            audited,
            warnings,
            manifests.manifest_of(self.splits, is_audit=True),
        )


def _declared_task(recipe: Recipe) -> str | None:
    """The model's own task, if the recipe names none. What is for no such task is refused."""
    keys, factory = recipe.values["model"], recipe.factories["model"]
    head = None if "weights" in keys else heads.published_head(recipe)
    if head and head.purpose:
        refuse(keys["name"], head.purpose)
    if recipe.names_task:
        return None
    if recipe.is_finished:
        network = (model := factory(output=keys.get("output"))).network
        own = own_task(network)
        name = (model.export.get("task") or {}).get("name") or (own.name if own else None)
        if name is None:
            require_classifier(network)
    else:
        name = head.task if head else heads.declared_task(recipe)
    # A forecast follows from data.horizon, and a task that is code must be named by the user.
    return name if name in TASKS and name not in ("classification", "forecast") else None


def _short(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{listing(map(_short, value))}]"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
