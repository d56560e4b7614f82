"""How any classifier is called, and how its output is read as logits."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from ..batch import Batch
from ..errors import ToughenError, is_out_of_memory, listing
from ..runtime.precision import at_least_float32
from ..runtime.seeding import rewound
from ..warnings import Caution
from .embedding import embedded
from .modes import evaluating, mixes_samples, statistics_held

# The keywords that each model has turned out not to take.
_REFUSED = WeakKeyDictionary[nn.Module, set[str]]()


def logits(model: nn.Module, batch: Batch) -> Tensor:
    """The model's logits on a batch, shaped (N, classes) and in full precision."""
    batch = embedded(model, batch)
    # A copy, since the model may change its input in place.
    return as_logits(call(model, batch.x.clone(), batch.mask, batch.extras), len(batch))


def as_logits(result: Any, rows: int) -> Tensor:
    """One logit z for two classes becomes (0, z)."""
    scores = as_matrix(result, rows)
    return nn.functional.pad(scores, (1, 0)) if scores.shape[1] == 1 else scores


def first_pass(model: nn.Module, batch: Batch) -> Tensor:
    """The logits of a first pass, which is where a model that doesn't fit its data fails."""
    with explaining_misfit(batch):
        return logits(model, batch)


@contextmanager
def explaining_misfit(batch: Batch) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        raise ToughenError(
            f"The model can't run on inputs shaped {tuple(batch.x.shape)}: {error}. Change its "
            "settings, or the data's shape, such as to put the channels first. It must take "
            "batches of any size, and keep no state from one call to the next."
        ) from error


def require_training_alone(model: nn.Module, sample: Batch) -> None:
    """Refuse a model that can't learn from one sample, as with a BatchNorm over a single value."""
    with torch.no_grad(), evaluating(model), statistics_held(model.train()):
        try:
            logits(model, sample)
        except ValueError as error:
            raise ToughenError(
                f"The model can't train on one sample at a time: {error}. Set a batch_size of 2 "
                "or more."
            ) from error


def call(model: nn.Module, x: Tensor, mask: Tensor | None, extras: Mapping[str, Tensor]) -> Any:
    """Run a model, with the mask and the extras if it takes them. Extras left out are named."""
    offered = {**extras, **({} if mask is None else {"mask": mask})}
    given = {name: value for name, value in offered.items() if takes(model, name)}
    for name in extras.keys() - given.keys():
        _REFUSED.setdefault(model, set()).add(name)
        warnings.warn(f"{type(model).__name__} takes no {name}, so it is left out.", stacklevel=1)
    try:
        return model(x, **given)
    except TypeError as error:
        # A model that takes any keyword may hand them on to one that doesn't.
        unnamed = given.keys() - _parameters_of(model)
        if not (refused := {n for n in unnamed if f"keyword argument '{n}'" in str(error)}):
            raise
    _REFUSED.setdefault(model, set()).update(refused)
    return call(model, x, mask, extras)


def takes(model: nn.Module, name: str) -> bool:
    """Whether `forward` takes this keyword. With **kwargs, that is known only after a call."""
    names = _parameters_of(model)
    return name in names or ("**" in names and name not in _REFUSED.get(model, ()))


def unused_extras(model: nn.Module, extras: Iterable[str]) -> list[Caution]:
    """A warning if the model has been seen not to take some of these."""
    refused = {name for module in model.modules() for name in _REFUSED.get(module, ())}
    if not (unused := sorted(refused.intersection(extras))):
        return []
    message = f"The model's forward takes no {listing(unused)}, so it ran without those extras."
    return [Caution("unused-extras", message)]


def unwrapped(result: Any) -> Any:
    """The scores in what a model returned: itself, its `logits`, or its first item."""
    if isinstance(result, dict) and "logits" in result:
        return result["logits"]
    result = getattr(result, "logits", result)
    return result[0] if isinstance(result, tuple | list) and result else result


def as_matrix(result: Any, rows: int) -> Tensor:
    scores = unwrapped(result)
    if isinstance(scores, Tensor) and scores.ndim < 2 and rows == 1:
        scores = scores.reshape(1, -1)  # A model that ends in squeeze() loses a batch of one.
    if not isinstance(scores, Tensor) or scores.shape[:1] != (rows,) or scores.ndim > 2:
        found = f"shape {tuple(scores.shape)}" if isinstance(scores, Tensor) else repr(type(scores))
        raise ToughenError(
            f"The model must return logits shaped ({rows}, classes), but returned {found}."
        )
    return at_least_float32(scores.reshape(rows, -1))


def _parameters_of(function: Callable[..., Any]) -> frozenset[str]:
    """Their names, with "**" for one that takes any keyword."""
    while hasattr(function, "_orig_mod") or isinstance(
        function, nn.DataParallel | nn.parallel.DistributedDataParallel
    ):
        function = next(function.children())  # type: ignore[attr-defined]
    target = getattr(function, "forward", function)
    return _names(getattr(target, "__func__", target))


@cache
def _names(function: Callable[..., Any]) -> frozenset[str]:
    schema = getattr(function, "schema", None)  # TorchScript has no Python signature.
    if schema is not None:
        return frozenset(argument.name for argument in schema.arguments)
    parameters = inspect.signature(function).parameters.values()
    return frozenset("**" if p.kind is p.VAR_KEYWORD else p.name for p in parameters)


def check_labels(labels: Tensor, classes: int) -> None:
    if len(labels) and labels.max() >= classes:
        raise ToughenError(
            f"A label is {labels.max().item()}, but the model scores only classes 0 to "
            f"{classes - 1}; number the labels from 0, or widen the model's last layer."
        )


def in_step(
    model: nn.Module, views: list[Batch], run: Callable[[Batch], tuple[Any, ...]]
) -> list[tuple[Any, ...]]:
    """`run` on each view of one batch, so that the results differ in their inputs alone.

    The views share their batch statistics if the model has any, and otherwise their dropout masks.
    """
    if mixes_samples(model):
        n, joined = len(views[0]), run(Batch.join(views))
        return [tuple(part[at * n : (at + 1) * n] for part in joined) for at in range(len(views))]
    results = []
    for view in views[:-1]:
        with rewound(view.x.device):
            results.append(run(view))
    return [*results, run(views[-1])]


def placement(model: nn.Module) -> tuple[torch.device | None, torch.dtype | None]:
    """The device and the floating type of a model's weights, if it has any."""
    for tensor in (*model.parameters(), *model.buffers()):
        if tensor.is_floating_point():
            return tensor.device, tensor.dtype
    return None, None
