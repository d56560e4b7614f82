"""What the commands do: train and evaluate a recipe, or evaluate what is already trained."""

import shutil
import stat
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from ..config import document
from ..errors import ToughenError, listing
from ..methods.base import Design
from ..progress import Progress
from ..runtime.distributed import on_first
from ..runtime.files import read_tensors, write_tensors
from ..training import additions
from ..training.loop import Trainer
from ..training.own import OwnSetup
from ..training.passes import WAYS
from ..training.validation import Epoch
from . import heads, leakage, manifests, networks, tracking
from .again import Again
from .assessment import assess, check_suites
from .audit_plan import later_plan
from .fingerprint import Candidate, changed_file, changed_source
from .folder import TRAINING, RunFolder, read_document
from .identity import (
    AUDIT_AGAIN,
    EVALUATE_A_COPY,
    AnotherModel,
    claim,
    default_folder,
    identity_of,
    request_in,
    require_same,
)
from .loading import Trained, matched
from .pairing import record_before
from .plan import Plan, new_model
from .recipe import Recipe
from .trust import Consent
from .unlabelled import admit_teacher, with_unlabelled

REUSING = "Reusing its trained model: the recipe, code and data are the same."


class Done(NamedTuple):
    """A command's folder, the suites that it asked for, and the evaluations that came before it."""

    folder: RunFolder
    suites: Sequence[str]
    earlier: int = 0


def run(
    recipe: str,
    overrides: Sequence[str],
    out: Path | None,
    progress: Progress,
    trust: bool,
    trackers: Sequence[str] = (),
    baseline: bool = False,
) -> Done:
    """Train and evaluate, or finish doing so. With `baseline`, its undefended twin as well."""
    plan = read_plan(recipe, overrides, progress, trust)
    typed = (document.split_override(text)[0].removeprefix("train.") for text in overrides)
    for note in plan.recipe.train_config.ignored(typed):
        progress.say(f"train.{note}")
    method, plan = plan.recipe.values["method"]["name"], with_unlabelled(plan, progress, trust)
    out = out or default_folder(recipe, method, plan, identity_of(plan, "run"))
    if baseline and method == "standard":
        raise ToughenError("--baseline compares a defence with method=standard; choose another.")
    is_own = baseline and heads.starts_trained(plan.recipe, plan.facts)
    twin = _undefended(recipe, overrides, trust) if baseline and not is_own else None
    done = carry_out(plan, RunFolder(out), progress, trust, trackers)
    if twin:
        progress.say("Now the same without the defence, as a baseline.")
        chosen = networks.chosen_in(read_tensors(done.folder.model_file)[1])
        twin = replace(twin, facts=twin.facts | chosen)
        carry_out(twin, done.folder.twin, progress, trust, trackers)
    elif is_own:
        progress.say("Now the model as it came, as a baseline.")
        assess_original(done.folder.twin, plan, plan.new_model(), None, progress, trust)
    if baseline:
        with held(done.folder):
            on_first(lambda: record_before(done.folder))
    return done


def _undefended(recipe: str, overrides: Sequence[str], trust: bool) -> Plan:
    """It lacks the method, and what `train` adds to one, and meets the same attacks."""
    added = "method", "train.view", "train.consistency"
    kept = [text for text in overrides if not text.strip().startswith(added)]
    plain = ["method=standard", *(f"train.{key}=null" for key in additions.KEYS)]
    return read_plan(recipe, [*kept, *plain], Progress(), trust)


def carry_out(
    plan: Plan, folder: RunFolder, progress: Progress, trust: bool, trackers: Sequence[str] = ()
) -> Done:
    plan = plan if plan.more else with_unlabelled(plan, progress, trust)
    trainer, identity = checked_trainer(plan, progress, trust), identity_of(plan, "run")
    tracking.check(trackers)
    with held(folder):
        on_first(lambda: claim(folder, plan, identity))
        progress.say(f"Run folder: {folder.path}")
        with tracking.tracked(trackers, folder) as log:
            if on_first(folder.model_file.exists):
                progress.say(REUSING)
            else:
                training = train(folder, plan, trainer, log)
                plan = plan.with_network(training.get("networks", {}).get("chosen"))
                on_first(lambda: store_model(folder, plan, trainer.model, training, trainer.design))
            assess_trained(folder, plan, progress, trust)
    return Done(folder, [suite.name for suite, _ in plan.recipe.suites()])


def assess_trained(folder: RunFolder, plan: Plan, progress: Progress, trust: bool) -> None:
    trained = Trained.open(folder, trust, plan.recipe)
    candidate = Candidate.of(trained.model, plan, trained.design is not None)
    require_same(folder, candidate, EVALUATE_A_COPY)
    assess(folder, trained, candidate, progress, trust)


def assess_as_it_is(
    folder: RunFolder,
    model: nn.Module,
    design: Design | None,
    candidate: Candidate,
    progress: Progress,
    trust: bool,
) -> None:
    """Evaluate a model that wasn't trained here, in a folder that has been claimed for it."""
    plan = candidate.plan
    if not on_first(folder.model_file.exists):
        on_first(lambda: store_model(folder, plan, model, None, design))
    assess(folder, Trained.open(folder, trust, plan.recipe), candidate, progress, trust)


def assess_original(
    twin: RunFolder,
    plan: Plan,
    model: nn.Module,
    design: Design | None,
    progress: Progress,
    trust: bool,
) -> None:
    """Evaluate the model that training starts from, as the baseline. It needs no curve."""
    candidate = Candidate.of(matched(model, plan.audited), plan, design is not None)
    with held(twin):
        if on_first(lambda: twin.identity_file.exists() and twin.identity()["command"] == "run"):
            raise ToughenError(f"{twin.path} holds a baseline that was trained anew; remove it.")
        on_first(lambda: claim(twin, plan, identity_of(plan, "audit" if plan.audited else "eval")))
        require_same(twin, candidate, "Choose another --out.")
        if not on_first(twin.explanations_file.exists):  # It is the last to be written.
            keys: document.Pairs = [("eval.eps", []), ("device", plan.recipe.device_name)]
            recipe = Recipe.resolve(
                document.with_values(plan.recipe.values, keys), facts=plan.facts
            )
            candidate = replace(candidate, plan=replace(plan, recipe=recipe))
            assess_as_it_is(twin, model, design, candidate, progress, trust)


def evaluate_run(
    folder: RunFolder, overrides: Sequence[str], out: Path | None, progress: Progress, trust: bool
) -> Done:
    """Add evaluations to a finished run, or to a copy of it in `out`."""
    trained = Trained.open(folder, trust)
    keys = [document.split_override(text)[0] for text in overrides]
    if fixed := [
        key for key in keys if key.split(".")[0] in ("adapter", "model", "method", "train")
    ]:
        raise ToughenError(
            f"{listing(fixed)} can't change in a finished run. Its evaluation takes the keys of "
            "threat, eval, task and data, seed and device; for another model, use `toughen run`."
        )
    changed = document.overridden(folder.document(), overrides)
    if changed["task"].get("name") != folder.document()["task"].get("name"):
        raise ToughenError("A finished run keeps its task; only that task's own keys can change.")
    plan = _plan_again(changed, trained, folder, progress)
    check_evaluation(plan)
    candidate = _as_it_is_now(folder, trained, plan)
    if out is not None and out.resolve() != folder.path.resolve():
        source, folder = folder, RunFolder(out)
        on_first(lambda: copy_run(source, folder, with_results=not candidate.changes(source)))
    with held(folder), ExitStack() as stack:
        require_same(folder, candidate, EVALUATE_A_COPY)
        if not on_first(folder.evaluations) and overrides:
            # The first evaluation defines the headline, so it has to be the recipe's own.
            written = folder.document() | {"device": plan.recipe.device_name}
            own = _plan_again(written, trained, folder, progress)
            assess(folder, trained, _as_it_is_now(folder, trained, own), progress, trust)
        request = on_first(lambda: request_in(folder, plan))
        earlier = on_first(lambda: stack.enter_context(folder.evaluating(request)))
        trained = Trained.open(folder, trust, plan.recipe)
        assess(folder, trained, candidate, progress, trust, since=earlier)
    return Done(folder, [suite.name for suite, _ in plan.recipe.suites()], earlier)


def why_outdated(folder: RunFolder) -> str | None:
    """Why the folder's results are no longer its model's, as far as that can be found out."""
    if path := changed_file(folder):
        return f"{path} has changed since {folder.path} was evaluated; evaluate the new model."
    identity = folder.identity()
    if identity["command"] in TRAINING or "model" not in identity.get("code", {}):
        return None
    try:  # Only running an audited model's code shows which weights it loads now.
        trained = Trained.open(folder, trust=False)
        _as_it_is_now(folder, trained, _plan_again(folder.document(), trained, folder, Progress()))
    except AnotherModel as error:
        return str(error)
    except (ToughenError, OSError):
        return None  # The code is someone else's, or its files or data aren't on this machine.
    return None


def _as_it_is_now(folder: RunFolder, trained: Trained, plan: Plan) -> Candidate:
    """A run's model. An audit is of a model that lies elsewhere, which must not have changed."""
    if trained.training is not None:
        return Candidate.of(trained.model, plan, trained.design is not None)
    if path := changed_source(folder):
        raise ToughenError(
            f"{path} has changed since {folder.path} was made from it. {AUDIT_AGAIN}"
        )
    recipe, model = trained.recipe, trained.model
    if "model" in recipe.sources() and "weights" not in recipe.values["model"]:
        model = matched(new_model(recipe, trained.facts)[0], trained.audited)  # It loads its own.
    candidate = Candidate.of(model, plan, trained.design is not None)
    require_same(folder, candidate, AUDIT_AGAIN)
    return candidate


def _plan_again(
    written: document.Document, trained: Trained, folder: RunFolder, progress: Progress
) -> Plan:
    return later_plan(Again(written, trained, folder, progress))


@contextmanager
def held(folder: RunFolder) -> Iterator[None]:
    """The first process alone writes to the folder, and so holds its lock."""
    with ExitStack() as stack:
        on_first(lambda: stack.enter_context(folder.locked()))
        yield


def checked_trainer(
    plan: Plan,
    progress: Progress | None = None,
    trust: bool = False,
    model: nn.Module | None = None,
    design: Design | None = None,
) -> Trainer:
    """A trainer for the plan, after every check that can be made before a folder is written.

    Args:
        model: In place of a new one, with the `design` by which a method has changed it already.
    """
    recipe = plan.recipe
    check_evaluation(plan)
    threat, method = plan.training_threat, recipe.method(trust)
    for key, file in method.files().items():
        if file == RunFolder(file.parent).model_file:
            _require_match(plan, file, f"method.{key}")
    settings, offered = recipe.train_config, recipe.adapter().augmentations
    to_try = plan.to_try if model is None else {}
    model, own = plan.new_model() if model is None else model, OwnSetup(plan.validation)
    trainer = Trainer(
        model, method, threat, settings, recipe.seed, progress, own, offered, recipe.device
    )
    trainer.design, trainer.networks = design, {k: v.new_model for k, v in to_try.items()}
    trainer.check(plan.train)
    for samples in filter(None, (plan.test, plan.more)):
        trainer.check_threat(samples)
    if not plan.audited:
        check_suites(plan, trainer.model)
    return trainer


def check_evaluation(plan: Plan) -> None:
    settings = plan.recipe.eval_config
    if settings.swaps and plan.test.lexicon is None:
        raise ToughenError("eval.swaps needs words, and this data has none; leave it out.")
    if settings.transfer and plan.test.lexicon is not None:
        raise ToughenError("Two models don't share their embeddings; leave out eval.transfer.")
    if settings.transfer:
        source = RunFolder(settings.transfer)
        source.require_model()
        _require_match(plan, source.model_file, "eval.transfer")


def _require_match(plan: Plan, model_file: Path, key: str) -> None:
    """Refuse another run's model that would run on this data, but wrongly."""
    others = read_tensors(model_file)[1]["facts"]
    if reason := plan.recipe.adapter().mismatch(plan.facts, others):
        raise ToughenError(f"{key} {reason}")


def read_recipe(recipe: str, overrides: Sequence[str], trust: bool) -> document.Document:
    """A recipe with its overrides, once any code that it names has been admitted."""
    pairs = [document.split_override(text) for text in overrides]
    written = document.with_values(read_document(recipe), pairs)
    admit = Consent.of(trust, pairs).with_files([recipe]).admit
    Recipe.resolve(written, admit=admit)
    admit_teacher(written, admit)
    return written


def read_plan(
    recipe: str, overrides: Sequence[str], progress: Progress, trust: bool = False
) -> Plan:
    return Plan.of(read_recipe(recipe, overrides, trust), progress)


def train(folder: RunFolder, plan: Plan, trainer: Trainer, log: tracking.Log) -> dict[str, Any]:
    """Train, or go on doing so. Returns what is stored about that with the model."""

    def record(history: Sequence[Epoch]) -> None:
        folder.write_history(history)
        log(history[-1])

    outcome = trainer.run(plan.train, folder.checkpoint_file, record, plan.more)
    training = {
        "kept_epoch": outcome.kept_epoch,
        "precision": outcome.precision,
        "seconds": sum(epoch["seconds"] for epoch in outcome.history),
        "passes": {way: sum(epoch[way] for epoch in outcome.history) for way in WAYS},
        "processes": trainer.processes,
        "warnings": [asdict(caution) for caution in outcome.warnings],
    }
    if trials := outcome.history[0].get("trials"):
        chosen = trainer.settings.augment[trials["chosen"]]
        training["trials"] = trials | {"chosen": list(chosen)}
    if tried := outcome.history[0].get("networks"):
        training["networks"] = tried
    if probe := outcome.history[0].get("probe"):
        training["probe"] = probe | {"eps": outcome.learnable}
    on_first(lambda: folder.write_history(outcome.history))
    return training


def store_model(
    folder: RunFolder,
    plan: Plan,
    model: nn.Module,
    training: dict[str, Any] | None,
    design: Design | None = None,
) -> None:
    if plan.manifest:
        manifests.store(plan.manifest, folder.manifest_file)
    learnt = [part for part in (plan.train, plan.validation, plan.more) if training and part]
    leakage.store(folder, plan.recipe, learnt)
    stored = {"classes": plan.classes, "facts": plan.facts, "training": training, "design": design}
    if plan.audited:
        stored["outside"] = plan.audited
    write_tensors(folder.model_file, model.state_dict(), stored)


def copy_run(source: RunFolder, target: RunFolder, with_results: bool) -> None:
    if target.path.resolve().is_relative_to(source.path.resolve()):
        raise ToughenError(f"{target.path} lies inside the run; choose an --out beside it.")
    if not target.identity_file.exists():
        if target.path.is_file() or any(target.path.glob("*")):
            raise ToughenError(
                f"{target.path} exists and isn't a run folder; choose another --out."
            )
        target.path.parent.mkdir(parents=True, exist_ok=True)
        # The copy appears whole or not at all.
        with tempfile.TemporaryDirectory(prefix=".", dir=target.path.parent) as drafts:
            ignored = shutil.ignore_patterns(
                ".*", *([] if with_results else source.of_evaluation())
            )
            copy = Path(shutil.copytree(source.path, f"{drafts}/run", ignore=ignored))
            for path in (copy, *copy.rglob("*")):  # The run may be read-only.
                path.chmod(path.stat().st_mode | stat.S_IWUSR)
            copy.replace(target.path)
    elif target.identity() != source.identity():
        raise ToughenError(f"{target.path} holds another run; choose another --out.")
