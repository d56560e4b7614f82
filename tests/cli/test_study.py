import csv
import json
import time

import psutil
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import forking
from browser import text_of
from helpers import undrawn_report, write_ucr
from toughen.core.runs.spreadsheet import as_csv
from toughen.reports import write_study_report

ODD = "=<b>_&|%"
MINE = """
import os
from toughen.core import Standard

class Fatal(Standard):
    def begin_epoch(self, model, stage):
        if stage.epoch == 4:
            os._exit(7)

class Faulty(Standard):
    def loss(self, model, batch):
        return 1 / 0
"""


def write_study(root, methods):
    keys = {"train.epochs": 4, "model.widths": [8], "eval.eps": [], "train.validation": 0}
    keys |= {"eval.effort": 0.05, "train.augment": [], "model.trials": None}
    recipes = {"waves": {"recipe": "timeseries/folder", "data.path": str(write_ucr(root / "data"))}}
    study = {"recipes": recipes, "methods": methods, "seeds": [0, 1], "set": keys}
    (root / "study.yaml").write_text(json.dumps(study))
    return ["study", root / "study.yaml", "--out", root / "out", "--workers", "2"]


def rows(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def stamps(out):
    return {path: path.stat().st_mtime_ns for path in out.glob("cells/*/*/*/report.html")}


@pytest.mark.slow(first=True)
def test_a_killed_study_resumes_past_failures_and_repeats_no_cell(
    toughen, tmp_path, request, monkeypatch
):
    (tmp_path / "mine.py").write_text(MINE)
    methods = {"standard": None, ODD: {"method": "pgd-at", "method.steps": 3}, "twin": "standard"}
    methods |= {name.lower(): f"{tmp_path}/mine.py:{name}" for name in ("Fatal", "Faulty")}
    command, out = write_study(tmp_path, methods), tmp_path / "out"
    first = forking.start(forking.undrawn_command, *command)
    while not stamps(out):
        assert first.is_alive()
        time.sleep(0.05)
    children = psutil.Process(first.pid).children(recursive=True)
    first.kill()
    while any(c.is_running() and c.status() != psutil.STATUS_ZOMBIE for c in children):
        time.sleep(0.05)
    before = stamps(out)
    assert "Cells still to run" in write_study_report(out).read_text("utf-8")

    monkeypatch.setattr("toughen.cli.study.write_report", undrawn_report)
    result = toughen(*command, code=1)
    assert f"{len(before)} of 8 runs are finished" in result.stdout
    assert len(stamps(out)) == 4 and before.items() <= stamps(out).items()
    page = (out / "report.html").read_text("utf-8")
    assert "ended with the code 7" in page and "ZeroDivisionError in mine.py, line 12" in page
    assert "=&lt;b&gt;_&amp;|%" in page and ODD not in page
    assert r"=\<b\>\_\&\|%" in (out / "summary.md").read_text("utf-8")
    assert r"=\textless{}b\textgreater{}\_\&\textbar{}\%" in (out / "summary.tex").read_text(
        "utf-8"
    )

    standard, attacked, twin = rows(out / "summary.csv")
    assert attacked["method"] == f"'{ODD}" and attacked["seeds"] == "2"
    assert [float(row["passes"]) for row in (standard, attacked)] == [4 * 2, 4 * 8]
    assert (twin["robust_difference"], twin["robust_p"], twin["rank"]) == (
        "0.0",
        "1.0",
        standard["rank"],
    )
    cells = [cell for cell in rows(out / "cells.csv") if cell["method"] == attacked["method"]]
    stored = [json.loads((out / cell["folder"] / "results.json").read_text()) for cell in cells]
    assert float(attacked["robust"]) == pytest.approx(
        sum(r["robust"]["accuracy"] for r in stored) / 2
    )

    changed = toughen(*command, "methods=[standard,twin]", "twin.train.lr=0.02", "--estimate")
    assert "2 of 4 runs are finished" in changed.stdout and "to train" in changed.stdout

    assert "faulty fails in its first steps: ZeroDivisionError" in result.stdout

    for cell in cells:
        toughen("eval", out / cell["folder"], "eval.suite=pgd")
    request.getfixturevalue("drawn")
    page = write_study_report(out)
    assert rows(out / "summary.csv")[1]["rank"] == ""
    assert all(words in text_of(page) for words in (ODD, "not compared"))


def test_a_fault_in_any_cell_stops_the_study_before_it_writes(toughen, tmp_path):
    command = write_study(tmp_path, {"standard": None, "trades": {"method.bta": 1}})
    assert "In waves, trades: method.bta is unknown" in toughen(*command, code=2).stderr
    assert not (tmp_path / "out").exists()
    assert "is a study" in toughen("run", tmp_path / "study.yaml", code=2).stderr


def test_no_line_break_lets_a_formula_out_of_its_cell():
    assert as_csv([["a\r=1+1", "b\n=2", 3]]) == '"a\r=1+1","b\n=2",3\n'


@pytest.mark.slow
def test_a_tracker_gets_every_epoch_and_the_headline(toughen, tiny, tmp_path):
    assert "is unknown" in toughen("run", *tiny, "--log", "board", code=2).stderr
    toughen("run", *tiny, "--log", "tensorboard", "--out", tmp_path / "run")
    events = EventAccumulator(str(tmp_path / "run" / "logs" / "toughen")).Reload()
    assert [event.step for event in events.Scalars("loss")] == [1, 2, 3, 4, 5, 6]
    robust = json.loads((tmp_path / "run" / "results.json").read_text())["robust"]["accuracy"]
    assert events.Scalars("test/robust")[0].value == pytest.approx(robust)
