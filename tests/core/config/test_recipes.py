from functools import cache
from pathlib import Path

import pytest

from toughen.core import ToughenError
from toughen.core.config import catalogue, document, yaml_text
from toughen.core.config.components import METHODS
from toughen.core.runs.recipe import Recipe

FACTS = {
    "channels": 3,
    "classes": 2,
    "mean": [0.0] * 3,
    "std": [1.0] * 3,
    "side": 32,
    "steps": 32,
    "horizon": 4,
    "task": {},
    "rate": 8000,
    "tokenizer": {},
    "network": {},
    "schema": [{"name": name, "min": 0, "max": 1, "categories": []} for name in "abc"],
}


def resolved(*overrides, recipe="timeseries/forda-small", **more):
    return Recipe.resolve(document.overridden(document.read(str(recipe)), overrides), **more)


@cache
def with_method(name, method):
    return resolved(f"method={method}", "threat.eps=0.1", recipe=name, facts=FACTS)


@pytest.mark.slow
@pytest.mark.parametrize("name", catalogue.shipped())
def test_every_shipped_recipe_takes_every_method_and_survives_being_stored(tmp_path, name):
    assert len(catalogue.description(catalogue.locate(name))) > 20
    for method in METHODS:
        recipe = with_method(name, method)
        assert recipe.method().threat.eps == 0.1
        (tmp_path / "stored.yaml").write_text(yaml_text.dump(recipe.values), encoding="utf-8")
        assert resolved(recipe=tmp_path / "stored.yaml", facts=FACTS).values == recipe.values


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("threat.eps=8/255", 8 / 255),
        ("threat.eps=1e-3", 0.001),
        ("threat.eps=[0.1, 2/255]", [0.1, 2 / 255]),
        ("threat.bounds=[0,1]", [0, 1]),
        ("eval.eps=4/255", [4 / 255]),
        ("eval.suite=pgd", ["pgd"]),
        ("eval.suite=[fast,auto]", ["fast", "auto"]),
        ("eval.save_adversarial=yes", True),
        ("train.average=null", None),
        ("train.epochs = 010", 10),
        ("data.label=no", "no"),
        ("data.label=007", "007"),
        ("data.decimal=,", ","),
        ("data.path=2024/01", str(Path("2024/01").resolve())),
        ("data.path=[old] é #1: a=b", str(Path("[old] é #1: a=b").resolve())),
    ],
)
def test_a_value_means_what_its_key_asks_for(override, expected):
    section, key = override.partition("=")[0].strip().split(".")
    assert resolved(override).values[section][key] == expected


def test_a_swap_brings_its_preset_and_typed_overrides_win_in_any_order():
    assert resolved("method=fdcr").values["method"]["weight"] == "auto"
    assert "step_size" not in resolved("method=standard").values["method"]
    first = resolved("method.steps=2", "train.epochs=3", "method=fdcr").values
    assert (first["method"]["steps"], first["train"]["epochs"]) == (2, 3)
    assert resolved("method={name: fdcr, steps: 2}", "train.epochs=3").values == first
    assert resolved("method.name=FDCR", "method.steps=2", "train.epochs=3").values == first
    assert resolved("threat=l2").threat().describe() == {"name": "l2", "eps": 0.1, "bounds": None}
    assert resolved("model=lstm").values["model"]["width"] == 64


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["train.epoch=3"], r"train.epoch is unknown. Did you mean epochs\?"),
        (["trian.epochs=3"], "Did you mean train"),
        (["method=trade"], "Did you mean trades"),
        (["method.beta=1"], "method.beta is unknown.*step_size, random_start"),
        (["train.epochs=many", "model.widht=3"], r"(?s)2 settings.*widths.*epochs is many"),
        (["train.epochs=0"], "greater than or equal to 1"),
        (["threat.eps=0,1"], "decimals with a point"),
        (["threat.eps=1/0"], "should be a number"),
        (["eval.suite=[fast, atuo]"], "Did you mean auto"),
        (["epochs"], "isn't an override"),
        (["data=here"], r"data\.path="),
        (["model=./none.py:Net"], "There is no file"),
        (["model=no_such_package:Net"], "Can't import"),
        (["adapter=timesereis"], "Did you mean timeseries"),
    ],
)
def test_faults_are_named_with_their_remedy(overrides, message):
    with pytest.raises(ToughenError, match=message):
        resolved(*overrides)


def test_a_recipe_as_windows_saves_it(tmp_path):
    text = catalogue.read(catalogue.locate("timeseries/forda-small"))
    (tmp_path / "mine.yml").write_bytes(text.replace("\n", "  \r\n").encode("utf-8-sig"))
    assert resolved(recipe=tmp_path / "mine.yml").values == resolved().values


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"train:\n\tepochs: 3", "line 2 isn't valid YAML"),
        (b"seed: 1\nseed: 2", "line 2: seed is set twice"),
        (b"- a list", "isn't a recipe"),
        (b"seed: 1", "names no adapter"),
        ("# \xe9\nseed: 1".encode("cp1252"), "save it as UTF-8"),
        (BOMB.encode(), "nested aliases"),
        (b"a: &a [*a]", "nests too deeply"),
        (b"adapter: !!python/object/apply:os.getcwd []", "names no adapter"),
        (b'data: {path: "C:\\01"}', "holds the character zero"),
    ],
    ids=range(9),
)
def test_faulty_files(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_bytes(text)
    with pytest.raises(ToughenError, match=message):
        resolved(recipe=tmp_path / "mine.yaml")


@pytest.mark.slow
def test_the_reference_lists_every_key():
    reference = "".join(
        page.read_text("utf-8") for page in Path(__file__).parents[3].glob("docs/*.md")
    )
    for name in catalogue.shipped():
        assert f"`{name}`" in reference
        for method in METHODS:
            values = with_method(name, method).values
            for section in document.SECTIONS:
                for key in values.get(section, ()):
                    assert f"`{key}`" in reference or f"`{section}.{key}`" in reference


@pytest.mark.parametrize("name", ["video/ucf101", "video/hmdb51"])
@pytest.mark.parametrize(
    ("model", "lr"), [("resnet18", 0.2), ("preact-resnet18", 0.09), ("swin-t", 0.09)]
)
def test_each_video_network_gets_the_papers_rate(name, model, lr):
    training = resolved(f"model={model}", recipe=name).train_config
    assert (training.learning_rate(0.5), training.batch_size, training.epochs) == (lr, 60, 40)
