"""Attacks a model that was trained elsewhere. The result is a run folder like any other."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from typing import Any

from torch import nn

from ..config import document
from ..errors import ToughenError, listing
from ..methods.base import Design
from ..progress import Progress
from ..runtime.distributed import on_first
from . import leakage, migrate
from .assessment import check_suites
from .audit_plan import AuditData, first_plan, stored_with
from .fingerprint import Candidate
from .folder import RunFolder
from .identity import AUDIT_AGAIN, claim, default_folder, identity_of, make_room, require_same
from .layouts import CannotRun
from .loading import matched
from .plan import Plan
from .recipe import UNLABELLED_KEYS, Recipe
from .trust import Consent
from .workflow import Done, assess_as_it_is, check_evaluation, held, read_recipe

Choose = Callable[[str, str, dict[str, Any]], dict[str, Any]]
"""Given a model, its data and the keys that the user typed, gives the other keys of its recipe."""


def audit(
    model: str,
    data: str,
    overrides: Sequence[str],
    out: Path | None,
    progress: Progress,
    trust: bool,
    choose: Choose,
    overwrite: bool = False,
) -> Done:
    """Attack a model on some data, with the recipe that follows from the two."""
    pairs = [document.split_override(text) for text in overrides]
    if unused := [key for key, _ in pairs if is_for_training(key)]:
        raise ToughenError(
            f"An audit trains nothing, so leave out {listing(unused)}, or use `toughen harden`. It "
            "takes the keys of threat, eval, data, task and model, and adapter, seed and device."
        )
    written = recipe_for(model, data, pairs, trust, choose)
    return _evaluate(written, "audit", name_of(model), out, progress, trust, overwrite)


def is_for_training(key: str) -> bool:
    section, _, rest = key.partition(".")
    is_more = section == "data" and rest.partition(".")[0] in UNLABELLED_KEYS
    return is_more or section in ("method", "train")


def name_of(model: str) -> str:
    return Path(model.rpartition(":")[0] or model).name.replace(".", "-")


def recipe_for(
    model: str, data: str, pairs: document.Pairs, trust: bool, choose: Choose
) -> document.Document:
    if (run := RunFolder(model)).recipe_file.exists():
        written = document.with_values(_of_run(run), [("data.path", data)])
    else:
        settings = migrate.audit_settings(choose(model, data, dict(pairs)))
        written = document.with_values(document.empty(), list(settings.items()))
    written = document.with_values(written, pairs)
    consent = Consent.of(trust, [("model", model), ("data.path", data), *pairs])
    Recipe.resolve(written, admit=consent.admit)
    return written


def evaluate_recipe(
    recipe: str, overrides: Sequence[str], out: Path | None, progress: Progress, trust: bool
) -> Done:
    """Attack a recipe's model as it is: on the data's test split, or without one on all of it."""
    return _evaluate(read_recipe(recipe, overrides, trust), "eval", recipe, out, progress, trust)


def _of_run(run: RunFolder) -> document.Document:
    """The recipe of a run, for its own weights and the threat that it was trained against."""
    model = run.model_keys()
    written, dropped = run.document() | {"model": model}, ("name", "config", "split", "fold")
    written["data"] = {
        k: v for k, v in written["data"].items() if k not in (*dropped, *UNLABELLED_KEYS)
    }
    written["guessed"] = [key for key in written.get("guessed") or () if key in written["data"]]
    return written | {"eval": {"batch_size": written["eval"]["batch_size"]}}


def _evaluate(
    written: document.Document,
    command: str,
    name: str,
    out: Path | None,
    progress: Progress,
    trust: bool,
    overwrite: bool = False,
) -> Done:
    plan, model, design = opened_for(written, command, progress, trust)
    check_evaluation(plan)
    check_suites(plan, matched(model, plan.audited))
    identity = identity_of(plan, command)
    candidate = Candidate.of(matched(model, plan.audited), plan, design is not None)
    usual = default_folder(name, command, plan, identity)
    folder = RunFolder(out or on_first(lambda: _place_for(candidate, usual, progress)))
    with held(folder):
        if overwrite:
            on_first(lambda: make_room(folder, plan, identity, candidate))
        on_first(lambda: claim(folder, plan, identity))
        require_same(folder, candidate, AUDIT_AGAIN)
        progress.say(f"Run folder: {folder.path}")
        assess_as_it_is(folder, model, design, candidate, progress, trust)
    return Done(folder, [suite.name for suite, _ in plan.recipe.suites()])


def opened_for(
    written: document.Document, command: str, progress: Progress, trust: bool
) -> tuple[Plan, nn.Module, Design | None]:
    """A recipe's trained model, with its data matched to it, and any method's changes to it."""
    draft = Recipe.resolve(written)
    _require_weights(draft, progress)
    stored = stored_with(draft)
    plan, model = _planned(written, stored, command, progress, trust)
    return plan, model, stored.get("design") if plan.audited else None


def _place_for(candidate: Candidate, usual: Path, progress: Progress) -> Path:
    """The same command can reach another model, as when its code loads new weights."""
    numbered = (usual.with_name(f"{usual.name}-{n}") for n in count(2))
    path = next(p for p in chain([usual], numbered) if not candidate.changes(RunFolder(p)))
    if path != usual:
        progress.say(f"This isn't the model whose results are in {usual}.")
    return path


def _planned(
    written: document.Document,
    stored: dict[str, Any],
    command: str,
    progress: Progress,
    trust: bool,
) -> tuple[Plan, nn.Module]:
    """If the model fails on the data, the adapter's other ways to read that are tried."""
    reading = AuditData.of(written, stored.get("facts"), True, progress)
    if command == "eval" and _trained_on(reading):
        plan = Plan.of(written, progress)
        return plan, plan.new_model()
    try:
        return first_plan(reading, stored, progress, trust)
    except CannotRun:
        for key, value in () if stored else reading.recipe.adapter().fallbacks.items():
            if key not in written["data"]:
                progress.say(f"The model fails on that, so data.{key}={value} is tried.")
                other = document.with_values(written, [(f"data.{key}", value)])
                with suppress(CannotRun):
                    return first_plan(
                        AuditData.of(other, None, True, progress), {}, progress, trust
                    )
        raise


def _require_weights(recipe: Recipe, progress: Progress) -> None:
    model, adapter = recipe.values["model"], recipe.adapter()
    if "weights" in model or recipe.model_file or recipe.factories["model"] is adapter.published:
        return
    if model["name"] in adapter.models:
        raise ToughenError(
            f"The recipe's {model['name']} is untrained. Give model.weights=FILE, evaluate a run "
            "folder, or train it with `toughen run`."
        )
    progress.say(f"No model.weights is given, so {model['name']} is evaluated as built.")


def _trained_on(reading: AuditData) -> bool:
    """Whether the weights are a run's that learnt from this data, whose split must then be kept."""
    weights = reading.recipe.values["model"].get("weights")
    if not weights or reading.recipe.eval_config.classes is not None or not reading.labels:
        return False
    if len(reading.labels) < 2 and reading.splits.target_kind == "classes":
        return False
    seen = leakage.count_seen(RunFolder(Path(weights).parent), reading.samples)
    return 2 * seen > len(reading.samples)
