"""What a report says of gains, weak spots, ε and next steps, and what `compare` says of runs."""

import json
import re
import shutil
import subprocess

import numpy as np
import pandas
import pytest
import torch

from browser import commands_in, text_of
from helpers import Linear, table
from toughen.core import Batch, InMemory, LInf
from toughen.core.attacks.oracle import Oracle
from toughen.core.evaluation.display import wording
from toughen.core.runs.data_stats import yardsticks
from toughen.core.runs.harm import by_part
from toughen.reports import write_report
from toughen.reports.tables import _latex


def stored(run):
    return json.loads((run / "results.json").read_text("utf-8"))


def test_the_parts_of_the_harm_are_those_of_a_linear_model():
    model, x = Linear((2, 20), 2), torch.randn(5, 2, 20)
    weights = (lambda w: w[1] - w[0])(next(model.parameters()).detach()).view(2, 20)
    clean = Batch(x, torch.zeros(5).long(), axes="CT")
    parts = by_part(Oracle(model), clean, clean.with_inputs(x + 0.1 * weights.sign()))
    torch.testing.assert_close(parts["channel"], 0.5 * weights.abs().sum(1))
    torch.testing.assert_close(parts["time"], 0.5 * weights.abs().view(2, 10, 2).sum((0, 2)))
    torch.testing.assert_close(parts["frequency"].sum(), parts["channel"].sum())


def test_the_yardsticks_of_known_data():
    y, wave = torch.arange(200) % 2, torch.linspace(0, 6, 300).sin()
    x = wave + torch.randn(200, 2, 300) * torch.tensor([[0.01], [0.05]])
    x[:, 0] += y[:, None]
    found = yardsticks(InMemory(Batch(x, y, axes="CT")), LInf((0.1, 0.5)))
    assert found["noise"] == pytest.approx([0.01, 0.05], rel=0.05)
    assert found["change"] == pytest.approx([0.1, 0.5]) and 10 < found["apart"][1] < 10.6


def test_budgets_by_channel_have_names():
    described = {"name": "linf", "eps": [0.0, 5.0]}
    assert wording.threat(described, ["temp", "rpm"]) == "L∞, ε = 0 for temp, 5 for rpm"
    described["eps"] = [1.0, 0.5, 5.0, 2.0]
    assert wording.threat(described, "abcd") == "L∞, ε = 0.5 for b up to 5 for c"


@pytest.fixture(scope="module")
def pumps(toughen, tmp_path_factory):
    """A run on a log in which only the vibration tells the class, and barely."""
    folder, random = tmp_path_factory.mktemp("pumps"), np.random.default_rng(0)
    worn = np.tile(np.repeat([0, 1], 400), 10)
    log = {"time": pandas.date_range("2024-05-01", periods=8000, freq="s")}
    log |= {
        "machine": np.repeat([f"m{n}" for n in range(10)], 800),
        "rpm": random.normal(900, 50, 8000),
    }
    log |= {"vibration": random.normal(0.6 * worn), "temp": random.normal(60, 5, 8000)}
    pandas.DataFrame(log | {"label": np.array(["ok", "worn"])[worn]}).to_csv(
        folder / "log.csv", index=False
    )
    keys = [
        f"data.path={folder / 'log.csv'}",
        "data.window=20",
        "data.group=machine",
        "model=linear",
    ]
    keys += ["train.epochs=30", "train.lr=0.003", "train.augment=[]", "train.batch_size=64"]
    said = toughen("run", "timeseries/folder", *keys, "--baseline", "--out", folder / "run").stdout
    return folder / "run", said


def test_the_report_names_the_fragile_channel_and_finds_failures_again(pumps, drawn):
    run, _ = pumps
    text = text_of(write_report(run))
    assert "The weakest channel is vibration" in text and re.search(r"ε = .* for rpm", text)
    rows = [row for row in table((run / "samples.csv").read_text("utf-8")) if row["correct"] == "1"]
    first = min(
        (row for row in rows if row["breaking_eps"]), key=lambda row: float(row["breaking_eps"])
    )
    source = pandas.read_csv(run.parent / first["file"]).iloc[int(first["first_row"]) - 1]
    assert (source.machine, source.time, source.label) == (
        first["group"],
        first["time"],
        first["label"],
    )
    assert f"group {first['group']}, time {first['time']}" in text and "Is ε sensible?" in text


def test_a_baseline_gives_what_was_gained(pumps, toughen, tiny):
    run, said = pumps
    ours, twin = (stored(folder)["robust"]["accuracy"] for folder in (run, run / "baseline"))
    sentence = f"under attack from {twin:.1%} to {ours:.1%}"
    assert sentence in said and sentence in write_report(run).read_text("utf-8")
    assert "name: standard" in (run / "baseline" / "recipe.yaml").read_text("utf-8")
    assert "choose another" in toughen("run", *tiny, "method=standard", "--baseline", code=2).stderr


@pytest.mark.slow
@pytest.mark.usefixtures("brief_square")
def test_each_next_step_runs(pumps, toughen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = shutil.copytree(pumps[0], tmp_path / "my run")
    toughen(
        "audit",
        run / "baseline",
        pumps[0].parent / "log.csv",
        "threat.eps=[5,0.4,0.5]",
        "--out",
        "audit",
    )
    for folder in (run, run / "baseline", tmp_path / "audit"):
        write_report(folder)
        steps = commands_in(folder)
        assert 0 < len(steps) <= 3
        for words in steps[:2]:
            toughen(*words, "eval.limit=6", *(["train.epochs=1"] if words[0] != "eval" else []))
    secured = stored(run)["evaluations"][1]["threat"]["eps"]
    assert secured[1] == 0 < min(secured[::2]) and steps[0][0] == "eval"


def test_compare_tests_what_is_alike_and_says_why_not(pumps, toughen, run, tmp_path):
    hardened, out = pumps[0], tmp_path / "both"
    said = toughen("compare", hardened / "baseline", hardened, run, "--out", out).stdout
    twin, paired, other = table((out / "summary.csv").read_text("utf-8"))
    assert float(paired["robust_difference"]) == pytest.approx(
        float(paired["robust"]) - float(twin["robust"])
    )
    assert 0 < float(paired["robust_p"]) <= 1 and other["robust_p"] == ""
    assert "not compared: other test samples and another threat" in " ".join(said.split())
    for link in re.findall(r'href="(.*report\.html)"', (out / "report.html").read_text("utf-8")):
        assert (out / link).parent.joinpath("results.json").exists()
    assert "holds no results" in toughen("compare", run, tmp_path, code=2).stderr
    assert "isn't a comparison folder" in toughen("compare", run, run, "--out", run, code=2).stderr


@pytest.mark.slow
def test_the_latex_has_a_column_for_each_suite_and_compiles(toughen, run, tmp_path):
    toughen("eval", run, "eval.suite=pgd")
    odd = shutil.copytree(run, tmp_path / "泵_é&#%~^{$")
    toughen("compare", run, odd, "--out", tmp_path / "out")
    text, robust = (
        (tmp_path / "out/summary.tex").read_text("utf-8"),
        stored(run)["evaluations"][1]["robust"],
    )
    assert (
        "Run & Clean & PGD-20 & Fast & Worst case" in text
        and f"& {100 * robust['accuracy']:.1f} &" in text
    )
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex to compile the table")
    every = _latex("".join(map(chr, range(32, 400))))
    source = (
        rf"\documentclass{{article}}\begin{{document}}{every}\par\input{{summary}}\end{{document}}"
    )
    (tmp_path / "out/paper.tex").write_text(source, "utf-8")
    command = ["pdflatex", "-interaction=batchmode", "-halt-on-error", "paper"]
    assert subprocess.run(command, cwd=tmp_path / "out", capture_output=True).returncode == 0
