import gc
import os
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from matplotlib.figure import Figure
from typer.testing import CliRunner

from helpers import Blank, write_ucr
from toughen.cli.commands import app
from toughen.core import Square
from toughen.core.attacks import sweep
from toughen.core.evaluation.stages import fallbacks
from toughen.core.evaluation.suites import standard
from toughen.reports import drawing

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.register_profile("fuzz", deadline=10_000, database=None, max_examples=3000)
settings.load_profile(os.getenv("TOUGHEN_PROFILE", "seeded"))

# The tests' tensors are tiny, and a second thread only adds waiting.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"
# Tests run on the CPU, even beside a GPU, unless they name a device.
os.environ["ACCELERATE_USE_CPU"] = "1"
# So that no test downloads WordNet, or depends on a copy that happens to be installed.
os.environ["WNSEARCHDIR"] = "no-wordnet"
SAVEFIG = Figure.savefig
# At the usual threshold, walking the libraries' millions of objects takes a tenth of the time.
gc.set_threshold(100_000)


def pytest_addoption(parser):
    parser.addoption("--all-verdicts", action="store_true", help="check the costly verdicts too")


def pytest_configure(config):
    config.addinivalue_line("markers", "as_shipped: no fixture shortens an attack in this test.")


def pytest_collection_modifyitems(items):
    """An idle worker takes tests from the end of another's queue, so the longest go in front."""
    items.sort(key=lambda item: not any(m.kwargs.get("first") for m in item.iter_markers("slow")))


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.getenv("TOUGHEN_DATA", "TOUGHEN_DATA is not set"))
    if not (folder / "ucr").is_dir():
        pytest.skip("needs real data: set TOUGHEN_DATA to the folder that holds ucr/")
    return folder.resolve()


@pytest.fixture(scope="session")
def toughen():
    """Runs the command, and checks its exit code."""

    def invoke(*arguments, code=0):
        result = CliRunner().invoke(app, [str(a) for a in arguments], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return invoke


def tiny_in(folder):
    keys = [f"data.path={write_ucr(folder / 'data')}", "train.epochs=6", "model.widths=[8]"]
    return ["timeseries/folder", *keys, "model.trials=null", "train.augment=[]", "eval.eps=[]"]


@pytest.fixture
def tiny(tmp_path):
    """A recipe and overrides that train in a moment. `eval.eps=null` brings the curve back."""
    return tiny_in(tmp_path)


@pytest.fixture(scope="session")
def first_run(toughen, tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    toughen("run", *tiny_in(folder), "train.epochs=20", "--out", folder / "run")
    return folder


@pytest.fixture
def run(first_run, tiny, tmp_path):
    """The test's own copy of a finished run of `tiny`, with `train.epochs=20`."""
    copy = shutil.copytree(first_run / "run", tmp_path / "run")
    for file in (copy / "recipe.yaml", copy / "run.json"):
        text = file.read_text("utf-8")
        file.write_text(text.replace(first_run.name, tmp_path.name), "utf-8")
    return copy


@pytest.fixture(scope="session", autouse=True)
def undrawn():
    """Rendering its figures takes most of a tiny run's time, so only `drawn` tests do."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Figure, "savefig", lambda *_, **__: None)
        patch.setattr(drawing, "Figure", Blank)
        yield


@pytest.fixture
def drawn(monkeypatch):
    monkeypatch.setattr(Figure, "savefig", SAVEFIG)
    monkeypatch.setattr(drawing, "Figure", Figure)


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture
def brief_square(monkeypatch):
    """For tests in which Square's thousands of queries take most of the time and decide nothing."""
    for module in (standard, fallbacks):
        monkeypatch.setattr(module, "Square", lambda *_, **settings: Square(200, **settings))


@pytest.fixture(autouse=True)
def brief_sweep(request, monkeypatch):
    """The sweep's gradient-free share would take most of the time of every small evaluation."""
    if not request.node.get_closest_marker("as_shipped"):
        monkeypatch.setattr(sweep, "QUERIES", 100)
