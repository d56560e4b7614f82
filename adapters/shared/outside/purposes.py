"""What a model says it is for, so that nothing but a classifier is scored as one."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from torch import nn

from toughen.core import ToughenError

from .files import export_of
from .names import without_placeholders

Config = Mapping[str, Any]

CLASSIFIER = r"For(Sequence|Image|Audio|Video)?Classification|For\w*Regression"
EMBEDDER = "an embedder, which has no trained head and gives no logits"
TAGGER = "a token classifier, which labels each token, as in named entity recognition"
ANSWERER = "a question-answering model, which finds an answer to a question"
DETECTOR = "an object detector, which gives boxes"
FORECASTER = "a forecaster, which needs the task Forecast"
# By the name of a class of transformers. The first that fits counts.
PURPOSES = (
    (r"For(Token|AudioFrame)Classification", TAGGER),
    (r"QuestionAnswering", ANSWERER),
    (r"ForCTC|^(Whisper|Speech\w*)ForConditionalGeneration", "a speech recogniser"),
    (r"ForMaskedLM|WithLMHead", "a masked language model"),
    (
        r"LMHead|CausalLM|ForConditionalGeneration|EncoderDecoderModel",
        "a language model",
    ),
    (r"ObjectDetection", DETECTOR),
    (r"Segmentation", "a segmentation model, which labels each pixel"),
    (r"ForMultipleChoice", "a multiple-choice model"),
    (r"ForPrediction", FORECASTER),
    (r"ForPreTraining|ForMaskedImageModeling", "a pretrained backbone, with no trained head"),
    (r"(Model|WithProjection|Backbone|ForXVector)$", EMBEDDER),
    (r"For[A-Z]", "a model for another task than classification"),
)
# By the name that exporters give an output of an ONNX graph.
OUTPUTS = (
    (r"last_hidden_state|pooler_output|(\w+_)?embed(ding)?s?", EMBEDDER),
    (r"(start|end)_logits", ANSWERER),
    (r"(\w+_)?boxes", DETECTOR),
)
INPUTS_OF_TRANSFORMERS = ("input_ids", "pixel_values", "input_values", "input_features")
PROBLEM_TYPES = (("regression", "regression"), ("multi_label_classification", "multi-label"))


def purpose_of(config: Config) -> str | None:
    """What a model of transformers is, or None if it is a classifier or doesn't say."""
    names = config.get("architectures") or ()
    if any(re.search(CLASSIFIER, name) for name in names):
        return None
    found = (f"{what} ({n})" for n in names for pattern, what in PURPOSES if re.search(pattern, n))
    return next(found, None)


def task_of(config: Config) -> str | None:
    """The name of the task that a classifier's head of transformers declares, if it is another."""
    if any(name.endswith("ForRegression") for name in config.get("architectures") or ()):
        return "regression"
    return None if purpose_of(config) else dict(PROBLEM_TYPES).get(config.get("problem_type", ""))


def classes_of(config: Config) -> list[str] | None:
    labels = config.get("id2label") or {}
    return without_placeholders([labels[number] for number in sorted(labels, key=int)])


def refuse(name: str, purpose: str) -> NoReturn:
    raise ToughenError(
        f"{name} is {purpose}. It doesn't classify whole samples, so it has no accuracy to "
        "measure. Give a classifier or a regressor, such as one that was fine-tuned from it."
    )


def require_classifier(model: nn.Module) -> None:
    """Refuse a module of transformers, sentence-transformers or timm that is for something else."""
    model = model.get_base_model() if hasattr(model, "peft_config") else model  # type: ignore[operator]
    name, library = type(model).__name__, type(model).__module__.partition(".")[0]
    config = getattr(model, "config", None)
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


def onnx_meaning(session: Any, file: Path | None) -> tuple[list[str] | None, str | None]:
    """The classes and the task's name in the export.json or the config.json beside a graph.

    A graph that is known to be for something else is refused.
    """
    if export := export_of(file) if file else {}:
        task = export["task"].get("name") if isinstance(export.get("task"), dict) else None
        return None if task not in (None, "classification") else export.get("classes"), task
    name, config = file.name if file else "The ONNX model", _config_beside(session, file)
    outputs = [output.name for output in session.get_outputs()]
    if purpose := purpose_of(config) or _purpose_of_outputs(outputs):
        refuse(name, purpose)
    names = classes_of(config)
    return names if names and len(names) > 1 else None, task_of(config)


def _purpose_of_outputs(names: Sequence[str]) -> str | None:
    """A classifier may give its features too, after its scores. Boxes may come in any place."""
    for at, name in enumerate(names):
        for pattern, what in OUTPUTS:
            if re.fullmatch(pattern, name) and (at == 0 or what != EMBEDDER):
                return f"{what} (its output is {name})"
    return None


def _config_beside(session: Any, file: Path | None) -> Config:
    if file is None or session.get_inputs()[0].name not in INPUTS_OF_TRANSFORMERS:
        return {}
    for folder in file.parents[: 2 if file.parent.name == "onnx" else 1]:
        with suppress(OSError, ValueError, TypeError):
            config = dict(json.loads((folder / "config.json").read_text("utf-8")))
            return config if "model_type" in config else {}
    return {}
