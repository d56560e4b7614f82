"""Trains and attacks a study's cells on one thread, without their reports.

Weights and outcomes are kept in runs/cells under each resolved recipe, so that tables share their
cells, and several commands can share the work.
"""

import hashlib
import json
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from toughen.core import Progress, Threat, evaluate
from toughen.core.config.document import Document, with_values
from toughen.core.data.samples import sample_across_classes, split
from toughen.core.models.hooks import Hooks
from toughen.core.runs.plan import Held, Plan
from toughen.core.runs.workflow import checked_trainer
from toughen.core.studies.grid import StudyGrid
from toughen.core.studies.pending import on_equal_terms

FOLDER, HELD = Path("runs/cells"), Held()
HELD_OUT, MOST_HELD_OUT = 0.3, 300
# UCF-101's three folds test on all its other groups.
NEVER_TESTED = re.compile(r"_g2[2-5]_")
DATA = {
    "series": ["data.path={}/ucr/FordA"],
    "video": ["data.path={}/ucf101", "data.lists=ucfTrainTestlist_subset"],
    "text": ["data.path={}/sst2/sentences"],
    "images": ["data.path={}/cifar10"],
    "audio": ["data.path={}/fsdd"],
}
ALIASES = {"forda": "series", "ucf101": "video", "sst2": "text", "cifar10": "images"}


@dataclass
class Trial:
    """A cell, attacked on its test split or, with `validation`, on a part of its training data."""

    document: Document
    validation: bool = False

    def changed(self, **keys: Any) -> "Trial":
        return replace(self, document=with_values(self.document, list(keys.items())))

    @cached_property
    def plan(self) -> Plan:
        plan = Plan.of(self.document, Progress(), held=HELD)
        if not self.validation:
            return plan
        files = plan.train.places().get("file", ())
        spare = torch.tensor([bool(NEVER_TESTED.search(str(file))) for file in files])
        if spare.any():
            train, rest = (plan.train.subset(rows.nonzero()[:, 0]) for rows in (~spare, spare))
        else:
            train, rest = split(plan.train, HELD_OUT, plan.recipe.seed)
        return replace(plan, train=train, test=sample_across_classes(rest, MOST_HELD_OUT, 0))

    @cached_property
    def path(self) -> Path:
        FOLDER.mkdir(parents=True, exist_ok=True)
        values = {key: value for key, value in self.plan.recipe.values.items() if key != "eval"}
        key = json.dumps([values, self.validation], sort_keys=True)
        return FOLDER / hashlib.sha256(key.encode()).hexdigest()[:16]

    def trained(self) -> tuple[torch.nn.Module, dict[str, Any]]:
        trainer, file = checked_trainer(self.plan), self.path.with_suffix(".pt")
        if not file.exists():
            began, outcome = time.process_time(), trainer.run(self.plan.train)
            passes = sum(e["forward"] + e["backward"] for e in outcome.history)
            cost = {"seconds": time.process_time() - began, "passes": passes / len(self.plan.train)}
            cost["warnings"] = [caution.code for caution in outcome.warnings]
            torch.save([trainer.model.state_dict(), cost], file)
        weights, cost = torch.load(file)
        trainer.model.load_state_dict(weights)
        return trainer.model.eval(), cost

    def outcome(
        self, threat: Threat | None = None, suite: str = "fast", hidden: bool = False
    ) -> dict[str, Any]:
        """With `hidden`, the attacker lacks the gradient of ABNN's substitute."""
        threat = threat or self.plan.recipe.threat()
        key = json.dumps([threat.describe(), suite, hidden, self.plan.recipe.eval_config.limit])
        file = self.path.with_suffix(f".{hashlib.sha256(key.encode()).hexdigest()[:8]}.json")
        with FileLock(self.path.with_suffix(".lock"), is_singleton=True):
            if not file.exists():
                model, cost = self.trained()
                attacker = next(iter(Hooks.of(model).attackers().values())) if hidden else None
                found = evaluate(
                    model, self.plan.attacked(), threat, suite=suite, attacker=attacker
                )
                cost["warnings"] += [caution.code for caution in found.warnings]
                rows = {"clean": found.correct.tolist(), "robust": found.survived.tolist()}
                file.write_text(json.dumps(rows | cost | {"attack_seconds": found.seconds}))
                shares = (f"{100 * sum(row) / len(row):.1f}" for row in rows.values())
                names = (self.document["adapter"], self.document["method"], self.document["seed"])
                print(*names, *shares, cost, f"{found.seconds:.0f} s", flush=True)
        is_video = self.document["adapter"] == "video"
        # How its test samples relate to those of other seeds.
        kind = {
            "pooled": is_video and not self.validation,
            "same_samples": is_video or not self.validation,
        }
        return dict(json.loads(file.read_text())) | kind


def cells(study: str, data: str, keys: Sequence[str] = ()) -> dict[tuple[str, str], list[Trial]]:
    """By the labels of the recipe and the method, a trial for each seed.

    Each seed of UCF-101 has a fold of its own.
    """
    torch.set_num_threads(1)
    labels = {cell.recipe for cell in StudyGrid.read(study, keys).cells}
    paths = [
        f"{label}.{key.format(data)}" for label in labels for key in DATA[ALIASES.get(label, label)]
    ]
    grid, found = StudyGrid.read(study, [*paths, *keys]), {}
    for cell, document in on_equal_terms(grid, Progress(), HELD):
        fold = {"data.fold": 1 + cell.seed % 3} if document["adapter"] == "video" else {}
        found.setdefault(cell[:2], []).append(Trial(document).changed(**fold))
    return found


def untaken(trials: Sequence[Trial]) -> Iterator[Trial]:
    """Each while it is locked, passing over those that another command is working on."""
    for trial in trials:
        try:
            with FileLock(trial.path.with_suffix(".lock"), is_singleton=True).acquire(timeout=0):
                yield trial
        except Timeout:
            continue
