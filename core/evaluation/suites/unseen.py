"""The suite `unseen`: threats that a model wasn't trained against."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ...attacks.base import Attack
from ...batch import SPACE
from ...models.access import Access, access_of
from ...threats.bands import HIGH, LOW, Band
from ...threats.base import Threat
from ...threats.conversions import per_element
from ...threats.norms import LInf
from ...threats.scattered import Spikes
from ...threats.sparse import Burst
from ...threats.words import WordSwaps
from ..job import EvalJob
from ..robust_accuracy import attack
from .base import AttackSuite, Chain
from .choice import as_suite
from .composite import CompositeSuite, Part, has_one_step
from .published_attacks import published_attacks


class Unseen(CompositeSuite):
    """The adapter's published attacks, and then bursts, spikes, frequency bands and word swaps.

    A published attack runs as its authors ran it, and is followed by no longer one.

    Args:
        only: The titles of the parts to run. By default all that have a meaning for the data.
    """

    def __init__(self, only: Sequence[str] | None = None) -> None:
        self.only = only

    def all_parts(self, job: EvalJob) -> dict[str, Part]:
        by_axes = _by_axes(job)
        own = job.adapter.unseen_attacks(job.example, job.threat) if job.adapter else None
        published = published_attacks(job.example, job.threat) if own is None else own
        parts: dict[str, Part] = {}
        for title, test in {**published, **by_axes}.items():
            if isinstance(test, str):
                parts[title] = test
                continue
            threat, given = test
            suite = (
                Chain([given], as_published=True) if isinstance(given, Attack) else as_suite(given)
            )
            assert isinstance(suite, AttackSuite)
            if suite.as_published and Access.GRADIENTS not in access_of(job.model):
                parts[title] = "They need gradients, which a black box lacks."
            else:
                parts[title] = partial(attack, replace(job, threat=threat), suite, title=title)
        return parts


def _by_axes(job: EvalJob) -> dict[str, tuple[Threat, str] | str]:
    """Each threat with its suite, or the reason why it has no meaning for the data."""
    batch = job.example
    space, time = (batch.dims(letters, "The suite unseen") for letters in (SPACE, "T"))
    # A black box's sentences stand in the batch as numbers, which are no signal.
    time = () if has_one_step(batch) or (job.lexicon and not batch.embed) else time
    threats = _sized(per_element(job.threat, batch))
    if not time or space or batch.tokens is not None:
        reason = "They need a signal that has only time and channels."
        threats |= dict.fromkeys(("burst", "spikes"), reason)
    if not space and not time:
        threats |= dict.fromkeys(("low-band", "high-band"), "They need an axis of time or space.")
    threats["word-swaps"] = WordSwaps() if job.lexicon and batch.embed else "They need words."
    return {title: t if isinstance(t, str) else (t, "fast") for title, t in threats.items()}


def _sized(box: LInf | None) -> dict[str, Threat | str]:
    """The threats whose budgets follow from one for each element."""
    if box is None:
        reason = "Their budget follows from that of the threat linf or l2."
        return dict.fromkeys(("burst", "spikes", "low-band", "high-band"), reason)

    def packed(kind: type[Burst | Spikes], share: float) -> Threat:
        """The energy that the threat spreads over all steps, in a few of them."""
        height = box.at(box.level / share**0.5).eps
        return kind(share, box.bounds, height=height, relative=bool(box.relative))

    band = partial(Band, box.eps, box.bounds, relative=box.relative)
    return {
        "burst": packed(Burst, 0.1),
        "spikes": packed(Spikes, 0.01),
        "low-band": band(band=LOW),
        "high-band": band(band=HIGH),
    }
