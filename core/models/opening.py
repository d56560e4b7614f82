"""Makes a module of a model's file, an estimator, a pipeline or a function."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike, fspath
from typing import Any

import torch
from torch import Tensor, nn

from ..data.columns import TableSchema
from ..errors import ToughenError
from ..task import Task
from .black_box import BlackBox, Gives
from .calling import as_outputs, call, unwrapped
from .files import Loaded, ModelFile
from .hooks import Hooks, own_task, task_named
from .layouts import Standardise, fixed_batches, laid_out
from .onnx.opening import open_onnx
from .onnx.session import Onnx


class OpenedModel(nn.Module):
    """Gives a network its inputs scaled and laid out as it declares them.

    Attributes:
        export: What `toughen export` wrote beside its file, if that made it.
        keeps_gaps: Whether the mask marks a table's gaps, which the network is given as NaN.
    """

    keeps_gaps = False

    def __init__(self, network: nn.Module, loaded: Loaded, export: Mapping[str, Any]) -> None:
        super().__init__()
        self.network, self.scaling, self.channels_last = network, nn.Sequential(), False
        self.export, self.labels_are_names = export, Hooks.of(network).labels_are_names
        self.shape, self.inputs, self.most = loaded.shape, loaded.inputs, loaded.most
        self.embed = Hooks.of(network).embed

    @property
    def class_names(self) -> Sequence[str] | None:
        """Those that `load` gave it, or else its own, which a black box may learn as it answers."""
        own = Hooks.of(self.network).class_names or self.export.get("classes")
        return vars(self).get("class_names", own)

    @property
    def trained_task(self) -> Task | None:
        exported = task_named((self.export.get("task") or {}).get("name"))
        return vars(self).get("trained_task") or exported or own_task(self.network)

    @property
    def schema(self) -> TableSchema | None:
        stored = self.export.get("facts", {}).get("schema")
        return TableSchema.from_json(stored) if stored else Hooks.of(self.network).schema

    @property
    def is_plain(self) -> bool:
        """Whether the network gets its inputs as they come."""
        is_program = isinstance(self.network, torch.fx.GraphModule) and self.shape is not None
        return not (is_program or self.scaling or self.channels_last)

    def forward(self, x: Tensor, mask: Tensor | None = None, **extras: Tensor) -> Tensor:
        if self.keeps_gaps and mask is not None:
            x, mask = x.masked_fill(~mask, torch.nan), None
        steps, x = x.shape[-1], self.scaling(x)
        x = x.movedim(1, -1) if self.channels_last else x
        if not isinstance(self.network, torch.fx.GraphModule) or self.shape is None:
            return as_outputs(call(self.network, x, mask, extras), len(x))
        inputs = [laid_out(x, self.shape[1:])]
        if self.inputs > 1:
            inputs.append(x.new_ones(len(x), steps).bool() if mask is None else mask)
        size = self.shape[0] or min(len(x), self.most or len(x))
        batches = ([given[rows] for given in inputs] for rows in fixed_batches(len(x), size))
        scores = [_scores(self.network(*batch)).reshape(size, -1) for batch in batches]
        return torch.cat(scores)[: len(x)]


def opened(
    model: Any,
    /,
    *,
    queries: int | None = None,
    gives: Gives | None = None,
    queries_per_second: float | None = None,
    class_names: Sequence[str] | None = None,
    output: str | None = None,
    input_mean: Sequence[float] | None = None,
    input_std: Sequence[float] | None = None,
    channels_last: bool = False,
) -> OpenedModel:
    """See `open_model`. These are also the `model` keys of a finished model in a recipe."""
    loaded, export = _loaded(model)
    names = class_names or (None if "task" in export else export.get("classes"))
    network, is_queried = loaded.model, (queries, gives) != (None, None)
    if hasattr(network, "get_outputs"):
        network = Onnx(network, output)
        if input_mean or input_std:
            network.ports.pixels.applies = False
    elif output is not None:
        raise ToughenError("output chooses among those of an ONNX file; leave it out.")
    if isinstance(network, Onnx) and not is_queried:
        network = open_onnx(network, names)
    elif is_queried or not isinstance(network, nn.Module):
        if isinstance(network, nn.Module):
            network = OpenedModel(network, loaded, export).eval()
        limit: dict[str, Any] = {} if queries is None else {"queries": queries}
        limit["queries_per_second"] = queries_per_second
        network = BlackBox(network, gives=gives, class_names=names, **limit)
    if isinstance(network, BlackBox) and network is not loaded.model:
        network._shows_trees = not is_queried
    found = OpenedModel(network, loaded, export)
    if class_names and not isinstance(network, BlackBox):
        vars(found)["class_names"] = list(class_names)
    found.scaling, found.channels_last = _scaling(input_mean, input_std), channels_last
    return found


def _loaded(model: Any) -> tuple[Loaded, Mapping[str, Any]]:
    if not isinstance(model, str | PathLike):
        return Loaded(model), {}
    if (file := ModelFile.named(fspath(model))) is None:
        raise ToughenError(f"{model} is no model's file; pass open_model({fspath(model)!r}).")
    loaded = file.load()
    is_shared = isinstance(loaded.model, nn.Module)
    return replace(loaded, model=copied(loaded.model)) if is_shared else loaded, file.export


def _scaling(mean: Sequence[float] | None, std: Sequence[float] | None) -> nn.Sequential:
    if not all(std or [1]):
        raise ToughenError("input_std divides the inputs, so it can't be 0.")
    return nn.Sequential(*[Standardise(mean or [0.0], std or [1.0])] if mean or std else [])


@torch.no_grad()
def copied(module: nn.Module) -> nn.Module:
    """With gradients on, the weights of a TorchScript module's copy would be no leaves."""
    found = copy.deepcopy(module)
    for weight, original in zip(found.parameters(), module.parameters(), strict=True):
        weight.requires_grad_(original.requires_grad)
    return found


def _scores(result: Any) -> Tensor:
    """An exported program's one output may lie in a dict under any key."""
    scores = unwrapped(result)
    return next(iter(scores.values())) if isinstance(scores, dict) else scores
