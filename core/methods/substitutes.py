"""The frozen network that ABNN takes its statistics from."""

from importlib.metadata import entry_points
from typing import Any, Self

from torch import Tensor, nn

from ..batch import Batch
from ..errors import ToughenError
from ..models.calling import as_logits, call
from ..runs.folder import RunFolder
from ..runs.loading import Trained, rebuilt
from ..runs.recipe import Recipe
from ..runtime.files import read_tensors
from .base import Design


def run_folder(name: str) -> RunFolder | None:
    folder = RunFolder(name)
    return folder if folder.recipe_file.exists() else None


def described(name: str, batch: Batch, size: int | None, trust: bool) -> Design:
    """JSON values from which `built` makes the substitute, with no download and no other file."""
    if (folder := run_folder(name)) is None:
        kind = _published()
        if batch.axes not in (kind.axes, "CTHW") or batch.x.shape[1] != 3:
            raise ToughenError(
                f"{name} isn't a run folder, and a published substitute takes colour pictures or "
                "frames, which this data isn't. Set method.substitute to a finished run on data "
                "of this kind."
            )
        return {"network": kind.describe(name), "size": size, "axes": kind.axes}
    trained = Trained.open(folder, trust)
    seen = read_tensors(folder.examples_file)[1] if folder.examples_file.exists() else {}
    stored = {"recipe": trained.recipe.values, "facts": trained.facts, "design": trained.design}
    return {"run": stored, "axes": seen.get("axes", batch.axes)}


def built(name: str, design: Design, fetch: bool, trust: bool) -> nn.Module:
    if "network" in design:
        network = _published()(design["network"], size=design["size"], resize=bool(design["size"]))
        if fetch:
            network.initialise()
        return network
    if fetch:
        return Trained.open(RunFolder(name), trust).model
    stored = design["run"]
    recipe = Recipe.resolve(stored["recipe"], facts=stored["facts"], trust=trust)
    return rebuilt(recipe, stored["facts"], stored["design"], trust)


class Substitute(nn.Module):
    """Never learns, and never leaves eval mode.

    Args:
        by_frame: Whether it takes the frames of a clip one by one, as pictures.
    """

    def __init__(self, network: nn.Module, by_frame: bool) -> None:
        super().__init__()
        self.network, self.by_frame = network.requires_grad_(False).eval(), by_frame

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        if not self.by_frame:
            return as_logits(call(self.network, x, mask, {}), x.shape[0])
        frames = x.transpose(1, 2).flatten(0, 1)
        scores = as_logits(call(self.network, frames, None, {}), frames.shape[0])
        return scores.unflatten(0, (x.shape[0], -1)).mean(1)

    def whole(self, features: Tensor, samples: int) -> Tensor:
        """One of its feature maps, with a row for each sample again."""
        return features.unflatten(0, (samples, -1)).transpose(1, 2) if self.by_frame else features


def _published() -> Any:
    return entry_points(group="toughen.networks")["published"].load()
