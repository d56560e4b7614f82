"""What `harden` starts from: the model as an audit opens it, and samples apart from the test's."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from ..config import document
from ..config.schema import as_json
from ..data.manifest import Manifest
from ..data.samples import InMemory, Samples, Splits, Unaugmented, sample_across_classes
from ..errors import ToughenError, listing
from ..methods.base import Design
from ..models.answers import answers
from ..models.devices import move
from ..models.own_precision import as_it_runs
from ..progress import Progress
from ..runtime.devices import CPU
from ..runtime.seeding import seeded
from ..task import is_classification
from ..training.feasibility import is_skilled
from ..training.validation import clean_score
from . import agreement, leakage, manifests
from .again import CHANGED, Again, blaming_changes
from .assessment import cpu_cost
from .audit import opened_for
from .audit_plan import first_plan, rematched, stored_with
from .fingerprint import changed_source
from .folder import RunFolder
from .identity import AUDIT_AGAIN
from .loading import Trained, matched
from .plan import Plan, held_out_of, note_on_holding_out
from .reading import AuditData
from .recipe import Recipe
from .unlabelled import elsewhere, read_training, require_alike

# The optimiser's steps that fine-tuning aims at, and the fewest and the most epochs.
STEPS, EPOCHS = 600, (3, 60)
FINE_TUNING = {"lr": "auto", "anchor": 0.5, "eps_warmup": 0.1, "minutes": 6.0}
# With more weights, Muon's step takes a CPU longer than the passes do.
MOST_FOR_MUON = 2_000_000
# On so many augmented samples, a model must keep this share of its lead over chance.
AUGMENTED, LEAST_KEPT = 128, 0.7
# From so many operations in a forward pass, only so many test samples are attacked.
COSTLY, FEW_ATTACKED = 5e7, 200
# A check on fewer samples than this can't tell a few points.
FEW_VALIDATED = 100


@dataclass(frozen=True)
class Original:
    """The model as it came, and the plan of its audit.

    Attributes:
        audit: The folder of an earlier audit that it was taken from.
        stored: The rows by which that plan was read, if they weren't found anew.
    """

    plan: Plan
    model: nn.Module
    design: Design | None
    audit: RunFolder | None = None
    stored: Manifest | None = None

    @classmethod
    def of(cls, written: document.Document, progress: Progress, trust: bool) -> Self:
        return cls(*opened_for(written, "audit", progress, trust))

    @classmethod
    def of_audit(
        cls, audit: RunFolder, written: document.Document, progress: Progress, trust: bool
    ) -> Self:
        """On the audit's own test samples."""
        if path := changed_source(audit):
            raise ToughenError(f"{path} has changed since {audit.path} was made. {AUDIT_AGAIN}")
        trained = Trained.open(audit, trust)
        again = Again(written, trained, audit, progress)
        if changed := again.changed_keys:
            raise ToughenError(
                f"The audit has settled {listing([f'data.{key}' for key in changed])}. Leave that "
                "out, or give the model in place of the audit's folder."
            )
        (manifest, digest), stored = again.stored(), stored_with(trained.recipe)
        audited = trained.audited or {}
        with blaming_changes():
            test_only = audited.get("test_only", True)
            reading = AuditData.of(written, trained.facts, test_only, progress, manifest)
        plan, model = first_plan(reading, stored, progress, trust)
        if digest not in (None, plan.data["test_sha256"]):
            raise ToughenError(CHANGED)
        late = {key: audited[key] for key in {leakage.HELD_OUT} & audited.keys()}
        plan = replace(plan, audited=(plan.audited or {}) | late)
        return cls(plan, model, stored.get("design"), audit, manifest)

    @property
    def audited(self) -> dict[str, Any]:
        return self.plan.audited or {}


def is_audit(folder: RunFolder) -> bool:
    return folder.recipe_file.exists() and folder.identity()["command"] == "audit"


def has_training_rows(manifest: Manifest) -> bool:
    """Whether an audit that stored these rows has left some to train on."""
    splits = {row.split for row in manifest.rows}
    return manifest.rows[0].split not in ("", "train") and not splits.isdisjoint(("", "train"))


def with_training_data(
    original: Original, data: str | None, progress: Progress
) -> tuple[Original, Plan]:
    """The original on the test samples, and the same plan with those to train on.

    Args:
        data: Where they lie, if not with the test samples.
    """
    plan, values = original.plan, original.plan.recipe.values
    is_own = data is None or values["data"].get("name") == data or _is_at(values, data)
    written = values if is_own else elsewhere(values, as_json(Path(str(data))))
    stored = original.stored if is_own else None
    if stored and stored.layout and not has_training_rows(stored):
        raise _needs_data(original)
    recipe = Recipe.resolve(written, facts=plan.facts)
    splits = read_training(recipe, plan.facts, progress, stored)
    train = _with_targets(splits, splits.train, recipe, original)
    require_alike(train, plan.test, "the training data")
    validation = splits.test and _with_targets(splits, splits.test, recipe, original)
    notes, manifest = list[str](), manifests.manifest_of(replace(splits, test=None))
    if is_own and not original.audit and not _has_test_split(plan, train):
        original, train = _holding_out(original, train, manifest, progress)
    original = _with_affordable_test(original, progress)
    plan = original.plan
    by_group = not (is_own or values["data"].get("same_groups") or "horizon" in plan.facts)
    count, train = len(train), leakage.apart_from(train, plan.test, by_group, not is_own)
    validation = validation and leakage.apart_from(validation, plan.test, by_group, not is_own)
    if len(train) < 2:
        raise _needs_data(original)
    if lost := count - len(train):
        notes.append(
            f"{lost:,} training samples repeat a test sample, overlap one or share its group, and "
            "aren't used."
        )
    if not splits.classes or values["eval"]["classes"] == "none":
        train, validation = _self_labelled(train, original), None
        notes.append("The training samples have no labels, so the model's own answers stand in.")
    else:
        plan = _with_order_checked(plan, original.model, train)
    notes.append(
        f"It learns from {len(train):,} samples, and is tested on {len(plan.attacked()):,}."
    )
    for note in notes:
        progress.say(note)
    return original, replace(
        plan, train=train, validation=validation or None, notes=[*plan.notes, *notes]
    )


def _with_affordable_test(original: Original, progress: Progress) -> Original:
    """On a CPU, attacking two large networks on every sample takes far longer than training."""
    plan, recipe = original.plan, original.plan.recipe
    if original.audit or recipe.eval_config.limit or len(plan.test) <= FEW_ATTACKED:
        return original
    if cpu_cost(matched(original.model, plan.audited), plan) < COSTLY:
        return original
    note = (
        f"On a CPU, {FEW_ATTACKED} of the test samples are attacked; eval.limit sets that number."
    )
    progress.say(note)
    keys = [("eval.limit", FEW_ATTACKED), ("device", recipe.device_name)]
    recipe = Recipe.resolve(document.with_values(recipe.values, keys), facts=plan.facts)
    return replace(original, plan=replace(plan, recipe=recipe, notes=[*plan.notes, note]))


def with_safe_augmentation(plan: Plan, model: nn.Module, progress: Progress) -> Plan:
    """Mirrored digits are other digits. The model's own answers tell whether that is the case."""
    some = sample_across_classes(plan.train, AUGMENTED, plan.recipe.seed)
    with seeded(CPU, plan.recipe.seed, "augmented"):
        plain, moved = (read(torch.arange(len(some))) for read in (some.batch, some.training_batch))
    if plain.x.equal(moved.x):
        return plan
    model, size = as_it_runs(matched(model, plan.audited)), plan.recipe.eval_config.fixed_batch_size
    before, after = (clean_score(model, InMemory(batch), size) for batch in (plain, moved))
    if is_skilled(after, before, some, LEAST_KEPT):
        return plan
    note = (
        f"The adapter's shifts, crops or mirroring take the model's score from {before:.0%} to "
        f"{after:.0%}, so it trains without them."
    )
    progress.say(note)
    train, more = Unaugmented(plan.train), plan.more and Unaugmented(plan.more)
    return replace(plan, train=train, more=more, notes=[*plan.notes, note])


def fine_tuning(plan: Plan, model: nn.Module, written: Mapping[str, Any]) -> dict[str, Any]:
    """The `train` keys that suit a trained model and this much data."""
    splits = Splits(plan.train, None, plan.classes, plan.facts)
    usual = plan.recipe.adapter().suggest(splits).get("train", {})
    size, count = usual.get("batch_size", 64), len(plan.train) + len(plan.more or ())
    epochs = min(max(math.ceil(STEPS * size / count), EPOCHS[0]), EPOCHS[1])
    found = {"batch_size": size, "epochs": epochs, **FINE_TUNING}
    if sum(map(Tensor.numel, model.parameters())) > MOST_FOR_MUON:
        found["optimizer"] = "adamw"
    is_steered = written.get("max_clean_drop") is not None
    if len(plan.train) < 10 * FEW_VALIDATED:
        found |= {"validation": 0.2} if is_steered else {"validation": 0, "guard": "always"}
    return found


def _is_at(values: Mapping[str, Any], data: str) -> bool:
    return bool(values["data"].get("path") == as_json(Path(data)))


def _has_test_split(plan: Plan, train: Samples) -> bool:
    if plan.manifest and plan.manifest.layout:
        return plan.manifest.rows[0].split not in ("", "train")
    return len(leakage.apart_from(train, plan.test, by_group=False)) > 0


def _with_order_checked(plan: Plan, model: nn.Module, train: Samples) -> Plan:
    """Labels that stand for other outputs would teach the model to swap them.

    The training samples decide that, and so settle a doubt that the test samples have raised.
    """
    audited, settings = plan.audited or {}, plan.recipe.eval_config
    doubts = dict(audited["doubts"])
    if is_classification(train.task) and settings.classes is None:
        model = as_it_runs(matched(model, audited))
        found = agreement.concordance(model, train, len(plan.classes), settings.fixed_batch_size)
        clear = agreement.clear_matches(found)
        if sum(label != output and not found[label, label] for label, output in clear.items()) > 1:
            pairs = listing(f"{plan.classes[label]}: {output}" for label, output in clear.items())
            doubts["class-order"] = (
                "Its answers fit another order of the labels far better. Say which holds, as in "
                f"'eval.classes={{{pairs}}}'."
            )
        elif clear and all(label == output for label, output in clear.items()):
            doubts.pop("class-order", None)
    if doubts:
        raise ToughenError(f"Training would rewire the model. {' '.join(doubts.values())}")
    warnings = [warning for warning in plan.warnings if warning.code != "class-order"]
    return replace(plan, audited=audited | {"doubts": {}}, warnings=warnings)


def _needs_data(original: Original) -> ToughenError:
    model = original.audit.path if original.audit else "MODEL"
    return ToughenError(
        "Every sample of this data is one to test on, and hardening never trains on those. Give "
        f"training data, as in `toughen harden {model} TRAINING_DATA`. It needs no labels."
    )


def _with_targets(splits: Splits, samples: Samples, recipe: Recipe, original: Original) -> Samples:
    plan, audited = original.plan, original.audited
    reading = AuditData(recipe, splits, samples, plan.facts, True, recipe.values)
    reading, numbers, _ = rematched(reading, audited["numbers"], audited, plan.classes, plan.facts)
    return reading.with_targets(numbers)


def _holding_out(
    original: Original, samples: Samples, manifest: Manifest, progress: Progress
) -> tuple[Original, Samples]:
    """For data without splits. The test samples are read again, as any later evaluation will."""
    plan, audited = original.plan, original.audited
    index = {position: at for at, position in enumerate(samples.positions().tolist())}
    sides = held_out_of(samples, plan.recipe.seed)
    rows = ([index[position] for position in side.positions().tolist()] for side in sides)
    manifest = manifests.with_held_out(manifest, *rows)
    written = document.with_values(plan.recipe.values, [("device", plan.recipe.device_name)])
    reading = AuditData.of(written, plan.facts, True, progress, manifest)
    reading, numbers, _ = rematched(reading, audited["numbers"], audited, plan.classes, plan.facts)
    progress.say(note := note_on_holding_out(samples, sides[1], plan.recipe.seed))
    found = reading.plan(
        numbers, plan.classes, [*audited["notes"], note], audited, audited["doubts"]
    )
    weights = Path(plan.recipe.values["model"].get("weights", ""))
    if not (weights.name and RunFolder(weights.parent).seen_file.exists()):  # A run knows.
        late = {leakage.HELD_OUT: found.data["test_sha256"]}
        found = replace(found, audited=(found.audited or {}) | late)
    return replace(original, plan=found, stored=manifest), sides[0]


def _self_labelled(samples: Samples, original: Original) -> Samples:
    plan, task = original.plan, samples.task
    model = as_it_runs(matched(move(original.model, plan.recipe.device), plan.audited))
    outputs = answers(model, samples, plan.recipe.eval_config.fixed_batch_size, flat=False)
    return samples.with_targets(task.targets(task.predict(outputs)), task)
