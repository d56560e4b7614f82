"""A resolved recipe has every key, and says which keys of `data` were guessed."""

from dataclasses import fields

import pytest

from toughen.core import ToughenError
from toughen.core.config import document, yaml_text
from toughen.core.config.schema import parameters
from toughen.core.evaluation.settings import EvalConfig
from toughen.core.runs.folder import differences
from toughen.core.runs.recipe import Recipe, stated_data
from toughen.core.training.settings import TrainConfig


def written(*overrides):
    plain = document.with_values(document.empty(), [("adapter", "timeseries")])
    return document.overridden(plain, ["data.path=data", *overrides])


@pytest.fixture
def stored(tmp_path):
    """The recipe with guesses as a run stores it, and reads it back."""
    guessing = written("data.label=y", "data.time=t", "data.window=8")
    guessing["guessed"] = ["label", "time", "window"]
    (tmp_path / "recipe.yaml").write_text(yaml_text.dump(Recipe.resolve(guessing).values))
    return document.read(str(tmp_path / "recipe.yaml"))


def resolved(stored, *overrides):
    return Recipe.resolve(document.overridden(stored, overrides))


def test_every_key_is_written_out_and_the_task_is_named():
    recipe = Recipe.resolve(written())
    values = recipe.values
    assert list(values["train"]) == [field.name for field in fields(TrainConfig)]
    assert list(values["eval"]) == [field.name for field in fields(EvalConfig)]
    assert list(values["data"]) == list(parameters(recipe.factories["data"]))
    assert values["task"] == {"name": "classification"} and values["guessed"] == []
    again = Recipe.resolve(values)
    assert again.values == values
    assert (recipe.adapter().target_kind, again.adapter().target_kind) == (None, "classes")


def test_a_schedule_or_augmentation_is_suggested_only_on_request():
    suggested = {"train": {"eps_hold": 0.1, "head_first": 0.2, "epochs": 7}}
    train = Recipe.resolve(written("train.eps_hold=auto"), suggested=suggested).train_config
    assert (train.eps_hold, train.head_first, train.epochs) == (0.1, 0, 7)


def test_the_adapter_is_told_what_was_guessed(stored):
    recipe = resolved(stored, "train.epochs=2")
    assert recipe.adapter().guessed == ("label", "time", "window")
    stated = stated_data(recipe.values)
    assert "path" in stated and not stated.keys() & {"label", "time", "window", "name"}


@pytest.mark.parametrize("override", ["data.window=4", "data={window: 4}"])
def test_a_changed_key_of_data_drops_the_guesses(stored, override):
    values = resolved(stored, override, "data.time=t").values
    assert [values["data"][key] for key in ("label", "time", "window")] == [None, ["t"], 4]
    assert values["guessed"] == []
    assert resolved(stored, "data.path=other").values["data"]["window"] is None


def test_a_repeated_value_only_states_its_key(stored):
    values = resolved(stored, "data.window=8", "data.time=t", "data.path=./data").values
    assert values["data"] == resolved(stored).values["data"] and values["guessed"] == ["label"]


def test_a_key_that_either_recipe_guessed_is_no_difference(stored):
    guessing, plain = resolved(stored).values, Recipe.resolve(written()).values
    assert differences(guessing, plain) == differences(plain, guessing) == []
    assert differences(plain, resolved(stored, "data.window=8").values) == [
        "its data.window is None and not 8"
    ]


def test_an_unknown_name_among_the_guesses_is_refused():
    with pytest.raises(ToughenError, match=r"guessed names lable.*Did you mean label"):
        Recipe.resolve(written("guessed=[lable]"))
