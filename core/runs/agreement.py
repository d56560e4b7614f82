"""Tells from a model's clean answers which of its outputs stands for which label."""

import torch
from torch import Tensor, nn

from ..data.samples import Samples, sample_across_classes
from ..models.answers import answers
from ..task import is_classification

MOST_SAMPLES, MOST_PER_CLASS, FEWEST_PER_LABEL = 512, 64, 3
# A clear match has this concordance, and is so many standard errors from none.
LEAST_CONCORDANCE, LEAST_Z = 0.3, 2.4
# And its distance from a perfect match is at most this share of any rival's.
LEAD = 0.8


def concordance(
    model: nn.Module, samples: Samples, labels: int, batch_size: int, most: int = MOST_SAMPLES
) -> Tensor:
    """Lin's concordance of each label with each output, or 0 where chance could explain it.

    For labels that are on or off, that is Cohen's kappa. Shaped (labels, outputs).
    """
    task, few = samples.task, _chosen(samples, most)
    outputs, y = answers(model, few, batch_size).double(), few.labels
    if is_classification(task):
        y = nn.functional.one_hot(y, labels)
        given = nn.functional.one_hot(outputs.argmax(1), outputs.shape[1])
    else:
        given = task.predict(outputs)
    y, given = y.double().reshape(len(y), -1), given.double()
    covariance = (y - y.mean(0)).T @ (given - given.mean(0)) / len(y)
    spread = y.var(0, correction=0)[:, None] + given.var(0, correction=0)
    found = (2 * covariance / (spread + (y.mean(0)[:, None] - given.mean(0)) ** 2)).nan_to_num(0)
    enough = (y != 0).sum(0)[:, None] >= FEWEST_PER_LABEL
    return found * (enough & (found >= max(LEAST_CONCORDANCE, LEAST_Z / len(y) ** 0.5)))


def clear_matches(concordances: Tensor) -> dict[int, int]:
    """The output of each label that has one which agrees with it better than with any rival."""
    matches = {}
    for label, output in enumerate(concordances.argmax(1).tolist()):
        rivals = torch.cat([concordances[label], concordances[:, output]]).sort().values[:-2]
        best, second = concordances[label, output], rivals[-1] if len(rivals) else 0
        if best > second and 1 - best <= LEAD * (1 - second):
            matches[label] = output
    return matches


def _chosen(samples: Samples, most: int) -> Samples:
    """A seeded sample, in which a rare class has as many rows as a common one if it can."""
    if not is_classification(samples.task):
        return sample_across_classes(samples, most, 0)
    rows = torch.randperm(len(samples), generator=torch.Generator().manual_seed(0))
    classes = samples.labels.unique()
    each = max(FEWEST_PER_LABEL, min(MOST_PER_CLASS, most // len(classes)))
    return samples.subset(torch.cat([rows[samples.labels[rows] == c][:each] for c in classes]))
