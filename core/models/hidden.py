"""Reads a model's hidden sequence along with its logits."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from ..arguments import Checked
from ..batch import Batch
from ..errors import ToughenError, did_you_mean, listing
from .calling import logits
from .embedding import embedded


class HiddenSequence(Checked, nn.Module):
    """Marks a model's hidden sequence. Pass the features through it; it returns them unchanged.

    Args:
        axes: The features' axes after the first, such as "CT".
    """

    def __init__(self, axes: str) -> None:
        super().__init__()
        self.axes = axes

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        """`mask` is shaped (N, T) for the features' own number of steps, and passed by position."""
        return features


@dataclass(frozen=True)
class Tap:
    """Where to read the hidden sequence: the submodule `layer`, or else the one a model marks."""

    layer: str | None = None
    axes: str | None = None

    def __call__(self, model: nn.Module, batch: Batch) -> tuple[Tensor, Batch]:
        """The logits and the hidden sequence, from one pass."""
        module, seen, batch = self.find(model), [], embedded(model, batch)
        with module.register_forward_hook(lambda _, args, output: seen.append((args, output))):
            scores = logits(model, batch)
        if not seen:
            raise ToughenError(f"The model never calls its layer {self.layer}; name another.")
        args, output = seen[-1]
        if isinstance(module, HiddenSequence):
            return scores, Batch(output, batch.y, args[1] if args[1:] else None, axes=module.axes)
        return scores, self._interpret(module, output, batch)

    def find(self, model: nn.Module) -> nn.Module:
        modules = {name: module for name, module in model.named_modules() if name}
        if self.layer in modules:
            return modules[self.layer]
        if self.layer is not None:
            cause = f"The model has no layer {self.layer}.{did_you_mean(self.layer, modules)}"
        elif marked := [m for m in modules.values() if isinstance(m, HiddenSequence)]:
            return marked[-1]
        else:
            cause = "The model doesn't mark its hidden sequence."
        raise ToughenError(f"{cause} Set the method's layer to one of {listing(modules, 30)}.")

    def _interpret(self, module: nn.Module, output: Any, batch: Batch) -> Batch:
        features = output if isinstance(output, Tensor) else output[0]
        if isinstance(features, nn.utils.rnn.PackedSequence):
            features, _ = nn.utils.rnn.pad_packed_sequence(features, batch_first=True)
        elif isinstance(module, nn.RNNBase) and not module.batch_first:
            features = features.transpose(0, 1)
        user = f"The layer {self.layer}"
        if not batch.dims("T", user) and batch.mask is None:
            # Without time, the rows along H make the sequence.
            batch = replace(batch, axes=(batch.axes or "").replace("H", "T"))
        steps = batch.x.shape[batch.dim("T", user)]
        hidden = Batch(features, batch.y, axes=self.axes or self._axes(module, features, batch))
        if batch.mask is None:
            return hidden
        kept = features.shape[hidden.dim("T", user)]
        stride = 1 if isinstance(module, nn.RNNBase) else max(1, round(steps / kept))
        mask = stride * torch.arange(kept, device=features.device) < batch.lengths(user)[:, None]
        return Batch(features, batch.y, mask, axes=hidden.axes)

    def _axes(self, module: nn.Module, features: Tensor, batch: Batch) -> str:
        transformers = nn.TransformerEncoder | nn.TransformerEncoderLayer
        if features.ndim == 3 and isinstance(module, nn.RNNBase | nn.Linear | transformers):
            return "TC"
        if features.ndim == 3 and isinstance(module, nn.Conv1d):
            return "CT"
        steps = batch.x.shape[batch.dim("T", "A hidden sequence")]
        if features.ndim == 3 and (features.shape[1] == steps) != (features.shape[2] == steps):
            return "TC" if features.shape[1] == steps else "CT"
        if features.ndim == batch.x.ndim and batch.axes:
            return batch.axes
        raise ToughenError(
            f"The layer {self.layer} gives features shaped {tuple(features.shape)}, in which no "
            "time axis can be told; name an earlier layer, or set the method's layer_axes."
        )
