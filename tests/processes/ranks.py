"""What each process does in the tests of several. The arguments are a job and a folder."""

import json
import sys
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import nn

sys.path.insert(0, str(Path(__file__).parents[1]))

from helpers import small_cnn, waves
from toughen.adapters.timeseries import ResNet
from toughen.cli.commands import app
from toughen.core import (
    ABNN,
    ATAS,
    AWP,
    FDCR,
    PGDAT,
    TRADES,
    VFATWS,
    Certify,
    LInf,
    Progress,
    evaluate,
)
from toughen.core.data.inputs import as_samples
from toughen.core.evaluation import job
from toughen.core.evaluation.stages import smoothing
from toughen.core.training.loop import Trainer
from toughen.core.training.settings import TrainConfig

# The attack on a smoothed model is shared alike at each radius.
ATTACKED_RADII = (2.0,)
METHODS = {
    "plain": lambda: PGDAT(steps=2),
    "several forwards": lambda: TRADES(steps=2),
    "several views": VFATWS,
    "with weights of its own": lambda: FDCR(steps=1, weighting="learned"),
    "stateful": lambda: AWP(ATAS(warmup=0)),
    "abnn": lambda: ABNN(substitute=ResNet(2, 3, widths=[4])),
}


class StopsAfterTwo(Progress):
    def advance(self, amount):
        self.done = getattr(self, "done", 0) + amount
        if self.done > 2.01:
            raise InterruptedError


def trained(name, checkpoint=None, progress=None, start=0):
    """Processes with another `start` begin with other weights."""
    torch.manual_seed(0)
    method = METHODS[name]()
    torch.manual_seed(start)
    settings = TrainConfig(epochs=3, batch_size=8, accumulate=2, average=0.9, balance=True)
    trainer = Trainer(ResNet(2, 3, widths=[4]), method, LInf(0.1), settings, 0, progress)
    trainer.run(as_samples(waves(41), None, "CT"), checkpoint)
    return trainer.learner.state_dict()


def train(folder, rank):
    found = {}
    for name in METHODS:
        found[name] = trained(name, start=rank)
        try:
            trained(name, folder / name, StopsAfterTwo())
        except InterruptedError:
            torch.distributed.barrier()
            found[f"{name}, resumed"] = trained(name, folder / name)
    found["gradient"] = one_step()
    return found


def one_step():
    """Without BatchNorm, a step of SGD is the same however its batch is shared."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(48, 3))
    settings = TrainConfig(epochs=1, batch_size=24, optimizer="sgd", validation=0)
    method = PGDAT(steps=1)
    method.attack.random_start = False
    Trainer(model, method, LInf(0.1), settings).run(as_samples(waves(24), None, "CT"))
    return model.state_dict()


def verdicts(shard):
    model, (x, _), found = small_cnn().eval(), waves(22), {}
    model[-1].bias.data -= model(x).detach().mean(0)
    y = model(x).argmax(1)
    y[::7] = (y[::7] + 1) % 3
    suites = {"fast": "fast", "corruptions": "corruptions", "certify": Certify(0.5, 40)}
    for chunk in (2048, 4):
        job.CHUNK_SAMPLES = chunk
        for name, suite in suites.items():
            keys = {"batch_size": 4, "axes": "CT", "keep_adversarial": True, "shard": shard}
            result = evaluate(model, (x, y), LInf(0.03), suite=suite, effort=0.05, **keys)
            attacked = [record.attacked for record in result.attacks]
            found[name, chunk] = [result.robust.n, attacked, result.survived, result.breaking_eps]
            found[name, chunk] += [result.adversarial] if name == "fast" else []
    job.CHUNK_SAMPLES = 2048
    return found


def attack(folder, rank):
    passes = []
    hook = nn.modules.module.register_module_forward_hook(
        lambda module, _, output: passes.append(len(output)) if type(module) is nn.Linear else None
    )
    found = {"verdicts": verdicts(shard=True), "passes": sum(passes)}
    hook.remove()
    commands = json.loads((folder / "commands.json").read_text())
    return found | {"codes": [app(command, standalone_mode=False) or 0 for command in commands]}


if __name__ == "__main__":
    from toughen.core.runtime.distributed import state

    smoothing.ATTACKED_RADII = ATTACKED_RADII
    Figure.savefig = lambda *_, **__: None
    task, folder, rank = globals()[sys.argv[1]], Path(sys.argv[2]), state().process_index
    torch.save(
        task(folder, rank) | {"among": torch.distributed.get_world_size()}, folder / f"{rank}.pt"
    )
