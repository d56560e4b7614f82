"""`toughen check`."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import torch
from rich.table import Table

from toughen.core.config import yaml_text
from toughen.core.data.samples import Samples
from toughen.core.evaluation.display import wording
from toughen.core.progress import Progress
from toughen.core.runs.channels import channel_names
from toughen.core.runs.data_stats import ChannelStatistics, duplicates_in, scale_of
from toughen.core.runs.dry_run import estimate_cost
from toughen.core.runs.manifests import write_csv
from toughen.core.runs.plan import Plan
from toughen.core.runs.unlabelled import with_unlabelled
from toughen.core.runs.workflow import checked_trainer, read_recipe
from toughen.core.task import is_classification

from .display import Display, console, number_table, printable

MOST_CHANNELS = 12
# The passes a sample of the suite `fast`, from a nearly linear model to a non-concave one.
PASSES = (10, 100)


def show_plan(recipe: str, overrides: Sequence[str], trust: bool, manifest: Path | None) -> None:
    with Display() as display:
        plan = Plan.of(read_recipe(recipe, overrides, trust), display, quiet=True)
        plan = with_unlabelled(plan, Progress(), trust, label=False)
    out = console()
    for line in _reading(plan):
        out.print(printable(line), soft_wrap=True)
    if manifest and plan.manifest:
        write_csv(plan.manifest, plan.recipe, manifest)
        out.print(
            printable(f"Wrote {manifest}. Edit it, and give it as data.path."), soft_wrap=True
        )
    out.print(_classes(plan) if is_classification(plan.train.task) else _targets(plan))
    trainer = checked_trainer(plan, trust=trust)
    out.print(printable(yaml_text.dump(plan.recipe.values)), soft_wrap=True)
    train, test = (scale_of(part, trainer.threat) for part in (plan.train, plan.test))
    if train and test:
        out.print(_channels(plan, train, test))
    duplicates = [f"{n:,} {what}" for what, n in duplicates_in(plan.train, plan.test).items() if n]
    lines = [
        f"Each sample: {_shape(plan.train)}",
        f"Duplicates: {'; '.join(duplicates) or 'none'}",
        f"Data hash: {plan.data['sha256'][:16]}",
        f"Threat: {wording.threat(trainer.threat.describe(), channel_names(plan.facts))}",
        *(_warnings(train, test) if train and test else ()),
        f"Model: {sum(weight.numel() for weight in trainer.model.parameters()):,} parameters",
    ]
    for line in chain(lines, _costs(plan, trust), ["The recipe is ready to run."]):
        out.print(printable(line), soft_wrap=True)


def _reading(plan: Plan) -> Iterator[str]:
    """What was read, and each guess as the key that overrules it."""
    data, rows = plan.recipe.values["data"], plan.manifest.rows if plan.manifest else []
    if layout := data.get("layout"):
        yield f"Layout: {layout}"
    if guessed := [key for key in plan.recipe.values["guessed"] if key != "layout"]:
        found = (f"data.{key}={json.dumps(data[key], ensure_ascii=False)}" for key in guessed)
        yield f"Found: {' '.join(found)}"
    yield f"Task: {plan.train.task.name}"
    groups = [{row.group for row in rows if row.split == side} - {""} for side in ("train", "test")]
    counts = [
        f"{len(part):,} {side}" for side, part in (("train", plan.train), ("test", plan.test))
    ]
    unused = len(rows) - len(plan.train) - len(plan.test)
    yield f"Samples: {', '.join(counts)}" + (f", {unused:,} unused" if unused > 0 else "")
    if any(groups):
        train, test = groups
        yield f"Groups: {len(train):,} train, {len(test):,} test, {len(train & test):,} in both"
    yield from (f"Note: {note}" for note in plan.notes)
    yield from (f"Warning: {warning.message}" for warning in plan.warnings)


def _classes(plan: Plan) -> Table:
    table, parts = number_table(["class"], ["train", "test"]), (plan.train, plan.test)
    table.show_footer = True
    for column, footer in zip(table.columns, ("all", *(f"{len(p):,}" for p in parts)), strict=True):
        column.footer = footer
    for number, name in enumerate(plan.classes):
        table.add_row(printable(name), *(f"{(p.labels == number).sum():,}" for p in parts))
    return table


def _targets(plan: Plan) -> Table:
    """For each output, how often it is set or how its values lie."""
    named = plan.train.labels.shape[1:2] == (len(plan.classes),)
    names = plan.classes if named or len(plan.classes) == 1 else ["all"]
    train, test = (
        p.labels.double().reshape(len(p), len(names), -1) for p in (plan.train, plan.test)
    )
    columns = {"train": train.sum((0, 2)), "test": test.sum((0, 2))}
    if plan.train.task.target_kind != "sets":
        columns = {"lowest": train.amin((0, 2)), "highest": train.amax((0, 2))}
        columns |= {"mean": train.mean((0, 2)), "deviation": train.std((0, 2))}
        columns["test: mean"] = test.mean((0, 2))
    table = number_table(["target"], list(columns))
    for at, name in enumerate(names):
        table.add_row(printable(name), *(wording.number(float(c[at])) for c in columns.values()))
    table.caption = f"{len(plan.train):,} train, {len(plan.test):,} test"
    return table


def _channels(plan: Plan, train: ChannelStatistics, test: ChannelStatistics) -> Table:
    count, names = len(train.mean), plan.facts.get("names") or ()
    columns = {"lowest": train.low, "highest": train.high, "mean": train.mean}
    columns |= {"deviation": train.std, "test: lowest": test.low, "test: highest": test.high}
    if train.change is not None:
        columns["ε in deviations"] = train.change / train.std
    table = number_table(("channel",), list(columns))
    for at in range(min(count, MOST_CHANNELS)):
        name = printable(names[at]) if len(names) == count else str(at + 1)
        table.add_row(name, *(f"{column[at]:.4g}" for column in columns.values()))
    remarks = []
    if count > MOST_CHANNELS:
        remarks.append(f"{count - MOST_CHANNELS:,} more channels aren't shown.")
    if train.n < len(plan.train):
        remarks.append(f"From {train.n:,} training samples.")
    table.caption = " ".join(remarks)
    return table


def _warnings(train: ChannelStatistics, test: ChannelStatistics) -> Iterator[str]:
    """ε and the test split, each beside the spread of the training data."""
    varied = train.std > 0
    if not varied.all():
        yield f"Warning: {int((~varied).sum())} of the channels never change."
    if ((test.mean - train.mean).abs() > 3 * train.std)[varied].any():
        yield "Warning: the test samples lie far from the training samples. Check their units."
    if train.change is not None and train.change.any() and varied.any():
        shares = (train.change / train.std)[varied]
        if shares.max() >= 1:
            yield "Warning: ε exceeds a channel's deviation, so an attack can erase that channel."
        elif shares.max() < 0.005:
            yield "Warning: ε is under 0.5% of the data's deviation. It is in the data's own units."


def _costs(plan: Plan, trust: bool) -> Iterator[str]:
    estimate = estimate_cost(plan, trust)
    low, high = (wording.duration(n * estimate.gradient_seconds) for n in PASSES)
    yield (
        f"Time on this {estimate.device}: about {wording.duration(estimate.training_seconds)} to "
        f"train, and {low} to {high} for the suite fast at each budget"
    )
    if estimate.peak_bytes is not None:
        yield f"Memory: about {estimate.peak_bytes / 2**30:.1f} GB to train"


def _shape(samples: Samples) -> str:
    if (lengths := samples.lengths) is not None:
        return f"{lengths.min()} to {lengths.max()} steps, with a median of {lengths.median()}"
    example = samples.batch(torch.arange(1))
    padded = "" if example.mask is None else ", padded to the longest"
    return f"{' × '.join(map(str, example.x.shape[1:]))} (axes {example.axes}){padded}"
