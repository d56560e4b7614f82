"""The model that a run starts from, and what is known of its head: its task and its classes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..config.components import TASKS, adapter_for
from ..config.schema import parameters
from ..models.declarations import DeclaredHead, Hub
from ..models.hooks import Hooks
from ..runtime.files import read_tensors
from ..runtime.seeding import seeded
from .folder import RunFolder
from .recipe import Recipe
from .weights import Misfit, load_weights

Facts = dict[str, Any]

# The fact that the head in `model.weights` is for other classes, and may have another size.
NEW_HEAD = "new_head"


def new_model(recipe: Recipe, facts: Facts) -> tuple[nn.Module, list[str]]:
    """The model before training, with notes: seeded, then from `model.weights` or `initialise`."""
    keys, notes = recipe.values["model"], []
    with seeded(torch.device("cpu"), recipe.seed, "model"):
        model = recipe.model(facts)
        if weights := keys.get("weights"):
            new_head = facts["classes"] if facts.get(NEW_HEAD) else None
            notes = load_weights(model, Path(weights), keys.get("weights_prefix"), new_head)
        elif initialise := Hooks.of(model).initialise:
            initialise()
    return model, notes


def with_own_head(recipe: Recipe, facts: Facts) -> tuple[nn.Module, Facts, list[str]]:
    """The weights decide how many classes a constructor is given, since the data may have few."""
    facts = {key: value for key, value in facts.items() if key != NEW_HEAD}
    try:
        model, notes = new_model(recipe, facts)
    except Misfit as misfit:
        rows = misfit.rows.get(facts["classes"])
        if not rows or "classes" not in parameters(recipe.factories["model"]):
            raise
        facts = with_outputs(recipe, facts, [str(number) for number in range(rows)])
        model, notes = new_model(recipe, facts)
    return model, facts, notes


def with_outputs(recipe: Recipe, facts: Facts, names: Sequence[str]) -> Facts:
    """The facts from which the model is built with an output for each of these names."""
    facts = facts | {"classes": len(names)}
    if not is_published(recipe):
        return facts
    return hub_of(recipe).with_outputs(facts, names, stored_in_weights(recipe).get("facts", {}))


def is_published(recipe: Recipe) -> bool:
    return recipe.factories["model"] is getattr(recipe.factories["data"], "published", None)


def hub_of(recipe: Recipe) -> Hub:
    """An adapter that has none goes by that of the adapter for pixels."""
    return getattr(recipe.factories["data"], "hub", None) or adapter_for("CHW").hub


def published_head(recipe: Recipe) -> DeclaredHead | None:
    """That of a network from a hub or a saved folder, or of the folder of `model.weights`."""
    keys = recipe.values["model"]
    folder = Path(keys.get("weights", "")).parent
    is_saved = "weights" in keys and (folder / "config.json").is_file()
    if is_saved and (head := hub_of(recipe).head(str(folder))):
        return head
    return hub_of(recipe).head(keys["name"]) if is_published(recipe) else None


def stored_in_weights(recipe: Recipe) -> Mapping[str, Any]:
    """What a run has stored in the file of `model.weights`, wherever that has been copied to."""
    weights = Path(recipe.values["model"].get("weights", ""))
    is_readable = weights.suffix == ".safetensors" and weights.is_file()
    return read_tensors(weights)[1] if is_readable else {}


def stored_names(stored: Mapping[str, Any]) -> list[str] | None:
    """The name of each output. An audit's classes may stand for several outputs each."""
    return (stored.get("outside") or {}).get("names") or stored.get("classes")


def declared_task(recipe: Recipe) -> str | None:
    """The name of the built-in task that the model was trained for, unless it is classification."""
    if weights := recipe.values["model"].get("weights"):
        folder = RunFolder(Path(weights).parent)
        if Path(weights) == folder.model_file and folder.identity_file.exists():
            name = folder.identity()["recipe"]["task"]["name"]
            return name if name in TASKS and name != "classification" else None
    head = published_head(recipe)
    return head.task if head else None


def starts_trained(recipe: Recipe, facts: Facts) -> bool:
    """Whether the model has a trained head for these classes before any training here."""
    model = new_model(recipe, facts)[0]
    if facts.get(NEW_HEAD) or "weights" in recipe.values["model"]:
        return not facts.get(NEW_HEAD)
    if is_published(recipe):
        return not Hooks.of(model).untrained
    return "model" in recipe.sources() and loads_own_weights(recipe, facts, model)


def loads_own_weights(recipe: Recipe, facts: Facts, model: nn.Module) -> bool:
    """Whether the last layer of a model that was built from code is the same under any seed."""
    reseeded = replace(recipe, values=recipe.values | {"seed": recipe.seed + 1})
    ours, theirs = _last_weight(model), _last_weight(new_model(reseeded, facts)[0])
    return ours is not None and theirs is not None and ours.equal(theirs)


def looks_untrained(model: nn.Module) -> bool:
    """Whether its last layer lies within ±1/√fan_in, where PyTorch starts one by default."""
    weight = _last_weight(model)
    return weight is None or bool(weight.abs().max() <= weight[0].numel() ** -0.5)


def _last_weight(model: nn.Module) -> Tensor | None:
    weights = [w for w in model.parameters() if not nn.parameter.is_lazy(w) and w.ndim > 1]
    return weights[-1] if weights else None
