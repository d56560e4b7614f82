"""A recipe together with its data."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from typing import Any, Self

import torch
from torch import nn

from ..attacks.base import require_classes
from ..attacks.goal import Target
from ..config.document import Document
from ..data.adapter import Adapter
from ..data.classes import ClassNames
from ..data.manifest import Manifest
from ..data.samples import Samples, Splits, apart, sample_across_classes, split
from ..errors import ToughenError, listing
from ..models.digest import digest
from ..progress import Progress
from ..task import is_classification
from ..threats.base import Threat
from ..warnings import Caution
from . import heads, manifests, networks, targets
from .heads import Facts, new_model
from .ordering import Order, kept_order
from .recipe import Recipe

TEST_SHARE = 0.2
# The ratio of the largest class to the smallest from which a note says so.
UNBALANCED = 5

Held = dict[str, tuple[Adapter, Splits]]


@dataclass(frozen=True)
class Plan:
    """All that a run needs before it starts.

    Attributes:
        labelled: False if the data has no labels, so that the model's own answers stand in.
        audited: For a model that was trained elsewhere, how its data is read and matched to it.
        warnings: What every evaluation of this data must carry.
        manifest: The rows that were read, each with its split.
        validation: The data's own validation split, if training is to use that.
        more: The samples of `data.unlabelled`, with any teacher's labels.
    """

    recipe: Recipe
    train: Samples
    test: Samples
    classes: list[str]
    facts: Facts
    notes: Sequence[str]
    labelled: bool = True
    audited: dict[str, Any] | None = None
    warnings: Sequence[Caution] = ()
    manifest: Manifest | None = None
    validation: Samples | None = None
    more: Samples | None = None

    @classmethod
    def of(
        cls, document: Document, progress: Progress, quiet: bool = False, held: Held | None = None
    ) -> Self:
        """Check the recipe, read its data, and fill in the defaults that depend on the data.

        Args:
            held: Keeps the data that was read last, for the next plan.
        """
        draft, held = Recipe.resolve(document), {} if held is None else held
        if file := draft.model_file:
            raise ToughenError(
                f"{file.name} is a finished model, which can be attacked but not trained; use "
                "`toughen audit`, or give its class and model.weights."
            )
        own = None if draft.names_task else heads.declared_task(draft)
        try:
            adapter, splits = _read_once(draft, held, progress)
        except ToughenError:
            if own is None:
                raise
            # The labels may be ambiguous, which the model's own task settles.
            return cls.of(targets.named(document, own), progress, quiet, held)
        if own and _suits(own, splits, draft):
            return cls.of(targets.named(document, own), progress, quiet, held)
        if splits.target_kind == "classes" and len(splits.classes) < 2:
            raise ToughenError(
                f"The training data has only the class {', '.join(splits.classes)}; a classifier "
                "needs two or more. Check which part of the data holds the labels."
            )
        document = targets.with_task(document, draft, splits)
        document = manifests.with_guesses(document, draft, splits.manifest)
        task = Recipe.resolve(document).task()
        train = targets.tasked(splits.train, task)
        if splits.test is None:
            train = held_out_of(train, draft.seed)[0]
            splits = replace(splits, facts={**splits.facts, **adapter.measure(train)})
        facts = {**splits.facts, "classes": len(splits.classes)}
        facts |= targets.facts_of(task, train, splits.facts)
        facts |= networks.chosen_in(heads.stored_in_weights(draft))
        suggested = adapter.suggest(splits)
        recipe = Recipe.resolve(document, facts=facts, suggested=suggested)
        order, facts, notes = kept_order(recipe, facts, splits.classes, train)
        measured = targets.facts_of(task, order.applied(train), splits.facts)
        facts |= {k: v for k, v in measured.items() if k in facts and k != "classes"}
        recipe = Recipe.resolve(document, facts=facts, suggested=suggested)
        splits = replace(splits, notes=[*splits.notes, *notes])
        plan = cls.divided(recipe, splits, order, facts, recipe.seed)
        return plan if quiet else plan.announced(progress)

    @classmethod
    def divided(
        cls, recipe: Recipe, splits: Splits, order: Order, facts: Facts, held_out: int | Manifest
    ) -> Self:
        """Data without a test split gives up the rows of a stored manifest, or draws by a seed."""
        task, manifest = recipe.task(facts), manifests.manifest_of(splits)
        train, notes = targets.tasked(splits.train, task), [*splits.notes, *targets.note_on(task)]
        if splits.test is not None:
            test = targets.tasked(splits.test, task)
        elif isinstance(held_out, int):
            index = {position: at for at, position in enumerate(train.positions().tolist())}
            train, test = sides = held_out_of(train, held_out)
            rows = ([index[position] for position in side.positions().tolist()] for side in sides)
            manifest = manifests.with_held_out(manifest, *rows)
            notes.append(note_on_holding_out(splits.train, test, held_out))
        else:
            train, test = manifests.held_out_among(train, manifest := held_out)
        test, leaks = apart(test, notes), splits.warnings
        parts = (order.applied(train), order.applied(test), order.classes)
        if not is_classification(task):
            return cls(recipe, *parts, facts, notes, warnings=leaks, manifest=manifest)
        counts = [part.labels.bincount(minlength=len(splits.classes)) for part in (train, test)]
        if untested := [name for name, n in zip(splits.classes, counts[1], strict=True) if not n]:
            notes.append(f"No test sample is of the class {listing(untested)}.")
        if counts[0].max() > UNBALANCED * counts[0].min() and not recipe.train_config.balance:
            notes.append(
                f"The classes have from {counts[0].min():,} to {counts[0].max():,} training "
                "samples. Read the balanced accuracy, and try train.balance=true."
            )
        return cls(recipe, *parts, facts, notes, warnings=leaks, manifest=manifest)

    def announced(self, progress: Progress) -> Self:
        for note in self.notes:
            progress.say(note)
        return self

    def attacked(self, usual: int | None = None) -> Samples:
        """The test samples to evaluate on: `eval.limit` of them, or a suite's `usual` number."""
        limit = self.recipe.eval_config.limit or usual or len(self.test)
        return sample_across_classes(self.test, limit, self.recipe.seed)

    @property
    def target(self) -> Target | None:
        """The class that the attacker wants, if `eval.target` names one."""
        if (named := self.recipe.eval_config.target) is None:
            return None
        require_classes(self.test.task, named)
        if (target := Target.of(named, self.classes)).classes >= len(self.classes):
            raise ToughenError(
                f"eval.target is {target.name}; choose from {listing(self.classes)}."
            )
        return target

    @property
    def training_threat(self) -> Threat:
        threat = self.recipe.threat()
        return threat if self.target is None else threat.sparing(int(self.target.classes))

    @cached_property
    def data(self) -> dict[str, Any]:
        """What was read, as `results.json` records it."""
        test = self.test.digest()
        # A teacher's numbers depend on the machine, so only the inputs count.
        others = (part.fingerprints() for part in (self.validation, self.more) if part)
        learnt = self.train.digest() + "".join(map(digest, others))
        return {
            "train": len(self.train),
            **({"unlabelled": len(self.more)} if self.more else {}),
            "test": len(self.test),
            "classes": self.classes,
            "sha256": sha256(f"{self.classes}{learnt}{test}".encode()).hexdigest(),
            "test_sha256": test,
            "notes": list(self.notes),
        }

    @property
    def request(self) -> str:
        """A hash of all that its evaluations depend on, by which they are known when resuming."""
        asked = [self.recipe.values[key] for key in ("threat", "eval", "seed", "task")]
        asked.extend(self.recipe.suite_files().values())
        return sha256(json.dumps([asked, self.data["test_sha256"]]).encode()).hexdigest()[:16]

    def new_model(self) -> nn.Module:
        return new_model(self.recipe, self.facts)[0]

    @property
    def to_try(self) -> dict[str, Self]:
        """By title, the plan with each network of `model.trials`. Given weights settle that."""
        keys = self.recipe.values["model"]
        if "weights" in keys or networks.CHOSEN in self.facts:
            return {}
        return {
            networks.title(own): replace(self, facts=self.facts | {networks.CHOSEN: own})
            for own in keys.get(networks.KEY, ())
        }

    def with_network(self, title: str | None) -> Self:
        """With the facts of that one of `to_try`. Where no trials were made, the first stands."""
        plans = self.to_try
        return plans[title] if title else next(iter(plans.values()), self)


def _suits(task: str, splits: Splits, recipe: Recipe) -> bool:
    """Whether labels that look like classes are the targets of the model's own task."""
    if splits.target_kind != "classes" or recipe.eval_config.classes == "none":
        return False
    if task == "regression":
        return all(re.fullmatch(r"[-+]?[\d.,]+", label) for label in splits.classes)
    head = heads.published_head(recipe)
    names = heads.stored_names(heads.stored_in_weights(recipe)) or (head and head.names) or []
    return len(ClassNames(names).named(splits.classes)) == len(splits.classes)


def note_on_holding_out(whole: Samples, test: Samples, seed: int) -> str:
    way = f"in a stratified split with seed {seed}"
    if whole.latest(torch.arange(len(whole)), TEST_SHARE):
        way = "from its end"
    elif test.groups is not None and len(test.groups.unique()) < len(test):
        way += ", with each group kept whole"
    count = f"{len(test):,} of its {len(whole):,}"
    return f"The data has no test split, so {count} samples were held out {way}."


def held_out_of(samples: Samples, seed: int) -> tuple[Samples, Samples]:
    train, test = split(samples, TEST_SHARE, seed)
    if len(test) and len(train):
        return train, test
    if samples.latest(torch.arange(len(samples)), TEST_SHARE):
        raise ToughenError(
            "The data is too short to split in time, with whole samples on each side. Give more of "
            "it, or lower data.window and data.horizon."
        )
    raise ToughenError(
        "No class has two samples, so none can be held out for testing. Samples of one group, and "
        "copies, count as one."
    )


def read(
    recipe: Recipe, facts: Facts | None, progress: Progress, stored: Manifest | None = None
) -> tuple[Adapter, Splits]:
    adapter = recipe.adapter()
    adapter.progress, adapter.manifest = progress, stored and manifests.before_holding_out(stored)
    progress.start("Reading", None)
    return adapter, adapter.read_for(recipe.values["model"]["name"], facts)


def _read_once(recipe: Recipe, held: Held, progress: Progress) -> tuple[Adapter, Splits]:
    values = recipe.values
    source = json.dumps([values["adapter"], values["data"], values["model"]["name"]])
    source += recipe.task().target_kind if recipe.names_task else ""
    if source not in held:
        held.clear()
        held[source] = read(recipe, None, progress)
    return held[source]
