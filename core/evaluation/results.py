"""What an evaluation finds."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from torch import Tensor

from ..attacks.problem import Convergence
from ..data.columns import TableSchema
from ..verification.records import StageRecord
from ..warnings import Caution
from .examples import Example
from .outcomes import Outcomes
from .scores import Median, Point, Score, as_json

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

Kind = Literal["attack", "proof", "corruption"]
Value = TypeVar("Value")


@dataclass
class AttackRecord:
    """What one attack did at one budget.

    Passes count samples, and include the recheck's. Only the few that check a tuned copy of the
    model against the original are left out.

    Attributes:
        adapted: Where it departs from the published attack, for this data.
    """

    name: str
    eps: float
    attacked: int = 0
    broken: int = 0
    forward: int = 0
    backward: int = 0
    seconds: float = 0.0
    adapted: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Queries:
    """What a black box was asked.

    Attributes:
        gives: What the attacker saw: "scores" or "labels".
        limit: The most queries for each sample and budget.
        total: All that were made.
        curve: Pairs of a count of queries for each sample, and the `Score` that was left by then.
    """

    gives: str
    limit: int
    total: int
    curve: list[tuple[int, Score]]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Summary:
    """All of an `Evaluation` that isn't about single samples."""

    suite: str
    threat: dict[str, Any]
    seed: int
    clean: Score
    robust: Score
    curve: list[Point]
    attacks: list[AttackRecord]
    warnings: list[Caution]
    seconds: float
    distortion: float | None = None
    title: str | None = None
    upper: list[Point] = field(default_factory=list)
    kind: Kind = "attack"
    success: Score | None = None
    convergence: Convergence | None = None
    labelled: bool = True
    queries: Queries | None = None
    verified: Score | None = None
    verified_curve: list[Point] = field(default_factory=list)
    stages: list[StageRecord] = field(default_factory=list)
    task: dict[str, Any] | None = None
    baseline: Score | None = None
    separately: Score | None = None
    distance: Median | None = None


class _Column(Generic[Value]):
    """Shows the column of this name of an evaluation's outcomes."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, result: "Evaluation | None", owner: type) -> Value:
        return getattr(result._outcomes, self.name) if result else self  # type: ignore[return-value]

    def __set__(self, result: "Evaluation", value: Value) -> None:
        raise AttributeError(f"An evaluation's {self.name} can't be changed.")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Evaluation(Summary):
    """The outcome of `evaluate`. Each tensor is on the CPU, with a row per sample in input order.

    Attributes:
        robust: The samples that are right when clean and under every attack.
        curve: Robust accuracy at each budget that was attacked, from the smallest up.
        correct: Whether each sample is right when clean.
        survived: Whether each sample counts as robust.
        predicted: Each clean prediction; -1 where the model's output wasn't a number.
        attacked: The prediction on each sample's worst input within the budget.
        breaking_eps: The smallest budget at which a wrong answer was found: 0 for a sample that
            is wrong when clean, and infinite where none was found.
        distance: Under `distance`, its median over the samples that are right when clean.
        adversarial: Each sample's worst input within the budget, if they were asked for. For
            tokens that is their embeddings or, where words are edited, the new tokens.
        rows: For a table, those as a data frame in its own columns.
        sentences: Where words are edited, the wording of each sample's worst input.
        editable: There, whether each sample has any word that the threat may change.
        distortion: The mean size of an element's change, over the samples that an attack broke.
        title: Its name as a part of the suite `unseen`, `corruptions` or `certify`.
        parts: All parts of such suites, by title. Under a `Union`, the result of each threat.
        skipped: Likewise the parts that have no meaning for the data, with the reason.
        radii: Under `certify`, each certified radius; -1 where the right answer has none.
        upper: Under `certify`, the accuracy that an attack left at each radius.
        kind: Whether `robust` is an upper bound from attacks, a lower bound from a proof, or the
            accuracy under corruptions.
        success: Under a target, the share of the other classes' samples that are taken for it.
        convergence: How far the cascade's search of the survivors got, at the threat's budget.
        labelled: False if the model's own answers stood in for labels. `robust` is then their
            stability, and no accuracy.
        queries: For a black box, the queries that were made and the accuracy against them.
        class_names: The name of each class number, if the model has any.
        verified: Under `verify` or for trees, the samples that are proved: no input within the
            threat fails.
        proved: Whether each sample is. One that has `survived` without a proof is open.
        proved_eps: The largest budget of the curve at which each is proved; -1 where there is none.
        verified_curve: Verified accuracy at each budget of the curve.
        stages: What each stage of the proofs did at each budget.
        task: Under any other than classification, what it is. `labels`, `predicted` and `attacked`
            are then targets and answers, and each score has the task's figures.
        baseline: The score of the task's trivial answer, such as the mean.
        worst_outputs: Each output's worst value, where each gets an attack of its own.
        separately: The score of those, which no single input needs to reach.
        proved_outputs: Under `verify`, the worst value of each output that bounds allow.
    """

    _outcomes: Outcomes
    _examples: list[Example] = field(default_factory=list)
    _schema: TableSchema | None = None
    parts: dict[str, "Evaluation"] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    class_names: list[str] | None = None

    labels = _Column[Tensor]()
    predicted = _Column[Tensor]()
    attacked = _Column[Tensor]()
    correct = _Column[Tensor]()
    survived = _Column[Tensor]()
    breaking_eps = _Column[Tensor]()
    adversarial = _Column[Tensor | None]()
    editable = _Column[Tensor | None]()
    radii = _Column[Tensor | None]()
    proved = _Column[Tensor | None]()
    proved_eps = _Column[Tensor | None]()
    worst_outputs = _Column[Tensor | None]()
    proved_outputs = _Column[Tensor | None]()

    def __post_init__(self) -> None:
        for at, warning in enumerate([] if self.labelled else self.warnings):
            message = warning.message.replace("robust accuracy", "stability")
            self.warnings[at] = replace(warning, message=message)

    @property
    def trusted(self) -> bool:
        """False if a warning says that a figure may be too high, or mean nothing."""
        return not any(warning.doubt for warning in self.warnings)

    @property
    def sentences(self) -> list[str] | None:
        return ["".join(word for word, _ in words) for words in self._outcomes.pieces] or None

    @property
    def rows(self) -> "DataFrame | None":
        if self._schema is None or self.adversarial is None:
            return None
        return self._schema.decode(self.adversarial.numpy())

    @property
    def transitions(self) -> list[tuple[int, int, int]]:
        """(label, answer, samples) where an attack changed the answer, from the commonest down."""
        if self.task is not None:
            return []
        changed = (self.attacked != self.predicted) & (self.attacked != self.labels)
        pairs = zip(self.labels[changed].tolist(), self.attacked[changed].tolist(), strict=True)
        return [(*pair, n) for pair, n in Counter(pairs).most_common()]

    def summary(self) -> dict[str, Any]:
        """Everything but the per-sample tensors, as JSON values."""
        more: dict[str, Any] = {}
        if self.verified:
            curve = [{"eps": p.eps, "verified": as_json(p.robust)} for p in self.verified_curve]
            more |= {"verified": as_json(self.verified), "verified_curve": curve}
            more["stages"] = list(map(as_json, self.stages))
        if self.task:
            more |= {"task": self.task, "baseline": self.baseline and as_json(self.baseline)}
            more["separately"] = self.separately and as_json(self.separately)
        if self.distance:
            more["distance"] = as_json(self.distance)
        if self.editable is not None:
            more["editable"] = int(self.editable.sum())
        return {
            "suite": self.suite,
            "kind": self.kind,
            "title": self.title,
            "threat": self.threat,
            "seed": self.seed,
            "clean": as_json(self.clean),
            "robust": as_json(self.robust),
            **more,
            "curve": list(map(as_json, self.curve)),
            "upper": list(map(as_json, self.upper)),
            "distortion": self.distortion,
            "success": self.success and as_json(self.success),
            "convergence": self.convergence and as_json(self.convergence),
            "labelled": self.labelled,
            "queries": self.queries and as_json(self.queries),
            "transitions": self.transitions,
            "attacks": list(map(as_json, self.attacks)),
            "warnings": list(map(as_json, self.warnings)),
            "seconds": self.seconds,
        }

    def to_frame(self) -> "DataFrame":
        """A row for each sample, with the classes by name if the model has names for them."""
        from .display.formats import as_frame

        return as_frame(self)

    def plot(
        self, ax: "Axes | None" = None, label: str | None = None, against: str | None = None
    ) -> "Axes":
        """Draw the curve. Give the axes that it returns to another result, to compare the two.

        Args:
            against: "eps" or "queries". By default queries, for a black box at one budget.
        """
        from .display.curves import plot

        return plot(self, ax, label, against)

    def __str__(self) -> str:
        from .display.formats import as_lines

        return as_lines(self)

    def _repr_html_(self) -> str:
        from .display.formats import as_html

        return as_html(self)

    def __repr__(self) -> str:
        low, high = self.robust.interval
        codes = [warning.code for warning in self.warnings]
        part = f"title={self.title!r}, " if self.title else ""
        part += f"verified={self.verified.accuracy:.1%}, " if self.verified else ""
        figure = f"clean={self.clean.accuracy:.1%}, robust" if self.labelled else "stability"
        if self.task is not None:
            name, before, after = self.task["figures"][0], self.clean, self.robust
            figure = f"{name}={getattr(before, name):.4g} -> {getattr(after, name):.4g}, {figure}"
        return (
            f"Evaluation({figure}={self.robust.accuracy:.1%} [{low:.1%}, {high:.1%}], "
            f"n={self.clean.n}, suite={self.suite!r}, {part}warnings={codes})"
        )
