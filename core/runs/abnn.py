"""Adaptive batch normalisation networks (Lo & Patel, 2024).

This method lies among the runs, since its substitute may be a finished run.
"""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from torch import nn

from ..batch import Batch
from ..config.components import adapter_for
from ..errors import ToughenError, require_choice
from ..methods.adaptive import Adaptive, Substitute
from ..methods.base import Design, Loss, Method, classification
from ..models.insertion import sites
from ..runtime.files import read_tensors
from ..threats.base import Threat
from .folder import RunFolder
from .loading import Trained, rebuilt
from .recipe import Recipe
from .trust import Consent


class ABNN(Method):
    """CE(x), on a model whose stages take on the statistics of a frozen substitute's.

    After each stage, z becomes γ·(σ_s·BN(z) + μ_s) + β. μ_s and σ_s are the mean and deviation of
    all the substitute's features at that depth, and γ and β a learned map of their channels' means.

    Args:
        substitute: A finished run, a published network's name or, in Python, any module.
        statistics: Whether μ_s and σ_s are each sample's own, or the whole batch's as in the
            authors' code. Then a prediction depends on the rest of its batch.
        size: The side that a published substitute's input is scaled to; by default it isn't.
        layers: The model's submodules to adapt, in place of its stages.
        substitute_layers: Likewise the substitute's. The two are paired from the last backwards.
    """

    any_task = True
    defends = False

    def __init__(
        self,
        threat: Threat | None = None,
        *,
        substitute: str | nn.Module = "timm/resnet18.a1_in1k",
        statistics: Literal["sample", "batch"] = "sample",
        size: int | None = None,
        layers: Sequence[str] | None = None,
        substitute_layers: Sequence[str] | None = None,
    ) -> None:
        super().__init__(threat)
        require_choice("statistics", statistics, "sample", "batch")
        # In a list, so that a module doesn't become part of the method's own state.
        self.given = [substitute] if isinstance(substitute, nn.Module) else []
        self.name = "" if self.given else str(substitute)
        self.statistics, self.size = statistics, size
        self.layers, self.substitute_layers = layers, substitute_layers

    def files(self) -> dict[str, Path]:
        is_run = self.name and RunFolder(self.name).recipe_file.exists()
        return {"substitute": RunFolder(self.name).model_file} if is_run else {}

    def design(self, model: nn.Module, batch: Batch) -> Design | None:
        if isinstance(model, Adaptive):
            return None
        ours = sites(model, batch, self.layers, "The model")
        source: Design = {"axes": batch.axes}
        if not self.given:
            batch.dims("", "ABNN")
            source = self._described(batch)
        design = {"substitute": source, "by_frame": (batch.axes, source["axes"]) == ("CTHW", "CHW")}
        substitute = self._substitute(design, fetch=False).to(batch.x)
        named = self.substitute_layers and [f"network.{name}" for name in self.substitute_layers]
        try:
            theirs = sites(substitute, batch, named, "The substitute")
        except ToughenError as error:
            raise ToughenError(f"In method.substitute: {error}".replace("network.", "")) from error
        paired = [theirs[max(0, len(theirs) - back)] for back in range(len(ours), 0, -1)]
        return design | {"sites": ours, "sources": paired}

    def remodel(self, model: nn.Module, design: Design, fetch: bool) -> nn.Module:
        return Adaptive(model, self._substitute(design, fetch), design, self.statistics == "batch")

    def loss(self, model: nn.Module, batch: Batch) -> Loss:
        if not any(isinstance(module, Adaptive) for module in model.modules()):
            raise ToughenError("ABNN adds layers; train on `method.prepare(model, batch)`.")
        return classification(model, batch)

    def _substitute(self, design: Design, fetch: bool) -> Substitute:
        if self.given:
            return Substitute(copy.deepcopy(self.given[0]), by_frame=False)
        return Substitute(self._built(design["substitute"], fetch), design["by_frame"])

    def _described(self, batch: Batch) -> Design:
        """JSON values, with its `axes`, from which it is built without any other file."""
        if not self.files():
            return adapter_for("CHW").hub.describe(self.name, batch, self.size)
        trained = Trained.open(folder := RunFolder(self.name), self.trusted)
        seen = read_tensors(folder.examples_file)[1] if folder.examples_file.exists() else {}
        stored = {"recipe": trained.recipe.values, "facts": trained.facts, "design": trained.design}
        return {"run": stored, "axes": seen.get("axes", batch.axes)}

    def _built(self, described: Design, fetch: bool) -> nn.Module:
        if (stored := described.get("run")) is None:
            return adapter_for("CHW").hub.build(described, fetch)
        if fetch:
            return Trained.open(RunFolder(self.name), self.trusted).model
        admit = Consent(self.trusted).admit
        recipe = Recipe.resolve(stored["recipe"], facts=stored["facts"], admit=admit)
        return rebuilt(recipe, stored["facts"], stored["design"], self.trusted)
