"""Each next step runs as it is printed, and does what it says.

Those that follow from `harden`'s gain, cost and budget are in test_command.py, and the one on a
weak channel is in reports/test_guidance.py.
"""

from pathlib import Path

import pytest
import torch

from brittle import NET, QUICK, codes, cues, gain, results, write_cues
from browser import commands_in
from toughen.core.runs.folder import RunFolder

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("model", "brief_square")]
R = Path("r")
AUDIT = "audit", "net.py:Net", "data", "model.weights=w.pt", "eval.eps=[]", "eval.limit=12"
RUN = "run", "timeseries/folder", "data.path=data", "model=net.py:Net", "train.augment=[]", *QUICK
PLAIN = *RUN, "method.beta=null"


@pytest.fixture
def follow(toughen):
    """Runs the step of the report in r that has this word. Returns the folder of its results."""

    def step(word):
        (words,) = [words for words in commands_in(R) if any(word in own for own in words)]
        return Path(toughen(*words).stdout.rpartition("Report: ")[2].strip()).parent

    return step


def test_an_undefended_run_gets_a_defence_and_a_baseline(toughen, follow):
    toughen(*RUN, "method=standard", "threat.eps=0.45", "--out", R)
    new = follow("method=auto")
    assert results(new)["before"]["robust"] == results(R)["robust"] and gain(new) > 0


def test_a_hardened_model_without_a_defence_gets_one(toughen, harden, follow):
    harden("method=standard", "threat.eps=0.4")
    Path("h").rename(R)
    toughen("eval", R, "eval.suite=pgd")
    assert gain(follow("method=auto")) > gain(R)


def test_a_defended_run_gets_its_baseline_and_further_attacks(toughen, follow):
    toughen(*PLAIN, "eval.limit=6", "--out", R)
    assert follow("--baseline") == R and "before" in results(R)
    follow("autoattack")
    follow("unseen")
    suites = {entry["suite"] for entry in results(R)["evaluations"]}
    assert suites == {"fast", "auto", "unseen", "corruptions"}


@pytest.mark.parametrize("method", ["standard", "auto"])
def test_a_constant_model_trains_for_longer(toughen, follow, method):
    lines = "def net():\n    net = Net()\n    net.head[2].bias.data[0] = 3\n    return net"
    Path("biased.py").write_text(f"{NET}\n{lines}")
    keys = "model=biased.py:net", "train.epochs=2", "train.lr=0.01", "train.validation=0"
    toughen(*RUN, *keys, "method=standard", f"method={method}", "--out", R)
    assert "constant-model" in codes(R)
    new = RunFolder(follow("train.epochs=6"))
    assert (
        len(new.history()) == 6 and new.history()[-1]["loss"] < RunFolder(R).history()[-1]["loss"]
    )
    assert new.identity()["recipe"]["train"]["eps_scale"] == (0.5 if method == "auto" else 1)


def test_masked_gradients_get_a_harder_attack(toughen, follow):
    Path("net.py").write_text(NET.replace("self.body(x)", "self.body((x * 50).round() / 50)"))
    toughen(*AUDIT, "threat.eps=0.05", "--out", R)
    follow("eval.effort=4")
    first, last = results(R)["evaluations"]
    assert last["suite"] == "auto" and last["combined"]["correct"] <= first["robust"]["correct"]


def test_a_budget_that_joins_the_classes_is_lowered(toughen, follow):
    toughen(*AUDIT, "threat.eps=4", "--out", R)
    follow("threat.eps=")
    assert 0 < results(R)["evaluations"][-1]["threat"]["eps"] < 1


def test_a_rare_class_is_drawn_as_often(toughen, follow):
    for part, n, seed in (("train", 400, 0), ("test", 200, 1)):
        x, y = cues(n, seed)
        rows = (y == 0) | (torch.arange(n) % 16 == 1)
        write_cues(Path(f"data/{part}.csv"), n, seed, samples=(x[rows], y[rows]))
    toughen(*PLAIN, "threat.eps=0.7", "train.epochs=5", "--out", R)
    rare = [results(f)["robust"]["per_class"][1][0] for f in (R, follow("train.balance=true"))]
    assert rare[1] > rare[0]
