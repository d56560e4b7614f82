import pytest

from toughen.core import ToughenError
from toughen.core.config import catalogue
from toughen.core.runs.recipe import Recipe
from toughen.core.studies.grid import Cell, StudyGrid

STUDY = """\
# Two sets
recipes:
  forda: {recipe: timeseries/forda-small, train.batch_size: 8, method.presets.trades.beta: 2}
  demo: timeseries/demo
methods:
  pgd-at:
  trades:
  wide:
    method: fast-at
    train: {batch_size: 128}
    sweep: {method.step_size: [1, 1.5], train.average: [null]}
set: {train.batch_size: 4, train.lr: 0.1}
seeds: [3, 4]
baseline: trades
"""


@pytest.fixture
def read(tmp_path):
    def read(*overrides, text=STUDY):
        (tmp_path / "mine.yaml").write_bytes(text.encode())
        return StudyGrid.read(str(tmp_path / "mine.yaml"), overrides)

    return read


def values(grid, *cell):
    return Recipe.resolve(grid.cells[Cell(*cell)]).values


def test_a_grid_has_every_cell_and_the_more_particular_setting_wins(read):
    grid = read()
    assert (grid.title, grid.baseline, len(grid.cells)) == ("Two sets", "trades", 2 * 4 * 2)
    wide = "wide step_size=1.5 train.average=null"
    cells = [("demo", "pgd-at"), ("forda", "pgd-at"), ("forda", wide)]
    assert [values(grid, *cell, 4)["train"]["batch_size"] for cell in cells] == [4, 8, 128]
    swept = values(grid, "forda", wide, 3)
    assert (swept["method"]["step_size"], swept["train"]["average"], swept["seed"]) == (
        1.5,
        None,
        3,
    )
    trades = values(grid, "forda", "trades", 3)
    assert (trades["method"]["beta"], trades["method"]["steps"]) == (2, 5)


def test_overrides_choose_cells_and_reach_all_of_them_or_those_of_a_label(read):
    grid = read("methods=[wide,mart]", "seeds=7", "demo.train.lr=0.5", "mart.method.beta=1")
    assert {cell.seed for cell in grid.cells} == {7} and grid.baseline.startswith("wide")
    assert [values(grid, r, "mart", 7)["train"]["lr"] for r in ("forda", "demo")] == [0.1, 0.5]
    assert values(grid, "demo", "mart", 7)["method"]["beta"] == 1
    grid = read("recipes=demo", "train.batch_size=2")
    assert {values(grid, *cell)["train"]["batch_size"] for cell in grid.cells} == {2}


def test_a_study_as_windows_saves_it(read):
    assert read(text="\ufeff" + STUDY.replace("\n", "\r\n")) == read()


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        (STUDY + "method: a", [], "Did you mean methods"),
        (STUDY, ["forde.data.path=x"], "Did you mean forda"),
        (STUDY, ["baseline=mart"], "isn't among the methods"),
        (STUDY, ["wide.method.step_size=2"], "wide sweeps method.step_size"),
        (STUDY, ["seed=1"], "seeds=\\[0,1\\]"),
        (STUDY, ["method=mart"], "methods=\\[a,b\\]"),
        (STUDY, ["seeds=[a]"], "seeds is"),
        (STUDY.replace("[1, 1.5]", "1"), [], "a list of values"),
        (STUDY.replace("demo:", "data:"), [], "data is a key"),
        (STUDY.replace("/demo", "/dem"), [], "In demo, pgd-at: There is no recipe"),
        ("methods: [a]", [], "has no recipes"),
        ("adapter: image", [], "isn't a study"),
        ("like: vfat-table-small", [], "itself like another"),
        ("format: 3", [], "upgrade toughen"),
    ],
    ids=range(14),
)
def test_faults_are_named(read, text, overrides, message):
    with pytest.raises(ToughenError, match=message):
        read(*overrides, text=text)


@pytest.mark.slow
@pytest.mark.parametrize("name", catalogue.studies())
def test_every_cell_of_a_shipped_study_is_a_sound_recipe(name):
    for document in StudyGrid.read(name, ["seeds=0", "threat.eps=0.1"]).cells.values():
        recipe = Recipe.resolve(document)
        assert recipe.method().threat is not None
        if name.endswith("-small"):
            assert not recipe.train_config.validation
        elif not name.startswith(("cross-domain", "frequency-parts")):
            assert recipe.train_config.keep == "last"
        if name.startswith("vfat") and not name.endswith("-small"):
            assert not recipe.train_config.eps_warmup and not recipe.adapter().crop
        if name.startswith("fdcr") and recipe.values["adapter"] == "text":
            assert recipe.train_config.eps_warmup
