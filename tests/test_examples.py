import json
import re
import runpy
from importlib.metadata import entry_points
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from toughen_pointclouds import PointClouds

from helpers import Linear, labelled_by, splitting_threat, table, worst_margin
from toughen.core import LInf, check_adapter, check_method, evaluate

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_point_clouds_are_a_small_package_of_their_own():
    assert entry_points(group="toughen.adapters")["pointclouds"].dist.name == "toughen-pointclouds"
    files = [file for file in (EXAMPLES / "pointclouds").iterdir() if file.is_file()]
    assert sum(len(file.read_text("utf-8").splitlines()) for file in files) < 150
    check_adapter(PointClouds(points=16))


@pytest.mark.slow
def test_the_point_clouds_train_and_get_a_report(toughen, tmp_path):
    run, keys = tmp_path / "run", ["eval.eps=[]", "eval.effort=0.05"]
    toughen("run", EXAMPLES / "pointclouds" / "shapes.yaml", *keys, "--out", run)
    results = json.loads((run / "results.json").read_text("utf-8"))
    assert results["clean"]["accuracy"] > results["robust"]["accuracy"] > 0.5
    assert "octahedron" in (run / "report.html").read_text("utf-8")
    rays = np.random.default_rng(0).normal(size=(300, 3))
    np.savetxt(tmp_path / "box.xyz", 7 + 3 * rays / np.abs(rays).max(1, keepdims=True))
    assert table(toughen("predict", run, tmp_path / "box.xyz").stdout)[0]["label"] == "cube"


def test_an_adapter_that_only_finds_and_decodes_keeps_patients_apart(toughen, tmp_path):
    (data := tmp_path / "spectra").mkdir()
    for n, values in enumerate(np.random.default_rng(0).normal(size=(30, 16)).tolist()):
        record = {"patient": f"P{n // 3}", "diagnosis": "ab"[n // 3 % 2], "values": values}
        (data / f"{n}.json").write_text(json.dumps(record))
    keys = [f"adapter={EXAMPLES / 'my_adapter.py'}:Spectra", f"data.path={data}"]
    check_adapter(runpy.run_path(EXAMPLES / "my_adapter.py")["Spectra"](data))
    shown = toughen("check", "timeseries/demo", *keys, "model.widths=[4]").stdout
    assert "Layout: json-files" in shown and "Groups: 8 train, 2 test, 0 in both" in shown


def test_a_layout_that_is_added_to_a_built_in_adapter(tmp_path):
    for n, name in enumerate(["cat", "dog"] * 2):
        PIL.Image.new("L", (8, 8), 60 * n).save(tmp_path / f"{name}.{n}.jpg")
    splits = runpy.run_path(EXAMPLES / "my_layout.py")["Pets"](tmp_path).read()
    assert splits.classes == ["cat", "dog"] and splits.train.labels.tolist() == [0, 0, 1, 1]


def test_a_method_of_ones_own(toughen, tiny, tmp_path):
    check_method(runpy.run_path(EXAMPLES / "mine.py")["Mine"]())
    method = f"method={EXAMPLES / 'mine.py'}:Mine"
    toughen("run", *tiny, method, "method.weight=0.3", "--out", tmp_path / "run")
    assert '"gap"' in (tmp_path / "run" / "metrics.jsonl").read_text("utf-8")


@pytest.mark.slow
def test_a_suite_and_an_attack_of_ones_own_run_from_a_recipe(toughen, tiny, tmp_path):
    suite, attack = EXAMPLES / "my_suite.py:ReleaseCheck", EXAMPLES / "my_attack.py:Momentum"
    items = f"eval.suite=[{{name: {suite}, queries: 20}}, {{name: {attack}, decay: 0.9}}]"
    toughen("run", *tiny, items, "--out", tmp_path / "run")
    page = (tmp_path / "run" / "report.html").read_text("utf-8")
    for shown in ("release-check (queries=20)", "pgd-margin-20", "momentum (decay=0.9)"):
        assert shown in page


@pytest.mark.parametrize("name", ["my_suite.py:ReleaseCheck", "my_attack.py:Momentum"])
def test_they_find_a_linear_models_verdicts(name):
    model = Linear((12,), 2)
    x, y = labelled_by(model, (12,))
    threat = splitting_threat(LInf, model, x, y)
    result = evaluate(model, (x, y), threat, suite=str(EXAMPLES / name))
    assert result.survived.equal(worst_margin(model, x, y, threat) < 0)


def test_a_method_in_a_plain_loop(capsys):
    runpy.run_path(EXAMPLES / "plain_loop.py", run_name="__main__")
    standard, trades = map(float, re.findall(r"robust=([\d.]+)%", capsys.readouterr().out))
    assert standard < 30 and trades > 80


def test_a_task_of_ones_own_trains_and_is_attacked(capsys):
    assert len((EXAMPLES / "my_task.py").read_text("utf-8").splitlines()) < 60
    runpy.run_path(EXAMPLES / "my_task.py", run_name="__main__")
    standard, auto = map(float, re.findall(r"([\d.]+)% under", capsys.readouterr().out))
    assert standard < 50 and auto > 80
