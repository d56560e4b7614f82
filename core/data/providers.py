"""What the core asks of the installed adapters about data that came without one."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn, Protocol

from torch import Tensor, nn

from ..batch import Batch
from ..runtime.plugins import provider
from ..task import Task
from .samples import Samples
from .tokens import Lexicon


class PublishedHead(Protocol):
    """What a network from a hub or a saved folder declares.

    Attributes:
        outputs: How many its head has.
        names: Theirs, unless they are placeholders.
        task: The name of its task, unless that is classification or unknown.
        purpose: What it is, in words, if it neither classifies whole samples nor scores them.
    """

    outputs: int
    names: list[str] | None
    task: str | None
    purpose: str | None


class Providers(Protocol):
    def tokenized(
        self, model: nn.Module, data: Any, tokenizer: Any, task: Task
    ) -> tuple[nn.Module, Samples]:
        """A model and its data as the engine takes them, given their tokenizer."""

    def own_tokenizer(self, model: nn.Module) -> Any:
        """The one that a run's model carries, or for a black box one that keeps every character."""

    def strings(self, x: Tensor) -> list[Any]:
        """The sentences, or pairs of them, that the latter has read as these inputs."""

    def in_english(self, samples: Samples) -> bool:
        """Whether their sentences are English, as far as can be told."""

    def labels_of(self, data: Any, tokenizer: Any) -> tuple[Samples, Sequence[str]]:
        """Sentences as samples, and their labels as they are spelt."""

    def with_head(self, model: nn.Module, facts: Mapping[str, Any]) -> nn.Module:
        """As `Adapter.with_head`."""

    def corruptions(self, axes: str, lexicon: Lexicon | None) -> Mapping[str, Any]:
        """As `Adapter.corruptions`, for the modality that has these axes."""

    def unseen_attacks(self, batch: Batch, threat: Any) -> Mapping[str, Any]:
        """As `Adapter.unseen_attacks`."""

    def augmentations(self, batch: Batch) -> Mapping[str, Callable[[Batch], Batch]]:
        """As `Adapter.augmentations`."""

    def input_names(self, tokens: bool) -> tuple[str, str]:
        """What an exported model calls its input and its mask."""

    def pipeline(self, given: Any) -> tuple[Callable[..., Any], Sequence[str]]:
        """A pipeline of transformers as a function from samples to scores, and its classes."""

    def audit_settings(self, model: str, data: str, typed: Mapping[str, Any]) -> dict[str, Any]:
        """The keys of a recipe that attacks this model on this data, besides the `typed` ones."""

    def model_file(self, name: str) -> Path | None:
        """The file of a whole model, if `name` stands for one. Nothing is loaded."""

    def file_factory(self, file: Path) -> Callable[..., nn.Module]:
        """What loads that file. Any kind but ONNX can run code, and must have been admitted."""

    def object_factory(self, found: Any) -> Callable[..., Any]:
        """What builds a model from the class, function or instance that an import path names."""

    def as_module(self, built: Any) -> Any:
        """What a factory gave, as a black box if it is an estimator."""

    def require_classifier(self, model: nn.Module) -> None:
        """Refuse a library's module that is for something else, such as an embedder."""

    def onnx_meaning(self, session: Any, file: Path | None) -> tuple[list[str] | None, str | None]:
        """The classes and the task's name that files beside a graph give it. Likewise refuses."""

    def published_head(self, source: str) -> PublishedHead | None:
        """None if the network can't be described."""

    def refuse(self, name: str, purpose: str) -> NoReturn:
        """Say that a model with this purpose can't be evaluated."""

    def with_outputs(
        self, facts: Mapping[str, Any], names: Sequence[str], stored: Mapping[str, Any]
    ) -> dict[str, Any]:
        """The facts of a published network, with a head that has an output for each name."""

    def named_outputs(self, labels: Sequence[str], names: Sequence[str]) -> dict[str, int]:
        """The output of each label that names exactly one, in any case or spelling."""

    def titles(self, names: Sequence[str]) -> list[str]:
        """A short and distinct name for each output."""

    def count_rows(self, groups: Sequence[str | None]) -> bool:
        """Whether the samples' groups only number them, from 0 or 1."""

    def count_classes(self, given: Any) -> int | None:
        """How many outputs a value of `eval.classes` names, if it lists them."""

    def match_classes(
        self, labels: Sequence[str], names: Sequence[str] | None, outputs: int, given: Any
    ) -> tuple[dict[str, list[int]], list[str], list[str]]:
        """The outputs that each label stands for, the name of every output, and notes on that.

        Args:
            names: The model's own, if it has any.
            given: The value of `eval.classes`.
        """


def providers() -> Providers:
    return provider("builtin")
