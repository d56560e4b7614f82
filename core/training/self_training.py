"""Labels further inputs by a model's own answers (Carmon et al., 2019)."""

import torch
from torch import Tensor, nn

from ..data.samples import Samples, sample_across_classes
from ..models.answers import answers
from ..task import is_classification

MOST_CHECKED = 512
# A teacher must cover this share of the way from a trivial score to a perfect one.
LEAST_SKILL = 0.25


def pseudo_labels(outputs: Tensor, labelled: Samples) -> Tensor:
    """A teacher's outputs, in the form of the labels that these samples have."""
    found = labelled.task.predict(outputs)
    return found.reshape(-1, *labelled.labels.shape[1:]).to(labelled.labels.dtype)


def labelled_by(model: nn.Module, inputs: Samples, labelled: Samples, batch_size: int) -> Samples:
    outputs = answers(model, inputs, batch_size)
    return inputs.with_targets(pseudo_labels(outputs, labelled), labelled.task)


def can_teach(model: nn.Module, labelled: Samples, batch_size: int) -> bool:
    """Whether the model has clearly learnt something about these samples already."""
    some = sample_across_classes(labelled, MOST_CHECKED, 0)
    outputs, y, task = answers(model, some, batch_size), some.labels, some.task
    if not is_classification(task):
        return task.merit(outputs.reshape(y.shape), y) >= LEAST_SKILL
    recalls = torch.stack([(outputs.argmax(1)[y == c] == c).float().mean() for c in y.unique()])
    chance = 1 / max(2, len(recalls))
    return bool(recalls.mean() >= chance + LEAST_SKILL * (1 - chance))
