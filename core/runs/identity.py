"""Which folder a command's results belong in, and whose results a folder holds."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import ToughenError
from ..models.black_box import box_in
from ..models.digest import digest, weights_digest
from ..runtime.distributed import on_first
from .fingerprint import Candidate
from .folder import RunFolder
from .plan import Plan, new_model
from .recipe import Recipe
from .trust import remember

EVALUATE_A_COPY = "Restore what changed, or give `toughen eval` a new --out, to start afresh there."
AUDIT_AGAIN = "Audit the model as it is now, with no --out or a new one."


class AnotherModel(ToughenError):
    """A folder's results aren't those of the model as it is now."""


def identity_of(plan: Plan, command: str) -> dict[str, Any]:
    """All that a folder depends on, besides its recipe."""
    parts = {key: plan.data[key] for key in ("classes", "train", "test", "test_sha256")}
    files, code = plan.recipe.files(), plan.recipe.sources()
    identity = {"command": command, "data": plan.data["sha256"], "parts": parts, "files": files}
    if code:
        identity["code"] = code
    if "model" in code and command == "run":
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
    return Path("runs") / f"{Path(recipe).stem}-{label.rpartition(':')[2].lower()}-{key}"


def claim(folder: RunFolder, plan: Plan, identity: dict[str, Any]) -> None:
    """Make the folder this run's. Its code is then the user's own, and needs no --trust."""
    folder.claim(plan.recipe.values, identity)
    Recipe.resolve(plan.recipe.values, facts=plan.facts, admit=remember)


def require_same(folder: RunFolder, candidate: Candidate, remedy: str) -> None:
    if changes := on_first(lambda: candidate.changes(folder)):
        if changes == ["answers"] and box_in(candidate.model):
            remedy += " A black box whose answers are random never counts as the same model."
        raise AnotherModel(
            f"{folder.path} holds the results of another model, whose {' and '.join(changes)} "
            f"differed from this one's. {remedy}"
        )
