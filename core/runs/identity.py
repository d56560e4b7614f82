"""Which folder a command's results belong in, and whose results a folder holds."""

import glob
import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import ToughenError
from ..models.black_box import box_in
from ..models.digest import digest, weights_digest
from ..models.files import EXPORT
from ..runtime.distributed import on_first
from ..task import is_classification
from . import migrate
from .fingerprint import Candidate
from .folder import TRAINING, RunFolder, is_run_of
from .plan import Plan, new_model
from .recipe import Recipe
from .trust import remember, strings_in

EVALUATE_A_COPY = "Restore what changed, or give `toughen eval` a new --out, to start afresh there."
AUDIT_AGAIN = "Audit the model as it is now, with a new --out or with --overwrite."


class AnotherModel(ToughenError):
    """A folder's results aren't those of the model as it is now."""


def identity_of(plan: Plan, command: str) -> dict[str, Any]:
    """All that a folder depends on, besides its recipe."""
    parts = {key: plan.data[key] for key in ("classes", "train", "test", "test_sha256")}
    files, code = plan.recipe.files(), plan.recipe.sources()
    identity = {"command": command, "data": plan.data["sha256"], "parts": parts, "files": files}
    if plan.more and plan.more.labelled and is_classification(plan.more.task):
        identity["teacher's labels"] = digest(plan.more.labels)
    if code:
        identity["code"] = code
    if "model" in code and command in TRAINING:
        identity["starting weights"] = _loaded_weights(plan)
    return identity


def _loaded_weights(plan: Plan) -> str:
    """The hash of the weights that a model's code loads: those that no seed changes."""
    recipes = (replace(plan.recipe, values=plan.recipe.values | {"seed": n}) for n in (0, 1))
    first, second = (new_model(recipe, plan.facts)[0].state_dict() for recipe in recipes)
    return weights_digest({k: v for k, v in first.items() if digest(v) == digest(second.get(k))})


def default_folder(recipe: str, label: str, plan: Plan, identity: dict[str, Any]) -> Path:
    """A name that the same command finds again, and that another command doesn't."""
    key = hashlib.sha256(json.dumps([plan.recipe.values, identity]).encode()).hexdigest()[:6]
    stem = f"{Path(recipe).stem}-{label.rpartition(':')[2].lower()}"
    if (usual := Path("runs", f"{stem}-{key}")).exists():
        return usual
    # Equal recipes can have different keys, as when one states what the other guessed.
    data = plan.recipe.values["data"].get("path")
    for path in sorted(usual.parent.glob(f"{glob.escape(stem)}-??????")):
        with suppress(ToughenError):
            stored = RunFolder(path).identity()
            is_in_place = stored["recipe"]["data"].get("path") == data
            if is_in_place and is_run_of(stored, plan.recipe, identity):
                return path
    return usual


def claim(folder: RunFolder, plan: Plan, identity: dict[str, Any]) -> None:
    """Make the folder this run's. Its code is then the user's own, and needs no --trust."""
    folder.claim(plan.recipe, identity)
    Recipe.resolve(plan.recipe.values, facts=plan.facts, admit=remember)


def make_room(
    folder: RunFolder,
    plan: Plan,
    identity: dict[str, Any],
    candidate: Candidate | None = None,
    needed: Iterable[Path] = (),
) -> None:
    """For --overwrite: clear a folder that holds this command's results on anything else.

    Args:
        needed: The files that the command reads, besides those that its recipe names.
    """
    if not folder.identity_file.exists():
        return
    stored = folder.identity()
    if is_run_of(stored, plan.recipe, identity) and not (candidate and candidate.changes(folder)):
        return
    if stored["command"] != identity["command"]:
        raise ToughenError(
            f"{folder.path} was made by `toughen {stored['command']}`, and --overwrite replaces "
            "only the results of the same command; choose another --out."
        )
    values = plan.recipe.values
    named = strings_in([values["data"], values["model"], values["method"], values["eval"]])
    for source in (*needed, *(Path(name).expanduser() for name in named)):
        if source.exists() and source.resolve().is_relative_to(folder.path.resolve()):
            raise ToughenError(f"This command needs {source}, so choose another --out.")
    if exports := {file.parent for file in folder.path.glob(f"*/{EXPORT}")} - {folder.hardened}:
        raise ToughenError(f"{min(exports)} is an export of the old model; remove it first.")
    folder.clear()


def request_in(folder: RunFolder, plan: Plan) -> str:
    """The hash by which the folder knows the plan's evaluations."""
    known = folder.requests()
    return next((each for each in migrate.former_requests(plan) if each in known), plan.request)


def require_same(folder: RunFolder, candidate: Candidate, remedy: str) -> None:
    if changes := on_first(lambda: candidate.changes(folder)):
        if changes == ["answers"] and box_in(candidate.model):
            remedy += " A black box whose answers are random never counts as the same model."
        raise AnotherModel(
            f"{folder.path} holds the results of another model, whose {' and '.join(changes)} "
            f"differed from this one's. {remedy}"
        )
