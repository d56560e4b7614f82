"""Clean and attacked samples. How one is drawn follows from its axes, not from its adapter."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from toughen.core.batch import Batch
from toughen.core.config.schema import parameters
from toughen.core.evaluation.display.wording import number
from toughen.core.evaluation.examples import ANSWERS, as_tensors
from toughen.core.evaluation.records import Json
from toughen.core.evaluation.results import Evaluation
from toughen.core.frequency.views import View
from toughen.core.methods.vfat import VFATWS
from toughen.core.runs.folder import RunFolder
from toughen.core.runtime.files import read_tensors
from toughen.core.runtime.seeding import seeded

from . import audio, frames
from .answers import forecast
from .signals import Shown, signal_figures

MOST_VALUES = 6
USUAL_AXES = {1: "T", 2: "CT", 3: "CHW", 4: "CTHW"}


@dataclass
class DrawnExample:
    """One test sample. Each item of a list is a description and a data URL."""

    index: int
    label: str
    predicted: str
    attacked: str
    figures: list[tuple[str, str]] = field(default_factory=list)
    strips: list[tuple[str, str]] = field(default_factory=list)
    stills: list[tuple[str, str]] = field(default_factory=list)
    recordings: list[tuple[str, str]] = field(default_factory=list)
    animation: str | None = None
    forecast: str | None = None
    held: bool = True


def examples_of(result: Evaluation, classes: Sequence[str]) -> list[DrawnExample]:
    """Where the axes weren't named, they are told from the shape as far as that goes."""
    found = []
    for example in result._examples:
        if (clean := example.clean).tokens is None:
            stored = as_tensors([example])
            axes = clean.axes or USUAL_AXES.get(clean.x.ndim - 1)
            if axes in ("CHW", "CTHW") and not 0 <= clean.x.min() <= clean.x.max() <= 1:
                low, high = clean.x.aminmax()
                for key in ("clean", "adversarial"):
                    stored[key] = ((stored[key] - low) / (high - low).clamp_min(1e-12)).clamp(0, 1)
            found += _drawn(stored, {"axes": axes}, classes, {"name": ""}, result.task, Shown())
    return found


def examples(
    folder: RunFolder, classes: Sequence[str], task: Json | None, shown: Shown
) -> list[DrawnExample]:
    if not folder.examples_file.exists():
        return []
    stored, facts = read_tensors(folder.examples_file)
    if "adversarial" not in stored:
        return []
    return _drawn(stored, facts, classes, folder.identity()["recipe"]["method"], task, shown)


def _drawn(
    stored: Mapping[str, Tensor],
    facts: Json,
    classes: Sequence[str],
    method: Json,
    task: Json | None,
    shown: Shown,
) -> list[DrawnExample]:
    clean = Batch(stored["clean"], stored["labels"], stored.get("mask"), axes=facts["axes"])
    attacked = clean.with_inputs(stored["adversarial"])
    answers = torch.stack([stored[key] for key in ("labels", "predicted", "attacked")], 1).tolist()
    named = ([class_named(at, classes) for at in row] for row in answers)
    rows = zip(stored["index"].tolist(), named, strict=True)
    found = [DrawnExample(index, label, before, after) for index, (label, before, after) in rows]
    if task is not None:
        for row, example in enumerate(found):
            values = torch.stack([stored[key][row].float() for key in ("targets", *ANSWERS)])
            words = (in_words(value, classes, task) for value in values)
            example.label, example.predicted, example.attacked = words
            example.held = not answers[row][2]
            both = Batch.join([clean[row : row + 1], attacked[row : row + 1]])
            example.forecast = _forecast(both, values, classes, task)
    _add_figures(found, clean, attacked, facts.get("rate"), method, shown)
    return [example for example in found if example.figures or example.strips or example.stills]


def _forecast(both: Batch, values: Tensor, classes: Sequence[str], task: Json) -> str | None:
    if task["name"] != "forecast" or both.axes not in ("T", "CT", "TC"):
        return None
    values = values.reshape(3, -1, values.shape[-1] if values.ndim > 1 else 1)
    sources = task["settings"]["channels"] or list(range(values.shape[1]))
    names = list(classes) if len(classes) == len(sources) else []
    return forecast(both, values, sources, names, task["settings"]["season"] or 1)


def _add_figures(
    found: list[DrawnExample], clean: Batch, attacked: Batch, rate: Any, method: Json, shown: Shown
) -> None:
    if clean.axes == "T" and rate:
        for row, example in enumerate(found):
            waves = audio.waves(clean[row : row + 1], attacked[row : row + 1])
            example.figures = [("Spectrograms", audio.spectrograms(waves, rate))]
            example.recordings = audio.recordings(waves, rate)
    elif clean.axes == "CHW" and clean.x.shape[1] in (1, 3):
        for row, example in enumerate(found):
            example.stills = frames.stills(clean.x[row], attacked.x[row])
    elif clean.axes in ("T", "CT", "TC"):
        for row, example in enumerate(found):
            example.figures = signal_figures(clean[row : row + 1], attacked[row : row + 1], shown)
    elif clean.axes == "CTHW" and clean.x.shape[1] in (1, 3):
        with seeded(torch.device("cpu"), "views"):
            stages = frames.stages(clean, attacked, _views(method))
        for row, example in enumerate(found):
            example.strips = [(name, frames.strip(clips[row])) for name, clips in stages.items()]
            example.animation = frames.animation(clean.x[row], attacked.x[row])


def in_words(answer: Tensor, names: Sequence[str], task: Json) -> str:
    """Another task's target or answer, or nothing if it has too many values."""
    values = answer.flatten().tolist()
    if task["targets"] == "sets":
        return (
            ", ".join(name for name, has in zip(names, values, strict=False) if has) or "no label"
        )
    return ", ".join(map(number, values)) if len(values) <= MOST_VALUES else ""


def class_named(at: int, classes: Sequence[str]) -> str:
    return classes[at] if 0 <= at < len(classes) else "no class"


def _views(method: Json) -> dict[str, View]:
    """The run's own views as far as it has them, and otherwise those of VFAT-WS."""
    own = method if method["name"].startswith("vfat-") else {}
    return VFATWS(**{key: own[key] for key in parameters(VFATWS) if key in own}).views
