"""The video adapter."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar

from torch import Tensor

from toughen.core import Corruption, Lexicon, Row, Splits, ToughenError

from ..shared.files.cache import Cache, Decoded
from ..shared.files.media import DATASETS, USUAL, Media, spread_out
from ..shared.files.walking import stem_of
from ..shared.limits import require_within
from ..shared.manifest.adapter import Facts, Ranks
from ..shared.manifest.reading import Purpose, Reading
from ..shared.manifest.selection import Sides
from ..shared.networks.clips import PretrainedVideo
from ..shared.networks.published import (
    OWN,
    describe,
    own_pipeline,
    pipeline_note,
    pipeline_settings,
)
from ..shared.networks.shapes import declared, frame_facts, is_published
from ..shared.schedule import suggested_fine_tuning, suggested_training
from . import stills
from .clips import Clips, stored_side
from .corruptions import CORRUPTIONS
from .decoding import SUFFIXES, decode, decode_for, hdr_remarks
from .layouts import hmdb51, kinetics, ucf101
from .models import PreActResNet3D, ResNet3D, ResNeXt3D, SwinT, TorchVision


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
    """

    fold: int = 1
    lists: str | None = None
    frames: int = 16
    size: int = 112
    flip: bool = True
    crop: bool = True

    kind, noun, suffixes = "video", "clips", SUFFIXES
    layouts: ClassVar[Ranks] = (DATASETS, ucf101.LAYOUT, hmdb51.LAYOUT, kinetics.LAYOUT), USUAL
    models: ClassVar = {
        "resnet18": ResNet3D,
        "preact-resnet18": PreActResNet3D,
        "resnext101": ResNeXt3D,
        "swin-t": SwinT,
        "torchvision": TorchVision,
    }
    published = PretrainedVideo

    def __post_init__(self) -> None:
        if not (1 <= self.frames <= 1024 and 8 <= self.size <= 1024):
            raise ToughenError(
                f"frames must be 1 to 1024 and size 8 to 1024, not {self.frames} and {self.size}."
            )
        require_within(
            self.frames * self.size**2, 2**27, "A clip", "pixels", "lower frames or size"
        )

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
        network = describe(reading.model, splits.classes, video=True)
        return replace(splits, facts={**splits.facts, "network": network})

    def suggest(self, splits: Splits) -> dict[str, dict[str, Any]]:
        training, size = suggested_training(len(splits.train), steps=600, most_epochs=60), 32
        if "network" in splits.facts:
            training, size = suggested_fine_tuning(len(splits.train)), 2
        threat = {"eps": 8 / 255, "bounds": [0, 1]}
        return {"threat": threat, "train": training, "eval": {"batch_size": size}}

    def corruptions(self, lexicon: Lexicon | None = None) -> dict[str, Corruption]:
        return CORRUPTIONS

    def facts_of(self, files: Sequence[Path], reading: Reading) -> Facts:
        if not is_published(reading.model, self.models) or reading.purpose != "audit":
            return {**frame_facts(declared(reading.model)[0]), "channels": 3}
        network = describe(reading.model, None, video=True)
        return {"channels": 3, "classes": network["outputs"], "network": network, OWN: True}

    def remarks(self, arrays: list[Decoded], facts: Facts) -> list[str]:
        return hdr_remarks([array.source for array in spread_out(arrays)])

    def decoder(self, facts: Facts) -> Cache:
        # Decoders differ in their colours, from one version to the next.
        timed = facts.get("by_time", True)
        decoder = version("av"), timed
        if facts.get(OWN):
            network = facts["network"]
            own = partial(decode_for, frames=network["frames"], pipeline=own_pipeline(network))
            return Cache(self.folder, own, (pipeline_settings(network), decoder), stills.parts)
        count, side = facts.get("frames", self.frames), stored_side(facts.get("side", self.size))
        sampled = partial(decode, frames=count, side=side, timed=timed)
        return Cache(self.folder, sampled, (count, side, decoder), stills.parts)

    def samples(
        self, arrays: list[Decoded], labels: list[int], groups: Tensor, facts: Facts
    ) -> Clips:
        size = None if facts.get(OWN) else facts.get("side", self.size)
        return Clips(arrays, labels, groups, size, self.flip, self.crop)

    def _reading(self, purpose: Purpose, model: str, facts: Facts | None) -> Reading:
        """The first fold is the default, which yields to a test split."""
        reading = super()._reading(purpose, model, facts)
        reading.keys.fold = None if self.fold == 1 else self.fold
        return reading

    def preprocessing(self, facts: Facts) -> str:
        if facts.get(OWN):
            network = facts["network"]
            return f"Each clip gives {network['frames']} frames. {pipeline_note(network)}"
        frames, side = facts.get("frames", self.frames), facts.get("side", self.size)
        return (
            f"Each clip gives {frames} evenly spaced frames of {side} × {side}, from 0 to 1; see "
            "data.frames and data.size. Any normalisation must lie inside the model."
        )
