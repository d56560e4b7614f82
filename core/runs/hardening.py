"""Fine-tunes a model that was trained elsewhere, and gives it back in the form that it came in."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..config import document
from ..data.samples import sample_across_classes
from ..errors import ToughenError, listing
from ..evaluation.probing.squashing import giving_logits
from ..methods.refit import Refit
from ..models.access import Access, access_of
from ..models.answers import answers
from ..models.files import ModelFile
from ..models.onnx.training import learning
from ..models.opening import copied
from ..models.own_precision import as_it_runs
from ..models.widening import widened
from ..progress import Progress
from ..runtime.distributed import on_first
from ..runtime.patching import changed
from ..training.refitting import refit
from . import heads, tracking
from .assessment import check_suites
from .audit import Choose, is_for_training, name_of, recipe_for
from .audit_plan import built
from .folder import RunFolder, is_run_of
from .forms import Form, form_of
from .hardening_plan import (
    Original,
    fine_tuning,
    is_audit,
    with_safe_augmentation,
    with_training_data,
)
from .identity import claim, default_folder, identity_of, make_room
from .loading import matched
from .naming import model_digest
from .plan import Plan
from .recipe import Recipe
from .trust import Code, Consent, remember
from .unlabelled import admit_teacher, with_unlabelled
from .workflow import (
    REUSING,
    Done,
    assess_original,
    assess_trained,
    checked_trainer,
    copy_run,
    held,
    store_model,
    train,
)

# The samples on which the written files must answer as the trained model does, and how nearly.
# Files in bfloat16 need that much room.
CHECKED, TOLERANCE = 32, 0.05


def harden(
    model: str,
    data: str | None,
    overrides: Sequence[str],
    out: Path | None,
    progress: Progress,
    trust: bool,
    choose: Choose,
    overwrite: bool = False,
    trackers: Sequence[str] = (),
) -> Done:
    """Train the model, write it, and evaluate it beside the original. Or finish doing so."""
    pairs = [document.split_override(text) for text in overrides]
    training = [pair for pair in pairs if is_for_training(pair[0])]
    others = [pair for pair in pairs if pair not in training]
    original = _original(model, data, others, progress, trust, choose)
    if obstacle := original.audited["obstacle"]:
        raise ToughenError(f"This model can't be hardened, because {obstacle}.")
    # The user's code may give one and the same module each time.
    original = replace(original, model=copied(original.model))
    original, plan = with_training_data(original, data, progress)
    plan = _with_training_keys(plan, original, training, progress, trust)
    check_suites(original.plan, matched(original.model, plan.audited))
    tracking.check(trackers)
    identity = identity_of(plan, "harden")
    name = name_of(plan.recipe.values["model"]["name"] if original.audit else model)
    folder = RunFolder(out or default_folder(name, "harden", plan, identity))
    with ExitStack() as stack:
        network = copied(built(plan.recipe, plan.facts, original.design, trust)[0])
        form = form_of(plan.recipe, network)
        learn = _learning(network, form, plan, original, stack, progress, trust)
        stack.enter_context(held(folder))
        if overwrite:
            on_first(lambda: make_room(folder, plan, identity, needed=form.files))
        on_first(lambda: claim(folder, plan, identity))
        for note in (*form.notes, f"Run folder: {folder.path}"):
            progress.say(note)
        log = stack.enter_context(tracking.tracked(trackers, folder))
        if on_first(folder.model_file.exists):
            progress.say(REUSING)
        else:
            record = learn(folder, log)
            record["harden"] = {"data": _absolute(data), "keys": _typed(overrides)}
            on_first(lambda: _give_back(folder, plan, original, form, network, record, trust))
        progress.say(f"The hardened model is in {folder.hardened}. Now both models are attacked.")
        on_first(lambda: _take_over(original, folder.twin))
        assess_original(
            folder.twin, original.plan, original.model, original.design, progress, trust
        )
        written = folder.document() | {"device": plan.recipe.device_name}
        hardened = replace(plan, recipe=Recipe.resolve(written, facts=plan.facts))
        assess_trained(folder, hardened, progress, trust)
    return Done(folder, [suite.name for suite, _ in plan.recipe.suites()])


def _original(
    model: str,
    data: str | None,
    pairs: document.Pairs,
    progress: Progress,
    trust: bool,
    choose: Choose,
) -> Original:
    if is_audit(audit := RunFolder(model)):
        audit.require_model()
        written = document.with_values(audit.document(), pairs)
        Recipe.resolve(written, admit=Consent.of(trust, pairs).admit)
        if written["model"] != audit.document()["model"]:
            raise ToughenError(
                "The audit has settled the model. Leave out its keys, or give the model in place "
                "of the audit's folder."
            )
        return Original.of_audit(audit, written, progress, trust)
    if data is None:
        raise ToughenError(f"Give the data to learn from, as in `toughen harden {model} DATA`.")
    return Original.of(recipe_for(model, data, pairs, trust, choose), progress, trust)


def _with_training_keys(
    plan: Plan, original: Original, pairs: document.Pairs, progress: Progress, trust: bool
) -> Plan:
    """A run's own method and schedule were for training from the start, and aren't taken over."""
    values, device = plan.recipe.values, {"device": plan.recipe.device_name}
    fresh = {"method": values["method"] if original.design else {}, "train": {}}
    written = _for_trees(document.with_values(values | fresh | device, pairs), pairs, original)
    admit = Consent.of(trust, pairs).admit
    Recipe.resolve(written, admit=lambda code: admit(code) if code.role == "method" else None)
    admit_teacher(written, admit)
    plan = replace(plan, recipe=Recipe.resolve(written, facts=plan.facts))
    plan = with_safe_augmentation(with_unlabelled(plan, progress, trust), original.model, progress)
    suggested = {"train": fine_tuning(plan, original.model, written["train"])}
    recipe = Recipe.resolve(written, facts=plan.facts, suggested=suggested)
    for note in recipe.train_config.ignored(key.removeprefix("train.") for key, _ in pairs):
        progress.say(f"train.{note}")
    return replace(plan, recipe=recipe)


def _learning(
    network: nn.Module,
    form: Form,
    plan: Plan,
    original: Original,
    stack: ExitStack,
    progress: Progress,
    trust: bool,
) -> Callable[[RunFolder, tracking.Log], dict[str, Any]]:
    """What trains the network in place and gives its record, once all has been checked."""
    if isinstance(method := plan.recipe.method(trust), Refit):
        limit, seed = plan.recipe.train_config.max_clean_drop, plan.recipe.seed
        threat = plan.training_threat
        return lambda *_: refit(network, plan.train, threat, method, limit, seed, progress)
    learner = _learner(network, form, plan, stack)
    trainer = checked_trainer(plan, progress, trust, learner, original.design)
    if trainer.design != original.design:
        raise ToughenError(
            f"{plan.recipe.values['method']['name']} adds layers, so the model couldn't come "
            "back as it came. Choose another method, or use `toughen run`."
        )
    return lambda folder, log: train(folder, plan, trainer, log)


def _for_trees(
    written: document.Document, pairs: document.Pairs, original: Original
) -> document.Document:
    """Trees are refitted, and take none of the keys of a network's training."""
    is_refit = written["method"].get("name") == "refit"
    if Access.TREES not in access_of(original.model):
        if is_refit:
            raise ToughenError("refit is for tree ensembles; choose another method, such as auto.")
        return written
    unused = [key for key, _ in pairs if not key.startswith(("method", "train.max_clean_drop"))]
    if unused or not (is_refit or not written["method"].get("name")):
        raise ToughenError(
            f"Trees are hardened by the method refit, so leave out {listing(unused) or 'method'}. "
            "It takes train.max_clean_drop, method.rounds, and the library's own settings as "
            "method.params."
        )
    if original.audited["groups"]:
        raise ToughenError("Trees can't be refitted to labels that stand for several classes.")
    return written | {"method": written["method"] | {"name": "refit"}}


def _learner(network: nn.Module, form: Form, plan: Plan, stack: ExitStack) -> nn.Module:
    """The model as it is trained: in float32, with the run's layout and classes, giving logits.

    A checkpoint may have been frozen for inference, so all weights learn that can go back.
    """
    resting = set(form.unplaced(network))
    if not plan.recipe.model_file or ModelFile(plan.recipe.model_file).kind != "ONNX":
        weights = (w for w in network.parameters() if w.is_floating_point())
        stack.enter_context(changed([(w, "requires_grad", w not in resting) for w in weights]))
    stack.enter_context(learning(network))
    stack.enter_context(widened(network))
    some = sample_across_classes(plan.train, CHECKED, plan.recipe.seed)
    layout = {"layout": (plan.audited or {}).get("layout")}
    inner = giving_logits(matched(network, layout), some.batch(torch.arange(len(some))))
    return matched(inner, {"groups": (plan.audited or {}).get("groups")})


def _take_over(original: Original, twin: RunFolder) -> None:
    """An audit that was made with these very keys needn't be made again."""
    audit, plan = original.audit, original.plan
    is_plain = audit and len(audit.requests()) == 1 and not twin.identity_file.exists()
    if audit and is_plain and is_run_of(audit.identity(), plan.recipe, identity_of(plan, "audit")):
        copy_run(audit, twin, with_results=True)


def _give_back(
    folder: RunFolder,
    plan: Plan,
    original: Original,
    form: Form,
    network: nn.Module,
    record: dict[str, Any],
    trust: bool,
) -> None:
    """The run stores the model as it was read back, so every figure is that of the files."""
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.path) as drafts:
        (draft := Path(drafts, "hardened").absolute()).mkdir()
        keys = form.write(network.cpu(), draft)
        reloaded = _reloaded(plan, keys, original, trust)
        _require_same_answers(
            matched(network, {**original.audited, "halves": {}}), reloaded, plan, original
        )
        shutil.rmtree(folder.hardened, ignore_errors=True)
        draft.replace(folder.hardened)
    if source := plan.recipe.model_file:
        file = (folder.hardened / source.name).absolute()
        record["files"] = {"model": model_digest(file)}
        remember(Code("model", str(file), {}, pickle=file))
    store_model(folder, plan, reloaded, record, original.design)


def _reloaded(plan: Plan, keys: dict[str, Any], original: Original, trust: bool) -> nn.Module:
    """As the files' own library loads them."""
    written, facts = plan.recipe.values | {"model": plan.recipe.values["model"] | keys}, plan.facts
    if "name" in keys and heads.is_published(plan.recipe):
        published = heads.hub_of(plan.recipe).as_published(keys["name"])[1]
        facts = facts | {"network": published["network"]}
    return built(Recipe.resolve(written, facts=facts), facts, original.design, trust)[0]


def _require_same_answers(
    trained: nn.Module, reloaded: nn.Module, plan: Plan, original: Original
) -> None:
    some = sample_across_classes(plan.train, CHECKED, plan.recipe.seed)
    size = plan.recipe.eval_config.fixed_batch_size
    ours = answers(trained, some, size)
    theirs = answers(as_it_runs(matched(reloaded, original.audited)), some, size)
    error = float((theirs - ours).norm() / ours.norm().clamp_min(1e-6))
    if not error <= TOLERANCE:
        raise ToughenError(
            f"Read back from its files, the hardened model's outputs differ by {error:.1%}, so "
            "they weren't kept. Its weights are in the run's resume.safetensors. To get a state "
            "dict, save the original as one, and give that as model.weights."
        )


def _absolute(data: str | None) -> str | None:
    path = Path(data or "").expanduser()
    return str(path.resolve()) if data and path.exists() else data


def _typed(overrides: Sequence[str]) -> list[str]:
    """The keys that a next step must repeat, since the baseline's recipe lacks them."""
    return [text for text in overrides if is_for_training(document.split_override(text)[0])]
