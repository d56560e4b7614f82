"""Runs a chunk's attacks toward a target class, and reads the outcomes in the model's classes."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch

from ..batch import Batch
from ..models.calling import check_labels
from ..models.embedding import embedded
from .probing.model_under_test import ModelUnderTest
from .recheck import predictions
from .runner import Outcomes


def toward_target(
    tested: ModelUnderTest, run: Callable[[Batch], Iterator[Outcomes]], in_words: bool, batch: Batch
) -> Iterator[Outcomes]:
    """A sample survives if it is right when clean, and of the target class or never taken for it.

    Samples that are wrong when clean are attacked too, so that `attacked` shows all that can reach
    the target.
    """
    assert tested.target is not None
    tested.target.check(batch, tested.classes)
    check_labels(batch.y, tested.classes)
    reference = replace(tested.for_batch(tested.reference, batch), target=None)
    predicted, wanted = predictions(reference.logits(batch)), tested.target.at(batch)
    breaking = torch.where(predicted != batch.y, 0, torch.inf).double()
    worst = (batch.tokens if in_words and batch.tokens is not None else batch.x).clone()
    rows, attacked = (wanted != batch.y).nonzero()[:, 0], predicted.clone()
    if not len(rows):
        yield Outcomes(batch.y, predicted, attacked, breaking, worst)
        return
    for found in run(replace(batch[rows], y=torch.zeros_like(rows))):
        breaking[rows], worst[rows] = breaking[rows].minimum(found.breaking_eps), found.adversarial
        answers = predictions(reference.logits(embedded(tested.model, batch.with_inputs(worst))))
        attacked[rows] = torch.where(found.attacked == 1, wanted[rows], answers[rows])
        yield Outcomes(batch.y, predicted, attacked, breaking, worst)
