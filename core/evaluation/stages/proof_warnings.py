"""Says why samples stayed open, and what would help."""

from collections import Counter
from collections.abc import Sequence

from ...verification.reasons import REASONS
from ...verification.records import StageRecord
from ...warnings import Caution
from ..outcomes import Outcomes
from ..results import Score

STAGES = {"intervals": "Intervals", "linear": "Linear bounds", "branching": "Branch and bound"}
SKIPS = {
    "memory": "left out {}, because the network is too large to bound in 4 GB",
    "work": "were cut short on {}, because the network is large",
    "size": "left out {} with too many unstable units",
    "fruitless": "gave up on {}, having failed on more promising ones",
    "total": "had no time left for {}",
}
# By a reason for open samples, the key of the suite that helps.
KEYS = {"time": "seconds", "bounds": "seconds", "total": "minutes", "fruitless": "work"}
EXAMPLES = {"seconds": 300, "minutes": 60, "work": 10}
# Below this share of the unbroken samples, the proofs are of no use.
FEW = 0.05


def cautions(
    verified: Score, robust: Score, stages: Sequence[StageRecord], level: float, outcomes: Outcomes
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
    if why := _why_open(outcomes):
        found.append(Caution("proofs-open", why))
    own = [stage for stage in stages if stage.eps == level]
    # Branching takes up whatever the bounds before it left out.
    own = [stage for stage in own if stage.name == "branching"] or own
    skipped = [
        f"{STAGES[stage.name]} {SKIPS[reason].format(_samples(n))}."
        for stage in own
        for reason, n in stage.skipped.items()
    ]
    if skipped:
        found.append(Caution("proof-stage-skipped", " ".join(skipped)))
    return found


def _why_open(outcomes: Outcomes) -> str:
    columns, sentences = outcomes.open_columns(), []
    counts = Counter(filter(None, columns.get("open", ())))
    for reason, n in counts.most_common():
        pairs = zip(columns["open"], columns["bound"], strict=True)
        bounds = [bound for own, bound in pairs if own == reason and bound is not None]
        nearest = (
            f" (the nearest bound is {max(bounds):.2g}, and a proof needs 0)" if bounds else ""
        )
        verb = "is" if n == 1 else "are"
        sentences.append(f"{_samples(n)} {verb} open because {REASONS[reason]}{nearest}.")
    if keys := list(dict.fromkeys(KEYS[reason] for reason in counts if reason in KEYS)):
        sentences.append(
            f"To go on, raise the suite's {' and '.join(keys)}, as in {{name: verify, "
            f"{keys[0]}: {EXAMPLES[keys[0]]}}}."
        )
    elif "size" in counts:
        sentences.append("A smaller network, input or budget would fit.")
    return " ".join(sentences)


def _samples(n: int) -> str:
    return f"{n:,} sample{'' if n == 1 else 's'}"
