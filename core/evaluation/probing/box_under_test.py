"""A black box under test. It is examined in a few queries, since each may cost its owner."""

from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from ...batch import Batch
from ...errors import ToughenError
from ...models.access import Access, access_of
from ...models.black_box import box_in, searching
from ...models.calling import check_labels
from ...runtime.precision import Precision
from ...task import is_classification
from ...threats.regions import Region
from ...warnings import Caution
from ..outcomes import Outcomes
from ..queries import Account, CountedOracle
from .model_under_test import ModelUnderTest, differ
from .wrappers import Wrapper


def under_test(model: nn.Module, batch: Batch, *arguments: Any, **keys: Any) -> ModelUnderTest:
    kind = ModelUnderTest if Access.GRADIENTS in access_of(model) else BoxUnderTest
    return kind(model, batch, *arguments, **keys)


class BoxUnderTest(ModelUnderTest):
    """`obstacle` says why its trees can't be searched exactly, if it has any."""

    reference: CountedOracle
    obstacle: str | None = None

    def _examine(self, batch: Batch, region: Region | None, precision: Precision) -> None:
        box = box_in(self.model)
        assert box is not None
        self.box, self.account = box, Account()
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

    def warnings(self, found: Outcomes) -> list[Caution]:
        averaged = ("random-model", "batch-dependent")
        message = (
            "The black box's answer to one input varies, from call to call or with its batch. "
            "That misleads the attacks, and each verdict rests on one answer."
        )
        cautions = super().warnings(found)
        if self.obstacle:
            reason = (
                f"The trees were attacked by queries, and not exactly, because {self.obstacle}."
            )
            cautions.append(Caution("not-exact", reason))
        return [replace(w, message=message) if w.code in averaged else w for w in cautions]


class _Searching(Wrapper):
    def around(self, x: Tensor, run: Any) -> Any:
        with searching(self.inner):
            return run(x)
