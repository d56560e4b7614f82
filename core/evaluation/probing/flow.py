"""Follows the input through a forward pass, to find what the gradient doesn't see."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from ...batch import Batch
from ...models.calling import call, unwrapped
from . import operations as ops


class DiscreteStep(NamedTuple):
    """A discrete operation on the input, and what it decided."""

    name: str
    decision: Tensor


@dataclass
class Flow:
    """What lies between the input and the output.

    Attributes:
        steps: The discrete steps that the output or a branch in Python depends on.
        cut: Whether the output depends on a float that has lost its gradient.
        leaves: Whether floats that depend on the input pass to Python or NumPy.
        stepped: Whether the output is computed from a step, and doesn't only branch on one.
    """

    steps: list[DiscreteStep] = field(default_factory=list)
    cut: bool = False
    leaves: bool = False
    stepped: bool = False


def flow_of(model: nn.Module, batch: Batch) -> Flow:
    """Operations inside TorchScript can't be seen."""
    with torch.enable_grad():
        x = batch.x.detach().requires_grad_().clone()
        with _Follower(x) as follower:
            output = unwrapped(call(model, x, batch.mask, batch.extras))
        origin = follower.joined([output], counts_cuts=True)
    live = sorted(follower.branches | origin.steps)
    steps = [follower.steps[number] for number in live]
    return Flow(steps, origin.cut, follower.leaves, bool(origin.steps))


class _Origin(NamedTuple):
    """`smooth` says that a path of floats leads back to the input, so a gradient is due."""

    smooth: bool = True
    cut: bool = False
    steps: frozenset[int] = frozenset()


class _Follower(TorchFunctionMode):
    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self.origins = WeakIdKeyDictionary({x: _Origin()})
        self.steps, self.branches, self.leaves = list[DiscreteStep](), set[int](), False

    def origin(self, tensor: Tensor) -> _Origin | None:
        base = tensor._base
        return self.origins.get(tensor) or (None if base is None else self.origins.get(base))

    def joined(self, tensors: list[Tensor], counts_cuts: bool) -> _Origin:
        known = [(tensor, origin) for tensor in tensors if (origin := self.origin(tensor))]
        lost = counts_cuts and any(o.smooth and not t.requires_grad for t, o in known)
        return _Origin(
            any(origin.smooth for _, origin in known),
            lost or any(origin.cut for _, origin in known),
            frozenset().union(*(origin.steps for _, origin in known)),
        )

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = ops.name_of(func), kwargs or {}
        operands = ops.tensors_in(args[:1] if name in ops.LIKE_ANOTHER else (args, kwargs))
        operands = operands[1:] if name == "new_tensor" else operands
        if name in ops.VALUE_FREE or not any(map(self.origin, operands)):
            return func(*args, **kwargs)
        # A custom Function works without gradients inside, and gives its result one afterwards.
        origin = self.joined(operands, counts_cuts=torch.is_grad_enabled())
        stepping = ops.float_step(name, kwargs) and operands[0].is_floating_point()
        before = operands[0].detach().clone() if stepping else None
        if name in ("numpy", "array"):
            args = (args[0].detach(), *args[1:])
        result = func(*args, **kwargs)
        written = [args[0], args[0]._base] if ops.is_in_place(func) else None
        outputs = ops.tensors_in(written or result)
        if not outputs and name in ops.LEAVING:
            self.branches |= origin.steps
            self.leaves |= origin.smooth
        for tensor in outputs:
            self.origins[tensor] = self._after(name, origin, tensor, before)
        return result

    def _after(self, name: str, origin: _Origin, result: Tensor, before: Tensor | None) -> _Origin:
        continuous = result.is_floating_point() or result.is_complex()
        if not origin.smooth or (continuous and before is None):
            return origin
        decision = result.detach().clone()
        if before is not None and before.shape == result.shape and name not in ops.STAIRCASES:
            decision = (before - decision).round(decimals=3) if name in ops.WRAPS else decision
            decision = decision == before if name in ops.GATES else decision
        self.steps.append(DiscreteStep(name, decision))
        steps = origin.steps | {len(self.steps) - 1}
        return origin._replace(steps=steps) if continuous else _Origin(False, False, steps)
