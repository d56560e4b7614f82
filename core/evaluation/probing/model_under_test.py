"""The model under test: examined for quirks, and tuned for the search."""

import random
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from ...attacks.goal import Target
from ...attacks.objectives import margin
from ...attacks.oracle import Oracle
from ...batch import Batch
from ...models.calling import (
    as_matrix,
    as_outputs,
    call,
    check_labels,
    explaining_misfit,
    left_out,
    unused_extras,
)
from ...models.own_precision import in_float32
from ...runtime.precision import Precision, uses_bf16
from ...runtime.rng import Noise
from ...speedups.bfloat16 import in_bf16
from ...speedups.search import for_search
from ...task import is_classification
from ...tasks.views import as_classes, plain
from ...threats.regions import Region
from ...warnings import Caution
from ..log import EvalLog
from ..outcomes import Outcomes
from ..recheck import predictions
from .bpda import RestoredGradient
from .findings import CHANCE, FINDINGS, UNSTEADY
from .flow import Flow, flow_of
from .numbering import misnumbered
from .oracles import GuardedOracle, unless_refused
from .squashing import Unsigmoided, Unsquashed, are_probabilities
from .wrappers import Detached, Wrapper

DRAWS = 20
PROBED = 16


class ModelUnderTest:
    """A model's oracles, chosen by how it behaves on a few samples.

    Attributes:
        deployed: The user's model as it runs.
        model: The same, or a stand-in in float32 if it runs below that.
        classes: How many it scores; 1 under any other task.
        reference: The user's own model, which alone decides a verdict.
        exact: What attacks search with, in full precision.
        bf16: The same in bfloat16, where that is faster and close enough.
        raw: The search's gradient on the outputs as they are, squashed or not.
        flow: The discrete steps and cut gradients between the input and the output.
        log: The findings and the work so far, among which are `seen` and `passes`.
        target: If set, oracles `for_batch` score only whether the answer is the target.
    """

    def __init__(
        self,
        model: nn.Module,
        batch: Batch,
        region: Region | None,
        batch_size: int,
        precision: Precision = "auto",
        target: Target | None = None,
    ) -> None:
        """Without a `region` to search, it only has the reference."""
        self.model, self.deployed, self.batch_size, self.log = model, model, batch_size, EvalLog()
        self.seen, self.passes = self.log.seen, self.log.passes
        self.target, self.flow = target, Flow()
        with left_out() as names:
            self._examine(batch, region, precision)
        self.unused = names.intersection(batch.extras)
        if model is not self.model:
            self.reference = self.oracle(model)

    def _examine(self, batch: Batch, region: Region | None, precision: Precision) -> None:
        model = self.model = in_float32(self.deployed, batch)
        self.passes.forward += len(batch[:2])
        few = torch.arange(min(len(batch), PROBED, self.batch_size), device=batch.x.device)
        probe = batch[few]
        with explaining_misfit(batch):
            self._wrap = self._unsquashing(probe)
            self.reference = self.oracle(model)
            self._compare_passes(probe)
        self.exact, self.raw, self.bf16 = self.reference, self.reference, None
        if region is not None and not region.continuous:
            region = None if batch.embed is None else region.nearby()
        if region is None:
            return
        self.flow = self._flow_within(probe[:2], region[few[:2]])
        searched = self._with_gradient(probe[:2])
        if searched is model and not self.seen & UNSTEADY:
            searched = for_search(Wrapper(model), probe[:2])
        self.exact = self.oracle(searched)
        self.raw = replace(self.exact, model=Wrapper(searched))
        quicker = type(searched) is Wrapper and uses_bf16(precision, batch.x.device)
        if quicker and (low := in_bf16(searched, probe[:2])):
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
        return GuardedOracle(self._wrap(model), self.batch_size, passes=self.passes, seen=self.seen)

    def for_batch(self, oracle: GuardedOracle, batch: Batch) -> GuardedOracle:
        """The oracle for queries about `batch`."""
        home = batch if "batch-dependent" in self.seen else None
        return replace(oracle, home=home, target=self.target)

    def answered(self, batch: Batch) -> Batch:
        """The batch with the model's own answers as its labels."""
        if not is_classification(batch.task):
            own = plain(batch)
            return as_classes(replace(own, y=own.task.predict(self.reference.logits(own))))
        return replace(batch, y=predictions(self.reference.logits(batch)).clamp_min(0))

    @property
    def opaque(self) -> bool:
        """Whether some of its operations run where they can't be followed."""
        scripted = any(isinstance(m, torch.jit.ScriptModule) for m in self.model.modules())
        return scripted or self.flow.leaves

    def follow(self, batch: Batch) -> Flow:
        self.passes.forward += len(batch)
        return flow_of(self.model, batch)

    def warnings(self, found: Outcomes) -> list[Caution]:
        """The findings, once all samples have been seen."""
        seen, n = set(self.seen), len(found)
        for code, count in (item for own in self.log.counts.values() for item in own.items()):
            if count == n or count > max(1, CHANCE.get(code, 0.5) * n):
                seen.add(code)
        if len(found.classes.unique()) > 1 and len(found.predicted.unique()) == 1:
            seen.add("constant-model")
        if self.passes.fit is not None:
            seen.add("batches-split")
        if found.refuted is not None and found.refuted.any():
            seen.add("proof-refuted")
        cautions = [caution for code, caution in FINDINGS.items() if code in seen]
        if self.classes > 1:
            cautions += misnumbered(found.labels, found.predicted, self.classes)
        return cautions + unused_extras(self.unused)

    def _unsquashing(self, probe: Batch) -> Callable[[nn.Module], nn.Module]:
        """What to wrap the model in, so that it gives scores that don't saturate."""
        if not is_classification(probe.task):
            return self._unsigmoiding(probe) if plain(probe).task.takes_logits else Wrapper
        outputs = self._outputs(probe)
        width, chances = outputs.shape[1], are_probabilities(outputs)
        if chances and width == 1:
            # A lone logit may fall between 0 and 1 by chance, but hardly on far larger inputs too.
            chances = are_probabilities(torch.cat([outputs, *self._on_larger(probe)]))
        wrap = partial(Unsquashed, width=width, probabilities=chances)
        if not chances:
            Oracle(unsquashed := wrap(self.model), self.batch_size, passes=self.passes).logits(
                probe[:2]
            )
            if not unsquashed.found:
                return Wrapper
        self.seen.add("probabilities" if chances else "squashed-output")
        return wrap

    def _unsigmoiding(self, probe: Batch) -> Callable[[nn.Module], nn.Module]:
        """Likewise for a model that gives each output a probability of its own."""
        outputs = [self._outputs(probe), *self._on_larger(probe)]
        if not are_probabilities(torch.cat(outputs).view(-1, 1)):
            return Wrapper
        self.seen.add("probabilities")
        return partial(Unsigmoided, width=outputs[0].shape[1])

    def _on_larger(self, probe: Batch) -> list[Tensor]:
        ids = probe.lexicon is not None and probe.tokens is None
        return [self._outputs(probe.with_inputs(probe.x * by)) for by in (100, -100) if not ids]

    def _outputs(self, batch: Batch) -> Tensor:
        return _Unconverted(self.model, self.batch_size, passes=self.passes).logits(batch)

    def _compare_passes(self, probe: Batch) -> None:
        before = _generator_states()
        first = self.reference.logits(probe)
        self.classes = first.shape[1] if is_classification(probe.task) else 1
        check_labels(probe.y, self.classes)
        # A model that draws random numbers may act on them only now and then.
        repeats = 2 if _generator_states() == before else 50
        if any(differ(first, self.reference.logits(probe)) for _ in range(repeats)):
            self.seen.add("random-model")
        elif len(probe) > 1:
            alone = self.reference.logits(probe[torch.zeros_like(probe.y[:2])])
            if differ(first, torch.cat([alone[:1], first[1:]])):
                self.seen.add("batch-dependent")
        if "random-model" not in self.seen and self._heeds_padding(probe):
            self.seen.add("padding-dependent")

    def _heeds_padding(self, probe: Batch) -> bool:
        """Whether tokens score otherwise with their second half masked than with it cut off."""
        if probe.tokens is None or probe.mask is None or (steps := probe.tokens.shape[1]) < 2:
            return False
        kept = torch.arange(steps, device=probe.x.device) < steps - steps // 2
        masked = replace(probe, mask=probe.mask & kept)
        cut = probe.map_inputs(lambda tensor: tensor[:, kept] if tensor.ndim > 1 else tensor)
        return differ(self.reference.logits(masked), self.reference.logits(cut))

    def _flow_within(self, probe: Batch, region: Region) -> Flow:
        """On clean inputs and at the budget's edge, where a branch may run other operations."""
        edge = region.extreme(Noise.keyed(0, probe).normal(probe.x))
        flows = [Flow(leaves=True)]
        with unless_refused():
            flows = [self.follow(probe), self.follow(probe.with_inputs(region.apply(edge)))]
        steps = [step for flow in flows for step in flow.steps]
        return Flow(
            steps,
            any(f.cut for f in flows),
            any(f.leaves for f in flows),
            any(f.stepped for f in flows),
        )

    def _with_gradient(self, probe: Batch) -> nn.Module:
        """The model, with its gradient restored if it cuts one, or without any if it refuses."""

        def gradient(model: nn.Module) -> Tensor | None:
            with unless_refused():
                return self.oracle(model).probe(probe, margin, probe.y).gradient
            return None

        if (own := gradient(self.model)) is None:
            return Detached(self.model)
        # Beside a discrete step, a cut may be the model's own way of passing a gradient through it.
        if (
            not self.flow.cut
            or self.flow.stepped
            or (whole := gradient(RestoredGradient(self.model))) is None
        ):
            return self.model
        if (whole - own).norm() <= 1e-3 * whole.norm():
            return self.model
        self.seen.add("restored-gradient")
        return RestoredGradient(self.model)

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
        result = call(self.model, batch.x.clone(), batch.mask, batch.extras)
        read = as_matrix if is_classification(batch.task) else as_outputs
        return read(result, len(batch)).flatten(1)


def differ(first: Tensor, second: Tensor) -> bool:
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
