"""`toughen check`."""

from collections.abc import Sequence

import torch
from rich import box
from rich.table import Table

from toughen.core.data import Samples
from toughen.core.recipes import yaml_text
from toughen.core.runs.workflow import checked_trainer, read_plan
from toughen.reports import wording

from .display import Display, console, printable


def show_plan(recipe: str, overrides: Sequence[str]) -> None:
    with Display() as display:
        plan = read_plan(recipe, overrides, display)
    trainer, out = checked_trainer(plan), console()
    out.print(printable(yaml_text.dump(plan.recipe.values)), soft_wrap=True)

    table = Table("class", box=box.SIMPLE_HEAD, pad_edge=False, show_footer=True)
    table.columns[0].footer = "all"
    counts = []
    for heading, samples in (("train", plan.train), ("test", plan.test)):
        table.add_column(heading, f"{len(samples):,}", justify="right")
        counts.append(samples.labels.bincount(minlength=len(plan.classes)).tolist())
    for name, *sizes in zip(plan.classes, *counts, strict=True):
        table.add_row(printable(name), *(f"{size:,}" for size in sizes))
    out.print(table)

    lines = [
        f"Each sample: {_shape(plan.train)}",
        f"Data hash: {plan.data['sha256'][:16]}",
        f"Threat: {wording.threat(trainer.threat.describe())}",
        f"Model: {sum(weight.numel() for weight in trainer.model.parameters()):,} parameters",
    ]
    for line in (*lines, "The recipe is ready to run."):
        out.print(printable(line), soft_wrap=True)


def _shape(samples: Samples) -> str:
    if (lengths := samples.lengths) is not None:
        return f"{lengths.min()} to {lengths.max()} steps, with a median of {lengths.median()}"
    example = samples.batch(torch.arange(1))
    padded = "" if example.mask is None else ", padded to the longest"
    return f"{' × '.join(map(str, example.x.shape[1:]))} (axes {example.axes}){padded}"
