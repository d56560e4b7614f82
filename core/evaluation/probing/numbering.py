"""Notices a clean accuracy so low that the labels and the outputs can't mean the same classes."""

import scipy
import torch
from torch import Tensor

from ...errors import listing
from ...warnings import Caution
from ..scores import wilson

# Matching labels to outputs fits chance as well, unless each class has so many samples.
FEWEST_PER_CLASS = 5


def misnumbered(labels: Tensor, predicted: Tensor, outputs: int) -> list[Caution]:
    """A warning if the accuracy is far below chance, or far below that of another numbering."""
    classes, rows = labels.unique(return_inverse=True)
    answers, columns = predicted.unique(return_inverse=True)
    n, right, chance = len(labels), int((labels == predicted).sum()), 1 / max(2, len(classes))
    counts = torch.zeros(len(classes), len(answers))
    counts.index_put_((rows, columns), torch.ones(n), accumulate=True)
    matched = scipy.optimize.linear_sum_assignment(counts, maximize=True) if right < n / 2 else ()
    best = int(counts[matched].sum()) if matched else 0
    helps = n >= FEWEST_PER_CLASS * len(classes) and wilson(best, n)[0] > max(0.5, 2 * right / n)
    if not helps and not (right < chance * n / 2 and wilson(right, n)[1] < chance):
        return []
    message = (
        f"The clean accuracy is only {right / n:.1%}. The model has {outputs:,} outputs, and the "
        f"labels have {len(classes):,} classes. "
    )
    if helps and len(classes) > 1:
        pairs = (
            f"{classes[row]} → {answers[column]}" for row, column in zip(*matched, strict=True)
        )
        message += f"Renumbering the labels ({listing(pairs)}) would make it {best / n:.1%}. "
    message += (
        "Check the order of the classes, the preprocessing, and that a model which returns several "
        "tensors gives its logits first."
    )
    return [Caution("below-chance", message, doubt=True)]
