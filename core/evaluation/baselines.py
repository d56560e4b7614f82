"""Notices a model that gives one answer, or does no better than a trivial one."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import scipy
import torch
from torch import Tensor

from ..batch import Batch
from ..task import Task
from ..tasks.regression import Regression
from ..warnings import Caution
from .figures import Measured
from .results import Evaluation
from .scores import wilson

# A model's gain is the share of the trivial answer's error that it removes. Up to the first it is
# no better. Below the second, it must also be too large to be chance.
NO_GAIN, CLEAR_GAIN = 0.02, 0.25
SIGNIFICANCE = 0.05
# One answer for this share of the samples is nearly constant.
NEARLY_ALL = 0.95
# Fewer samples than the first often share a class by chance. With fewer than the second, an attack
# that changes an answer is enough to show that the model isn't constant.
MIN_SAMPLES, FEW_SAMPLES = 5, 10
# Numbers count as one answer if they lie within this share of the tolerance.
SAME_NUMBER = 0.1


class BaselineComparison(NamedTuple):
    """The model's clean figure beside a trivial answer's.

    Attributes:
        p_value: The one-sided chance of such a gain, for a model that is no better.
    """

    figure: str
    own: float
    title: str
    trivial: float
    higher_is_better: bool
    p_value: float

    @property
    def gain(self) -> float:
        if self.higher_is_better:
            lead = self.own - self.trivial
            error = 1 - self.trivial if 0 <= self.trivial < 1 else abs(self.trivial)
        else:
            lead, error = self.trivial - self.own, abs(self.trivial)
        return lead / max(error, 1e-30)

    def cautions(self) -> list[Caution]:
        own = f"the model's {self.figure} of {self.own:.4g}"
        trivial = f"the {self.trivial:.4g} of {self.title}"
        if not self.gain > NO_GAIN:
            message = (
                f"Even when clean, {own} is {'hardly' if self.gain > 0 else 'no'} better than "
                f"{trivial}. Check the inputs' scale, and the units and the order of the outputs."
            )
            return [Caution("below-baseline", message, doubt=True)]
        if self.gain < CLEAR_GAIN and self.p_value > SIGNIFICANCE:
            message = (
                f"When clean, {own} is so near {trivial} that its lead may be chance "
                f"(p = {self.p_value:.2g}). Evaluate on more samples."
            )
            return [Caution("near-baseline", message, doubt=True)]
        return []


def with_baseline_checks(
    result: Evaluation, task: Task | None = None, inputs: Batch | None = None
) -> Evaluation:
    """With a doubt if the answers don't vary, or if a classifier doesn't beat the majority class.

    Args:
        inputs: Some of the samples, whose range the warning names.
    """
    if any(warning.code in ("constant-model", "below-chance") for warning in result.warnings):
        return result
    found = []
    if not result.labelled or (result.labels == result.labels[0]).all():
        found = _one_answer(result, task, inputs)
    elif result.task is None:
        found = _against_majority(result)
    return replace(result, warnings=[*result.warnings, *found])


def against_trivial_answers(
    task: Task, measured: Measured, trivial: Mapping[str, Tensor]
) -> list[Caution]:
    """Compares the headline figure with the best answer's. `trivial` holds each one's measures."""
    name, own, own_draws = measured.headline(task, measured.values[:, 0])
    rises, comparisons = name in task.higher_is_better, []
    for title, measures in trivial.items():
        _, figure, draws = measured.headline(task, measures)
        no_better = own_draws <= draws if rises else own_draws >= draws
        p_value = float(no_better.double().mean())
        comparisons.append(BaselineComparison(name, own, title, figure, rises, p_value))
    if not comparisons:
        return []
    return min(comparisons, key=lambda comparison: comparison.gain).cautions()


def _against_majority(result: Evaluation) -> list[Caution]:
    clean, majority = result.clean, result.labels == result.labels.mode().values
    wins, losses = int((result.correct & ~majority).sum()), int((~result.correct & majority).sum())
    # McNemar's exact test.
    p_value = float(scipy.special.bdtr(losses, wins + losses, 0.5))
    share, title = float(majority.double().mean()), "always giving the commonest class"
    comparison = BaselineComparison("accuracy", clean.accuracy, title, share, True, p_value)
    lowest = [wilson(correct, n)[0] for correct, n in clean.per_class if n]
    if comparison.gain > NO_GAIN or sum(lowest) <= 1:
        return comparison.cautions()
    message = (
        f"The clean accuracy of {clean.accuracy:.1%} is no better than the {share:.1%} of {title}. "
        f"The balanced accuracy of {clean.balanced:.1%} is above chance, so the model may have "
        "been tuned for the rarer classes; evaluate it on a test set that holds more of those."
    )
    return [Caution("below-majority", message, doubt=True)]


def _one_answer(result: Evaluation, task: Task | None, inputs: Batch | None) -> list[Caution]:
    """Without labels, or with only one, a constant model gets a perfect figure."""
    n, same = len(result.predicted), _most_alike(result.predicted, task)
    changed = bool((result.breaking_eps.isfinite() & (result.breaking_eps > 0)).any())
    if n < (2 if isinstance(task, Regression) else MIN_SAMPLES) or same < NEARLY_ALL * n:
        return []
    if changed and (result.labelled or n < FEW_SAMPLES):
        return []
    which = f"all {n:,}" if same == n else f"{same:,} of the {n:,}"
    message = f"The model gives one answer for {which} samples, as a constant model would. "
    if inputs is not None and inputs.lexicon is not None:
        message += (
            "Check that the sentences are of the language and the kind that it was trained on"
        )
    elif inputs is not None and inputs.tokens is None:
        message += (
            f"The inputs range from {float(inputs.x.min()):.3g} to {float(inputs.x.max()):.3g}: "
            "check that this is the scale that it was trained on (in an audit, set "
            "model.input_mean and model.input_std)"
        )
    else:
        message += "Check that the inputs have the scale that it was trained on"
    message += ", or add samples that should get another answer."
    return [Caution("one-answer", message, doubt=True)]


def _most_alike(answers: Tensor, task: Task | None) -> int:
    """How many of the samples get the commonest answer."""
    if isinstance(task, Regression):
        middle = answers.median(0).values.expand_as(answers)
        away = (answers - middle) / SAME_NUMBER
        margins = torch.cat([task.margins(middle + step, middle) for step in (away, -away)], 1)
        return int((margins <= 0).all(1).sum())
    return int(answers.reshape(len(answers), -1).unique(dim=0, return_counts=True)[1].max())
