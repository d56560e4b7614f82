"""How any classifier is called, and how its output is read as logits."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from ..arguments import checked
from ..batch import Batch
from ..errors import ToughenError, listing
from ..runtime.devices import working_device
from ..runtime.patching import changed
from ..runtime.precision import at_least_float32
from ..runtime.seeding import rewound
from ..runtime.signature import MASKS, signature_of
from ..task import is_classification
from ..warnings import Caution
from .devices import remote_device, run_on
from .embedding import embedded
from .misfits import KEEPS_STATE, explaining_gradients, explaining_misfit
from .modes import evaluating, mixes_samples, rewindable_dropout, statistics_held, train_except

# Where the models of transformers put their outputs.
OUTPUT_KEYS = ("logits", "prediction_logits", "regression_outputs", "prediction_outputs")
# While `left_out` runs a model, the keywords that it doesn't take.
_noted = ContextVar[set[str] | None]("noted", default=None)


@checked
def logits(model: nn.Module, batch: Batch) -> Tensor:
    """The model's logits on a batch, shaped (N, classes) and in full precision.

    Under another task than classification, they are the outputs that it takes.
    """
    batch = embedded(model, batch)
    # A copy, since the model may change its input in place.
    result = call(model, batch.x.clone(), batch.mask, batch.extras)
    if is_classification(batch.task):
        return as_logits(result, len(batch))
    return batch.task.read(as_outputs(result, len(batch)), batch)


def as_outputs(result: Any, rows: int) -> Tensor:
    """As `as_matrix`, but each sample's outputs keep their axes if they have several."""
    outputs = unwrapped(result)
    if isinstance(outputs, Tensor) and outputs.ndim > 2 and outputs.shape[0] == rows:
        return at_least_float32(outputs)
    return as_matrix(result, rows)


def as_logits(result: Any, rows: int) -> Tensor:
    """One logit z for two classes becomes (0, z)."""
    scores = as_matrix(result, rows)
    return nn.functional.pad(scores, (1, 0)) if scores.shape[1] == 1 else scores


def first_pass(model: nn.Module, batch: Batch) -> Tensor:
    """The logits of a first pass, which is where a model that doesn't fit its data fails."""
    with explaining_misfit(batch):
        return logits(model, batch)


@contextmanager
def refusing_state(model: nn.Module, batch: Batch) -> Iterator[None]:
    """If the block's passes leave new tensors in the model, see that no answer depends on them."""
    before = _held(model)
    yield
    if not set(map(id, _held(model))) <= set(map(id, before)):
        with explaining_gradients():
            _require_stateless(model, batch)


def _require_stateless(model: nn.Module, batch: Batch) -> None:
    first, second = (batch.x.detach().clone().requires_grad_() for _ in range(2))
    with torch.enable_grad(), rewound(batch.x.device):
        logits(model, batch.with_inputs(first))
        scores = logits(model, batch.with_inputs(second))
    nodes, seen = [scores.grad_fn], set()
    while nodes:
        if (node := nodes.pop()) is not None and node not in seen:
            if getattr(node, "variable", None) is first:
                raise ToughenError(KEEPS_STATE)
            seen.add(node)
            nodes += [earlier for earlier, _ in node.next_functions]


def _held(model: nn.Module) -> list[Tensor]:
    held = (v for m in model.modules() for v in (*vars(m).values(), *m.buffers(recurse=False)))
    parts = (part for v in held for part in (v if isinstance(v, list | tuple) else [v]))
    return [part for part in parts if isinstance(part, Tensor)]


def require_training_alone(model: nn.Module, sample: Batch, held: Sequence[nn.Module] = ()) -> None:
    """Refuse a model that can't learn from one sample, as with a BatchNorm over a single value."""
    with torch.no_grad(), evaluating(model), statistics_held(train_except(model, held)):
        try:
            logits(model, sample)
        except ValueError as error:
            raise ToughenError(
                f"The model can't train on one sample at a time: {error}. Set a batch_size of 2 "
                "or more."
            ) from error


def call(model: nn.Module, x: Tensor, mask: Tensor | None, extras: Mapping[str, Tensor]) -> Any:
    """Run a model, with the mask and the extras if it takes them. Extras left out are named."""
    if device := remote_device(model, x):
        return run_on(device, lambda *inputs: unwrapped(call(model, *inputs)), x, mask, {**extras})
    if x.dtype == torch.float64 and placement(model)[1] == torch.float32:
        x = x.float()
    if mask is None and not extras:
        return _run(model, x, {}, ())
    names = signature_of(model).names
    offered = {**({} if mask is None else _as_taken(mask, x, names)), **extras}
    given = {name: value for name, value in offered.items() if takes(model, name)}
    result = _run_with_fewer(model, x, given, names)
    for name in extras.keys() - given.keys():
        warnings.warn(f"{type(model).__name__} takes no {name}, so it is left out.", stacklevel=1)
    if (noted := _noted.get()) is not None:
        noted.update(offered.keys() - given.keys())
    return result


def _run_with_fewer(
    model: nn.Module, x: Tensor, given: dict[str, Tensor], names: Sequence[str]
) -> Any:
    """A model that takes any keyword may hand them on to one that doesn't. Those leave `given`."""
    try:
        return _run(model, x, given, names)
    except TypeError as error:
        unnamed = given.keys() - set(names)
        if not (refused := {n for n in unnamed if f"keyword argument '{n}'" in str(error)}):
            raise
    for name in refused:
        del given[name]
    return _run_with_fewer(model, x, given, names)


def _as_taken(mask: Tensor, x: Tensor, names: Sequence[str]) -> dict[str, Tensor]:
    """The mask under the name, and in the form, that a model of transformers has for it."""
    name = next((name for name in MASKS if name in names), "mask")
    if name == "attention_mask" and mask.ndim == 2:
        return {name: mask.long()}
    if name == "past_observed_mask":
        return {name: mask.reshape(*mask.shape, *[1] * (x.ndim - mask.ndim)).expand_as(x).bool()}
    if name == "attention_mask" and mask.shape[1:].numel() == max(mask.shape[1:]):
        return {name: mask.flatten(1).long()}
    return {"mask": mask}


def _run(model: nn.Module, x: Tensor, given: Mapping[str, Tensor], names: Sequence[str]) -> Any:
    """`x` is the first parameter that the others leave open."""
    if names and names[0] in given and (left := [name for name in names if name not in given]):
        return model(**{left[0]: x}, **given)
    try:
        return model(x, **given)
    except RuntimeError as error:
        # In train mode Wav2Vec2 and its like set that flag, which fails where it is set already.
        if "flags of leaf variables" not in str(error):
            raise
    flagging = [m for m in model.modules() if vars(m).get("_requires_grad") is True]
    with changed([(module, "_requires_grad", False) for module in flagging]):
        return model(x, **given)


def takes(model: nn.Module, name: str) -> bool:
    """Whether `forward` may take this keyword. With **kwargs, only `left_out` can tell."""
    forward = signature_of(model)
    return name in forward.names or forward.any_keyword


@contextmanager
def left_out() -> Iterator[set[str]]:
    """Collects the names of the masks and extras that the block's models turn out not to take."""
    token = _noted.set(names := set[str]())
    try:
        yield names
    finally:
        _noted.reset(token)


def unused_extras(names: Iterable[str]) -> list[Caution]:
    if not (unused := sorted(names)):
        return []
    message = f"The model's forward takes no {listing(unused)}, so it ran without those extras."
    return [Caution("unused-extras", message)]


def unwrapped(result: Any) -> Any:
    """The scores in what a model returned: itself, its `logits`, or its first item."""
    for key in OUTPUT_KEYS if isinstance(result, dict) else ():
        if key in result:
            return result[key]
    result = getattr(result, "logits", result)
    return result[0] if isinstance(result, tuple | list) and result else result


def as_matrix(result: Any, rows: int) -> Tensor:
    scores = unwrapped(result)
    if isinstance(scores, Tensor) and scores.ndim < 2 and rows == 1:
        scores = scores.reshape(1, -1)  # A model that ends in squeeze() loses a batch of one.
    if not isinstance(scores, Tensor) or scores.shape[:1] != (rows,) or scores.ndim > 2:
        found = f"shape {tuple(scores.shape)}" if isinstance(scores, Tensor) else repr(type(scores))
        raise ToughenError(
            f"The model must return logits shaped ({rows}, classes), but returned {found}. It "
            "must take batches of any size."
        )
    return at_least_float32(scores.reshape(rows, -1))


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
    with rewindable_dropout(model):
        for view in views[:-1]:
            with rewound(view.x.device):
                results.append(run(view))
        return [*results, run(views[-1])]


def placement(model: nn.Module) -> tuple[torch.device | None, torch.dtype | None]:
    """The device for a model's batches, and the floating type of its weights, if it has any."""
    for tensor in (*model.parameters(), *model.buffers()):
        if tensor.is_floating_point():
            return working_device(tensor.device), tensor.dtype
    return None, None
