"""The optional members that a model may have. Nothing else looks for one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

from torch import Tensor, nn

from ..data.columns import TableSchema
from ..task import Task
from ..tasks.multilabel import MultiLabel
from ..tasks.regression import Regression


@dataclass(frozen=True)
class Hooks:
    """A model's hooks, with a default for each that it lacks.

    Attributes:
        embed: Turns token ids into the embeddings that `forward` takes and attacks perturb.
        initialise: Fetches pretrained weights. It runs before training, never when a run opens.
        attackers: The model as attackers with partial knowledge see it, by name.
        export_files: Further files for an export, such as a tokenizer's, by name.
        save_hf: Writes the model to a folder for `from_pretrained`, and returns it as read back.
        untrained: Why some weights are still random, so that `toughen eval` refuses the model.
        class_names: The name of each output.
        trained_task: What it was trained for, unless that is classification.
        labels_are_names: Whether labels such as −1 and 1 are matched to those names too.
        schema: The columns of the table whose rows it takes, with the numbers of their categories.
    """

    embed: Callable[[Tensor], Tensor] | None = None
    initialise: Callable[[], None] | None = None
    attackers: Callable[[], Mapping[str, nn.Module]] = dict
    export_files: Callable[[], Mapping[str, str]] = dict
    save_hf: Callable[[Path], nn.Module] | None = None
    untrained: str | None = None
    class_names: Sequence[str] | None = None
    labels_are_names: bool | None = None
    trained_task: Task | None = None
    schema: TableSchema | None = None

    @classmethod
    def of(cls, model: nn.Module) -> Self:
        found = {field.name: getattr(model, field.name, None) for field in fields(cls)}
        values = ("untrained", "class_names", "labels_are_names", "trained_task", "schema")
        found["schema"] = found["schema"] if isinstance(found["schema"], TableSchema) else None
        return cls(**{name: v for name, v in found.items() if callable(v) or name in values})  # type: ignore[arg-type]


def class_names(model: nn.Module) -> Sequence[str] | None:
    """The model's own, or those in its configuration if it comes from transformers."""
    if Hooks.of(model).class_names is None:
        model = without_wrappers(model)
    labels = getattr(getattr(model, "config", None), "id2label", None)
    listed = [str(labels[n]) for n in sorted(labels)] if isinstance(labels, Mapping) else None
    own = Hooks.of(model).class_names
    return listed if own is None else list(map(str, own))


def own_task(model: nn.Module) -> Task | None:
    """What the model says it was trained for, unless that is classification."""
    if task := Hooks.of(model).trained_task:
        return task
    model = without_wrappers(model)
    if type(model).__name__.endswith("ForRegression"):
        return Regression()
    return task_named(getattr(getattr(model, "config", None), "problem_type", None))


def task_named(name: str | None) -> Task | None:
    """By its name in a recipe, or as the `problem_type` of transformers."""
    if name in ("multi-label", "multilabel", "multi_label_classification"):
        return MultiLabel()
    return Regression() if name in ("regression", "forecast") else None


def without_wrappers(model: nn.Module) -> nn.Module:
    """The model inside those of DataParallel, DDP and torch.compile."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return without_wrappers(model.module)
    inner = getattr(model, "_orig_mod", None)
    return model if inner is None else without_wrappers(inner)
