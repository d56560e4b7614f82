"""What is known to break each of the zoo's samples: pyautoattack, and a long search.

    python benchmarks/zoo_reference.py DATA [NAME ...]

Verdicts and CPU seconds on one thread are kept in runs/zoo. Neither attack shares a search with
the suite `fast`.
"""

import json
import math
import sys
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from zoo_members import FOLDER, REPORTED, TUNING, Member, member

from toughen.core import L2, Batch, Noise, logits
from toughen.core.models.embedding import embedded

STEPS, RESTARTS, TARGETS = 50, 8, 3


class AsImages(nn.Module):
    """The peer takes images from 0 to 1, so other inputs are folded and rescaled."""

    def __init__(self, model: nn.Module, shape: torch.Size, low: float, span: float) -> None:
        super().__init__()
        self.model, self.shape, self.low, self.span = model, shape, low, span

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x.reshape(-1, *self.shape) * self.span + self.low)


def peer(case: Member) -> dict[str, Any] | None:
    """It runs on four or more classes, without padding or tokens."""
    from pyautoattack import AutoAttack

    model, (x, y), threat = case.model, (case.test.x, case.test.y), case.threat
    if case.test.mask is not None or (classes := model(x[:2]).shape[1]) < 4:
        return None
    low, high = threat.bounds or (x.min().item() - threat.level, x.max().item() + threat.level)
    folded = (x - low) / (high - low)
    if x.ndim != 4:
        size = x[0].numel() // (channels := 3 if x.ndim == 5 else 1)
        height = max(n for n in range(1, math.isqrt(size) + 1) if size % n == 0)
        folded = folded.reshape(len(x), channels, height, -1)
    wrapped = AsImages(model, x.shape[1:], low, high - low).eval()
    norm, eps = "L2" if isinstance(threat, L2) else "Linf", threat.level / (high - low)
    attack = AutoAttack(wrapped, norm=norm, eps=eps, version="standard", device="cpu", seed=0)
    attack.apgd_targeted.n_target_classes = attack.fab.n_target_classes = min(9, classes - 1)
    began = time.process_time()
    adversarial, _ = attack.run_standard_evaluation(folded, y, batch_size=250)
    seconds = time.process_time() - began
    survived = (wrapped(adversarial).argmax(1) == y) & (model(x).argmax(1) == y)
    return {"survived": survived.tolist(), "seconds": seconds}


def long_search(case: Member) -> dict[str, Any]:
    """Plain PGD on the margin, from random points and from corners, with long and short steps.

    Every wrong class gets one run, up to twelve of them. Then the three that came nearest get eight
    restarts each, and the fifth of the survivors that came nearest gets 64 more on its nearest.
    """
    with torch.no_grad():
        batch = embedded(case.model, case.test)
        scores = logits(case.model, batch)
    alive, whole = scores.argmax(1) == batch.y, case.threat.bind(batch)
    best = torch.full_like(scores, -torch.inf)

    def run(rows: Tensor, targets: Tensor, restart: int) -> None:
        rows, targets = rows[alive[rows]], targets[alive[rows]]
        for part, goal in zip(rows.split(128), targets.split(128), strict=True):
            if len(part):
                found, wrong = ascend(case.model, batch[part], whole[part], goal, restart)
                best[part, goal] = best[part, goal].maximum(found)
                alive[part[wrong]] = False

    rows = torch.arange(len(batch))
    for targets in scores.scatter(1, batch.y[:, None], -torch.inf).argsort(1, True).T[:-1][:12]:
        run(rows, targets, 0)
    nearest = best.argsort(1, True).T[: min(TARGETS, scores.shape[1] - 1)]
    for restart in range(1, RESTARTS + 1):
        for targets in nearest:
            run(rows, targets, restart)
    closest = best.amax(1).masked_fill(~alive, -torch.inf).argsort(descending=True)
    closest = closest[: math.ceil(alive.sum() / 5)].repeat(4)
    for restart in range(16):
        run(closest, best.argmax(1)[closest], restart)
    return {"survived": alive.tolist()}


def ascend(
    model: nn.Module, batch: Batch, region: Any, goal: Tensor, restart: int
) -> tuple[Tensor, Tensor]:
    corner = region.project(region.direction(torch.randn_like(region.x)))
    delta = corner if restart % 2 else region.start(Noise())
    best, wrong = torch.full((len(batch),), -torch.inf), torch.zeros(len(batch), dtype=torch.bool)
    for step in range(STEPS + 1):
        x = region.apply(delta).requires_grad_()
        scores = logits(model, batch.with_inputs(x))
        margin = (scores.gather(1, goal[:, None]) - scores.gather(1, batch.y[:, None]))[:, 0]
        best, wrong = best.maximum(margin.detach()), wrong | (scores.argmax(1) != batch.y)
        size = (2.0, 0.6)[restart // 2 % 2] * (1 + math.cos(math.pi * step / STEPS)) / 2
        delta = region.step(delta, torch.autograd.grad(margin.sum(), x)[0], size)
    return best, wrong


def reference(name: str, data: Path) -> dict[str, Any]:
    found = {}
    for attack in (long_search, peer):
        path = FOLDER / f"{name}.{attack.__name__}.json"
        if not path.exists():
            torch.manual_seed(0)
            path.write_text(json.dumps(attack(member(name, data))))
        found[attack.__name__] = json.loads(path.read_text())
    return found


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[2:] or TUNING | REPORTED:
        began, found = time.process_time(), reference(name, Path(sys.argv[1]))
        left = {attack: result and sum(result["survived"]) for attack, result in found.items()}
        print(name, left, f"{time.process_time() - began:.0f} s", flush=True)
