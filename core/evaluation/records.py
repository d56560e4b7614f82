"""Evaluations as the gate and the reports read them, whether a run stored them or not."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from types import MappingProxyType
from typing import Any, Self

from ..attacks.problem import Convergence
from ..verification.records import StageRecord
from ..warnings import Caution
from .figures import standing
from .results import AttackRecord, Evaluation, Queries, Summary
from .scores import Median, Point, Score, TaskScore

Json = Mapping[str, Any]


def level_of(threat: Json) -> float:
    """A described threat's budget, or that of its widest channel."""
    eps = threat["eps"]
    return float(max(eps) if isinstance(eps, list) else math.inf if eps is None else eps)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EvalRecord(Summary):
    """An evaluation's summary, and its place among others.

    Attributes:
        combined: `robust`, less what earlier evaluations broke under the same threat.
        editable: How many samples have a word that the threat may change.
        headline: Whether it counts toward the figures of the `Results`.
        attacker: The name of a limited attacker.
        keys: Those that the recipe gave the suite.
        code: The hashes of the user's code for its threat and its task.
        request: The hash of the settings that it was run under.
    """

    combined: Score
    transitions: list[tuple[int, int, int]] = field(default_factory=list)
    editable: int | None = None
    headline: bool = True
    attacker: str | None = None
    keys: dict[str, Any] = field(default_factory=dict)
    code: list[str] = field(default_factory=list)
    request: str | None = None
    test_sha256: str | None = None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, result: Evaluation, headline: bool = True) -> Self:
        return cls(
            **{each.name: getattr(result, each.name) for each in fields(Summary)},
            combined=result.robust,
            transitions=result.transitions,
            editable=None if result.editable is None else int(result.editable.sum()),
            headline=headline,
        )

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        return _read(cls, {"combined": stored["robust"], **stored})

    @property
    def label(self) -> str:
        """The suite's name, with the keys that the recipe gave it."""
        keys = ", ".join(f"{key}={value}" for key, value in self.keys.items())
        return f"{self.suite} ({keys})" if keys else self.suite

    @property
    def level(self) -> float:
        return level_of(self.threat)

    def standing(self, score: Score | None = None) -> float:
        """The headline figure of `robust` or of another score, signed so that higher is better."""
        return standing(self.task, score or self.robust)

    def merges_with(self, other: "EvalRecord") -> bool:
        """Worst cases merge only within one kind, threat and task, on one test set."""
        ours, theirs = (
            (e.kind, e.threat, e.test_sha256, e.task and e.task["settings"]) for e in (self, other)
        )
        return ours == theirs and (not self.code or not other.code or self.code == other.code)


@dataclass(frozen=True, eq=False, kw_only=True)
class Results:
    """Some evaluations, and each sample's worst case over those of the headline.

    Attributes:
        skipped: For each suite with parts, the reason why each part that didn't run was left out.
        other_norms: A hardened model's first few samples under other norms, for the report alone.
        data, training, channels, yardsticks, versions, cost: As `results.json` holds them.
    """

    evaluations: list[EvalRecord]
    clean: Score
    robust: Score
    curve: list[Point]
    data: dict[str, Any]
    verified: Score | None = None
    verified_curve: list[Point] = field(default_factory=list)
    skipped: dict[str, dict[str, str]] = field(default_factory=dict)
    other_norms: list[EvalRecord] = field(default_factory=list)
    training: dict[str, Any] | None = None
    channels: list[str] = field(default_factory=list)
    yardsticks: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    cost: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, result: Evaluation) -> Self:
        """What `evaluate` returned is the headline, and its other parts follow."""
        first = result.parts.get(result.title or "", result)
        others = [EvalRecord.of(part, False) for part in result.parts.values() if part is not first]
        suite = next(iter(result.parts.values()), result).suite
        return cls(
            evaluations=[EvalRecord.of(first), *others],
            clean=first.clean,
            robust=first.robust,
            curve=first.curve,
            verified=first.verified,
            verified_curve=first.verified_curve,
            skipped={suite: result.skipped} if result.parts else {},
            data={"classes": output_names(result), "test": result.clean.n, "notes": []},
        )

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        return _read(cls, stored)

    @property
    def first(self) -> EvalRecord:
        return self.evaluations[0]

    @property
    def classes(self) -> list[str]:
        return self.data["classes"]

    @property
    def headline(self) -> list[EvalRecord]:
        return [evaluation for evaluation in self.evaluations if evaluation.headline]

    @property
    def distance(self) -> Median | None:
        """The lowest that an evaluation of all the samples found."""
        found = (e.distance for e in self.headline if e.distance and e.clean.n >= self.clean.n)
        return min(found, key=lambda each: each.median or math.inf, default=None)

    @property
    def on_own_data(self) -> list[EvalRecord]:
        return [e for e in self.evaluations if e.test_sha256 == self.first.test_sha256]

    @property
    def own(self) -> list[EvalRecord]:
        """The evaluations of the whole model on the run's own test data."""
        return [evaluation for evaluation in self.on_own_data if not evaluation.attacker]

    @property
    def training_warnings(self) -> list[Caution]:
        return _each(Caution)(self.training["warnings"]) if self.training else []


def output_names(result: Evaluation) -> list[str]:
    """The names of the model's classes or outputs, with numbers for any that it lacks."""
    names = list(result.class_names or ())
    if result.task is not None:
        outputs = result.labels.shape[1] if result.labels.ndim > 1 else 1
        return names if len(names) == outputs else list(map(str, range(outputs)))
    return names + [str(number) for number in range(len(names), len(result.clean.per_class))]


def _read(kind: Any, stored: Json) -> Any:
    """A dataclass from JSON. Any key that is no field of it is ignored."""
    given = {f.name: stored[f.name] for f in fields(kind) if stored.get(f.name) is not None}
    read = _READERS if kind in (EvalRecord, Results) else {}
    return kind(**{k: read[k](value) if k in read else value for k, value in given.items()})


def _each(kind: Any) -> Callable[[list[Json]], list[Any]]:
    return lambda items: [_read(kind, item) for item in items]


def _score(stored: Json) -> Score:
    score = _read(TaskScore if "figures" in stored else Score, stored)
    per_class = tuple(map(tuple, score.per_class))
    return replace(score, interval=tuple(score.interval), per_class=per_class)


def _points(key: str) -> Callable[[list[Json]], list[Point]]:
    return lambda points: [Point(point["eps"], _score(point[key])) for point in points]


def _queries(stored: Json) -> Queries:
    return _read(Queries, {**stored, "curve": [(n, _score(s)) for n, s in stored["curve"]]})


_SCORES = ("clean", "robust", "combined", "verified", "success", "baseline", "separately")
_READERS: Mapping[str, Callable[[Any], Any]] = MappingProxyType(
    {
        **dict.fromkeys(_SCORES, _score),
        **dict.fromkeys(("curve", "upper"), _points("robust")),
        "verified_curve": _points("verified"),
        "attacks": _each(AttackRecord),
        "warnings": _each(Caution),
        "stages": _each(StageRecord),
        "convergence": lambda stored: _read(Convergence, stored),
        "queries": _queries,
        "distance": lambda stored: Median(stored["median"], tuple(stored["interval"]), stored["n"]),
        "other_norms": lambda stored: list(map(EvalRecord.from_json, stored)),
        "evaluations": lambda stored: list(map(EvalRecord.from_json, stored)),
    }
)
