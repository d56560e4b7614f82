"""The video adapter."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar, Literal

from torch import Tensor

from toughen.core import Corruption, Lexicon, Row, Splits, ToughenError

from ..shared.extras import needing
from ..shared.files.cache import Cache, Decoded
from ..shared.files.media import DATASETS, USUAL, Media, spread_out
from ..shared.files.walking import stem_of
from ..shared.limits import require_within
from ..shared.manifest.adapter import Facts, Ranks
from ..shared.manifest.reading import Purpose, Reading
from ..shared.manifest.selection import Sides
from ..shared.networks.clips import PretrainedVideo
from ..shared.networks.libraries import takes_clips
from ..shared.networks.published import (
    OWN,
    Published,
    describe,
    own_pipeline,
    pipeline_note,
    pipeline_settings,
)
from ..shared.networks.shapes import declared, frame_facts, is_published
from . import stills
from .clips import Clips, stored_frames, stored_side
from .corruptions import CORRUPTIONS
from .decoding import SUFFIXES, decode, decode_for, hdr_remarks
from .defaults import PAIRS, STILLS, WHOLE, Framing, suggestions
from .layouts import hmdb51, kinetics, ucf101
from .models import MotionCNN, PreActResNet3D, ResNet3D, ResNeXt3D, SwinT, TorchVision


@dataclass(eq=False, kw_only=True)
class Video(Media):
    """Clips of any length, size, rate and codec, or folders of frames.

    Args:
        fold: Which of the official splits to use, or the fold to report on.
        lists: The folder of official lists. One with its usual name is found unasked.
        frames: How many frames to sample from each clip, evenly.
        size: The side of the frames that the model sees.
        flip: Whether training mirrors clips. Turn it off if left and right matter.
        crop: Whether training crops and scales clips at random.
        snippet: Takes the frames in runs of so many. Training sees one run of a clip at a time.

    `frames`, `size` and `snippet` may be "auto", to follow the network and the clips' length.
    """

    fold: int = 1
    lists: str | None = None
    frames: int | Literal["auto"] = 16
    size: int | Literal["auto"] = 112
    flip: bool = True
    crop: bool = True
    snippet: int | Literal["auto"] | None = None

    kind, noun, suffixes = "video", "clips", SUFFIXES
    layouts: ClassVar[Ranks] = (DATASETS, ucf101.LAYOUT, hmdb51.LAYOUT, kinetics.LAYOUT), USUAL
    models: ClassVar = {
        "resnet18": ResNet3D,
        "preact-resnet18": PreActResNet3D,
        "resnext101": ResNeXt3D,
        "swin-t": SwinT,
        "torchvision": TorchVision,
        "motion-cnn": MotionCNN,
    }
    published = PretrainedVideo

    def __post_init__(self) -> None:
        self._framing({})

    def _framing(self, facts: Facts) -> Framing:
        """The keys, with the `framing` among the facts for those that are "auto"."""
        keys = {key: getattr(self, key) for key in Framing._fields}
        stated = {key: value for key, value in keys.items() if value != "auto"}
        frames, size, snippet = Framing(**WHOLE._asdict() | facts.get("framing", {}) | stated)
        if not (1 <= frames <= 1024 and 8 <= size <= 1024):
            raise ToughenError(
                f"frames must be 1 to 1024 and size 8 to 1024, not {frames} and {size}."
            )
        require_within(frames * size**2, 2**27, "A clip", "pixels", "lower frames or size")
        if snippet is not None and snippet < 1:
            raise ToughenError(f"snippet must be 1 or more, not {snippet}.")
        if snippet and "frames" not in stated:
            frames = snippet * math.ceil(frames / snippet)
        elif snippet and frames % snippet and "snippet" in stated:
            raise ToughenError(f"frames must be a multiple of snippet, {snippet}, not {frames}.")
        return Framing(frames, size, snippet)

    def gather(self, files: list[str], root: Path) -> list[str]:
        return super().gather(files, root) or stills.folders(files)

    def load(self, rows: list[Row], reading: Reading) -> list[Row]:
        """The clips of UCF-101 and HMDB-51 are named after the video that they were cut from.

        HMDB-51 cuts several actions from one film, and keeps only each action's clips together.
        """
        for row in (row for row in rows if not row.group):
            name, action = stem_of(row.source), re.escape(str(row.target))
            if ucf101 := re.fullmatch(r"(v_.+_g\d+)_c\d+", name):
                row.group = ucf101[1]
            elif film := re.fullmatch(rf"(.+)_{action}_[fhlu]_[cn]m_np\d+_.+", name):
                row.group, row.block = f"{film[1]} ({row.target})", film[1]
        return rows

    def completed(self, splits: Splits, sides: Sides, reading: Reading) -> Splits:
        if reading.purpose != "train" or not is_published(reading.model, self.models):
            return splits
        network = _described(reading.model, splits.classes)
        found = {} if "frames" in network else {"filter_rms": Published._filter_rms(network)}
        return replace(splits, facts={**splits.facts, "network": network, **found})

    def suggest(self, splits: Splits) -> dict[str, dict[str, Any]]:
        # A network's own pipeline frames its clips, and the keys don't.
        framing = {} if splits.facts.get(OWN) else self._as_taken(splits.facts)._asdict()
        facts = {**splits.facts, "framing": framing}
        return suggestions(len(splits.train), facts)

    def corruptions(self, lexicon: Lexicon | None = None) -> dict[str, Corruption]:
        return CORRUPTIONS

    def facts_of(self, files: Sequence[Path], reading: Reading) -> Facts:
        is_pretrained = is_published(reading.model, self.models)
        if is_pretrained and reading.purpose == "audit":
            network = _described(reading.model, None)
            return {"channels": 3, "classes": network["outputs"], "network": network, OWN: True}
        shape, stored = declared(reading.model)
        facts = {**frame_facts(shape), "channels": 3}
        if "auto" in (self.frames, self.size, self.snippet):
            usual = PAIRS if reading.model == "motion-cnn" else WHOLE
            usual = STILLS if is_pretrained and not _takes_clips(reading.model) else usual
            facts["framing"] = usual.for_clips(files)._asdict()
        # An export keeps this fact, so that its audit takes the frames as training did.
        snippet = stored.get("snippet") or self._as_taken(facts).snippet
        return facts | ({"snippet": snippet} if snippet else {})

    def remarks(self, arrays: list[Decoded], facts: Facts) -> list[str]:
        return hdr_remarks([array.source for array in spread_out(arrays)])

    def decoder(self, facts: Facts) -> Cache:
        # Decoders differ in their colours, from one version to the next.
        timed = facts.get("by_time", True)
        decoder = version("av"), timed
        if facts.get(OWN):
            network = facts["network"]
            own = partial(decode_for, frames=_own_frames(network), pipeline=own_pipeline(network))
            return Cache(self.folder, own, (pipeline_settings(network), decoder), stills.parts)
        count, size, snippet = self._as_taken(facts)
        count = stored_frames(count, snippet)
        side, in_runs = stored_side(size, snippet), (snippet,) if snippet else ()
        sampled = partial(decode, frames=count, side=side, timed=timed, snippet=snippet)
        return Cache(self.folder, sampled, (count, side, decoder, *in_runs), stills.parts)

    def _as_taken(self, facts: Facts) -> Framing:
        """What a model's file declares overrules the keys."""
        frames, size, snippet = self._framing(facts)
        frames, size = facts.get("frames", frames), facts.get("side", size)
        snippet = facts.get("snippet", snippet)
        return Framing(frames, size, None if not snippet or frames % snippet else snippet)

    def samples(
        self, arrays: list[Decoded], labels: list[int], groups: Tensor, facts: Facts
    ) -> Clips:
        frames, size, snippet = (0, None, None) if facts.get(OWN) else self._as_taken(facts)
        return Clips(arrays, labels, groups, size, self.flip, self.crop, snippet, frames)

    def _reading(self, purpose: Purpose, model: str, facts: Facts | None) -> Reading:
        """The first fold is the default, which yields to a test split."""
        reading = super()._reading(purpose, model, facts)
        reading.keys.fold = None if self.fold == 1 else self.fold
        return reading

    def preprocessing(self, facts: Facts) -> str:
        if facts.get(OWN):
            network = facts["network"]
            return f"Each clip gives {_own_frames(network)} frames. {pipeline_note(network)}"
        frames, side, snippet = self._as_taken(facts)
        taken = f"frames, in runs of {snippet}," if (snippet or 1) > 1 else "evenly spaced frames"
        return (
            f"Each clip gives {frames} {taken} of {side} × {side}, from 0 to 1; see "
            "data.frames and data.size. Any normalisation must lie inside the model."
        )


def _takes_clips(model: str) -> bool:
    with needing("video"):
        return takes_clips(model)


def _described(model: str, classes: Sequence[str] | None) -> dict[str, Any]:
    return dict(describe(model, classes, video=_takes_clips(model)))


def _own_frames(network: Facts) -> int:
    return int(network.get("frames", STILLS.frames))
