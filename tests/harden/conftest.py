import pytest
import torch

import brittle
from toughen.core.runs import assessment
from toughen.core.runtime.files import write_tensors


@pytest.fixture
def model(tmp_path, monkeypatch):
    """The brittle network. The working folder has it as net.py and w.pt, and its data."""
    monkeypatch.chdir(tmp_path)
    brittle.write_cues(tmp_path / "data/train.csv", 120, 0)
    brittle.write_cues(tmp_path / "data/test.csv", 40, 1)
    torch.save((found := brittle.trained(tmp_path)).state_dict(), "w.pt")
    return found


@pytest.fixture
def harden(toughen, model, tmp_path):
    """Hardens the brittle network, with these keys, into the folder h."""

    def command(*keys, data="data", code=0):
        own = ("net.py:Net", data, "model.weights=w.pt", *brittle.QUICK)
        return toughen("harden", *own, *keys, "--out", "h", code=code)

    return command


@pytest.fixture(autouse=True)
def unexplained(monkeypatch):
    """The explaining figures of two models would take most of each test's time."""
    monkeypatch.setattr(
        assessment, "_explain", lambda folder, *_: write_tensors(folder.explanations_file, {}, {})
    )
