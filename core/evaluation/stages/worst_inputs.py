"""The last stage of a suite of attacks, which describes each sample's worst input."""

from dataclasses import replace

import torch

from ...batch import Batch
from ...data.columns import with_gaps
from ...data.inputs import positions
from ...errors import listing
from ...models.access import Access
from ...threats.constrained import constraints_in
from ...threats.discrete import Choices
from ...warnings import Caution
from ..outcomes import Outcomes, Scoring
from ..results import Evaluation
from .base import EvalStage

# The share of the survivors that may have had nothing to change, without a doubt.
FEW = 0.1


class Distortion(EvalStage):
    """Measures the mean size of an element's change."""

    needs = Access(0)

    def run(self, chunk: Batch, found: Outcomes) -> Outcomes:
        assert found.adversarial is not None
        changes = (found.adversarial.to(chunk.x.device) - chunk.x).abs()
        valid = torch.ones_like(changes) if chunk.valid is None else chunk.valid.expand_as(changes)
        means = changes.flatten(1).sum(1) / valid.flatten(1).sum(1).clamp_min(1)
        return replace(found, distortion=means.cpu())

    def conclude(self, result: Evaluation, scoring: Scoring) -> Evaluation:
        sizes, broken = scoring.outcomes.distortion, result.correct & ~result.survived
        assert sizes is not None
        return replace(result, distortion=float(sizes[broken].mean()) if broken.any() else None)


class TableRows(EvalStage):
    """Puts the gaps back into the rows, and says which columns couldn't change."""

    needs = Access(0)

    def run(self, chunk: Batch, found: Outcomes) -> Outcomes:
        assert found.adversarial is not None
        return replace(
            found, adversarial=torch.from_numpy(with_gaps(found.adversarial, chunk.valid))
        )

    def conclude(self, result: Evaluation, scoring: Scoring) -> Evaluation:
        (threat,) = constraints_in(self.job.threat)
        warnings = [*result.warnings, *threat.immovable()]
        return replace(result, warnings=warnings, _schema=threat.schema)


class EditedSentences(EvalStage):
    """Turns the edits that were chosen into words and tokens."""

    needs = Access(0)

    def run(self, chunk: Batch, found: Outcomes) -> Outcomes:
        region = self.job.threat.bind(chunk)
        assert isinstance(region, Choices) and found.adversarial is not None
        edits = found.adversarial.to(region.x.device)
        tokens, editable = region.candidates.edited(chunk, edits).x, region.counts.any(1)
        return replace(
            found, adversarial=tokens.cpu(), editable=editable.cpu(), pieces=region.pieces(edits)
        )

    def conclude(self, result: Evaluation, scoring: Scoring) -> Evaluation:
        pieces = scoring.outcomes.pieces
        originals = ("".join(old or new for new, old in sentence) for sentence in pieces)
        cautions = [*self.job.threat.cautions(originals), *self._unattacked(scoring.outcomes)]
        return replace(result, warnings=[*result.warnings, *cautions])

    def _unattacked(self, found: Outcomes) -> list[Caution]:
        editable, survivors = found.editable, int(found.survived.sum())
        assert editable is not None
        rows = found.index[found.survived & ~editable]
        if not self.context.level or not len(rows):
            return []
        places = positions(self.job.data)
        named = listing(map(str, (rows if places is None else places[rows]).tolist()))
        message = (
            f"{len(rows):,} of the {survivors:,} samples that held have no word that the threat "
            f"may change, so they were never attacked: {named}."
        )
        if editable.any():
            held = found.survived[editable].double().mean()
            message += f" Of the {int(editable.sum()):,} samples that have one, {held:.1%} held."
        return [Caution("nothing-to-swap", message, doubt=len(rows) > FEW * survivors)]
