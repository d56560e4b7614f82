"""Every method on every adapter and every task, and the tables of them in the docs."""

import re
from pathlib import Path

import pytest
import targets
import torch

from helpers import METHODS
from modalities import SETTINGS, command
from toughen.core import Progress, ToughenError, check_adapter, check_method
from toughen.core.runs.workflow import checked_trainer, read_plan

pytestmark = pytest.mark.slow
PAGE = (Path(__file__).parents[1] / "docs" / "methods.md").read_text("utf-8")


def documented(method, adapter):
    """The cell of the table of pairs."""
    title = f"## Methods and {'adapters' if adapter in SETTINGS else 'tasks'}"
    section = PAGE.partition(title)[2].partition("\n## ")[0]
    header, _, *rows = (line.split("|") for line in section.splitlines() if line.startswith("|"))
    (row,) = (row for row in rows if f"`{method}`" in row[1])
    return row[[cell.strip() for cell in header].index(f"`{adapter}`")].strip()


@pytest.fixture(scope="module", params=[*SETTINGS, *targets.SERIES])
def setting(request, toughen, tmp_path_factory):
    """An adapter or a task, a command for it, and a finished run to be ABNN's substitute."""
    folder = tmp_path_factory.mktemp("pair")
    recipe, *keys = (command if request.param in SETTINGS else targets.command)(
        request.param, folder
    )
    keys += ["train.epochs=1", "train.validation=0"]
    if request.param in ("video", "image", "audio"):
        keys.append(f"data.cache={folder / 'cache'}")
    if request.param == "image":
        keys.append("data.size=8")
    toughen("run", recipe, *keys, "method=standard", "threat.eps=0", "--out", folder / "run")
    return request.param, recipe, keys, folder / "run"


@pytest.mark.parametrize("method", METHODS)
def test_a_pair_trains_or_is_refused_as_the_docs_say(setting, method):
    adapter, recipe, keys, run = setting
    own = [f"method.substitute={run}"] if method == "abnn" else []
    plan = read_plan(recipe, [*keys, f"method={method}", *own], Progress())
    if documented(method, adapter) != "yes":
        with pytest.raises(ToughenError, match=re.escape(documented(method, adapter))):
            checked_trainer(plan)
        return
    trainer = checked_trainer(plan)
    before = [weight.clone() for weight in trainer.model.parameters()]
    (epoch,) = trainer.run(plan.train).history
    assert torch.tensor(epoch["loss"]).isfinite() and not epoch["skipped"]
    for old, new in zip(before, trainer.model.parameters(), strict=True):
        assert new.isfinite().all() and (new.requires_grad or torch.equal(old, new))
    assert not torch.equal(before[0], next(trainer.model.parameters()))
    check_method(plan.recipe.method(), plan.new_model(), plan.train.training_batch(torch.arange(4)))


def test_the_adapter_keeps_its_contract(setting):
    _, recipe, keys, _ = setting
    recipe = read_plan(recipe, keys, Progress()).recipe
    check_adapter(recipe.adapter(), recipe.values["model"]["name"], **recipe.settings["model"])
