"""Whether a model computes what its exported graph does. A proof is only about the graph."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from ..batch import Batch
from ..errors import ToughenError
from ..models.calling import as_outputs, call
from ..models.onnx.model import in_torch
from ..runtime.devices import as_float64
from .claims import Claims
from .domain import Domain
from .graph import Graph, Others, others_of
from .intervals import Intervals, mapped
from .nodes import Box
from .rules import FILLS, MOVES, ONE_TO_ONE, RESHAPES, RULES

# How far, for their size, the graph's outputs may lie from the model's in float32.
FAITHFUL = 1e-3
# Below float32, it may be this many times the error of one operation.
ERRORS = 32
SQUASHES = ("softmax", "sigmoid", "expit")
# These compute nothing, and a model may use them to take batches apart or to put them together.
REARRANGING = frozenset(
    {
        *(name.strip("_") for name in (*RESHAPES, *ONE_TO_ONE, *MOVES, *FILLS)),
        *("reshape", "reshape_as", "view_as", "expand_as", "flatten", "unflatten", "contiguous"),
        *("getitem", "setitem", "get", "copy", "chunk", "tensor_split", "narrow", "movedim"),
        *("to", "cpu", "float", "new_empty", "empty_like", "atleast_2d"),
    }
    - {"where", "masked_fill", "tril", "triu", "flip", "roll"}
)
REMEDY = "Its forward must do the same on every call, and for every batch size."


@torch.no_grad()
def require_one_path(model: nn.Module, batch: Batch, largest: int) -> None:
    """Refuses a model that runs other operations on a batch than on the graph's one sample.

    Outputs alone don't show that: a ReLU or a softmax may hide the difference where it is tried.
    """
    alone = _observed(model, batch[:1])[1].steps
    for size in sorted({2, 3, max(2, largest)}):
        rows = torch.arange(size, device=batch.x.device) % len(batch)
        steps = _observed(model, batch[rows])[1].steps
        others = [name for key, name in (alone | steps).items() if (key in alone) != (key in steps)]
        if others:
            raise ToughenError(
                f"The model can't be bounded, because it runs other operations on {size} samples "
                f"than on one, from {others[0]} on. {REMEDY}"
            )


@torch.no_grad()
def require_same_scores(model: nn.Module, claims: Claims, rows: Tensor, inputs: Batch) -> None:
    """Refuses a model whose scores, before a last softmax or sigmoid, aren't the graph's.

    Args:
        inputs: One for each of these rows of the claims.
    """
    graph, (result, seen) = claims.graph, _observed(model, inputs)
    theirs = as_outputs(result, len(rows)).flatten(1).double()
    if graph.squashing and (scores := seen.scores(len(rows), graph.width)) is not None:
        theirs = as_float64(scores)
    elif graph.squashing:
        raise ToughenError(
            f"The model can't be bounded, because its exported graph ends in {graph.squashing[-1]}"
            ", which the model itself wasn't seen to run. Have it return logits."
        )
    require_explained(
        graph, claims.weights, inputs.x.unsqueeze(1), others_of(claims.batch[rows]), theirs
    )


def require_explained(
    graph: Graph, weights: Mapping[str, Tensor], x: Tensor, others: Others, theirs: Tensor
) -> None:
    """Refuses scores that lie further from the graph's than rounding may move them.

    Args:
        x: In each row, a batch of one sample.
    """
    errors = [0.0]

    def scored(x: Tensor, others: Others) -> Tensor:
        network = graph.network(weights, others, x.dtype)
        errors.extend(node.arithmetic.error for node in network.nodes)
        box = Intervals(network, Domain(Box(x, x), ()), rounding=True).output()
        return torch.stack([network.value(x), *box]).flatten(1)

    ours, lower, upper = mapped(scored)(x.double(), others).unbind(1)
    # Where the graph has no bounds it proves nothing.
    bounded = (lower.isfinite() & upper.isfinite()).all(1, keepdim=True)
    theirs = theirs.double().clamp_min(
        torch.finfo(torch.float32).min
    )  # As the graph holds a mask's −∞.
    gaps = (theirs - ours).abs().where(bounded, 0)
    sizes = theirs.abs().amax(1, keepdim=True).clamp_min(1)
    inside = ~bounded | ((lower <= theirs) & (theirs <= upper))
    tolerance = max(FAITHFUL, ERRORS * max(errors))
    if not (inside & ((gaps <= tolerance * sizes) | ~bounded)).all():
        raise ToughenError(
            "The model can't be bounded, because its scores differ from its exported graph's by up "
            f"to {float(gaps.max()):.2g}, which rounding doesn't explain. {REMEDY}"
        )


def _observed(model: nn.Module, batch: Batch) -> tuple[Any, "_Observer"]:
    x = batch.x.clone()
    with in_torch(model), _Observer(x, model) as observer:
        return call(model, x, batch.mask, batch.extras), observer


class _Observer(TorchFunctionMode):
    """Names each tensor by the operations and weights that made it from the input.

    Attributes:
        steps: The operation behind each name. Neither a loop over samples nor their number shows.
        squashed: What each softmax or sigmoid was given.
    """

    def __init__(self, x: Tensor, model: nn.Module) -> None:
        super().__init__()
        self.weights = {id(tensor) for tensor in (*model.parameters(), *model.buffers())}
        self.names = WeakIdKeyDictionary({x: frozenset([0])})
        self.steps, self.squashed = dict[int, str](), list[Tensor]()

    def scores(self, samples: int, width: int) -> Tensor | None:
        """What the last softmax or sigmoid was given, which may have been a few rows at a time."""
        parts, missing = list[Tensor](), samples * width
        for tensor in reversed(self.squashed):
            if missing and tensor.numel() <= missing and tensor.numel() % width == 0:
                parts.insert(0, tensor.reshape(-1, width))
                missing -= tensor.numel()
        return None if missing else torch.cat(parts)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        operation = getattr(func, "__name__", "").split(".")[0].strip("_")
        given = tree_leaves((args, kwargs or {}))
        sources = [self.names[a] for a in given if isinstance(a, Tensor) and a in self.names]
        if sources and operation.endswith(SQUASHES):
            self.squashed.append(given[0].clone())
        result = func(*args, **kwargs or {})
        made = [args[0]] if operation == "setitem" else tree_leaves(result)
        if not sources or not (made := [tensor for tensor in made if isinstance(tensor, Tensor)]):
            return result
        name = frozenset().union(*sources)
        if operation not in REARRANGING:
            # Elsewhere, a whole number may be the size of the batch.
            numbers = int | float if operation in RULES else float
            settings = [repr(a) for a in given if isinstance(a, numbers)]
            weights = [id(a) for a in given if id(a) in self.weights]
            key = hash((operation, *sources, *settings, *weights))
            self.steps[key], name = operation, frozenset([key])
        for tensor in made:
            self.names[tensor] = name
        return result
