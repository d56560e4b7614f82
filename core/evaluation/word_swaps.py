"""Takes one chunk of samples through word swaps, one word at a time."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ..attacks.hotflip import Swaps, proposals
from ..attacks.problem import Problem
from ..batch import Batch
from ..data.tokens import Lexicon
from ..errors import ToughenError
from ..models.calling import check_labels
from ..models.hooks import Hooks
from ..runtime.rng import Noise
from ..threats.norms import LInf
from ..threats.words import WordSwaps
from .probing.diagnostics import gradient_faults
from .probing.findings import MASKING
from .probing.model_under_test import ModelUnderTest
from .recheck import predictions
from .results import AttackRecord
from .runner import Outcomes, Records
from .suites.base import AttackSuite
from .suites.standard import AutoAttack, Fast, PGDSuite

# Where the diagnostics look at the gradient.
NEARBY = LInf(0.05)


def tried_swaps(suite: AttackSuite) -> int:
    """How many of the swaps that the gradient favours are tried on the model, for each word."""
    if not isinstance(suite, PGDSuite | Fast | AutoAttack):
        raise ToughenError("Word swaps have an attack of their own; use the suite fast or auto.")
    return 200 if isinstance(suite, AutoAttack) else 20


class SwapRunner:
    """A swap counts only if the rewritten sentence tokenises to the tokens that were scored."""

    def __init__(
        self, tested: ModelUnderTest, lexicon: Lexicon, batch: Batch, seed: int, records: Records
    ) -> None:
        self.tested, self.lexicon, self.batch, self.records = tested, lexicon, batch, records
        self.reference = tested.for_batch(tested.reference, batch)
        self.exact = tested.for_batch(tested.exact, batch)
        self.noise = Noise.keyed(seed, batch)

    def run(
        self, threat: WordSwaps, levels: Sequence[float], suite: AttackSuite
    ) -> Iterator[Outcomes]:
        """Yields as `Runner.run` does. Each sample's worst input is its tokens."""
        tried = tried_swaps(suite)
        batch, clean = self.batch, self.reference.logits(self.batch)
        check_labels(batch.y, clean.shape[1])
        assert batch.tokens is not None
        embed = Hooks.of(self.tested.model).embed
        assert embed is not None
        swaps = Swaps.of(batch, self.lexicon, embed, threat.neighbours)
        predicted = predictions(clean)
        tokens, answers = batch.tokens.clone(), predicted.clone()
        breaking = torch.where(predicted != batch.y, 0, torch.inf).double()
        worst, attacked = tokens.clone(), answers.clone()
        if threat.level:
            spared = breaking.isinf() & (swaps.places < 0).all(1)
            self.tested.tally["nothing-to-swap", threat.level] += int(spared.sum())
        for count in range(int(levels[-1]) + 1):
            rows = (breaking.isinf() & (swaps.places >= 0).any(1)).nonzero()[:, 0]
            if count and len(rows):
                record = self.records.setdefault((count, "hotflip"), AttackRecord("hotflip", count))
                tokens[rows], answers[rows] = self._swap(swaps, rows, tokens, tried, record)
                swaps.places[tokens != batch.tokens] = -1
                broke = rows[answers[rows] != batch.y[rows]]
                breaking[broke] = (tokens != batch.tokens)[broke].sum(1).double()
                record.broken += len(broke)
            if count == threat.level:
                worst, attacked = tokens.clone(), answers.clone()
                if count:
                    self._diagnose(breaking.isinf().nonzero()[:, 0])
            if count in levels:
                yield Outcomes(batch.y, predicted, attacked, breaking, worst)

    def _swap(
        self, swaps: Swaps, rows: Tensor, tokens: Tensor, tried: int, record: AttackRecord
    ) -> tuple[Tensor, Tensor]:
        """The tokens of `rows` after one more swap, and the model's answers on them."""
        passes, began = replace(self.tested.passes), time.perf_counter()
        batch, chosen = swaps.batch(self.batch[rows], tokens[rows]), tokens[rows]
        assert batch.index is not None
        variants = proposals(self.exact, swaps, rows, batch, tried).cpu()
        for row, index in enumerate(batch.index.tolist()):
            real = (v for v in variants[row] if self.lexicon.rewritten(index, v) is not None)
            chosen[row] = next(real, chosen[row])
        answers = predictions(self.reference.logits(swaps.batch(batch, chosen)))
        record.attacked += len(rows)
        record.forward += self.tested.passes.forward - passes.forward
        record.backward += self.tested.passes.backward - passes.backward
        record.seconds += time.perf_counter() - began
        return chosen, answers

    def _diagnose(self, rows: Tensor) -> None:
        seen = self.tested.seen
        if len(rows):
            whole = Problem.of(
                replace(self.exact, target=None), self.batch, NEARBY.bind(self.batch), self.noise
            )
            seen |= gradient_faults(whole[rows], "random-model" in seen)
        if seen & MASKING:
            seen -= MASKING
            seen.add("unguided-swaps")
