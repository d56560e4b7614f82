"""The suite `unseen`: threats that a model wasn't trained against."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ...attacks.frames import FrameSaliency, SparseAdv, TemporalTranslation
from ...attacks.masked import MaskedAscent
from ...attacks.pgd import PGD
from ...batch import SPACE, Batch
from ...threats.bands import HIGH, LOW, Band
from ...threats.base import Threat
from ...threats.conversions import per_element
from ...threats.norms import LInf
from ...threats.rectangles import Rectangle
from ...threats.sparse import Border, Burst, Patch, Spikes, Unbounded
from ...threats.words import WordSwaps
from ..job import EvalJob
from ..robust_accuracy import attack
from .composite import CompositeSuite, Part
from .standard import Suite

Bounds = tuple[float, float]


class Test(NamedTuple):
    """`published` is true for an attack that is run as its authors ran it, and no further."""

    title: str
    threat: Threat
    suite: Suite = "fast"
    published: bool = False


class Unseen(CompositeSuite):
    """The nine video attacks of Wang et al. (2025), their likes for other data, and two bands.

    Args:
        only: The titles of the parts to run. By default all that have a meaning for the data.
    """

    name = "unseen"

    def __init__(self, only: Sequence[str] | None = None) -> None:
        self.only = only

    def all_parts(self, trial: EvalJob) -> dict[str, Part]:
        parts: dict[str, Part] = {}
        for tests, reason in _groups(trial):
            for title, threat, suite, published in tests:
                under = replace(trial, threat=threat)
                parts[title] = reason or partial(
                    attack, under, suite, published=published, title=title
                )
        return parts


def _groups(job: EvalJob) -> Iterator[tuple[list[Test], str | None]]:
    """Tests that need the same of the data, each time with the reason if it lacks that."""
    batch, bounds = job.example, getattr(job.threat, "bounds", None)
    space, time = (batch.dims(letters, "The suite unseen") for letters in (SPACE, "T"))
    pictures = batch.x.ndim > 3 and (batch.axes or "").endswith("HW")
    unbounded = None if bounds else "They take any valid values, so the threat needs bounds."
    bounds = bounds or (0.0, 1.0)
    yield _on_pictures(batch, bounds), unbounded if pictures else "They need pictures or frames."
    yield _on_clips(bounds), unbounded if pictures and time else "They need the frames of a video."

    box = per_element(job.threat, batch)
    unsized = None if box else "Their budget follows from that of the threat linf or l2."
    box = box or LInf(0)
    signal = time and not space and batch.tokens is None
    yield _on_signals(box), unsized if signal else "They need a series or a sound."
    bands = [
        Test(title, Band(box.eps, box.bounds, band=band, relative=box.relative))
        for title, band in (("low-band", LOW), ("high-band", HIGH))
    ]
    yield bands, unsized if space or time else "They need an axis of time or space."
    yield [Test("word-swaps", WordSwaps())], None if job.lexicon else "They need words."


def _on_pictures(batch: Batch, bounds: Bounds) -> list[Test]:
    """The constants are those of Lo & Patel (2022) and Kinfu & Vidal (2022), for 112 pixels."""
    rectangle = Rectangle(max(0.27, 1 / min(batch.x.shape[-2:])), bounds)
    slowly = MaskedAscent(300, 0.005, placement="random")
    spa = MaskedAscent(5, 1.0, placement="random", black=True)
    five_pixels = Border(1 - (102 / 112) ** 2, bounds)
    return [
        Test("roa", rectangle, "pgd", published=True),
        Test("roa-searched", rectangle),
        Test("spa", Spikes(bounds=bounds), spa, published=True),
        Test("spa-searched", Spikes(bounds=bounds)),
        Test("af", five_pixels, MaskedAscent(5, 1.0, placement="random"), published=True),
        Test("frame-border", Border(bounds=bounds), slowly, published=True),
        Test("masked-pgd", Patch(bounds=bounds), slowly, published=True),
    ]


def _on_clips(bounds: Bounds) -> list[Test]:
    span = bounds[1] - bounds[0]
    faint, one_shot = LInf(0.015 * span, bounds), PGD(100, 0.003 / 0.015, random_start=False)
    return [
        Test("saliency-one-shot", faint, one_shot, published=True),
        Test("saliency-iterative", faint, FrameSaliency(), published=True),
        Test("sparse-adv", Unbounded(bounds=bounds), SparseAdv(), published=True),
        Test("tt", LInf(16 / 255 * span, bounds), TemporalTranslation(), published=True),
    ]


def _on_signals(box: LInf) -> list[Test]:
    """Each has the energy that the threat spreads over all steps, but in a few."""

    def packed(kind: type[Burst | Spikes], share: float) -> Threat:
        height = box.at(box.level / share**0.5).eps
        return kind(share, box.bounds, height=height, relative=bool(box.relative))

    return [Test("burst", packed(Burst, 0.1)), Test("spikes", packed(Spikes, 0.01))]
