"""Opens a finished run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from ..arguments import checked
from ..data.samples import Samples, by_length, length_order
from ..errors import ToughenError, listing
from ..methods.base import Design
from ..models.calling import logits, placement
from ..models.devices import move
from ..models.layouts import rearranged
from ..models.own_precision import as_it_runs, restore_halves
from ..runtime.devices import CPU, Device, choose_device
from ..runtime.files import read_tensors
from ..runtime.precision import tf32
from ..runtime.seeding import seeded
from ..task import Task, is_classification
from . import migrate
from .folder import FREE_KEYS, RunFolder, changed_keys
from .merging import merged
from .naming import model_digest
from .recipe import Recipe
from .trust import Consent
from .weights import assign


@dataclass(frozen=True)
class Trained:
    """A run's model, and what is stored with it.

    Attributes:
        training: The kept epoch, the precision, the seconds and the warnings of training.
        design: How the method changed the model, if it did.
        audited: For a model that was trained elsewhere, how its data was read and matched to it.
    """

    recipe: Recipe
    model: nn.Module
    classes: list[str]
    facts: dict[str, Any]
    training: dict[str, Any] | None
    design: Design | None
    audited: dict[str, Any] | None = None

    @classmethod
    def open(cls, folder: RunFolder, trust: bool, recipe: Recipe | None = None) -> Self:
        """A `recipe` that the user gave stands in for the folder's, and so needs no trust."""
        folder.require_model()
        state, stored = read_tensors(folder.model_file)
        stored = migrate.model(stored)
        facts, design = stored["facts"], stored["design"]
        admit = Consent(trust).admit
        recipe = recipe or Recipe.resolve(folder.document(), facts=facts, admit=admit)
        file, hashes = recipe.model_file, folder.identity()["files"]
        hashes = hashes | (stored["training"] or {}).get("files", {})
        if file and not model_digest(file).startswith(hashes.get("model") or "unknown"):
            raise ToughenError(
                f"{file} has changed since {folder.path} was made from it. Restore it, or audit "
                "the new file in another folder."
            )
        model = rebuilt(recipe, facts, design, trust)
        built = recipe.completed(folder.identity()["recipe"])
        for section in ("model", "method") if design else ("model",):
            then, now = built[section], recipe.values[section]
            if then["name"] == now["name"] and (
                edits := changed_keys({section: then}, {section: now}, FREE_KEYS)
            ):
                raise ToughenError(
                    f"{folder.recipe_file} was edited after training: {listing(edits)}. Undo "
                    "that, and edit a copy."
                )
        assign(model, state, folder.model_file)
        audited = stored.get("outside")
        model = matched(model, audited).eval()
        return cls(recipe, model, stored["classes"], facts, stored["training"], design, audited)

    @property
    def task(self) -> Task:
        return self.recipe.task(self.facts)

    def require_fit(self, classes: Sequence[str], facts: Mapping[str, Any], what: str) -> None:
        """Refuse data, or a second model, with classes or channels that this model lacks."""
        if not is_classification(self.task) and len(classes) != len(self.classes):
            raise ToughenError(
                f"{what} has the targets {listing(classes)}, but the model gives "
                f"{listing(self.classes)}; choose one with the same."
            )
        if is_classification(self.task) and not set(classes) <= set(self.classes):
            raise ToughenError(
                f"{what} has the classes {listing(classes)}, but the model was trained on "
                f"{listing(self.classes)}; choose one with the same."
            )
        if facts.get("channels") != self.facts.get("channels"):
            raise ToughenError(
                f"{what} has {facts.get('channels')} channels, but the model takes "
                f"{self.facts.get('channels')}; choose one with the same."
            )

    def logits(self, samples: Samples, device: torch.device) -> Tensor:
        """Without TF32, as the model was evaluated."""
        device = placement(move(self.model, device))[0] or CPU
        samples = samples.with_targets(torch.zeros(len(samples), dtype=torch.long), self.task)
        batches = by_length(samples).batches(self.recipe.eval_config.fixed_batch_size)
        with torch.no_grad(), tf32(False):
            model = as_it_runs(self.model)
            scores = [logits(model, batch.to(device)).cpu() for batch in batches]
        return torch.cat(scores)[length_order(samples).argsort()]


def matched(model: nn.Module, audited: Mapping[str, Any] | None) -> nn.Module:
    """The model as it takes a run's inputs and gives its classes."""
    found = audited or {}
    restore_halves(model, found.get("halves", {}))
    return merged(rearranged(model, found.get("layout")), found.get("groups"))


def rebuilt(
    recipe: Recipe, facts: Mapping[str, Any], design: Design | None, trust: bool
) -> nn.Module:
    """A model of the right shape for a run's weights. Nothing is downloaded."""
    # As when it was first built, for whatever it draws and leaves out of its state dict.
    with seeded(torch.device("cpu"), recipe.seed, "model"):
        model = recipe.model(facts)
        return model if design is None else recipe.method(trust).remodel(model, design, fetch=False)


@checked
def load(run: str | Path, *, trust: bool = False, device: Device = "cpu") -> nn.Module:
    """A run's model, in eval mode. Its `class_names` name its outputs.

    Args:
        trust: Whether to run code that the run names and that this user hasn't named before: an
            import path, or a model's file other than ONNX.
        device: Where to put it: "cpu", "cuda", "cuda:1", "mps", or "auto" for CUDA if there is one.
    """
    place = choose_device(device or CPU)
    trained = Trained.open(RunFolder(run), trust)
    vars(trained.model)["class_names"] = trained.classes
    if not is_classification(trained.task):
        vars(trained.model)["trained_task"] = trained.task
    return move(trained.model, place)
