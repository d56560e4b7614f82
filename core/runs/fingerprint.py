"""What ties stored results to one model: its weights, its code and its answers on a fixed probe."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from torch import Tensor, nn

from ..config import components
from ..models.black_box import box_in
from ..models.digest import digest, weights_digest
from ..runtime.files import read_tensors, write_tensors
from . import migrate, probe
from .folder import TRAINING, RunFolder
from .naming import model_digest
from .plan import Plan
from .recipe import components_in


@dataclass(frozen=True)
class Fingerprint:
    """A model as the results in a run folder knew it.

    Attributes:
        weights: A hash of its tensors and, for a black box, of its file or the arrays behind it.
        code: The hashes of the user's source files that build it, by their role.
        answers: Its outputs on the probe, by the hash of the test data that the probe came from.
        since: The number of evaluations that the folder had before this was first stored.
    """

    weights: str
    code: dict[str, list[str]]
    answers: dict[str, Tensor]
    since: int = 0

    @classmethod
    def of(cls, model: nn.Module, plan: Plan, remodelled: bool = False) -> Self:
        """`remodelled` says that the method has changed the model, so that its code counts too."""
        box, recipe = box_in(model), plan.recipe
        # First, since a pass may load the weights, or project them as a max-norm constraint does.
        answers = {plan.data["test_sha256"]: probe.answers(model, plan)}
        weights = weights_digest(model.state_dict())
        if file := recipe.model_file:
            weights += model_digest(file)
        elif box:
            weights += digest(box._source.inner)
        roles = {"adapter", "model", "method"} if remodelled else {"adapter", "model"}
        code = {role: files for role, files in recipe.sources().items() if role in roles}
        return cls(weights, code, answers)

    @classmethod
    def stored_in(cls, folder: RunFolder) -> Self | None:
        if not folder.fingerprint_file.exists():
            return None
        answers, facts = read_tensors(folder.fingerprint_file)
        return cls(facts.get("weights", ""), facts.get("code", {}), answers, facts.get("since", 0))

    def store(self, folder: RunFolder) -> None:
        facts = {"weights": self.weights, "code": self.code, "since": self.since}
        write_tensors(folder.fingerprint_file, self.answers, facts)

    def has_weights_of(self, file: Path) -> bool:
        return self.weights.startswith(weights_digest(read_tensors(file)[0]))


@dataclass(frozen=True)
class Candidate:
    """A model whose results are to go into a run folder."""

    model: nn.Module
    plan: Plan
    fingerprint: Fingerprint

    @classmethod
    def of(cls, model: nn.Module, plan: Plan, remodelled: bool = False) -> Self:
        return cls(model, plan, Fingerprint.of(model, plan, remodelled))

    def changes(self, folder: RunFolder) -> list[str]:
        """What differs from the model of the folder's results: "weights", "code" or "answers"."""
        ours = self.fingerprint
        if stored := Fingerprint.stored_in(folder):
            same = {"weights": stored.weights == ours.weights, "code": stored.code == ours.code}
            if changed := [part for part, is_same in same.items() if not is_same]:
                return changed
            return [] if self._answers_as(stored) else ["answers"]
        if not folder.model_file.exists():
            return []
        if not ours.has_weights_of(folder.model_file):
            return ["weights"]
        return [] if migrate.predicts_as_stored(folder, self.model, self.plan) else ["answers"]

    def record(self, folder: RunFolder) -> int:
        """Returns the number of stored evaluations that aren't known to be of this model."""
        found = self.fingerprint
        if stored := Fingerprint.stored_in(folder):
            found = replace(stored, answers=found.answers | stored.answers)
        elif found.code or box_in(self.model):  # The folder doesn't hold all that decides.
            found = replace(found, since=len(folder.evaluations()))
            shutil.rmtree(folder.scratch, ignore_errors=True)
        found.store(folder)
        return found.since

    def _answers_as(self, stored: Fingerprint) -> bool:
        ((data, now),) = self.fingerprint.answers.items()
        if (then := stored.answers.get(data)) is None or probe.agree(then, now):
            return True
        return probe.agree(then, now, probe.noise_of(self.model, self.plan, now))


def changed_source(folder: RunFolder) -> Path | None:
    """The file that an audited model came from, if it has changed since. No code is run."""
    if (identity := folder.identity())["command"] in TRAINING:
        return None
    keys, hashes = identity["recipe"]["model"], identity["files"]
    sources = {"model": components.file_of(keys["name"]) or keys["name"]}
    sources["model.weights"] = keys.get("weights")
    for key in sources.keys() & hashes.keys():
        if (path := Path(sources[key])).exists():
            now = model_digest(path) if path.is_file() else components.digest(path)
            if not now.startswith(hashes[key]):
                return path
    return None


def changed_file(folder: RunFolder) -> Path | None:
    """Any file of the model's weights or code that has changed since its results were stored."""
    if (path := changed_source(folder)) or not (stored := Fingerprint.stored_in(folder)):
        return path
    identity, weights = folder.identity(), folder.model_file
    if identity["command"] in TRAINING and weights.exists() and not stored.has_weights_of(weights):
        return weights
    named = components_in(identity["recipe"])
    files = ((file, hashes) for role, hashes in stored.code.items() for file in named[role].files())
    return next((file for file, hashes in files if components.digest(file) not in hashes), None)
