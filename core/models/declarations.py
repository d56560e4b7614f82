"""What a model says it is for, so that nothing but a classifier is scored as one."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, Protocol, Self

from torch import nn

from ..batch import Batch
from ..data.classes import IMAGENET, ClassNames
from ..errors import ToughenError
from .hooks import without_wrappers

Config = Mapping[str, Any]

CLASSIFIER = r"For(?!Token|ZeroShot|\w*Frame)\w*Classification|For\w*Regression"
EMBEDDER = "an embedder, which has no trained head and gives no logits"
TAGGER = "a token classifier, which labels each token, as in named entity recognition"
ANSWERER = "a question-answering model, which finds an answer to a question"
DETECTOR = "an object detector, which gives boxes"
FORECASTER = "a forecaster, which needs the task Forecast"
# By the name of a class of transformers. The first that fits counts.
PURPOSES = (
    (r"For(Token|\w*Frame)Classification", TAGGER),
    (r"QuestionAnswering", ANSWERER),
    (r"ForCTC|^(Whisper|Speech\w*)ForConditionalGeneration", "a speech recogniser"),
    (r"ForMaskedLM|WithLMHead", "a masked language model"),
    (r"LMHead|CausalLM|ForConditionalGeneration|EncoderDecoderModel", "a language model"),
    (r"ObjectDetection", DETECTOR),
    (r"Segmentation", "a segmentation model, which labels each pixel"),
    (r"ForMultipleChoice", "a multiple-choice model"),
    (r"ForPrediction", FORECASTER),
    (r"ForPreTraining|ForMaskedImageModeling", "a pretrained backbone, with no trained head"),
    (r"(Model|WithProjection|Backbone|ForXVector)$", EMBEDDER),
    (r"For[A-Z]", "a model for another task than classification"),
)
PROBLEM_TYPES = (("regression", "regression"), ("multi_label_classification", "multi-label"))


def purpose_of(config: Config) -> str | None:
    """What a model of transformers is, or None if it is a classifier or doesn't say."""
    names = config.get("architectures") or ()
    if any(re.search(CLASSIFIER, name) for name in names):
        return None
    found = (f"{what} ({n})" for n in names for pattern, what in PURPOSES if re.search(pattern, n))
    return next(found, None)


@dataclass(frozen=True)
class DeclaredHead:
    """What a network from a hub or a saved folder says of its last layer.

    Attributes:
        outputs: How many it has.
        names: Theirs, unless they are placeholders.
        task: The name of its task, unless that is classification or unknown.
        purpose: What it is, in words, if it neither classifies whole samples nor scores them.
    """

    outputs: int
    names: list[str] | None = None
    task: str | None = None
    purpose: str | None = None

    @classmethod
    def of(cls, config: Config) -> Self:
        """From a config.json of transformers."""
        labels, purpose = config.get("id2label") or {}, purpose_of(config)
        names = ClassNames.declared(labels[number] for number in sorted(labels, key=int))
        task = None if purpose else dict(PROBLEM_TYPES).get(config.get("problem_type", ""))
        if any(name.endswith("ForRegression") for name in config.get("architectures") or ()):
            task = "regression"
        return cls(len(labels) or config.get("num_labels", 2), names and list(names), task, purpose)

    @classmethod
    def of_labels(cls, labels: Sequence[object]) -> Self:
        """From the labels of torchvision or timm. A network without any is an embedder."""
        names = ClassNames.declared(labels)
        if names and len(names) > 2 * IMAGENET:  # Its many synonyms would fit almost any labels.
            return cls(len(names), [f"class {n}" for n in range(len(names))])
        return cls(len(labels), names and names.with_wordnet(), None, None if labels else EMBEDDER)


class Hub(Protocol):
    """The published networks that an adapter builds."""

    def located(self, name: str) -> str:
        """The name or the folder from which the whole network is loaded."""

    def files(self, name: str) -> Path:
        """The folder on this machine that holds a network that was loaded, or its one file."""

    def as_published(self, name: str) -> tuple[str, Config]:
        """The adapter's name and the facts from which it is built as it is, without any data."""

    def head(self, source: str) -> DeclaredHead | None:
        """None if the network can't be described. Building it then says why."""

    def with_outputs(self, facts: Config, names: Sequence[str], stored: Config) -> dict[str, Any]:
        """The facts of a network whose head has an output for each name.

        Args:
            stored: The facts of the run whose weights it will get, if any.
        """

    def describe(self, name: str, batch: Batch, size: int | None) -> dict[str, Any]:
        """JSON values, with its `axes`, from which `build` makes a network for such batches."""

    def build(self, design: Config, fetch: bool) -> nn.Module:
        """With its trained weights only if `fetch` is true, and else without any download."""


def refuse(name: str, purpose: str) -> NoReturn:
    raise ToughenError(
        f"{name} is {purpose}. It doesn't classify whole samples, so it has no accuracy to "
        "measure. Give a classifier or a regressor, such as one that was fine-tuned from it."
    )


def require_classifier(model: nn.Module) -> None:
    """Refuse a module of transformers, sentence-transformers or timm that is for something else."""
    model = without_wrappers(model)
    model = model.get_base_model() if hasattr(model, "peft_config") else model  # type: ignore[operator]
    name, library = type(model).__name__, type(model).__module__.partition(".")[0]
    config = getattr(model, "config", None) if library == "transformers" else None
    if library == "transformers" and (purpose := purpose_of({"architectures": [name]})):
        refuse("The model", purpose)
    # A tagger's weights also fit a sequence classifier, whose tags then mean nothing.
    saved_as = " ".join(getattr(config, "architectures", None) or ())
    tags = [str(tag) for tag in (getattr(config, "id2label", None) or {}).values()]
    if "ForTokenClassification" in saved_as and any(re.match("[BI]-", tag) for tag in tags):
        refuse("The model", f"{TAGGER} ({saved_as})")
    headless = library == "timm" and getattr(model, "num_classes", None) == 0
    if headless or name == "SentenceTransformer":
        refuse("The model", f"{EMBEDDER} ({name})")
