"""The contract of a task: what a right answer is. Classification is the default one."""

import copy
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import torch
from torch import Tensor, nn

from .arguments import Checked, checked

if TYPE_CHECKING:
    from .batch import Batch

# How the cells of a column of labels are read: as class names, as numbers, or as sets of names.
TargetKind = Literal["classes", "numbers", "sets"]


class Task(Checked, ABC):
    """Only `loss` and `margins` are required. Outputs and targets have a row for each sample.

    Attributes:
        name: As results give it.
        target_kind: How an adapter reads a column of labels for it.
        higher_is_better: The names of such figures. Any other is an error.
        each_output: Whether output k decides goal k alone, and gets an attack of its own.
        takes_logits: Whether outputs from 0 to 1 are probabilities, whose logits it is given.
        baseline_title: What `baseline` answers, in words.
        merit_title: What `merit` measures, likewise.
    """

    name: ClassVar[str] = "task"
    target_kind: ClassVar[TargetKind] = "numbers"
    higher_is_better: ClassVar[frozenset[str]] = frozenset({"goal_accuracy"})
    each_output: ClassVar[bool] = False
    takes_logits: ClassVar[bool] = False
    baseline_title = "a trivial answer"
    merit_title = "score"

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" not in vars(cls):
            cls.name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", cls.__name__).lower()

    @abstractmethod
    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """One value for each sample, which training minimises and its attacks maximise."""

    @abstractmethod
    def margins(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Shaped (N, goals), with a gradient. A sample has failed if any is above 0."""

    def predict(self, outputs: Tensor) -> Tensor:
        """The answers, in the form of the targets."""
        return outputs

    def targets(self, y: Tensor) -> Tensor:
        """The data's targets in the type that the other methods take, or a ToughenError."""
        return y.float() if y.dtype == torch.float64 else y

    def read(self, outputs: Tensor, batch: "Batch") -> Tensor:
        """A model's outputs in the shape that the other methods take, or a ToughenError."""
        return outputs

    def aims(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Shaped (N, aims). The search for a sample's worst input maximises each in turn."""
        return torch.stack([self.loss(outputs, y), nearness(self.margins(outputs, y)).sum(1)], 1)

    def harm(self, outputs: Tensor, y: Tensor) -> Tensor:
        """What makes one input worse than another: the goals that fail, and then the loss."""
        failed = ~(self.margins(outputs, y) <= 0)
        return failed.sum(1) + self.loss(outputs, y).nan_to_num(0).atan() / math.pi

    def measures(self, outputs: Tensor, y: Tensor) -> dict[str, Tensor]:
        """Values shaped (N,) or all (N, named outputs), from whose means the figures follow."""
        held = (self.margins(outputs, y) <= 0).double().mean(1)
        return {"goal_accuracy": held, "loss": self.loss(outputs, y)}

    def figures(self, means: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """What is reported, the headline first. Each reduces the last axis, that of the outputs."""
        return {name: mean.mean(-1) for name, mean in means.items()}

    def merit(self, outputs: Tensor, y: Tensor) -> float:
        """From 0 to 1, by which validation chooses the weights to keep."""
        means = {k: v.reshape(len(v), -1).mean(0) for k, v in self.measures(outputs, y).items()}
        name, value = next(iter(self.figures(means).items()))
        return float(value if name in self.higher_is_better else 1 / (1 + value))

    def divergence(self, first: Tensor, second: Tensor) -> Tensor:
        """How far two outputs for one sample disagree, as a consistency term needs it."""
        return (first - second).square().reshape(len(first), -1).mean(1) / 2

    def jsd(self, first: Tensor, second: Tensor) -> Tensor:
        """The same, but symmetric. Near outputs have a quarter of their divergence."""
        return (self.divergence(first, second) + self.divergence(second, first)) / 8

    def smoothed(self, y: Tensor, share: float) -> Tensor | None:
        """The targets under label smoothing, if that has a meaning."""
        return None

    def limits(self, y: Tensor) -> tuple[Tensor, Tensor] | None:
        """The lowest and the highest right value of each output, if that is all that a goal asks.

        Either may be infinite. Proofs and certified training need them.
        """
        return None

    def baseline(self, batch: "Batch") -> Tensor | None:
        """The outputs of a trivial model, which results are shown beside."""
        return None

    def trivial_answers(self, batch: "Batch") -> dict[str, Tensor]:
        """By title, the outputs of every trivial model. A model has to beat them all."""
        outputs = self.baseline(batch)
        return {} if outputs is None else {self.baseline_title: outputs}

    def constant_answers(self, y: Tensor) -> dict[str, Tensor]:
        """Likewise those that need only the targets, of which `y` holds all that were tested."""
        return {}

    def strata(self, y: Tensor) -> Tensor:
        """A number from 0 for each sample. A split holds out a like share of each number."""
        return torch.zeros(len(y), dtype=torch.long)

    def defaults(self, y: Tensor) -> dict[str, Any]:
        """JSON values, from all targets of a data set, for the attributes that are still None."""
        return {}

    def defaults_from_inputs(self, read: Callable[[Tensor], "Batch"], n: int) -> dict[str, Any]:
        """Better defaults, where the inputs tell more. `read` gives any rows of the n samples.

        The task has those of `defaults` by then.
        """
        return {}

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        task = copy.copy(self)
        vars(task).update({k: v for k, v in defaults.items() if getattr(self, k, None) is None})
        return task

    def describe(self) -> dict[str, Any]:
        """JSON values that tell this task from any other whose verdicts could differ."""
        plain = int | float | str | bool
        return {"name": self.name} | {k: v for k, v in vars(self).items() if isinstance(v, plain)}


class Classification(Task):
    """One class for each sample. Outputs are logits, and targets are class numbers or shares."""

    target_kind = "classes"

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return nn.functional.cross_entropy(outputs, y, reduction="none")

    def margins(self, outputs: Tensor, y: Tensor) -> Tensor:
        others = torch.arange(outputs.shape[1] - 1, device=y.device)
        return outputs.gather(1, others + (others >= y[:, None])) - outputs.gather(1, y[:, None])

    def predict(self, outputs: Tensor) -> Tensor:
        return outputs.argmax(1)

    def divergence(self, first: Tensor, second: Tensor) -> Tensor:
        return kl(first, second)

    def jsd(self, first: Tensor, second: Tensor) -> Tensor:
        return jsd(first, second)

    def strata(self, y: Tensor) -> Tensor:
        return y


CLASSIFICATION = Classification()


def is_classification(task: Task) -> bool:
    return isinstance(task, Classification)


def nearness(margins: Tensor) -> Tensor:
    """Stands in for whether each goal has failed. The nearest weigh most, and none vanishes."""
    return -(0.2 - margins).relu().log1p()


@checked
def kl(first: Tensor, second: Tensor) -> Tensor:
    """KL(softmax(first) ‖ softmax(second)), from logits."""
    return _kl(first.log_softmax(1), second.log_softmax(1))


@checked
def jsd(first: Tensor, second: Tensor) -> Tensor:
    """The Jensen-Shannon divergence between the two softmaxes, from logits."""
    log_p, log_q = first.log_softmax(1), second.log_softmax(1)
    log_mean = torch.logaddexp(log_p, log_q) - math.log(2)
    return (_kl(log_p, log_mean) + _kl(log_q, log_mean)) / 2


def _kl(log_p: Tensor, log_q: Tensor) -> Tensor:
    # Staying with logarithms keeps the loss and its gradient finite when a probability underflows.
    return (log_p.exp() * (log_p - log_q)).sum(1)
