"""Transfer from a surrogate that is fitted to a model's answers (Papernot et al., 2017)."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from ..batch import Batch, per_sample
from ..models.modes import frozen
from ..task import Task, is_classification
from ..tasks.views import plain as own_task
from .base import Attack, require_positive
from .boundary import wrong_neighbours
from .cells import cells
from .objectives import margin
from .oracle import Oracle
from .problem import BestSoFar, Problem

ROUNDS, STEPS, BATCH = 4, 150, 128
MOST_FEATURES, MOST_HELD, WIDTH = 3072, 2**24, 96


class Transfer(Attack):
    """In each round it asks around every sample, fits the surrogate, and attacks that.

    Args:
        attack: What is run on the surrogate, to the end: its first success rarely carries.
        queries: For each sample.
    """

    name = "surrogate-transfer"

    def __init__(self, attack: Attack, queries: int = 400) -> None:
        require_positive(queries=queries)
        self.attack, self.queries = attack, queries

    def search(self, problem: Problem) -> None:
        assert problem.best is not None
        plain = replace(problem.oracle, target=None)
        example = plain.logits(own_task(problem.batch[:1]))
        surrogate = _Surrogate(problem.cache.labelled, example[0].numel(), example.shape[1:])
        most = MOST_HELD // (ROUNDS * len(problem) * len(surrogate.mean))
        features, answers = [], []
        found = problem.cache.transferred = torch.zeros_like(problem.best.delta)
        for turn in range(ROUNDS if self.queries >= 4 * ROUNDS else 0):
            problem, _ = problem.fork(turn).prune()
            if not len(problem):
                return
            aims = [found[problem.rows]] if turn else wrong_neighbours(problem, 2)
            count = min(max(most, 2), self.queries // ROUNDS - 2) // len(aims)
            for number, aim in enumerate(aims):
                for x, logits in _near_the_boundary(problem.fork(number), plain, aim, count):
                    features.append(surrogate.features(x))
                    answers.append(logits)
            surrogate.fit(torch.cat(features), torch.cat(answers), problem.batch.task)
            with frozen(surrogate):
                oracle = Oracle(surrogate, target=problem.oracle.target)
                found[problem.rows] = transferred(self.attack, oracle, problem)


def transferred(attack: Attack, source: Oracle, problem: Problem) -> Tensor:
    """Run an attack on another model, and score its best perturbations on the problem's own."""
    best = BestSoFar(problem.batch)
    attack.search(Problem.of(source, problem.batch, problem.region, problem.noise, best))
    problem.logits(best.delta)
    return best.delta


def _near_the_boundary(
    problem: Problem, plain: Oracle, aim: Tensor, count: int
) -> list[tuple[Tensor, Tensor]]:
    """Noisy points along `aim`, which go further while the answer is right, and back otherwise."""
    region, batch, target = problem.region, problem.batch, problem.oracle.target
    reach, found = torch.ones_like(aim.flatten(1)[:, 0]), []
    for query in range(count):
        noise = region.direction(problem.noise.fork(query).normal(aim))
        delta = per_sample(reach, aim) * aim + 2 * noise
        x = region.apply(delta)
        x = x if batch.free is None else torch.where(batch.free, x, batch.x)
        found.append((x, logits := plain.logits(own_task(batch).with_inputs(x))))
        logits = batch.task.read(logits, batch)
        wrong = margin(logits if target is None else target.scores(logits, batch), batch.y) > 0
        factor = 1 + max(0.15, 1 / (1 + query))
        reach = torch.where(wrong, reach / factor, reach * factor).clamp_max(16)
    return found


class _Surrogate(nn.Module):
    """A linear model beside a hidden layer, on the standardised means of cells."""

    def __init__(self, known: Batch, classes: int, shape: torch.Size) -> None:
        super().__init__()
        self.shape, self.centre, self.unit = shape, torch.zeros(()), torch.ones(())
        self.parts = cells(known, MOST_FEATURES).flatten()
        self.sizes = self.parts.bincount().clamp_min(1)
        means = self.features(known.x)
        self.mean, spread = means.mean(0), means.std(0, correction=0)
        self.spread = (spread + 0.1 * spread.mean()).clamp_min(1e-3 * means.abs().mean() + 1e-12)
        self.linear = nn.Linear(len(self.mean), classes)
        nn.init.zeros_(self.linear.weight)
        self.hidden = nn.Sequential(
            nn.Linear(len(self.mean), WIDTH), nn.SiLU(), nn.Linear(WIDTH, classes, bias=False)
        )
        self.to(known.x.device)

    def features(self, x: Tensor) -> Tensor:
        sums = x.new_zeros(len(x), len(self.sizes)).index_add(1, self.parts, x.flatten(1))
        return (sums / self.sizes).float()

    def forward(self, x: Tensor) -> Tensor:
        return (self.centre + self.unit * self._scores(self.features(x))).view(-1, *self.shape)

    def fit(self, features: Tensor, answers: Tensor, task: Task) -> None:
        """Class scores are softened to about their own size, and other outputs standardised."""
        answers = answers.nan_to_num(0, 0, 0).float().reshape(len(answers), -1)
        loss: Callable[[Tensor, Tensor], Tensor] = nn.functional.cross_entropy
        if not is_classification(task):
            self.centre, self.unit = answers.mean(0), answers.std(0, correction=0).clamp_min(1e-12)
            wanted, loss = (answers - self.centre) / self.unit, nn.functional.mse_loss
        elif ((answers == 0) | (answers == 1)).all():
            wanted = answers
        else:
            gaps = answers.topk(2).values.diff().abs()
            wanted = (answers / gaps.median().clamp_min(1e-6)).softmax(1)
        optimizer = torch.optim.AdamW(self.parameters(), weight_decay=0.1)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, min(0.03, 3 / len(self.mean)), total_steps=STEPS
        )
        with torch.enable_grad():
            for rows in torch.randint(len(features), (STEPS, BATCH), device=features.device):
                optimizer.zero_grad()
                loss(self._scores(features[rows]), wanted[rows]).backward()
                optimizer.step()
                schedule.step()

    def _scores(self, features: Tensor) -> Tensor:
        features = (features - self.mean) / self.spread
        return self.linear(features) + self.hidden(features)
