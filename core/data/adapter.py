"""The contract of a modality."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import nn

from ..batch import Batch
from ..config.components import adapter_for
from ..errors import ToughenError
from ..progress import Progress
from ..runtime.rng import Noise
from ..task import TargetKind
from ..tasks.scaled import Scaled
from .augmentations import augmentations
from .columns import TableInputs
from .joined import Joined
from .manifest import Manifest, Row
from .samples import Samples, Splits
from .tokens import Language, Lexicon

SEVERITIES = (1, 2, 3, 4, 5)
Corruption = Callable[[Batch, int, Noise], Batch]
"""Takes a batch, a severity and a source of draws, and gives the damaged batch."""


@dataclass(frozen=True)
class Unlabelled:
    """New samples to classify. Their labels mean nothing.

    Attributes:
        places: By a column's name, what says where in the file each sample lies.
    """

    samples: Samples
    notes: Sequence[str] = ()
    places: Mapping[str, Sequence[object]] = field(default_factory=dict)


class Adapter(ABC):
    """One modality. Its constructor's parameters are the `data` keys of a recipe.

    Attributes:
        models: Short names for its models, each a class or an import path; the default first.
        published: The class that builds a model of any other name, such as one from a hub.
        progress: Where a long read can say how far it is.
        target_kind: What the recipe's task takes its labels to be. With None, the data decides.
        guessed: The keys whose values a stored recipe has from the data, and not from its user.
        manifest: That of a run which reads its own data again, so that nothing is guessed anew.
        finished: Whether the model is a file, an estimator or a function, and isn't built here.
        fallbacks: Keys to try, with their values, if a model that was trained elsewhere fails.
        language: For an adapter of sentences, what calls in Python need of it.
        hub: What describes its `published` networks without building them. See `Hub`.
        threat_keys: A dataclass of further `threat` keys, which go to `constrained`.
        declared_inputs: Gives what a finished model says of the table that it takes.
    """

    models: ClassVar[Mapping[str, str | Callable[..., Any]]] = {}
    published: ClassVar[Callable[..., Any] | None] = None
    progress = Progress()
    target_kind: TargetKind | None = None
    guessed: Sequence[str] = ()
    manifest: Manifest | None = None
    finished = False
    fallbacks: ClassVar[Mapping[str, Any]] = {}
    language: ClassVar[Language | None] = None
    hub: ClassVar[Any] = None
    threat_keys: ClassVar[Callable[..., Any] | None] = None
    declared_inputs: Callable[[], TableInputs] = TableInputs

    @abstractmethod
    def read(self) -> Splits:
        """Read the data. Its batches name their axes, so that any method can work on them."""

    def read_for(self, model: str, facts: Mapping[str, Any] | None) -> Splits:
        """Read the data for the model of this name, if that matters, as a tokenizer does.

        Args:
            facts: Those that are stored with the model, if it has been trained already.
        """
        return self.read()

    def read_all(
        self, model: str, facts: Mapping[str, Any] | None, test_only: bool = False
    ) -> Splits:
        """Read the data for a model that is trained already, so that no training split is needed.

        Its `test` holds every sample, and its `train` those of them that come from a training
        split. `classes` are the data's own labels, which are then matched to the model's outputs.
        There are none if the data has no labels.

        Args:
            test_only: Whether to keep to the test split, if there is one.
        """
        splits = self.read_for(model, facts)
        if splits.test is not None and test_only:
            splits = replace(splits, notes=[*splits.notes, "The test split is attacked."])
        if splits.test is None or test_only:
            samples, training = splits.test or splits.train, 0
        else:
            samples, training = Joined(splits.train, splits.test), len(splits.train)
        return replace(splits, train=samples.subset(torch.arange(training)), test=samples)

    def read_training(self, model: str, facts: Mapping[str, Any], whole: bool = False) -> Splits:
        """Read what a model that is trained already may go on to learn from.

        Its `train` is the training split or, if the data has no splits, all of it. Its `test` is
        any validation split that an audit doesn't attack. `classes` are as in `read_all`.

        Args:
            whole: Whether every split goes into `train`.
        """
        if whole:
            splits = self.read_all(model, facts)
            return replace(splits, train=splits.test or splits.train, test=None)
        return replace(self.read_for(model, facts), test=None)

    def rows(self) -> list[Row]:
        """The rows of its manifest as the data has them, before any is selected or decoded."""
        return []

    def suggest(self, splits: Splits) -> dict[str, dict[str, Any]]:
        """Settings that suit this data, by recipe section, for the keys that a recipe leaves out.

        The default threat is given here, as in {"threat": {"eps": 8 / 255, "bounds": [0, 1]}}.
        """
        return {}

    def constrained(self, threat: Any, facts: Mapping[str, Any], keys: Any) -> Any:
        """A recipe's threat, narrowed to such data's valid inputs. `keys` are `threat_keys`."""
        return threat

    def files(self) -> dict[str, Path]:
        """Files besides the data that it reads, by key. They become part of a run's identity."""
        return {}

    def measure(self, train: Samples) -> Mapping[str, Any]:
        """Facts such as means, taken anew from what is left once a test split is held out."""
        return {}

    def with_head(self, model: nn.Module, facts: Mapping[str, Any]) -> nn.Module:
        """One of its own networks, made to give numeric targets in their own units."""
        return Scaled(model, facts["targets"])

    def corruptions(self, lexicon: Lexicon | None = None) -> Mapping[str, Corruption]:
        """The kinds of damage that such data meets, by title. Tokens come with a `lexicon`."""
        return {}

    def unseen_attacks(self, batch: Batch, threat: Any) -> Mapping[str, Any] | None:
        """For the suite `unseen`, by title: a threat with an attack or a suite's name, or the
        reason why it doesn't apply. None stands for the published attacks for the batch's axes.
        """
        return None

    def augmentations(self, batch: Batch) -> Mapping[str, Callable[[Batch], Batch]]:
        """What `train.augment` may name for data like this batch. By default, its axes decide."""
        return augmentations(batch)

    def read_classes(self, path: Path, outputs: int | None) -> list[Any] | dict[Any, Any]:
        """The list or the mapping in the file of `eval.classes`, for a model with so many outputs.

        By default the adapter for series reads it, which is always installed.
        """
        return adapter_for("CT")().read_classes(path, outputs)

    @staticmethod
    def for_pipeline(x: Any, mask: Any) -> list[Any]:
        """A black box's samples as a pipeline of transformers takes them. By default, waveforms."""
        waves = x.reshape(len(x), -1).astype("float32")
        return [w if mask is None else w[mask[n].ravel() != 0] for n, w in enumerate(waves)]

    def mismatch(self, facts: Mapping[str, Any], others: Mapping[str, Any]) -> str | None:
        """Why a model trained on data with the `others` facts can't take this data, if it can't."""
        return None

    def read_new(self, path: Path, classes: Sequence[str], facts: Mapping[str, Any]) -> Unlabelled:
        """Read a file for `toughen predict`, given the classes and facts of the training data."""
        raise ToughenError(f"The adapter {type(self).__name__} can't read files to predict on.")
