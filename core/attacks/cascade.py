"""The attacks of the suite `fast`, which spend passes only where a verdict can still change."""

import torch
from torch import Tensor

from ..batch import Batch
from ..task import is_classification
from ..tasks.views import is_maximised
from ..threats.regions import NormRegion, dot
from .ascent import follow
from .base import Attack, require_positive
from .maximise import maximise
from .objectives import targeted_margin
from .pairs import Pairs
from .pgd import PGD
from .problem import Problem
from .rounds import break_from_afar
from .sweep import Sweep
from .targets import MOST_CLASSES, MOST_ELEMENTS, candidates

# A class is followed if this many times the linear estimate of its gain would make it the answer.
LINEAR_SLACK = 1.3


class Opening(PGD):
    """Three long steps on cross-entropy, which break most of the samples that can be broken."""

    def __init__(self) -> None:
        super().__init__(3, 1.0, random_start=False)

    def search(self, problem: Problem) -> None:
        super().search(problem.low_precision())


class CascadeAttack(Attack):
    """Ascends the margin of every class that lies near the boundary, and then sweeps the survivors.

    One gradient for each wrong class estimates how near it is, which on a linear model can't miss.
    The near ones are ascended in ever longer rounds, and dropped once they are hopeless. Both steps
    trust the margin to be about concave. The `Sweep` measures how far it is, and makes up for it.

    A region that is best searched from afar gets the minimum-norm search in their place.

    Args:
        classes: The most wrong classes to consider for each sample.
    """

    name = "cascade"

    def __init__(self, classes: int = MOST_CLASSES) -> None:
        require_positive(classes=classes)
        self.classes = classes

    def adaptations(self, batch: Batch, classes: int) -> list[str]:
        left_out = classes - 1 - self.classes
        kind = "classes" if is_classification(batch.task) else "goals"
        return [f"each sample's {left_out} furthest {kind} weren't tried"] if left_out > 0 else []

    def search(self, problem: Problem) -> None:
        if is_maximised(problem.batch):
            maximise(problem)
            return
        if isinstance(problem.region, NormRegion) and problem.region.from_afar:
            break_from_afar(problem, self.classes)
            return
        targets = candidates(problem, self.classes)
        together = max(1, MOST_ELEMENTS // problem.region.x[0].numel())
        rows = torch.arange(len(problem), device=targets.device)
        parts = rows.split(max(1, together // targets.shape[1]))
        pairs = Pairs.join([_from_clean(problem, part, targets[part]) for part in parts])
        Sweep(problem, pairs, together).run()


def _from_clean(whole: Problem, rows: Tensor, targets: Tensor) -> Pairs:
    """Estimate every pair's gain from its clean gradient, and ascend those that are near."""
    problem = whole[rows].low_precision()
    goals = [problem.targeting(target).goal for target in targets.T]
    probes = problem.oracle.probes(problem.batch, targeted_margin, goals)
    clean = torch.stack([probe.value for probe in probes])
    gain = torch.stack([problem.region.slope(probe.gradient) for probe in probes])
    reach = clean + LINEAR_SLACK * gain
    near = ((reach >= 0) | (reach == reach.amax(0))).flatten()

    clean, gain = clean.flatten(), gain.flatten()
    known = (clean, gain, 0 * gain, near.long(), 0 * gain)
    pairs = Pairs(rows.repeat(len(goals)), targets.T.flatten(), *known)
    chosen = near.nonzero()[:, 0]
    followed = pairs.problem(whole, chosen)
    gradient = torch.cat([probe.gradient for probe in probes])[chosen]
    start = followed.region.extreme(gradient)
    best, reachable = follow(followed, start, clean[chosen])
    pairs.reached[chosen], pairs.gain[chosen] = best - clean[chosen], reachable - clean[chosen]
    pairs.bend[chosen] = (pairs.reached[chosen] - dot(gradient, start)).abs().to(gain.dtype)
    return pairs
