"""A user's network that leans on a faint cue, and data in which a stronger one can be learnt."""

import json
import runpy

import numpy as np
import torch
from torch import nn

NET = """
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv1d(1, 6, 1), nn.BatchNorm1d(6), nn.ReLU(), nn.Flatten())
        self.head = nn.Sequential(nn.Linear(48, 12), nn.ReLU(), nn.Linear(12, 2))

    def forward(self, x):
        return self.head(self.body(x))
"""
QUICK = ("threat.eps=0.25", "eval.eps=[]", "train.epochs=8", "train.lr=0.02")


def cues(n, seed):
    """Half of the steps tell the class by ±0.1, and the others by ±1 under noise."""
    generator = torch.Generator().manual_seed(seed)
    y = torch.arange(n) % 2
    sizes, noise = torch.tensor([[0.1, 1.0], [0.01, 0.7]]).repeat_interleave(4, 1)
    return (2 * y - 1)[:, None, None] * sizes + noise * torch.randn(n, 1, 8, generator=generator), y


def write_cues(path, n, seed, labels=("calm", "storm"), samples=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    x, y = samples or cues(n, seed)
    if labels is None:
        np.save(path, x.numpy())
        return path
    header = ",".join(["label", *(f"t{step}" for step in range(8))])
    rows = (",".join([labels[c], *map(str, row[0].tolist())]) for row, c in zip(x, y, strict=True))
    path.write_text("\n".join([header, *rows]))
    return path


def trained(folder):
    """Writes net.py, and trains it in plain PyTorch on data whose stronger cue is noise."""
    (folder / "net.py").write_text(NET)
    torch.manual_seed(0)
    model, (x, y) = runpy.run_path(str(folder / "net.py"), run_name="net")["Net"](), cues(200, 9)
    x[..., 4:] = x[torch.randperm(200), :, 4:]
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(60):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    return model.eval()


def results(folder):
    return json.loads((folder / "results.json").read_text("utf-8"))


def gain(folder):
    found = results(folder)
    return found["robust"]["accuracy"] - found["before"]["robust"]["accuracy"]


def codes(folder):
    found = results(folder)
    warnings = [w for entry in found["evaluations"] for w in entry["warnings"]]
    return {w["code"] for w in [*warnings, *(found["training"] or {}).get("warnings", [])]}
