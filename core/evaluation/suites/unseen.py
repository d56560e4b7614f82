"""The suite `unseen`: threats that a model wasn't trained against."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ...attacks.base import Attack
from ...batch import SPACE
from ...models.black_box import box_in
from ...threats.bands import HIGH, LOW, Band
from ...threats.base import Threat
from ...threats.conversions import per_element
from ...threats.norms import LInf
from ...threats.sparse import Burst, Spikes
from ...threats.words import WordSwaps
from ..job import EvalJob
from ..robust_accuracy import attack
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

    def all_parts(self, trial: EvalJob) -> dict[str, Part]:
        by_axes = _by_axes(trial)
        own = trial.adapter.unseen_attacks(trial.example, trial.threat) if trial.adapter else None
        published = published_attacks(trial.example, trial.threat) if own is None else own
        parts: dict[str, Part] = {}
        for title, test in {**published, **by_axes}.items():
            if isinstance(test, str):
                parts[title] = test
                continue
            if isinstance(test[1], Attack) and box_in(trial.model):
                parts[title] = "They need gradients, which a black box lacks."
                continue
            job, suite = replace(trial, threat=test[0]), as_suite(test[1])
            exactly = isinstance(test[1], Attack)
            parts[title] = partial(attack, job, suite, published=exactly, title=title)
        return parts


def _by_axes(job: EvalJob) -> dict[str, tuple[Threat, str] | str]:
    """Each threat with its suite, or the reason why it has no meaning for the data."""
    batch = job.example
    space, time = (batch.dims(letters, "The suite unseen") for letters in (SPACE, "T"))
    # A black box's sentences stand in the batch as numbers, which are no signal.
    time = () if has_one_step(batch) or (job.lexicon and not batch.embed) else time
    box = per_element(job.threat, batch)
    unsized = None if box else "Their budget follows from that of the threat linf or l2."
    box = box or LInf(0)
    signal = time and not space and batch.tokens is None
    on_signals = unsized if signal else "They need a signal that has only time and channels."
    on_waves = unsized if space or time else "They need an axis of time or space."

    def packed(kind: type[Burst | Spikes], share: float) -> Threat:
        """The energy that the threat spreads over all steps, in a few of them."""
        height = box.at(box.level / share**0.5).eps
        return kind(share, box.bounds, height=height, relative=bool(box.relative))

    band = partial(Band, box.eps, box.bounds, relative=box.relative)
    threats = {
        "burst": on_signals or packed(Burst, 0.1),
        "spikes": on_signals or packed(Spikes, 0.01),
        "low-band": on_waves or band(band=LOW),
        "high-band": on_waves or band(band=HIGH),
        "word-swaps": WordSwaps() if job.lexicon and batch.embed else "They need words.",
    }
    return {title: t if isinstance(t, str) else (t, "fast") for title, t in threats.items()}
