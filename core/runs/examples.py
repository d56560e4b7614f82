"""Stores a few clean and attacked test samples, for the report."""

import torch
from torch import nn

from ..evaluation.evaluate import evaluate
from ..evaluation.results import Evaluation
from ..storage import write_tensors
from .folder import RunFolder
from .plan import Plan

MOST = 4


def store(folder: RunFolder, model: nn.Module, plan: Plan, result: Evaluation) -> None:
    """Attack the chosen samples again, since keeping every worst input could fill the memory."""
    chosen = plan.attacked.subset(_choose(result))
    size = plan.recipe.evaluating.batch_size
    again = evaluate(
        model,
        chosen,
        plan.recipe.threat(),
        batch_size=size,
        seed=result.seed,
        keep_adversarial=True,
    )
    batch = chosen.batch(torch.arange(len(chosen)))
    tensors = {
        "clean": batch.x,
        "adversarial": again.adversarial,
        "mask": batch.mask,
        "index": batch.index,
        "labels": batch.y,
        "predicted": again.predicted,
        "attacked": again.attacked,
    }
    present = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    write_tensors(folder.examples_file, present, {"axes": batch.axes})


def _choose(result: Evaluation) -> torch.Tensor:
    """Samples that fell and samples that held, in turn, from as many classes as there are."""
    right = result.predicted == result.labels
    kinds = [right & ~result.survived, result.survived]
    free, shown = torch.ones_like(right), torch.zeros_like(right)
    for turn in range(min(MOST, len(right))):
        kind = kinds[2 * turn // MOST]
        wishes = (free & kind & ~shown, free & kind, free & right & ~shown, free & right, free)
        row = next(wish for wish in wishes if wish.any()).int().argmax()
        free[row] = False
        shown |= result.labels == result.labels[row]
    return (~free).nonzero()[:, 0]
