"""Says why samples stayed open, and what would help."""

from collections.abc import Sequence

from ...verification.cascade import StageRecord
from ...warnings import Caution
from ..results import Score

STAGES = {"intervals": "Intervals", "linear": "Linear bounds", "exact": "The exact search"}
REASONS = {
    "memory": "left out {}, because the network is too large to bound in 4 GB",
    "work": "were cut short on {}, because the network is large",
    "size": "left out {} with too many unstable units",
    "fruitless": "gave up on {}, having failed on more promising ones",
}
# Below this share of the unbroken samples, the proofs are of no use.
FEW = 0.05


def cautions(
    verified: Score, robust: Score, stages: Sequence[StageRecord], level: float
) -> list[Caution]:
    """None casts doubt: a stage that is left out only leaves the lower bound lower."""
    found: list[Caution] = []
    if verified.correct == robust.correct:
        return found
    if verified.correct < FEW * robust.correct:
        message = (
            f"Bounds proved {verified.correct:,} of the {robust.correct:,} samples that no attack "
            "broke. They widen with each layer, unless a network is trained for them. Train the "
            "model shallow with the method ibp or mtl-ibp, or try a smaller budget. For a deep "
            "network, the suite certify gives guarantees under L2."
        )
        found.append(Caution("few-proved", message))
    skipped = [
        (reason, f"{STAGES[stage.name]} {REASONS[reason].format(_samples(n))}.")
        for stage in stages
        for reason, n in stage.skipped.items()
        if stage.eps == level
    ]
    if skipped:
        remedy = "A smaller network or input would fit."
        if any(reason != "memory" for reason, _ in skipped):
            remedy = "To try more, raise the suite's work, as in {name: verify, work: 10}."
        message = " ".join([*(sentence for _, sentence in skipped), remedy])
        found.append(Caution("proof-stage-skipped", message))
    return found


def _samples(n: int) -> str:
    return f"{n:,} sample{'' if n == 1 else 's'}"
