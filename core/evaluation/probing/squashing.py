"""The scores that a model had before it squashed them, as with a softmax, a tanh or a ReLU."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ...batch import Batch
from ...models.calling import as_logits, as_matrix, as_outputs, call, unwrapped
from ...models.embedding import embedded
from ...models.hooks import Hooks
from ...models.modes import evaluating
from ...task import is_classification
from . import operations as ops
from .wrappers import Wrapper

SQUASHING = {
    *("softmax", "sigmoid", "special_softmax", "special_expit", "expit", "log_sigmoid"),
    *("tanh", "hardtanh", "hardsigmoid", "softsign", "atan", "arctan", "erf", "exp"),
    *(
        "relu",
        "relu6",
        "elu",
        "selu",
        "celu",
        "softplus",
        "clamp",
        "clip",
        "clamp_min",
        "clamp_max",
    ),
}
# With a positive number at most as their other operand, these keep the order of the classes too.
ORDER_KEEPING = {
    *("add", "iadd", "radd", "sub", "isub", "mul", "imul", "rmul", "div", "truediv", "itruediv"),
    *("log", "log1p", "log_softmax", "sqrt", "round", "dropout", "clone", "detach", "contiguous"),
    *("view", "view_as", "reshape", "squeeze", "unsqueeze", "flatten", "to", "float", "double"),
}


class Unsquashed(Wrapper):
    """A saturated output has lost what an attack needs, so this gives the scores before it.

    The answer stays the model's own: where squashing has made a tie, the class that the model
    picks is put first. Probabilities that no squashing made give their logarithm.

    Args:
        width: The number of outputs.

    Attributes:
        found: Whether the last pass ended in squashing.
    """

    def __init__(self, inner: nn.Module, width: int, probabilities: bool) -> None:
        super().__init__(inner)
        self.width, self.probabilities, self.found = width, probabilities, False

    def around(self, x: Tensor, run: Callable[[Tensor], Any]) -> Any:
        with _Tail(len(x) * self.width) as tail:
            output = unwrapped(run(x))
        own = as_matrix(output, len(x))
        if self.probabilities:
            own = (torch.cat([1 - own, own], 1) if self.width == 1 else own).add(1e-30).log()
        own, link = as_logits(own, len(x)), tail.link(output)
        self.found = link is not None and link.squashed
        if link is None or not link.squashed:
            return own
        scores, answer = as_logits(link.source.reshape(len(x), -1), len(x)), own.argmax(1, True)
        top, first = scores.detach().max(1, keepdim=True)
        lift = top - scores.detach().gather(1, answer) + 1e-5 * (1 + top.abs())
        lifted = scores.scatter_add(1, answer, torch.where(first == answer, 0, lift))
        return torch.where(own.amax(1, keepdim=True).isfinite(), lifted, own)


class Unsigmoided(Wrapper):
    """The logits of outputs that are each a probability, from before their sigmoid if need be."""

    def __init__(self, inner: nn.Module, width: int) -> None:
        super().__init__(inner)
        self.width = width

    def around(self, x: Tensor, run: Callable[[Tensor], Any]) -> Any:
        with _Tail(len(x) * self.width) as tail:
            output = unwrapped(run(x))
        source = (link := tail.link(output)) and link.source.reshape(output.shape)
        if source is not None and torch.allclose(source.sigmoid(), output, atol=1e-6):
            return source
        return output.double().logit(1e-15).to(output.dtype)


def are_probabilities(outputs: Tensor) -> bool:
    scores = outputs[outputs.isfinite().all(1)]
    adds_up = scores.shape[1] == 1 or ((scores.sum(1) - 1).abs() < 1e-4).all()
    return bool(len(scores) and adds_up and ((scores >= 0) & (scores <= 1)).all())


def giving_logits(model: nn.Module, batch: Batch) -> nn.Module:
    """For training: the model itself or, if it gives probabilities, the scores before those."""
    with torch.no_grad(), evaluating(model):
        batch = embedded(model, batch)
        result = call(model, batch.x.clone(), batch.mask, batch.extras)
    outputs, found = as_outputs(result, len(batch)).flatten(1), model
    if is_classification(batch.task) and are_probabilities(outputs):
        found = Unsquashed(model, outputs.shape[1], probabilities=True)
    elif batch.task.takes_logits and are_probabilities(outputs.reshape(-1, 1)):
        found = Unsigmoided(model, outputs.shape[1])
    if found is not model:
        vars(found)["embed"] = Hooks.of(model).embed
    return found


class _Link(NamedTuple):
    """A tensor that order-keeping operations made from `source`, as of its `version`."""

    tensor: Tensor
    version: int
    source: Tensor
    squashed: bool


class _Tail(TorchFunctionMode):
    """Follows chains of such operations on tensors of the output's size."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size, self.links = size, dict[int, _Link]()

    def link(self, tensor: Tensor) -> _Link | None:
        link = self.links.get(id(tensor))
        return (
            link if link and not tensor.is_inference() and link.version == tensor._version else None
        )

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = ops.name_of(func), kwargs or {}
        if (scores := self._scores_in(name, args, kwargs)) is None:
            return func(*args, **kwargs)
        earlier = self.link(scores)
        source = earlier.source if earlier else scores.clone()
        result = func(*args, **kwargs)
        if isinstance(result, Tensor) and not result.is_inference():
            squashed = name in SQUASHING or bool(earlier and earlier.squashed)
            self.links[id(result)] = _Link(result, result._version, source, squashed)
        return result

    def _scores_in(self, name: str, args: Any, kwargs: Any) -> Tensor | None:
        """The operand of the output's size, if the operation keeps the order of its values."""
        if name not in SQUASHING and name not in ORDER_KEEPING:
            return None
        operands = ops.tensors_in(args[:1] if name in ops.LIKE_ANOTHER else (args, kwargs))
        large = [tensor for tensor in operands if tensor.numel() == self.size]
        if len(large) != 1 or sum(tensor.numel() > 1 for tensor in operands) > 1:
            return None
        leads = large[0] is operands[0] or "mul" in name or "add" in name
        keeps_order = leads and not _reverses(name, (*args, *operands))
        return large[0] if keeps_order and large[0].is_floating_point() else None


def _reverses(name: str, arguments: tuple[Any, ...]) -> bool:
    """Whether the operation multiplies or divides by a negative number."""
    scalars = (a for a in arguments if isinstance(a, float | int) or _is_scalar(a))
    return ("mul" in name or "div" in name) and any(scalar < 0 for scalar in scalars)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, Tensor) and value.ndim == 0
