"""A model that runs below float32 or outside torch.

It runs as it is for verdicts, and in torch and in float32 for the search.
"""

import copy
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from ..batch import Batch
from ..errors import is_out_of_memory
from ..runtime.patching import Settings, changed
from ..runtime.precision import Float32Flags
from ..runtime.seeding import rewound
from .calling import call, logits, placement
from .hooks import Hooks
from .onnx.model import in_torch, onnx_in
from .unrounded import Unrounded, uses_half
from .widening import HALVES, widened

PROBED = 16


class OwnPrecision(nn.Module):
    """Takes float32 inputs, and runs the model on them as its user would.

    Attributes:
        flags: The user's settings for float32 products, if they shorten any.
        prepared: What puts back the mixed precision of Accelerate.
        takes: The type that inputs are cast to. The first pass finds it.
        wide: Holds the model in float32, apart from this module's own weights.
    """

    def __init__(self, deployed: nn.Module, flags: Float32Flags | None, prepared: Settings) -> None:
        super().__init__()
        self.deployed, self.flags, self.prepared = deployed, flags, prepared
        self.takes: torch.dtype | None = None
        self.wide: tuple[nn.Module, ...] = ()
        vars(self).update(vars(Hooks.of(deployed)))

    def forward(self, x: Tensor, /, mask: Tensor | None = None, **extras: Tensor) -> Any:
        if self.takes is not None:
            return self._run(self.takes, x, mask, extras)
        *earlier, last = self._candidates(x)
        for dtype in earlier:
            try:
                result = self._run(dtype, x.clone(), mask, extras)
            except RuntimeError as error:
                if is_out_of_memory(error):
                    raise
            else:
                self.takes = dtype
                return result
        result, self.takes = self._run(last, x, mask, extras), last
        return result

    def _candidates(self, x: Tensor) -> list[torch.dtype]:
        """A model that casts its input takes either type, and then the data's own is preferred."""
        halves = _halves_in(self.deployed) if x.is_floating_point() else []
        exact = [dtype for dtype in halves if x.to(dtype).to(x.dtype).equal(x)]
        return [*exact, x.dtype, *(dtype for dtype in halves if dtype not in exact)]

    def _run(
        self, dtype: torch.dtype, x: Tensor, mask: Tensor | None, extras: dict[str, Tensor]
    ) -> Any:
        if dtype != x.dtype:
            extras = {k: v.to(dtype) if v.dtype == x.dtype else v for k, v in extras.items()}
        with changed(self.prepared), self.flags.applied() if self.flags else nullcontext():
            return call(self.deployed, x.to(dtype), mask, extras)


class InTorch(nn.Module):
    """Runs the ONNX files in a model in torch."""

    def __init__(self, deployed: nn.Module) -> None:
        super().__init__()
        self.deployed = deployed
        vars(self).update(vars(Hooks.of(deployed)))

    def forward(self, x: Tensor, /, mask: Tensor | None = None, **extras: Tensor) -> Any:
        with in_torch(self.deployed):
            return call(self.deployed, x, mask, extras)


@contextmanager
def in_own_precision(
    model: nn.Module, flags: Float32Flags | None = None, prepared: Settings | None = None
) -> Iterator[nn.Module]:
    """The model itself if torch runs it in float32 or float64, and else an `OwnPrecision`."""
    own = OwnPrecision(model, flags, prepared or [])
    with ExitStack() as stack:
        if _halves_in(model):
            with suppress(RuntimeError, TypeError):  # It can't be copied.
                own.wide = (copy.deepcopy(model),)
                stack.enter_context(widened(own.wide[0]))
            yield own
        else:
            own.wide = (model,)
            yield own if flags or prepared or onnx_in(model) else model


def as_it_runs(model: nn.Module) -> nn.Module:
    """The model, such that it takes float32 inputs even if it has weights in half precision."""
    return OwnPrecision(model, None, []) if _halves_in(model) else model


def saved_halves(model: nn.Module) -> dict[str, str]:
    """By name, the parts that were built in float32, but that their library runs in this type."""
    saved = {name: vars(module).get("saved_dtype") for name, module in model.named_modules()}
    return {name: dtype for name, dtype in saved.items() if dtype in ("float16", "bfloat16")}


def restore_halves(model: nn.Module, halves: Mapping[str, str]) -> None:
    """Casts the weights of the `saved_halves`, and has each part cast what it is given."""
    for name, dtype in halves.items():
        part = model.get_submodule(name)
        for tensor in part.state_dict(keep_vars=True).values():
            if tensor.is_floating_point():
                tensor.data = tensor.data.to(getattr(torch, dtype))
        part.register_forward_pre_hook(_in_its_type, with_kwargs=True)


def _in_its_type(module: nn.Module, args: Any, kwargs: Any) -> Any:
    dtype = placement(module)[1]
    return tree_map_only(
        Tensor, lambda t: t.to(dtype) if t.is_floating_point() else t, (args, kwargs)
    )


def in_float32(model: nn.Module, example: Batch) -> nn.Module:
    """What a search runs on: the model in float32 if it can run so, and else as it is."""
    # A model that doesn't fit its data may raise anything, and its next pass explains that.
    with suppress(Exception), torch.no_grad(), rewound(example.x.device):
        wide = model
        if isinstance(model, OwnPrecision):
            logits(model, example[:PROBED])  # Finds the type that it takes, on clean samples.
            (wide,) = model.wide
        wide = InTorch(wide) if onnx_in(wide) else wide
        with suppress(RuntimeError):  # A tensor that it casts may meet a widened weight.
            if not uses_half(wide, example[:2]):
                return wide
        logits(unrounded := Unrounded(wide), example[:2])
        return unrounded
    return InTorch(model) if onnx_in(model) else model


def half_input_type(model: nn.Module) -> torch.dtype | None:
    """The half-precision type in which the model is given its inputs, if it is."""
    if any(m.judge.ports.types[m.judge.ports.first] == "float16" for m in onnx_in(model)):
        return torch.float16
    taken = (module.takes for module in model.modules() if isinstance(module, OwnPrecision))
    return next((dtype for dtype in taken if dtype in HALVES), None)


def _halves_in(model: nn.Module) -> list[torch.dtype]:
    held = {tensor.dtype for tensor in (*model.parameters(), *model.buffers())}
    return [dtype for dtype in HALVES if dtype in held]
