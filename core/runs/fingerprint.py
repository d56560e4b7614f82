"""What ties stored results to one model: its weights, its code and its answers on a fixed probe."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from ..batch import Batch
from ..config import components
from ..data.samples import sample_across_classes
from ..evaluation.probing.findings import UNSTEADY
from ..evaluation.probing.isolation import isolated
from ..models.black_box import box_in
from ..models.calling import as_logits, as_outputs, call, placement
from ..models.digest import digest, weights_digest
from ..models.embedding import embedded
from ..runtime.files import read_tensors, write_tensors
from ..task import is_classification
from .folder import RunFolder
from .naming import model_digest
from .plan import Plan

# A black box may give only labels, each of which tells little, so its probe is larger.
SAMPLES, BOX_SAMPLES = 4, 32
# Blends of two samples cross the decision boundary, where a retrained model answers differently.
BLENDS, BOX_BLENDS = (0.0, 0.5), (0.0, 0.3, 0.45, 0.55, 0.7)
# Of the answers' standard deviation, since another processor rounds differently.
TOLERANCE = 1e-3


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
        weights = weights_digest(model.state_dict())
        if file := recipe.model_file:
            weights += model_digest(file)
        elif box:
            weights += digest(box._source.inner)
        roles = {"adapter", "model", "method"} if remodelled else {"adapter", "model"}
        code = {role: files for role, files in recipe.sources().items() if role in roles}
        return cls(weights, code, {plan.data["test_sha256"]: _answers(model, plan)})

    @classmethod
    def stored_in(cls, folder: RunFolder) -> Self | None:
        if not folder.fingerprint_file.exists():
            return None
        answers, facts = read_tensors(folder.fingerprint_file)
        return cls(facts.get("weights", ""), facts.get("code", {}), answers, facts.get("since", 0))

    def store(self, folder: RunFolder) -> None:
        facts = {"weights": self.weights, "code": self.code, "since": self.since}
        write_tensors(folder.fingerprint_file, self.answers, facts)

    def changes(self, other: Self) -> list[str]:
        """What differs between the two: "weights", "code" or "answers"."""
        shared = self.answers.keys() & other.answers.keys()
        differs = {
            "weights": self.weights != other.weights,
            "code": self.code != other.code,
            "answers": not all(_agree(self.answers[key], other.answers[key]) for key in shared),
        }
        return [part for part, changed in differs.items() if changed]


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
        """How it differs from the model whose results the folder holds, if it does."""
        if stored := Fingerprint.stored_in(folder):
            return stored.changes(self.fingerprint)
        if not folder.model_file.exists():
            return []
        weights = weights_digest(read_tensors(folder.model_file)[0])
        if not self.fingerprint.weights.startswith(weights):
            return ["weights"]
        return [] if self._predicts_as_stored(folder) else ["answers"]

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

    def _predicts_as_stored(self, folder: RunFolder) -> bool:
        """Without a fingerprint, the first evaluation's clean predictions serve as the probe."""
        test, first = self.plan.test, next(iter(folder.evaluations()), None)
        if not first or first["test_sha256"] != self.plan.data["test_sha256"]:
            return True
        if not is_classification(test.task) or UNSTEADY & {w["code"] for w in first["warnings"]}:
            return True
        stored = read_tensors(folder.outcomes_file(1))[0]
        rows = torch.linspace(0, len(stored["index"]) - 1, BOX_SAMPLES).long().unique()
        batch = test.batch(torch.searchsorted(test.positions(), stored["index"][rows]))
        scores = as_logits(_outputs(self.model, [batch], self.plan), len(batch))
        then = stored["predicted"][rows, None]
        if then.max() >= scores.shape[1]:
            return False
        behind = scores.amax(1, keepdim=True) - scores.gather(1, then.clamp_min(0))
        return not (behind > TOLERANCE * scores.abs().max()).any()


def changed_source(folder: RunFolder) -> Path | None:
    """The file that an audited model came from, if it has changed since. No code is run."""
    identity = folder.identity()
    keys, hashes = identity["recipe"]["model"], identity.get("files", {})
    sources = {"model": components.file_of(keys["name"]) or keys["name"]}
    sources["model.weights"] = keys.get("weights")
    for key in sources.keys() & hashes.keys() if identity["command"] != "run" else ():
        if (path := Path(sources[key])).exists():
            now = model_digest(path) if path.is_file() else components.digest(path)
            if not now.startswith(hashes[key]):
                return path
    return None


def _answers(model: nn.Module, plan: Plan) -> Tensor:
    count, blends = (BOX_SAMPLES, BOX_BLENDS) if box_in(model) else (SAMPLES, BLENDS)
    samples = sample_across_classes(plan.test, count, seed=0)
    batch = samples.batch(torch.randperm(len(samples), generator=torch.Generator().manual_seed(0)))
    if not batch.x.is_floating_point():
        return _outputs(model, [batch], plan)
    blended = (batch.x.lerp(batch.x.roll(1, 0), share) for share in blends)
    return _outputs(model, [replace(batch, x=x) for x in blended], plan)


@torch.no_grad()
def _outputs(model: nn.Module, batches: list[Batch], plan: Plan) -> Tensor:
    device, dtype = placement(model)
    size, found = plan.recipe.eval_config.fixed_batch_size, []
    parts = (batch[at : at + size] for batch in batches for at in range(0, len(batch), size))
    with isolated(model, device or torch.device("cpu"), seed=0) as alone:
        for part in parts:
            part = embedded(alone, part.to(device or part.x.device))
            x = part.x.to(torch.promote_types(dtype or part.x.dtype, part.x.dtype), copy=True)
            found.append(as_outputs(call(alone, x, part.mask, part.extras), len(x)).flatten(1))
    return torch.cat(found).cpu().double()


def _agree(first: Tensor, second: Tensor) -> bool:
    spread = float(first.nan_to_num(0, 0, 0).std(correction=0))
    return first.shape == second.shape and first.allclose(
        second, atol=TOLERANCE * spread, equal_nan=True
    )
