"""A black box under test. It is examined in a few queries, since each may cost its owner."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from ...batch import Batch
from ...errors import ToughenError
from ...models.black_box import box_in, searching
from ...models.calling import check_labels
from ...runtime.precision import Precision
from ...task import is_classification
from ...threats.regions import Region
from ...warnings import Caution
from ..queries import Account, CountedOracle, curve_counts
from ..results import Evaluation, Queries, Score
from .findings import FINDINGS
from .model_under_test import ModelUnderTest, differ
from .wrappers import Wrapper

if TYPE_CHECKING:
    from ..job import EvalJob

# With fewer queries than this for each element, not even a linear model gives up its worst case.
QUERIES_PER_ELEMENT = {"scores": 1, "labels": 10}
# The share of the samples that may break in the second half of the queries, without a doubt.
LATE = 0.03


def under_test(model: nn.Module, batch: Batch, *arguments: Any, **keys: Any) -> ModelUnderTest:
    return (BoxUnderTest if box_in(model) else ModelUnderTest)(model, batch, *arguments, **keys)


class BoxUnderTest(ModelUnderTest):
    reference: CountedOracle
    # How many gradients' worth of queries a linear model's worst case takes.
    searches = 1

    def _examine(self, batch: Batch, region: Region | None, precision: Precision) -> None:
        box = box_in(self.model)
        assert box is not None
        self.box, self.account, self.size = box, Account(), batch.x[0].numel()
        self.reference = self.raw = self.oracle(Wrapper(self.model))
        self.exact, self.bf16 = self.oracle(_Searching(self.model)), None
        first, again = (self.reference.logits(batch[:2]) for _ in range(2))
        self.classes = first.shape[1] if is_classification(batch.task) else 1
        check_labels(batch.y, self.classes)
        if differ(first, again):
            self.seen.add("random-model")
        elif differ(first[:1], self.reference.logits(batch[:1])):
            self.seen.add("batch-dependent")
        self.probes = self.passes.forward

    def oracle(self, model: nn.Module) -> CountedOracle:
        counts = {"passes": self.passes, "seen": self.seen, "account": self.account}
        return CountedOracle(model, self.batch_size, **counts)  # type: ignore[arg-type]

    def for_batch(self, oracle: Any, batch: Batch) -> CountedOracle:
        return replace(oracle, target=self.target)

    def known_as(self, other: ModelUnderTest) -> None:
        raise ToughenError("A black box's attacker has only queries; give the model as transfer=.")

    def warnings(self, labels: Tensor, predicted: Tensor) -> list[Caution]:
        averaged = ("random-model", "batch-dependent")
        message = (
            "The black box's answer to one input varies, from call to call or with its batch. "
            "That misleads the attacks, and each verdict rests on one answer."
        )
        found = super().warnings(labels, predicted)
        return [replace(w, message=message) if w.code in averaged else w for w in found]

    def columns(self, chunk: Batch) -> dict[str, Tensor]:
        return {"broke_at": self.account.broke_at(chunk)}

    def completed(
        self, result: Evaluation, columns: dict[str, Tensor], job: "EvalJob"
    ) -> Evaluation:
        limit, gives, labels = self.box.queries, self.box.gives or "scores", result.labels
        right = result.predicted == labels
        broke_at = columns["broke_at"].masked_fill(~right, 0).clamp_max(limit).double()
        broke_at[right & (broke_at == 0)] = limit  # The search for its worst case broke it.
        broke_at[result.survived] = torch.inf
        counts = curve_counts(limit)
        curve = [(n, Score.of(broke_at > n, labels, self.classes)) for n in (0, *counts, limit)]
        late = int((~result.survived & (broke_at > limit / 2)).sum()) > max(1, LATE * len(labels))
        hard = gives == "labels" or "coarse-scores" in self.seen
        needed = QUERIES_PER_ELEMENT["labels" if hard else "scores"] * self.size * self.searches
        message = (
            f"This figure stands for an attacker who sees only the model's {gives}, in up to "
            f"{limit:,} queries a sample and budget. One who has the model can do better."
        )
        added = [Caution("black-box", message)]
        if job.threat.level and result.survived.any() and (late or limit < needed):
            added.append(FINDINGS["queries-exhausted"])
        total = self.passes.forward + self.box._prepared
        total += 0 if job.labelled else len(labels) + self.probes
        queries = Queries(gives, limit, total, curve)
        return replace(result, queries=queries, warnings=[*result.warnings, *added])


class _Searching(Wrapper):
    def around(self, x: Tensor, run: Any) -> Any:
        with searching(self.inner):
            return run(x)
