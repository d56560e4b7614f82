"""A finished run as ABNN's substitute."""

from pathlib import Path

from torch import nn

from ..batch import Batch
from ..methods.base import Design
from ..runtime.files import read_tensors
from .folder import RunFolder
from .loading import Trained, rebuilt
from .recipe import Recipe
from .trust import Consent


class RunSource:
    def file(self, name: str) -> Path | None:
        folder = RunFolder(name)
        return folder.model_file if folder.recipe_file.exists() else None

    def describe(self, name: str, batch: Batch, size: int | None, trust: bool) -> Design:
        trained = Trained.open(folder := RunFolder(name), trust)
        seen = read_tensors(folder.examples_file)[1] if folder.examples_file.exists() else {}
        stored = {"recipe": trained.recipe.values, "facts": trained.facts, "design": trained.design}
        return {"run": stored, "axes": seen.get("axes", batch.axes)}

    def build(self, name: str, design: Design, fetch: bool, trust: bool) -> nn.Module:
        if fetch:
            return Trained.open(RunFolder(name), trust).model
        stored = design["run"]
        recipe = Recipe.resolve(stored["recipe"], facts=stored["facts"], admit=Consent(trust).admit)
        return rebuilt(recipe, stored["facts"], stored["design"], trust)
