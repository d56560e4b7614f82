"""What to do next: at most three steps, each from a measured fact and with its command."""

import json
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from toughen.core.evaluation.display import wording
from toughen.core.evaluation.probing.findings import MASKING
from toughen.core.evaluation.records import Json, Results
from toughen.core.runs import manifests
from toughen.core.runs.folder import RunFolder
from toughen.core.runs.hardening_plan import has_training_rows, is_audit
from toughen.core.runs.pairing import gain_of
from toughen.core.runtime.files import read_tensors

from . import digest
from .budget import overlap
from .explanations import changed_columns
from .weak_spots import WeakSpots

MOST_STEPS = 3
# The share of its right answers that a model must lose for hardening to be worth a step.
LARGE_LOSS = 0.1
# The doubts that a stronger attack can settle. Each other warning names its own remedy.
WEAK_ATTACK = {*MASKING, "effort-exhausted", "still-not-converged", "gradient-free-stronger"}
TRIVIAL = {
    "constant-model": "The model gives one answer for every sample.",
    "below-baseline": "The model is no better than a trivial answer.",
}
# The points of clean accuracy that hardening may cost before a step offers to hold it to them.
CLEAN_DROP = 3


class NextStep(NamedTuple):
    """`command` is empty if it needs something that only the user has."""

    fact: str
    command: str


@dataclass(frozen=True)
class Adviser:
    folder: RunFolder
    results: Results
    recipe: Json
    spots: WeakSpots

    def steps(self) -> list[NextStep]:
        """A figure that can't be trusted comes first, and one that could be surer comes last."""
        training = (
            self._budget,
            self._harden,
            self._cost,
            self._channel,
            self._column,
            self._balance,
        )
        rules = self._doubt, *training, self._further
        if eps := self._learnable:
            fact = "This ε is too large to learn from this much data. Train against less."
            return [NextStep(fact, self._run(_eps_key(eps)))]
        if trivial := [fact for code, fact in TRIVIAL.items() if code in self._codes]:
            # Nothing else is worth measuring of such a model. An audit's warning has the remedy.
            return [self._learn(trivial[0])] if self.results.training else []
        return list(islice((step for rule in rules for step in rule()), MOST_STEPS))

    @cached_property
    def _has_one_step(self) -> bool:
        """As with the rows of a table, which the recipes and the further suites don't fit."""
        facts = read_tensors(self.folder.model_file)[1]["facts"]
        return facts.get("steps") == 1 or "schema" in facts

    @property
    def _suites(self) -> set[str]:
        return {evaluation.suite for evaluation in self.results.evaluations}

    @property
    def _defended(self) -> bool:
        return bool(self.results.training) and self.recipe["method"]["name"] != "standard"

    def _eval(self, *keys: str) -> str:
        return shlex.join(["toughen", "eval", self.folder.path.as_posix(), *keys])

    def _run(self, *keys: str) -> str:
        """Trains again. A hardened model starts again from its original."""
        if not (given := (self.results.training or {}).get("harden")):
            return shlex.join(["toughen", "run", self.folder.recipe_file.as_posix(), *keys])
        new = {key.partition("=")[0] for key in keys}
        kept = (key for key in given["keys"] if key.partition("=")[0].strip() not in new)
        return self._hardening(self.folder.twin, given["data"], *kept, *keys)

    def _hardening(self, audit: RunFolder, data: str | None, *keys: str) -> str:
        data = data or self.recipe["data"].get("path") or self.recipe["data"].get("name")
        return shlex.join(
            ["toughen", "harden", audit.path.as_posix(), *filter(None, [data]), *keys]
        )

    @property
    def _learnable(self) -> list[float] | None:
        """A budget that can be learnt, if this one couldn't."""
        if not (level := (self.results.training or {}).get("probe", {}).get("eps")):
            return None
        first = self.results.first
        own = first.threat.get("rows", {}).get("budgets") or first.threat["eps"]
        return [eps * level / first.level for eps in _listed(own)]

    @property
    def _codes(self) -> list[str]:
        return [warning.code for warning in wording.warnings(self.results.headline)]

    @property
    def _longer(self) -> str:
        key = "passes" if self.recipe["train"].get("passes") else "epochs"
        return f"train.{key}={3 * self.recipe['train'][key]:g}"

    def _learn(self, finding: str) -> NextStep:
        keys = [self._longer]
        keys += ["train.minutes=null"] if self.recipe["train"]["minutes"] else []
        if self.recipe["method"]["name"] == "refit":
            return NextStep(
                f"{finding} Limit its cost.", self._run(f"train.max_clean_drop={CLEAN_DROP}")
            )
        fact = f"{finding} Train for longer"
        if not self._defended:
            return NextStep(f"{fact}.", self._run(*keys))
        return NextStep(f"{fact}, against half of ε.", self._run(*keys, "train.eps_scale=0.5"))

    def _doubt(self) -> Iterator[NextStep]:
        codes = [code for code in self._codes if code in WEAK_ATTACK]
        if codes and "auto" not in self._suites and not self.results.first.queries:
            fact = f"The warning {codes[0]} says that the figure may be too high. Attack harder."
            yield NextStep(fact, self._eval("eval.suite=autoattack", "eval.effort=4"))

    def _budget(self) -> Iterator[NextStep]:
        if share := overlap(self.results):
            fact = "At this ε, most samples can be moved onto one of another class. Try less."
            key = _eps_key([share * eps for eps in _listed(self.results.first.threat["eps"])])
            yield NextStep(fact, self._run(key) if self._defended else self._eval(key))

    def _harden(self) -> Iterator[NextStep]:
        clean, robust = self.results.clean.accuracy, self.results.robust.accuracy
        is_hardened = "harden" in (self.results.training or {})
        if is_hardened and not self._defended:
            yield NextStep("This method is no defence. Use one.", self._run("method=auto"))
        if is_hardened:
            return
        if self._defended and not self.folder.twin.evaluations():
            fact = "There is no baseline, so what the defence gained is unknown."
            yield NextStep(fact, self._run("--baseline", "--out", self.folder.path.as_posix()))
        if (
            self._defended
            or robust >= (1 - LARGE_LOSS) * clean
            or self.results.first.kind != "attack"
        ):
            return
        fact = f"The attack breaks {1 - robust / clean:.0%} of the answers that hold without it. "
        if self.results.training:
            yield NextStep(fact + "Train with a defence.", self._run("method=auto", "--baseline"))
        elif not self._is_hardenable:
            return
        elif has_training_rows(manifests.load(self.folder.manifest_file)):
            fact += "Harden this model on the data's training split."
            yield NextStep(fact, self._hardening(self.folder, None))
        else:
            fact += "To harden this model, give `toughen harden` this audit's folder, and other "
            yield NextStep(fact + "samples to train on. They need no labels.", "")

    @property
    def _is_hardenable(self) -> bool:
        audited = read_tensors(self.folder.model_file)[1].get("outside") or {}
        is_open = not (audited.get("obstacle") or self.results.first.queries)
        return is_open and is_audit(self.folder) and self.folder.manifest_file.exists()

    def _cost(self) -> Iterator[NextStep]:
        if "harden" not in (self.results.training or {}) or not (gain := gain_of(self.folder)):
            return
        drop, is_free = -100 * gain[1]["clean"].size, self.recipe["train"]["max_clean_drop"] is None
        codes = {*self._codes, *(warning.code for warning in self.results.training_warnings)}
        if codes & {"zero-budget", "budget-too-large"}:
            return  # The warning says what to do about ε.
        if codes & {"no-gain", "unclear-gain"}:
            keys = self._longer, "train.minutes=null"
            if rounds := self.recipe["method"].get("rounds"):
                keys = (f"method.rounds={3 * rounds}",)  # type: ignore[assignment]
            yield NextStep("Hardening gained nothing clear. Train for longer.", self._run(*keys))
        elif is_free and not self.results.first.task and drop > CLEAN_DROP:
            fact = f"Hardening cost {drop:.1f} points when clean. See what {CLEAN_DROP} would buy."
            yield NextStep(fact, self._run(f"train.max_clean_drop={CLEAN_DROP}"))

    def _channel(self) -> Iterator[NextStep]:
        weak, threat = self.spots.weakest, self.results.first.threat
        if (
            weak
            and threat["name"] == "linf"
            and self.results.robust.correct < self.results.clean.correct
        ):
            budgets = _listed(threat["eps"]) * (
                1 if isinstance(threat["eps"], list) else len(self.spots.channels)
            )
            budgets[weak.number] = 0
            fact = f"{weak.share:.0%} of the harm goes through {weak.name}. "
            fact += "See what is left if that channel is secured."
            yield NextStep(fact, self._eval(_eps_key(budgets)))

    def _column(self) -> Iterator[NextStep]:
        table = changed_columns(self.folder) or {"columns": []}
        best = max(table["columns"], key=lambda column: column["saved"] or 0, default=None)
        if best and (share := (best["saved"] or 0) / table["studied"]) >= LARGE_LOSS:
            fixed = json.dumps([*self.recipe["threat"]["fixed"], best["name"]], ensure_ascii=False)
            fact = f"About {share:.0%} of the broken rows would hold if {best['name']} couldn't be "
            yield NextStep(
                fact + "changed. If it can't, say so.", self._eval(f"threat.fixed={fixed}")
            )

    def _balance(self) -> Iterator[NextStep]:
        if self.results.first.task or not self._defended or self.recipe["train"]["balance"]:
            return
        weakest, robust = digest.weakest_class(self.results), self.results.robust
        rare = 2 * weakest["n"] * len(self.results.classes) < robust.n
        if rare and weakest["robust"] < robust.accuracy / 2:
            fact = f"The rare class {weakest['name']} keeps {weakest['robust']:.0%} under attack. "
            fact += "Try drawing all classes equally often."
            yield NextStep(fact, self._run("train.balance=true"))

    def _further(self) -> Iterator[NextStep]:
        if not (left := self.results.robust.correct) or self.results.first.kind != "attack":
            return
        if self.results.verified and self.results.verified.correct == left:
            return
        held = f"{left:,} sample{'s' if left > 1 else ''} held"
        if not ("auto" in self._suites or self.results.verified or self.results.first.queries):
            fact = f"{held} against the quick attacks only. Confirm that."
            yield NextStep(fact, self._eval("eval.suite=autoattack"))
        untried = [s for s in ("unseen", "corruptions") if s not in self.results.skipped]
        if untried and not self._has_one_step:
            fact = f"{held} under this threat, and others may do more harm."
            yield NextStep(fact, self._eval(f"eval.suite={_written(untried)}"))


def _listed(eps: float | list[float]) -> list[float]:
    return list(eps) if isinstance(eps, list) else [eps]


def _eps_key(budgets: list[float]) -> str:
    rounded = [float(f"{eps:.4g}") for eps in budgets]
    return f"threat.eps={_written(rounded if rounded[1:] else rounded[0])}"


def _written(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_written, value))}]"
    return f"{value:.10g}" if isinstance(value, float) else str(value)
