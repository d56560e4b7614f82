"""Keeps a few samples with their worst inputs, for a report to show."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..batch import Batch, end_to_end
from .outcomes import Outcomes

MOST = 4
ANSWERS = ("answers", "attacked_answers")


class Example(NamedTuple):
    """One sample on the CPU: a batch of one, its worst input, and its outcomes."""

    clean: Batch
    adversarial: Tensor
    outcomes: Outcomes


def shown_inputs(found: Outcomes) -> Tensor | None:
    """The worst inputs of the samples that `examples_in` chooses."""
    return None if found.adversarial is None else found.adversarial[varied(found, MOST)]


def examples_in(chunk: Batch, found: Outcomes, shown: Tensor) -> list[Example]:
    if chunk.lexicon is not None:  # Neither it nor the model may stay with a result.
        tokens = chunk.x.long() if chunk.tokens is None else chunk.tokens
        chunk = replace(chunk, tokens=tokens, lexicon=None)
    chunk, found = replace(chunk, embed=None), replace(found, adversarial=None)
    return [
        Example(
            chunk[row : row + 1].map(lambda tensor: tensor.detach().cpu().clone()),
            inputs.clone(),
            found[torch.tensor([row])],
        )
        for row, inputs in zip(varied(found, MOST).tolist(), shown.split(1), strict=True)
    ]


def fewest(examples: list[Example]) -> list[Example]:
    """Those that are worth showing, in the order of the data."""
    ordered = sorted(examples, key=lambda example: int(example.clean.index))  # type: ignore[arg-type]
    return [ordered[row] for row in varied(_joined(ordered), MOST).tolist()] if ordered else []


def as_tensors(examples: list[Example]) -> dict[str, Tensor]:
    """As a run stores them. Under another task, class 0 stands for a sample that holds."""
    batch, found = Batch.join([example.clean for example in examples]), _joined(examples)
    tensors = {"index": batch.index, "labels": batch.y, "clean": batch.x, "mask": batch.mask}
    tensors["adversarial"] = end_to_end([example.adversarial for example in examples])
    tensors |= {"predicted": found.predicted, "attacked": found.attacked}
    if found.measured is not None:
        tensors |= dict(zip(ANSWERS, (found.predicted, found.attacked), strict=True))
        tensors |= {"targets": found.labels, "predicted": (~found.correct).long()}
        tensors["attacked"] = (~found.survived).long()
    return {name: tensor for name, tensor in tensors.items() if tensor is not None}


def _joined(examples: list[Example]) -> Outcomes:
    rows = (replace(e.outcomes, index=torch.tensor([n])) for n, e in enumerate(examples))
    return Outcomes.empty().merge(*rows, level=torch.inf)


def varied(found: Outcomes, most: int) -> Tensor:
    """The rows of broken and then of robust samples, from as many classes as there are."""
    labels, right = found.classes, found.correct
    kinds = [right & ~found.survived, found.survived]
    free, shown = torch.ones_like(right), torch.zeros_like(right)
    for turn in range(min(most, len(right))):
        kind = kinds[2 * turn // most]
        wishes = (free & kind & ~shown, free & kind, free & right & ~shown, free & right, free)
        row = next(wish for wish in wishes if wish.any()).int().argmax()
        free[row] = False
        shown |= labels == labels[row]
    return (~free).nonzero()[:, 0]
