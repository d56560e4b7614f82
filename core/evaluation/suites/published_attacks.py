"""The published attacks on pixels and frames that the suite `unseen` runs (Wang et al., 2025)."""

from typing import Any

import numpy as np

from ...attacks.base import Attack
from ...attacks.frames import FrameSaliency, SparseAdv, TemporalTranslation
from ...attacks.masked import MaskedAscent
from ...attacks.pgd import PGD
from ...attacks.roa import ROA
from ...batch import Batch
from ...threats.base import Threat
from ...threats.norms import LInf
from ...threats.rectangles import Rectangle
from ...threats.scattered import Spikes
from ...threats.sparse import Border, Patch, Unbounded

Attacks = dict[str, tuple[Threat, Attack | str]]
Bounds = tuple[Any, Any]


def published_attacks(batch: Batch, threat: Threat) -> dict[str, Any]:
    """By title: a threat with an attack or a suite's name, or why it doesn't apply."""
    spatial = batch.x.ndim > 3 and (batch.axes or "").endswith("HW")
    unbounded = None if threat.bounds else "They take any valid values, so the threat needs bounds."
    bounds, moving = threat.bounds or (0.0, 1.0), spatial and "T" in (batch.axes or "")
    groups = [
        (_on_pixels(batch, bounds), unbounded if spatial else "They need a height and a width."),
        (_on_frames(bounds), unbounded if moving else "They need a sequence of frames."),
    ]
    return {title: reason or pair for pairs, reason in groups for title, pair in pairs.items()}


def _on_pixels(batch: Batch, bounds: Bounds) -> Attacks:
    """The constants are those of Lo & Patel (2022) and Kinfu & Vidal (2022), for 112 pixels."""
    rectangle = Rectangle(max(0.27, 1 / min(batch.x.shape[-2:])), bounds)
    slowly = MaskedAscent(300, 0.005, placement="random")
    five_pixels = Border(1 - (102 / 112) ** 2, bounds)
    return {
        "roa": (rectangle, ROA(5, 1.0, placement="random")),
        "roa-searched": (rectangle, "fast"),
        "spa": (Spikes(bounds=bounds), MaskedAscent(5, 1.0, placement="random", black=True)),
        "spa-searched": (Spikes(bounds=bounds), "fast"),
        "af": (five_pixels, MaskedAscent(5, 1.0, placement="random")),
        "frame-border": (Border(bounds=bounds), slowly),
        "masked-pgd": (Patch(bounds=bounds), slowly),
    }


def _on_frames(bounds: Bounds) -> Attacks:
    span = np.subtract(bounds[1], bounds[0])
    faint = LInf(0.015 * span, bounds)
    return {
        "saliency-one-shot": (faint, PGD(100, 0.003 / 0.015, random_start=False)),
        "saliency-iterative": (faint, FrameSaliency()),
        "sparse-adv": (Unbounded(bounds=bounds), SparseAdv()),
        "tt": (LInf(16 / 255 * span, bounds), TemporalTranslation()),
    }
