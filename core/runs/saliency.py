"""Which parts of an input a model's answer rests on."""

from contextlib import ExitStack

import torch
from torch import Tensor, nn

from ..attacks.objectives import log_odds
from ..attacks.oracle import Oracle
from ..batch import Batch
from ..models.calling import logits

# Grad-CAM takes the last feature map that has at least so many rows and columns.
COARSEST = 4


def saliency(oracle: Oracle, batch: Batch) -> Tensor:
    """From 0 to 1 for the true class, shaped as the input with one channel.

    It is Grad-CAM (Selvaraju et al., 2017) under convolutions over space, and otherwise the size
    of the input's gradient.
    """
    found = _grad_cam(oracle.model, batch) if batch.axes in ("CHW", "CTHW") else None
    if found is None:
        found = oracle.probe(batch, log_odds, batch.y).gradient.square()
        if batch.axes and "C" in batch.axes:
            found = found.sum(batch.dim("C", "Saliency"), keepdim=True)
        found = found.sqrt()
    found = found.nan_to_num(0, 0, 0)
    return found / found.amax(tuple(range(1, found.ndim)), keepdim=True).clamp_min(1e-30)


def _grad_cam(model: nn.Module, batch: Batch) -> Tensor | None:
    """A convolution's input is taken, since that has been normalised and rectified."""
    maps: list[Tensor] = []

    def keep(_: nn.Module, args: tuple[Tensor, ...]) -> None:
        fits = args and args[0].ndim == batch.x.ndim and len(args[0]) == len(batch)
        if fits and args[0].requires_grad and min(args[0].shape[-2:]) >= COARSEST:
            maps.append(args[0])

    with ExitStack() as hooks, torch.enable_grad():
        for layer in (m for m in model.modules() if isinstance(m, nn.Conv2d | nn.Conv3d)):
            hooks.enter_context(layer.register_forward_pre_hook(keep))
        x = batch.x.detach().requires_grad_()
        score = -log_odds(logits(model, batch.with_inputs(x)), batch.y).sum()
        if len(maps) < 2 or not score.requires_grad:
            return None
        maps[-1].retain_grad()
        score.backward()
    if (gradient := maps[-1].grad) is None:
        return None
    weights = gradient.mean(tuple(range(2, x.ndim)), keepdim=True)
    heat = (weights * maps[-1].detach()).sum(1, keepdim=True)
    # The authors cut it off at zero, which leaves nothing of a sample near the boundary.
    heat = heat - heat.amin(tuple(range(1, x.ndim)), keepdim=True)
    return nn.functional.interpolate(heat, x.shape[2:], mode=("bilinear", "trilinear")[x.ndim - 4])
