"""The video adapter."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar

from torch import Tensor

from toughen.core import Corruption, Lexicon, Splits, ToughenError

from ..shared.division import ANNOTATED, Division
from ..shared.files.cache import Cache, Decoded
from ..shared.files.entries import Entry, Reading
from ..shared.files.listings import Listing, list_files
from ..shared.files.media import Facts, Media, spread_out
from ..shared.limits import require_within
from ..shared.networks.clips import Pretrained
from ..shared.networks.published import (
    OWN,
    describe,
    own_pipeline,
    pipeline_note,
    pipeline_settings,
)
from ..shared.outside.files import declared, is_published
from ..shared.outside.shapes import frame_facts
from ..shared.schedule import suggested_fine_tuning, suggested_training
from . import stills
from .clips import Clips, stored_side
from .corruptions import CORRUPTIONS
from .decoding import SUFFIXES, decode, decode_for, hdr_remarks
from .layouts import find_lists, official, source_video
from .models import PreActResNet3D, ResNet3D, ResNeXt3D, SwinT, TorchVision


class Video(Media):
    """Clips of any length, size, rate and codec.

    Args:
        path: UCF-101, HMDB-51, a folder of class folders, or a table of paths and labels.
        lists: The folder of official lists. One with its usual name is found unasked.
        fold: Which of the official splits to use, or the fold to report on.
        frames: How many frames to sample from each clip, evenly.
        size: The side of the frames that the model sees.
        flip: Whether training mirrors clips. Turn it off if left and right matter.
        crop: Whether training crops and scales clips at random.
        skip_bad: Whether to leave out missing and corrupt files, and not stop.
        cache: Where decoded clips are kept; by default under ~/.cache/toughen.
        encoding: The encoding of tables and lists.
        label: A table's column of labels, or several columns of targets; or `folder`.
        group: A table's column of sources, each of which stays on one side of a split.
        split: The split to report on, or the column that holds the splits.
        name: A data set on the Hugging Face hub, for when there is no path.
        config: Which of its configurations.
        same_groups: Whether a source may be on both sides of a split, and none is looked for.
    """

    kind, noun, suffixes = "video", "clips", SUFFIXES
    models: ClassVar = {
        "resnet18": ResNet3D,
        "preact-resnet18": PreActResNet3D,
        "resnext101": ResNeXt3D,
        "swin-t": SwinT,
        "torchvision": TorchVision,
    }
    published = Pretrained
    _later_keys = ("label", "group", "split", "name", "config", "crop", "same_groups")

    def __init__(
        self,
        path: Path | None = None,
        *,
        lists: str | None = None,
        fold: int = 1,
        frames: int = 16,
        size: int = 112,
        flip: bool = True,
        skip_bad: bool = False,
        cache: Path | None = None,
        encoding: str = "utf-8",
        label: str | Sequence[str] | None = None,
        crop: bool = True,
        group: str | None = None,
        split: str | None = None,
        name: str | None = None,
        config: str | None = None,
        same_groups: bool = False,
    ) -> None:
        if not (1 <= frames <= 1024 and 8 <= size <= 1024):
            raise ToughenError(
                f"frames must be 1 to 1024 and size 8 to 1024, not {frames} and {size}."
            )
        require_within(frames * size**2, 2**27, "A clip", "pixels", "lower frames or size")
        division = Division(group, split, None if fold == 1 else fold, same_groups)
        super().__init__(path, skip_bad, cache, encoding, label, division, name, config)
        self.lists, self.fold, self.frames, self.size, self.flip = lists, fold, frames, size, flip
        self.crop = crop

    def read_for(self, model: str, facts: Facts | None) -> Splits:
        splits = super().read_for(model, facts)
        if facts is not None or not is_published(model, self.models):
            return splits
        network = describe(model, splits.classes, video=True)
        return replace(splits, facts={**splits.facts, "network": network})

    def suggest(self, splits: Splits) -> dict[str, dict[str, Any]]:
        training, size = suggested_training(len(splits.train), steps=600, most_epochs=60), 32
        if "network" in splits.facts:
            training, size = suggested_fine_tuning(len(splits.train)), 2
        threat = {"eps": 8 / 255, "bounds": [0, 1]}
        return {"threat": threat, "train": training, "eval": {"batch_size": size}}

    def corruptions(self, lexicon: Lexicon | None = None) -> dict[str, Corruption]:
        return CORRUPTIONS

    def listing(self, path: Path, reading: Reading) -> Listing:
        if lists := find_lists(path.absolute(), self.lists):
            return official(path, lists, self.fold, self.encoding), []
        entries, notes = list_files(path, replace(reading, gather=stills.gatherer(path)))
        return entries, notes + hdr_remarks([entry.path for entry in spread_out(entries)])

    def group(self, entry: Entry) -> str | None:
        return entry.mark.group or source_video(entry)

    def source(self, entry: Entry) -> str | None:
        """HMDB-51 cuts several actions from one film, and keeps each action's clips together."""
        video = source_video(entry)
        if video and f"v_{entry.label}_g" not in video:
            video = f"{video} ({entry.label})"
        return entry.mark.group or video

    def survey(self, files: Sequence[Path]) -> Facts:
        return {"channels": 3}

    def cache(self, facts: Facts) -> Cache:
        # Decoders differ in their colours, from one version to the next.
        timed = ANNOTATED in facts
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

    def _reading(self, facts: Facts | None, bare: bool) -> Reading:
        """Official lists have used up `fold`."""
        reading = super()._reading(facts, bare)
        if self.path and find_lists(self.path.absolute(), self.lists):
            return replace(reading, division=replace(reading.division, fold=None))
        return reading

    def _facts_for(self, model: str, files: Sequence[Path]) -> Facts:
        if not is_published(model, self.models):
            return {**frame_facts(declared(model)[0]), **self.survey(files)}
        network = describe(model, None, video=True)
        return {"channels": 3, "classes": network["outputs"], "network": network, OWN: True}

    def _preprocessing(self, facts: Facts) -> str:
        if facts.get(OWN):
            network = facts["network"]
            return f"Each clip gives {network['frames']} frames. {pipeline_note(network)}"
        frames, side = facts.get("frames", self.frames), facts.get("side", self.size)
        return (
            f"Each clip gives {frames} evenly spaced frames of {side} × {side}, from 0 to 1; see "
            "data.frames and data.size. Any normalisation must lie inside the model."
        )
