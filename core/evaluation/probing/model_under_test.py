"""The model under test: examined for quirks, and tuned for the search."""

import random
from collections import Counter
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from ...attacks.objectives import margin
from ...attacks.oracle import Oracle, Passes
from ...batch import Batch
from ...errors import is_out_of_memory
from ...models.calling import as_matrix, call, check_labels, unused_extras
from ...runtime.precision import Precision, uses_bf16
from ...speedups.bfloat16 import in_bf16
from ...speedups.search import for_search
from ...threats.regions import Region
from ...warnings import Caution
from ..job import EvalJob
from .bpda import Watched
from .findings import CHANCE, FINDINGS
from .oracles import GuardedOracle
from .wrappers import Detached, Unsquashed, Wrapper

DRAWS = 20
PROBED = 16


class ModelUnderTest:
    """A model's oracles, chosen by how it behaves on a few samples.

    Attributes:
        reference: The user's own model, which alone decides a verdict.
        exact: What attacks search with, in full precision.
        bf16: The same in bfloat16, where that is faster and close enough.
        seen: Codes of the findings so far.
        tally: For each finding that depends on a count, and each budget, the samples that show it.
        steps: Whether the model rounds or detaches something that depends on its input.
    """

    def __init__(
        self,
        model: nn.Module,
        batch: Batch,
        region: Region | None,
        batch_size: int,
        precision: Precision = "auto",
    ) -> None:
        """Without a `region` to search, it only has the reference."""
        self.model, self.seen, self.passes = model, set[str](), Passes()
        self.extras = list(batch.extras)
        self.batch_size, self.tally = batch_size, Counter[tuple[str, float]]()
        few = torch.arange(min(len(batch), PROBED, batch_size), device=batch.x.device)
        probe, self.wrappers = batch[few], list[type[Wrapper]]()
        if self._returns_probabilities(probe):
            self.seen.add("probabilities")
            self.wrappers.append(Unsquashed)
        self.reference = self.oracle(model)
        self._compare_passes(probe)
        self.exact, self.bf16 = self.reference, None
        self.steps = False
        if region is None:
            return
        if not self._is_differentiable(probe):
            self.exact = self.oracle(Detached(model))
        elif not self.seen & {"random-model", "batch-dependent"}:
            tuned = for_search(Wrapper(model), probe[:2])
            self.exact = self.oracle(tuned)
            if uses_bf16(precision, batch.x.device) and (low := in_bf16(tuned, probe[:2])):
                self.bf16 = self._if_faithful(self.oracle(low), probe, region[few].nearby())
        if "random-model" in self.seen:
            self.exact = replace(self.exact, draws=DRAWS)

    def known_as(self, other: "ModelUnderTest") -> None:
        """From now on, attacks search with the other model's outputs and gradients."""
        self.seen.add("limited-attacker")
        self.exact = replace(other.exact, passes=self.passes)
        self.bf16 = other.bf16 and replace(other.bf16, passes=self.passes)

    def oracle(self, model: nn.Module) -> GuardedOracle:
        """An oracle for the model or a variant of it, which shares the same counts."""
        for wrapper in self.wrappers or [Wrapper]:
            model = wrapper(model)
        return GuardedOracle(model, self.batch_size, passes=self.passes, seen=self.seen)

    def for_batch(self, oracle: GuardedOracle, batch: Batch) -> GuardedOracle:
        """The oracle for queries about `batch`."""
        return replace(oracle, home=batch) if "batch-dependent" in self.seen else oracle

    def pool(self, job: EvalJob) -> None:
        """Add what the other processes have seen and counted."""
        for seen, tally, passes in job.from_others((self.seen, self.tally, self.passes)):
            self.seen |= seen
            self.tally += tally
            self.passes.forward += passes.forward
            self.passes.backward += passes.backward
            self.passes.fit = self.passes.fit or passes.fit

    def warnings(self, labels: Tensor, predicted: Tensor) -> list[Caution]:
        """The findings, once all samples have been seen."""
        seen = self.seen | {
            code for (code, _), n in self.tally.items() if n > max(1, CHANCE[code] * len(labels))
        }
        if len(predicted.unique()) == 1 and len(labels.unique()) > 1:
            seen.add("constant-model")
        if self.passes.fit is not None:
            seen.add("batches-split")
        found = [caution for code, caution in FINDINGS.items() if code in seen]
        return found + unused_extras(self.model, self.extras)

    def _returns_probabilities(self, probe: Batch) -> bool:
        def outputs(part: Batch) -> Tensor:
            scores = _Unconverted(self.model, self.batch_size, passes=self.passes).logits(part)
            return scores[scores.isfinite().all(1)]

        def fits(scores: Tensor) -> bool:
            adds_up = scores.shape[1] == 1 or ((scores.sum(1) - 1).abs() < 1e-4).all()
            return bool(len(scores) and adds_up and ((scores >= 0) & (scores <= 1)).all())

        if not fits(scores := outputs(probe)):
            return False
        if scores.shape[1] > 1:
            return True
        # A lone logit may fall between 0 and 1 by chance, but hardly on far larger inputs too.
        larger = [probe.with_inputs(probe.x * factor) for factor in (100, -100)]
        return fits(torch.cat([outputs(part) for part in larger] + [scores]))

    def _compare_passes(self, probe: Batch) -> None:
        before = _generator_states()
        first = self.reference.logits(probe)
        self.classes = first.shape[1]
        check_labels(probe.y, self.classes)
        # A model that draws random numbers may act on them only now and then.
        repeats = 2 if _generator_states() == before else 50
        if any(_differ(first, self.reference.logits(probe)) for _ in range(repeats)):
            self.seen.add("random-model")
        elif len(probe) > 1:
            alone = self.reference.logits(probe[torch.zeros_like(probe.y[:2])])
            if _differ(first, torch.cat([alone[:1], first[1:]])):
                self.seen.add("batch-dependent")
        if "random-model" not in self.seen and self._heeds_padding(probe):
            self.seen.add("padding-dependent")

    def _heeds_padding(self, probe: Batch) -> bool:
        """Whether tokens score otherwise with their second half masked than with it cut off."""
        if probe.tokens is None or probe.mask is None or (steps := probe.tokens.shape[1]) < 2:
            return False
        kept = torch.arange(steps, device=probe.x.device) < steps - steps // 2
        masked = replace(probe, mask=probe.mask & kept)
        cut = probe.map(lambda tensor: tensor[:, kept] if tensor.ndim > 1 else tensor)
        return _differ(self.reference.logits(masked), self.reference.logits(cut))

    def _is_differentiable(self, probe: Batch) -> bool:
        watched = Watched(self.model)
        try:
            self.oracle(watched).probe(probe[:2], margin, probe.y[:2])
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            return False
        self.steps = watched.stepped
        return True

    def _if_faithful(
        self, low: GuardedOracle, probe: Batch, region: Region
    ) -> GuardedOracle | None:
        """`low`, if its errors are small beside what an attack within this budget can gain."""
        seen = set(self.seen)
        try:
            theirs = low.probe(probe, margin, probe.y)
        except RuntimeError:
            return None
        finally:
            self.seen &= seen  # A fault of bfloat16 alone is no fault of the model.
        ours = self.exact.probe(probe, margin, probe.y)
        gain = (ours.gradient * region.extreme(ours.gradient)).sum()
        low_gain = (ours.gradient * region.extreme(theirs.gradient)).sum()
        error = (theirs.value - ours.value).abs().sum()
        return low if low_gain > 0.9 * gain and error < 0.02 * gain else None


class _Unconverted(Oracle):
    """Gives the model's outputs as they are, so that a lone logit stays one."""

    def _forward(self, batch: Batch) -> Tensor:
        self.passes.forward += len(batch)
        return as_matrix(call(self.model, batch.x.clone(), batch.mask, batch.extras), len(batch))


def _differ(first: Tensor, second: Tensor) -> bool:
    """Each logit is weighed against its own size or a typical one, never against a masked class."""
    size = first.nan_to_num(0, 0, 0).abs()
    typical = size.flatten().quantile(0.4) + (first - first.mean(0)).nan_to_num(0, 0, 0).abs().max()
    return bool(((first - second).nan_to_num(0, 0, 0).abs() > 1e-4 * (size + typical)).any())


def _generator_states() -> tuple[object, ...]:
    states = [
        torch.get_rng_state(),
        *(torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else ()),
    ]
    return (
        [state.numpy().tobytes() for state in states],
        random.getstate(),
        repr(np.random.get_state()),
    )
