"""Makes a module of a model's file, an instance, an estimator or a function."""

import copy
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from toughen.core import Batch, BlackBox, Regression, ToughenError, logits

from ..networks.layers import Standardise
from .files import Loaded, Shape, load

# A function whose one parameter has such a name classifies; any other builds a model.
INPUT_NAMES = {"x", "xs", "input", "inputs", "batch", "data", "samples", "array", "features"}
INPUT_NAMES |= {"image", "images", "img", "series", "signal", "wave", "audio", "clips", "video"}
INPUT_NAMES |= {"text", "texts", "sentences", "strings", "documents", "docs"}
# Without targets, this task leaves a model's outputs as they are.
AS_GIVEN = Regression()


class Wrapped(nn.Module):
    """Gives a model its inputs scaled and laid out as it expects them."""

    def __init__(self, loaded: Loaded, network: nn.Module, scaling: nn.Module, last: bool) -> None:
        super().__init__()
        self.network, self.scaling, self.channels_last = network, scaling, last
        self.shape, self.inputs = loaded.shape, loaded.inputs
        self.boxed, self.export = isinstance(network, BlackBox), loaded.export
        self.exported = isinstance(network, torch.fx.GraphModule) and loaded.shape is not None

    @property
    def class_names(self) -> Sequence[str] | None:
        """Those that `load` gave it, or else its own, which a black box may learn as it answers."""
        own = getattr(self.network, "class_names", None) or self.export.get("classes")
        return vars(self).get("class_names", own)

    def forward(self, x: Tensor, mask: Tensor | None = None, **extras: Tensor) -> Tensor:
        steps, x = x.shape[-1], self.scaling(x)
        x = x.movedim(1, -1) if self.channels_last else x
        if self.boxed:
            return self.network(x, mask, **extras)
        if not self.exported:
            return logits(self.network, Batch(x, x.new_zeros(len(x)).long(), mask, task=AS_GIVEN))
        assert self.shape is not None
        inputs = [_laid_out(x, self.shape[1:])]
        if self.inputs > 1:
            inputs.append(x.new_ones(len(x), steps).bool() if mask is None else mask)
        # A fixed batch size is filled up with copies.
        size = self.shape[0] or len(x)
        rows = torch.arange(-(-len(x) // size) * size, device=x.device).clamp_max(len(x) - 1)
        parts = [self.network(*(given[part] for given in inputs)) for part in rows.split(size)]
        return torch.cat([_scores(part).reshape(size, -1) for part in parts])[: len(x)]


def file_factory(file: Path) -> Callable[..., nn.Module]:
    return _factory(lambda: load(file))


def object_factory(found: Any) -> Callable[..., Any]:
    """A class, or a function that builds a model, is its own factory."""
    if isinstance(found, nn.Module):
        return lambda: _copied(found)
    is_estimator = hasattr(found, "predict") and not inspect.isclass(found)
    return _factory(lambda: Loaded(found)) if is_estimator or _classifies(found) else found


def as_module(built: Any) -> Any:
    return BlackBox(built) if hasattr(built, "predict") else built


def _factory(loader: Callable[[], Loaded]) -> Callable[..., nn.Module]:
    def build(
        *,
        queries: int | None = None,
        gives: Literal["scores", "labels"] | None = None,
        class_names: Sequence[str] | None = None,
        input_mean: Sequence[float] | None = None,
        input_std: Sequence[float] | None = None,
        channels_last: bool = False,
    ) -> nn.Module:
        """The model is given (x − `input_mean`) / `input_std`, by channel or for all alike."""
        loaded, scaling = loader(), nn.Sequential()
        if input_mean or input_std:
            if not all(input_std or [1]):
                raise ToughenError("input_std divides the inputs, so it can't be 0.")
            scaling.append(Standardise(input_mean or [0.0], input_std or [1.0]))
        network = loaded.model
        if isinstance(network, nn.Module):
            network = _copied(network)
            if class_names:
                vars(network)["class_names"] = list(class_names)
            if queries is None and gives is None:
                return Wrapped(loaded, network, scaling, channels_last)
            network = Wrapped(loaded, network, nn.Sequential(), False).eval()
        options: dict[str, Any] = {} if queries is None else {"queries": queries}
        names = class_names or (None if "task" in loaded.export else loaded.export.get("classes"))
        box = BlackBox(network, gives=gives, class_names=names, **options)
        return Wrapped(loaded, box, scaling, channels_last)

    vars(build)["_whole"] = True
    return build


@torch.no_grad()
def _copied(module: nn.Module) -> nn.Module:
    """With gradients on, the weights of a TorchScript module's copy would be no leaves."""
    return copy.deepcopy(module)


def _classifies(found: Any) -> bool:
    if inspect.isclass(found):
        return False
    parameters = inspect.signature(found).parameters.values()
    needed = [p for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]
    if len(needed) != 1:
        return False
    return needed[0].name.lower() in INPUT_NAMES or needed[0].annotation in (Tensor, np.ndarray)


def _laid_out(x: Tensor, declared: Shape) -> Tensor:
    """With its channels last, flat, or with an axis of one more or less, if that is declared."""
    for form in (x, x.movedim(1, -1), x.flatten(1), x.squeeze(1), x.unsqueeze(1), x.unsqueeze(-1)):
        sizes = zip(declared, form.shape[1:], strict=False)
        if form.ndim == 1 + len(declared) and all(wanted in (None, n) for wanted, n in sizes):
            return form.contiguous()
    raise ToughenError(
        f"The model takes samples shaped {declared}, but these are {tuple(x.shape[1:])}; give it "
        "data of its own size."
    )


def _scores(result: Any) -> Tensor:
    if isinstance(result, dict):
        return result["logits"] if "logits" in result else next(iter(result.values()))
    return result[0] if isinstance(result, tuple | list) else result
