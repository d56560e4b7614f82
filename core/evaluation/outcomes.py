"""What was found about each sample, and the one way in which such findings merge."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from ..batch import end_to_end
from ..task import Task
from ..threats.discrete import Piece
from ..verification.reasons import reason_of
from .figures import Measured
from .scores import Point, Score

TRIVIAL = "trivial/"


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Columns with a row for each sample. `Evaluation` describes those that it shows.

    Attributes:
        index: Each sample's number, by which rows merge. A merge sorts them by it.
        distortion: The mean size of an element's change in `adversarial`.
        target: The class that the attacker wants.
        queries: How many queries to a black box the break took; infinite for a survivor.
        refuted: Whether an attack broke the sample within a budget at which it was proved.
        open_bound, open_reason: Where the proofs left a sample open: their lowest bound, and the
            code of the reason.
        threat_radius: The L2 radius that a certificate needs to cover the threat.
        by_severity: Whether the answer is right at each severity of a corruption.
        measures, harm, names, levels: Those of `Measured`, under any task but classification.
        output_margins: The task's margins of `worst_outputs`.
        baseline_measures, baseline_held: The task's measures of its baseline, and its verdicts.
        proved_measures: The task's measures of `proved_outputs`.
        trivial: Its measures of each trivial answer, by title.
        pieces: The words of each worst sentence, each with the word that it replaced.
        places: By column of `samples.csv`, where each sample came from.
    """

    index: Tensor
    labels: Tensor
    predicted: Tensor
    attacked: Tensor
    survived: Tensor
    breaking_eps: Tensor
    adversarial: Tensor | None = None
    distortion: Tensor | None = None
    editable: Tensor | None = None
    target: Tensor | None = None
    queries: Tensor | None = None
    proved: Tensor | None = None
    proved_eps: Tensor | None = None
    refuted: Tensor | None = None
    open_bound: Tensor | None = None
    open_reason: Tensor | None = None
    radii: Tensor | None = None
    threat_radius: Tensor | None = None
    by_severity: Tensor | None = None
    measures: Tensor | None = None
    harm: Tensor | None = None
    names: Sequence[str] = ()
    levels: Sequence[float] = ()
    worst_outputs: Tensor | None = None
    output_margins: Tensor | None = None
    proved_outputs: Tensor | None = None
    proved_measures: Tensor | None = None
    baseline_measures: Tensor | None = None
    baseline_held: Tensor | None = None
    trivial: Mapping[str, Tensor] = field(default_factory=dict)
    pieces: Sequence[Sequence[Piece]] = ()
    places: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    @classmethod
    def empty(cls) -> Self:
        none = torch.zeros(0)
        return cls(none, none, none, none, none, none)

    @classmethod
    def of(
        cls, labels: Tensor, predicted: Tensor, attacked: Tensor, breaking: Tensor, level: float
    ) -> Self:
        """Of samples that are numbered from 0, and survive unless they break within `level`."""
        index = torch.arange(len(labels))
        return cls(index, labels, predicted, attacked, breaking > level, breaking)

    @classmethod
    def from_columns(cls, columns: Mapping[str, Tensor], lists: Mapping[str, Any]) -> Self:
        """The inverse of `columns` and `lists`. Any other name is ignored."""
        own = {k: v for k, v in {**columns, **lists}.items() if k in cls.__dataclass_fields__}
        trivial = {k.removeprefix(TRIVIAL): v for k, v in columns.items() if k.startswith(TRIVIAL)}
        return cls(**own, trivial=trivial)

    def columns(self) -> dict[str, Tensor]:
        own = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        return own | {TRIVIAL + title: measures for title, measures in self.trivial.items()}

    def lists(self) -> dict[str, Any]:
        return {"names": self.names, "levels": self.levels, "pieces": self.pieces}

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: Tensor) -> Self:
        pieces = [self.pieces[row] for row in rows.tolist()] if self.pieces else ()
        columns = {name: column[rows] for name, column in self.columns().items()}
        return self.from_columns(columns, self.lists() | {"pieces": pieces})

    @property
    def measured(self) -> Measured | None:
        if self.measures is None or self.harm is None:
            return None
        return Measured(self.names, self.levels, self.measures, self.harm)

    @property
    def correct(self) -> Tensor:
        return self.predicted == self.labels if self.measures is None else self.breaking_eps > 0

    def open_columns(self) -> dict[str, list[Any]]:
        """For each sample that is neither proved nor broken, why, and how near its bound came."""
        if self.proved is None or self.open_reason is None or self.open_bound is None:
            return {}
        codes = (self.open_reason * (self.survived & ~self.proved)).tolist()
        bounds = self.open_bound.tolist()
        return {
            "open": list(map(reason_of, codes)),
            "bound": [
                b if c and b > -torch.inf else None for b, c in zip(bounds, codes, strict=True)
            ],
        }

    @property
    def classes(self) -> Tensor:
        """The labels or, under any other task than classification, one class for all."""
        return self.labels if self.measures is None else torch.zeros_like(self.index)

    def merge(self, *others: "Outcomes", level: float) -> "Outcomes":
        """The samples of all records on the CPU, each with its worst outcome in any of them.

        A proof counts unless it is refuted. Among equals, the earliest record decides.

        Args:
            level: The threat's budget, within which a task's most harmful input is chosen.
        """
        parts = [part for part in (self, *others) if len(part)]
        if not parts:
            return self
        levels = sorted({level for part in parts for level in part.levels})
        parts = [part._on_cpu(levels) for part in parts]
        index = torch.cat([part.index for part in parts]).unique()
        found: dict[str, list[tuple[Tensor, Tensor, Tensor]]] = {}
        for part in parts:
            rows, ranks = torch.searchsorted(index, part.index), part._ranks(level)
            for name, column in part.columns().items():
                found.setdefault(name, []).append((rows, column, ranks.get(name, 0 * rows)))
        columns = {
            name: _highest(len(index), candidates, -1 if name == "proved_eps" else 0)
            for name, candidates in found.items()
        }
        worded = {n: words for part in parts[::-1] for n, words in part._pieces_by_index()}
        pieces = [worded[number] for number in index.tolist()] if worded else ()
        lists = parts[0].lists() | {"pieces": pieces}
        return Outcomes.from_columns(columns, lists)._without_refuted_proofs()

    def _pieces_by_index(self) -> list[tuple[int, Sequence[Piece]]]:
        return list(zip(self.index.tolist(), self.pieces, strict=True)) if self.pieces else []

    def _on_cpu(self, levels: list[float]) -> Self:
        """With its measures at these budgets, which include its own."""
        own = self.from_columns({k: v.cpu() for k, v in self.columns().items()}, self.lists())
        if own.measures is None or own.harm is None or levels == list(own.levels):
            return own
        places = [levels.index(level) for level in own.levels]
        measures = own.measures.new_zeros(len(own), len(levels), *own.measures.shape[2:])
        harm = own.harm.new_full((len(own), len(levels)), -torch.inf)
        measures[:, places], harm[:, places] = own.measures, own.harm
        return replace(own, measures=measures, harm=harm, levels=levels)

    def _ranks(self, level: float) -> dict[str, Tensor]:
        """By column, what makes one record's value count in place of another's."""
        harm = ~self.survived if self.measured is None else self.measured.harm_within(level)
        ranks = {
            "survived": ~self.survived,
            "breaking_eps": -self.breaking_eps,
            "queries": None if self.queries is None else -self.queries,
            **dict.fromkeys(("attacked", "adversarial", "distortion"), harm),
            **dict.fromkeys(("measures", "harm"), self.harm),
            **dict.fromkeys(("worst_outputs", "output_margins"), self.output_margins),
            **dict.fromkeys(("open_bound", "open_reason"), self.open_bound),
            **{name: getattr(self, name) for name in ("proved", "proved_eps", "refuted")},
        }
        return {name: rank for name, rank in ranks.items() if rank is not None}

    def _without_refuted_proofs(self) -> Self:
        if self.proved is None or self.proved_eps is None:
            return self
        refuted = self.proved_eps >= self.breaking_eps
        refuted = refuted if self.refuted is None else refuted | self.refuted
        proved_eps = self.proved_eps.masked_fill(refuted, -1)
        return replace(self, refuted=refuted, proved=self.proved & ~refuted, proved_eps=proved_eps)


def _highest(n: int, candidates: list[tuple[Tensor, Tensor, Tensor]], missing: int) -> Tensor:
    """For each of n rows, the first value of the highest rank.

    Args:
        candidates: Rows, values and ranks. Ranks with a second axis choose along that too.
        missing: The value of a row without any candidate.
    """
    all_rows, columns, all_ranks = zip(*candidates, strict=True)
    rows, values = torch.cat(all_rows), end_to_end(columns)
    if rows.equal(torch.arange(n)):
        return values
    ranks = torch.cat([rank.double() for rank in all_ranks]).nan_to_num(torch.inf)
    ranks = ranks.reshape(len(rows), -1)
    at, numbers = rows[:, None].expand_as(ranks), torch.arange(len(rows))[:, None]
    top = ranks.new_full((n, ranks.shape[1]), -torch.inf).scatter_reduce(0, at, ranks, "amax")
    numbers = torch.where(ranks == top[rows], numbers, len(rows))
    first = torch.full(top.shape, len(rows)).scatter_reduce(0, at, numbers, "amin")
    cells = values.reshape(*ranks.shape, -1)
    chosen = cells[first.clamp_max(len(rows) - 1), torch.arange(ranks.shape[1])]
    return chosen.masked_fill_((first == len(rows))[..., None], missing).view(n, *values.shape[1:])


@dataclass(frozen=True)
class Scoring:
    """Turns outcomes into scores. `classes` is how many the model has."""

    outcomes: Outcomes
    task: Task
    classes: int

    def share(self, held: Tensor, measures: Tensor | None = None) -> Score:
        """The share of the samples that hold, with the figures of any measures."""
        measured = self.outcomes.measured
        share = Score.of(held, self.outcomes.classes, self.classes if measured is None else 1)
        if measured is None or measures is None:
            return share
        return measured.score(self.task, share, measures)

    def within(self, level: float, held: Tensor) -> Score:
        """With the task's figures on the worst inputs within this budget."""
        measured = self.outcomes.measured
        return self.share(held, None if measured is None else measured.at(level))

    def curve(self, levels: Sequence[float]) -> list[Point]:
        return [Point(eps, self.within(eps, self.outcomes.breaking_eps > eps)) for eps in levels]

    def verified_curve(self, levels: Sequence[float]) -> list[Point]:
        assert self.outcomes.proved_eps is not None
        return [Point(eps, self.share(self.outcomes.proved_eps >= eps)) for eps in levels]
