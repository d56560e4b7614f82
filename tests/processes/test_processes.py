"""Several processes on loopback."""

import json
import runpy
import socket
from pathlib import Path

import pytest
import torch

import forking

pytestmark = pytest.mark.slow(first=True)
SCRIPT = Path(__file__).with_name("ranks.py")
RANKS = runpy.run_path(str(SCRIPT))


def launched(among, job, folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = [f"--nproc_per_node={among}", "--master_addr=127.0.0.1", f"--master_port={port}"]
    launch += ["--run-path", "--start-method=fork"] * forking.FORKS
    done = forking.python("-m", "torch.distributed.run", *launch, SCRIPT, job, folder)
    found = [torch.load(folder / f"{rank}.pt", map_location="cpu") for rank in range(among)]
    assert {share["among"] for share in found} == {among}
    return found, done


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def test_two_processes_train_each_kind_of_method_to_equal_weights_and_resume(tmp_path):
    (first, second), _ = launched(2, "train", tmp_path)
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    for name in RANKS["METHODS"]:
        torch.testing.assert_close(first[f"{name}, resumed"], first[name], atol=0, rtol=0)
    # All but the three validation samples have a stored start, whichever process met them.
    starts = next(value for key, value in first["stateful"].items() if "starts" in key)
    assert starts.flatten(1).any(1).sum() == 38
    torch.testing.assert_close(first["gradient"], RANKS["one_step"](), check_device=False)


def test_three_processes_give_the_verdicts_of_one_and_one_of_them_writes(
    toughen, tiny, tmp_path, monkeypatch
):
    monkeypatch.setattr(RANKS["smoothing"], "ATTACKED_RADII", RANKS["ATTACKED_RADII"])
    run = [
        "run",
        *tiny,
        "eval.limit=22",
        "eval.eps=[0.2]",
        "eval.effort=0.05",
        "--out",
        str(tmp_path / "run"),
    ]
    again = ["eval", str(tmp_path / "run"), "eval.suite=[pgd,certify]", "eval.draws=20"]
    (tmp_path / "commands.json").write_text(json.dumps([run, again, [*run, "seed=1"]]))
    found, done = launched(3, "attack", tmp_path)

    alone = RANKS["verdicts"](shard=False)
    assert 0 < alone["fast", 4][2].sum() < 18 and alone["fast", 4][0] == 22
    for share in found:
        torch.testing.assert_close(share["verdicts"], alone)
        assert share["passes"] > 0.15 * sum(other["passes"] for other in found)
        assert share["codes"] == [0, 0, 2]
    assert done.stdout.count("Report:") == 2

    toughen(*again)
    results = json.loads((tmp_path / "run" / "results.json").read_text("utf-8"))
    figures = [(e["suite"], e["robust"], e["curve"]) for e in results["evaluations"]]
    assert len(figures) == 5 and figures[1:3] == figures[3:]
    assert results["robust"]["n"] == 22 and results["training"]["processes"] == 3
