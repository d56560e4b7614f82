"""Rearranges anyone's model to run faster, and checks that it still gives the same answers."""

import copy
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from .batch import Batch
from .model import call, evaluating, logits
from .precision import autocast
from .randomness import rewound

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
LAYOUTS = {4: torch.channels_last, 5: torch.channels_last_3d}

# Below this many multiply-adds a sample, casting costs more than bfloat16 saves.
BF16_PAYS_FROM = 500_000


@dataclass
class Trace:
    """What one forward pass shows of a model, by submodule name.

    Attributes:
        pairs: Each convolution with the BatchNorm that takes its output.
        last: The layer that ran last.
        work: Multiply-adds per sample.
    """

    pairs: list[tuple[str, str]] = field(default_factory=list)
    last: str | None = None
    work: float = 0


def trace(model: nn.Module, batch: Batch) -> Trace:
    found, calls = Trace(), Counter[str]()
    made: list[tuple[str, Tensor]] = []
    names = {module: name for name, module in model.named_modules()}

    def watch(module: Any, args: tuple[Any, ...], output: Any) -> None:
        calls[names[module]] += 1
        if type(module) in NORMS:
            if args and made and made[-1][1] is args[0] and module.running_var is not None:
                found.pairs.append((made[-1][0], names[module]))
            return
        found.last = names[module]
        found.work += output.numel() * module.weight[0].numel() / len(batch)
        made[:] = [(names[module], output)] if type(module) in CONVOLUTIONS else []

    watched = (*CONVOLUTIONS, *NORMS, nn.Linear)
    hooks = [module.register_forward_hook(watch) for module in names if type(module) in watched]
    try:
        with torch.no_grad(), evaluating(model), rewound(batch.x.device):
            logits(model, batch)
    finally:
        for hook in hooks:
            hook.remove()
    found.pairs = [pair for pair in found.pairs if calls[pair[0]] == calls[pair[1]] == 1]
    return found


@contextmanager
def channels_last(model: nn.Module, example: Batch) -> Iterator[None]:
    """Keep the convolutions' weights, and so their outputs, channels-last for a block.

    A model that can't run that way, such as one that calls `view` on its features, stays as it is.
    """
    weights = [
        weight
        for module in model.modules()
        if isinstance(module, nn.Conv2d | nn.Conv3d)
        for weight in module.parameters(recurse=False)
        if weight.ndim in LAYOUTS
    ]

    def lay_out(fast: bool) -> None:
        for weight in weights:
            layout = LAYOUTS[weight.ndim] if fast else torch.contiguous_format
            weight.data = torch.empty_like(weight, memory_format=layout).copy_(weight.data)

    if example.x.device.type == "cpu" and any(map(_upsets_onednn, model.modules())):
        weights.clear()
    lay_out(fast=True)
    try:
        try:
            trace(model, example)
        except RuntimeError:
            lay_out(fast=False)
        yield
    finally:
        lay_out(fast=False)


def _upsets_onednn(module: nn.Module) -> bool:
    """oneDNN writes out of bounds for the channels-last weight gradient of such a convolution."""
    if not isinstance(module, nn.Conv2d | nn.Conv3d):
        return False
    return max(module.kernel_size) == 1 < max(module.stride) and module.weight.shape[1] < 16


def for_search(model: nn.Module, example: Batch) -> nn.Module:
    """A frozen eval-mode model with BatchNorm folded in and convolutions channels-last.

    Returns a copy that agrees with `model` on `example`, or else `model` itself.
    """
    if not any(type(module) in CONVOLUTIONS for module in model.modules()):
        return model
    with torch.no_grad():
        expected = logits(model, example)
        for fold, relayout in ((True, True), (True, False), (False, True)):
            try:
                tuned = _rearranged(model, example, fold, relayout)
                error = (logits(tuned, example) - expected).abs().max()
            except (RuntimeError, TypeError, AttributeError):
                continue  # It can't be copied, or it depends on what was changed.
            if error <= 1e-4 * expected.abs().max():
                return tuned
    return model


def convolves_in_bf16(model: nn.Module, example: Batch) -> bool:
    """Whether each of the model's convolutions gives in bfloat16 what it should.

    On processors with AMX, oneDNN gets some shapes wholly wrong, such as size 8 over 12 channels.
    """
    verdicts = []

    def compare(module: Any, args: tuple[Tensor, ...]) -> None:
        # A subclass may pad or reshape its input first, and then can't be tried this way.
        with suppress(RuntimeError, IndexError):
            x, weight = args[0].bfloat16(), module.weight.bfloat16()
            low = module._conv_forward(x, weight, None)
            full = module._conv_forward(x.float(), weight.float(), None)
            verdicts.append(bool((low - full).norm() <= 0.05 * full.norm()))

    layers = [module for module in model.modules() if isinstance(module, CONVOLUTIONS)]
    with ExitStack() as hooks, autocast(example.x.device, bf16=False):
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(compare))
        trace(model, example)
    return all(verdicts)


def in_bf16(model: nn.Module, example: Batch) -> nn.Module | None:
    """A frozen copy that runs in bfloat16, if the model is large enough to gain and can run so."""
    seen = trace(model, example)
    if seen.work < BF16_PAYS_FROM or example.x.dtype != torch.float32:
        return None
    try:
        low = copy.deepcopy(model)
        for name, module in list(low.named_modules()):
            if name == seen.last and name:
                # Rounded logits would hide the small margins that decide a verdict.
                low.set_submodule(name, _Precision(module, bf16=False))
            elif type(module) in CONVOLUTIONS:
                module.bfloat16()
        low = _Precision(low, bf16=True)
        with torch.no_grad():
            logits(low, example)
    except (RuntimeError, TypeError, AttributeError):
        return None
    return low


def _rearranged(model: nn.Module, example: Batch, fold: bool, relayout: bool) -> nn.Module:
    tuned = copy.deepcopy(model)
    for convolution_name, norm_name in trace(tuned, example).pairs if fold else []:
        convolution: Any = tuned.get_submodule(convolution_name)
        norm: Any = tuned.get_submodule(norm_name)
        statistics = (norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias)
        convolution.weight, convolution.bias = fuse_conv_bn_weights(
            convolution.weight, convolution.bias, *statistics
        )
        tuned.set_submodule(norm_name, nn.Identity().eval())
    for name, module in list(tuned.named_modules()) if relayout else []:
        if type(module) is nn.Conv1d and module.padding_mode == "zeros" and name:
            tuned.set_submodule(name, _Conv1dAs2d(module))
        elif type(module) in (nn.Conv2d, nn.Conv3d):
            module.to(memory_format=LAYOUTS[module.weight.ndim])
    return tuned.requires_grad_(False)


class _Conv1dAs2d(nn.Module):
    """Only convolutions over two or three axes have a channels-last form."""

    def __init__(self, source: nn.Conv1d) -> None:
        super().__init__()
        padding: Any = source.padding if isinstance(source.padding, str) else (0, *source.padding)
        self.convolution = nn.Conv2d(
            source.in_channels,
            source.out_channels,
            (1, source.kernel_size[0]),
            (1, source.stride[0]),
            padding,
            (1, source.dilation[0]),
            source.groups,
            device="meta",
        )
        weight = source.weight.unsqueeze(2).contiguous(memory_format=torch.channels_last)
        self.convolution.weight, self.convolution.bias = nn.Parameter(weight), source.bias

    def forward(self, x: Tensor) -> Tensor:
        return self.convolution(x.unsqueeze(2)).squeeze(2)


class _Precision(nn.Module):
    def __init__(self, inner: nn.Module, bf16: bool) -> None:
        super().__init__()
        self.inner, self.bf16 = inner, bf16

    def forward(self, x: Tensor, mask: Tensor | None = None, **extras: Tensor) -> Any:
        with autocast(x.device, self.bf16):
            return call(self.inner, x.float(), mask, extras)
