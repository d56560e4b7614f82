"""Interval bounds as a loss: in the model's precision, without slack, and with a gradient."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..batch import Batch
from ..runtime.precision import autocast
from ..threats.base import Threat
from .domain import Domain, provable
from .graph import Graph, others_of, signature, weights_of
from .intervals import interval_bounds
from .specification import Specification, both_ends, class_margins, worst_between

# A model that has run on so many shapes takes any length, and its batches are padded to fewer.
MOST_EXACT_SHAPES = 3


class IntervalBounds:
    """Keeps a graph for each model and shape of batch. A copy or a pickle of it starts empty."""

    def __init__(self) -> None:
        self._graphs = WeakKeyDictionary[nn.Module, dict[tuple, Graph]]()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    def export(self, model: nn.Module, batch: Batch) -> None:
        """Refuses a model that can't be bounded, and forgets its earlier graphs."""
        self._graphs[model] = {signature(batch): Graph(model, batch)}

    def lowest_margins(
        self, model: nn.Module, batch: Batch, threat: Threat, statistics: Mapping[str, Tensor]
    ) -> Tensor:
        """For each sample, how far its class at least leads each other one within the threat.

        Args:
            statistics: Those of BatchNorm, by their buffers' names, in place of the running ones.
        """
        margins = partial(class_margins, batch.y, dtype=batch.x.dtype)
        return self._lowest(model, batch, threat, statistics, margins)

    def worst_outputs(
        self, model: nn.Module, batch: Batch, threat: Threat, statistics: Mapping[str, Tensor]
    ) -> Tensor:
        """Likewise under another task: the worst value that each output can take."""
        bounds = self._lowest(model, batch, threat, statistics, partial(both_ends, batch.x))
        return worst_between(batch.task, batch.y, bounds)

    def _lowest(
        self,
        model: nn.Module,
        batch: Batch,
        threat: Threat,
        statistics: Mapping[str, Tensor],
        specification: Callable[[int], Specification],
    ) -> Tensor:
        graphs = self._graphs.setdefault(model, {})
        if signature(batch) not in graphs and len(graphs) >= MOST_EXACT_SHAPES:
            batch = _padded(batch)
        if (key := signature(batch)) not in graphs:
            graphs[key] = Graph(model, batch)
        domain = Domain.of(provable(threat.bind(batch), batch, "certified training"))
        rows, weights = specification(graphs[key].width), weights_of(model) | dict(statistics)
        with autocast(batch.x.device, bf16=False):
            return interval_bounds(graphs[key], weights, domain, others_of(batch), rows, False)


@contextmanager
def batch_statistics(model: nn.Module) -> Iterator[dict[str, Tensor]]:
    """Gathers those with which the block's pass normalises (Shi et al., 2021)."""
    found: dict[str, Tensor] = {}

    def gather(name: str, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        x = inputs[0].to(torch.promote_types(inputs[0].dtype, torch.float32))
        variance, mean = torch.var_mean(x, [0, *range(2, x.ndim)], correction=0)
        found[f"{name}.running_mean"], found[f"{name}.running_var"] = mean, variance

    with ExitStack() as stack:
        for name, module in model.named_modules(remove_duplicate=False):
            if isinstance(module, _BatchNorm) and module.training:
                stack.enter_context(module.register_forward_pre_hook(partial(gather, name)))
        yield found


def _padded(batch: Batch) -> Batch:
    """Masked steps are added up to one of four lengths in each octave, since exports are slow."""
    if batch.mask is None or batch.mask.ndim != 2 or batch.extras or "T" not in (batch.axes or ""):
        return batch
    time = batch.dim("T", "Padding")
    steps = batch.x.shape[time]
    missing = -steps % 2 ** max(0, steps.bit_length() - 3)
    x = nn.functional.pad(batch.x.movedim(time, -1), (0, missing)).movedim(-1, time)
    fixed = None if batch.fixed is None else nn.functional.pad(batch.fixed, (0, missing))
    return replace(batch, x=x, mask=nn.functional.pad(batch.mask, (0, missing)), fixed=fixed)
