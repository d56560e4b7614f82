"""The optimisers that `train.optimizer` names."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import ToughenError
from ..models.onnx.training import filters_in
from ..runtime.precision import autocast
from .settings import TrainConfig

# The root mean square of a filter's step, over the learning rate. AdamW's is a third of it.
GAIN = 0.6


def learning_weights(learner: nn.Module) -> list[nn.Parameter]:
    weights = [weight for weight in learner.parameters() if weight.requires_grad]
    if not weights:
        raise ToughenError("The model has no weights that require a gradient; unfreeze some.")
    return weights


def optimizer_for(learner: nn.Module, settings: TrainConfig, bf16: bool) -> torch.optim.Optimizer:
    """Its one group of weights has no learning rate yet."""
    weights = learning_weights(learner)
    fusable = all(w.device.type in ("cpu", "cuda") and not w.is_complex() for w in weights)
    kernel = "fused" if fusable and settings.tuning != "off" else "foreach"
    shared: dict[str, Any] = {"lr": 0.0, "weight_decay": settings.weight_decay, kernel: True}
    if settings.optimizer == "sgd":
        return torch.optim.SGD(weights, momentum=settings.momentum, **shared)
    if settings.optimizer == "muon":
        return Muon(weights, _filters(learner), settings.momentum, bf16, **shared)
    return torch.optim.AdamW(weights, **shared)


def skips_on_device(optimizer: torch.optim.Optimizer) -> bool:
    """Whether it can leave out a step by a flag that it needn't read, as fused kernels can."""
    fused = all(g.get("fused") and not g.get("dampening") for g in optimizer.param_groups)
    return fused and type(optimizer) in (Muon, torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD)


def step_if(optimizer: torch.optim.Optimizer, finite: Tensor) -> None:
    if not skips_on_device(optimizer):
        if finite:
            optimizer.step()
        return
    # If SGD's first step were left out, its momentum would be uninitialised memory.
    for group in optimizer.param_groups if isinstance(optimizer, torch.optim.SGD) else ():
        for weight in group["params"] if group["momentum"] else ():
            if weight.grad is not None and not optimizer.state[weight]:
                optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
    # This is how torch's GradScaler tells a fused optimiser.
    vars(optimizer)["found_inf"] = (~finite).float()
    try:
        optimizer.step()
    finally:
        del vars(optimizer)["found_inf"]


class Muon(torch.optim.AdamW):
    """AdamW, but `filters` step along their orthogonalised momentum (Jordan et al., 2024).

    torch's own Muon takes matrices alone, and always computes in bfloat16.
    """

    def __init__(
        self,
        weights: Sequence[Tensor],
        filters: Sequence[Tensor],
        momentum: float,
        bf16: bool,
        **options: Any,
    ) -> None:
        super().__init__(weights, **options)
        self.filters, self.momentum, self.bf16 = filters, momentum, bf16

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        shapes = defaultdict[object, list[Tensor]](list)
        for weight in (weight for weight in self.filters if weight.grad is not None):
            shapes[weight.shape, weight.dtype].append(weight)
            if not self.state[weight]:
                # AdamW looks for a step in every state that it loads.
                self.state[weight].update(step=torch.zeros(()), velocity=torch.zeros_like(weight))
        for alike in shapes.values():
            self._step_together(alike)
        for weight in self.filters:
            weight.grad = None  # AdamW passes over a weight that has no gradient.
        super().step()

    def _step_together(self, weights: list[Any]) -> None:
        (group,), velocities = self.param_groups, [self.state[w]["velocity"] for w in weights]
        gradient = torch.stack([weight.grad for weight in weights])
        taken = 1 - vars(self).get("found_inf", gradient.new_zeros(())).to(gradient.dtype)
        gradient = torch.where(taken > 0, gradient, 0)
        velocity = torch.stack(velocities).lerp_(gradient, (1 - self.momentum) * taken)
        with autocast(gradient.device, self.bf16):
            direction = orthogonalised(gradient.lerp(velocity, self.momentum).flatten(2))
        rate, size = group["lr"] * taken, GAIN * math.sqrt(max(direction.shape[1:]))
        moved = torch.stack(weights).mul_(1 - rate * group["weight_decay"])
        moved.addcmul_(direction.reshape(moved.shape).to(moved.dtype), rate, value=-size)
        torch._foreach_copy_([*weights, *velocities], [*moved, *velocity])


def orthogonalised(matrices: Tensor) -> Tensor:
    """The same singular vectors, with values near one, by five Newton-Schulz steps."""
    if matrices.shape[-2] > matrices.shape[-1]:
        return orthogonalised(matrices.mT).mT
    stack = matrices.reshape(-1, *matrices.shape[-2:])
    stack = stack / torch.linalg.matrix_norm(stack, keepdim=True).clamp_min(1e-20)
    for _ in range(5):
        gram = stack @ stack.mT
        factor = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        stack = torch.baddbmm(stack, factor, stack, beta=3.4445)
    return stack.reshape(matrices.shape)


def _filters(model: nn.Module) -> list[Tensor]:
    """A grouped convolution's rows read different inputs, so they don't form one matrix."""
    kinds = nn.Conv1d | nn.Conv2d | nn.Conv3d
    layers = (layer for layer in model.modules() if isinstance(layer, kinds) and layer.groups == 1)
    found = (w for layer in layers for w in layer.parameters(recurse=False) if w.ndim > 2)
    return [
        weight for weight in dict.fromkeys([*found, *filters_in(model)]) if not weight.is_complex()
    ]
