"""What a result gains under a threat that edits words."""

from dataclasses import replace

from torch import Tensor

from ..errors import listing
from ..threats.base import Threat
from ..threats.discrete import Piece
from ..warnings import Caution
from .results import Evaluation

# The share of the survivors that may have had nothing to change, without a doubt.
FEW = 0.1


def with_sentences(
    result: Evaluation,
    threat: Threat,
    pieces: list[list[Piece]],
    editable: Tensor,
    positions: Tensor | None,
) -> Evaluation:
    """`positions` are the samples' in their data set, by which a warning names them."""
    sentences = ["".join(part for part, _ in sentence) for sentence in pieces]
    result = replace(result, sentences=sentences, editable=editable, _pieces=pieces)
    originals = ("".join(old or new for new, old in sentence) for sentence in pieces)
    result = replace(result, warnings=[*result.warnings, *threat.cautions(originals)])
    spared = result.survived & ~editable
    if not result.threat["eps"] or not (count := int(spared.sum())):
        return result
    rows = spared.nonzero()[:, 0] if positions is None else positions[spared]
    named = listing(map(str, rows.tolist()))
    message = (
        f"{count:,} of the {int(result.survived.sum()):,} samples that held have no word that the "
        f"threat may change, so they were never attacked: {named}."
    )
    if editable.any():
        held = result.survived[editable].double().mean()
        message += f" Of the {int(editable.sum()):,} samples that have one, {held:.1%} held."
    caution = Caution("nothing-to-swap", message, doubt=count > FEW * int(result.survived.sum()))
    return replace(result, warnings=[*result.warnings, caution])
