"""The video adapter."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from torch import Tensor

from toughen.core import Corruption, Lexicon, Splits, ToughenError

from ..shared.files.cache import Cache, Decoded
from ..shared.files.listings import Entry, Listing
from ..shared.files.media import Facts, Media
from ..shared.limits import require_within
from ..shared.schedule import suggested_training
from .clips import Clips, stored_side
from .corruptions import CORRUPTIONS
from .decoding import SUFFIXES, decode
from .layouts import find_lists, official, source_video
from .models import PreActResNet3D, ResNet3D, ResNeXt3D, SwinT, TorchVision


class Video(Media):
    """Clips of any length, size, rate and codec.

    Args:
        path: UCF-101, HMDB-51, a folder of class folders, or a table of paths and labels.
        lists: The folder of official lists. One with its usual name is found unasked.
        fold: Which of the official splits to use.
        frames: How many frames to sample from each clip, evenly.
        size: The side of the frames that the model sees.
        flip: Whether training mirrors clips. Turn it off if left and right matter.
        skip_bad: Whether to leave out missing and corrupt files, and not stop.
        cache: Where decoded clips are kept; by default under ~/.cache/toughen.
        encoding: The encoding of tables and lists.
    """

    kind, noun, suffixes = "video", "clips", SUFFIXES
    models: ClassVar = {
        "resnet18": ResNet3D,
        "preact-resnet18": PreActResNet3D,
        "resnext101": ResNeXt3D,
        "swin-t": SwinT,
        "torchvision": TorchVision,
    }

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
    ) -> None:
        if not (1 <= frames <= 1024 and 8 <= size <= 1024):
            raise ToughenError(
                f"frames must be 1 to 1024 and size 8 to 1024, not {frames} and {size}."
            )
        require_within(frames * size**2, 2**27, "A clip", "pixels", "lower frames or size")
        super().__init__(path, skip_bad, cache, encoding)
        self.lists, self.fold, self.frames, self.size, self.flip = lists, fold, frames, size, flip

    def suggest(self, splits: Splits) -> dict[str, dict[str, Any]]:
        return {
            "threat": {"eps": 8 / 255, "bounds": [0, 1]},
            "train": suggested_training(len(splits.train), steps=600, most_epochs=60),
            "eval": {"batch_size": 32},
        }

    def corruptions(self, lexicon: Lexicon | None = None) -> dict[str, Corruption]:
        return CORRUPTIONS

    def listing(self, path: Path) -> Listing:
        if lists := find_lists(path.absolute(), self.lists):
            return official(path, lists, self.fold, self.encoding)
        if self.fold != 1:
            raise ToughenError("data.fold needs official lists; set data.lists to their folder.")
        return super().listing(path)

    def group(self, entry: Entry) -> str | None:
        return entry.group or source_video(entry)

    def survey(self, files: Sequence[Path]) -> Facts:
        return {"channels": 3}

    def cache(self, facts: Facts) -> Cache:
        frames, side = self.frames, stored_side(self.size)
        return Cache(self.folder, partial(decode, frames=frames, side=side), (frames, side))

    def samples(
        self, arrays: list[Decoded], labels: list[int], groups: Tensor, facts: Facts
    ) -> Clips:
        return Clips(arrays, labels, groups, self.size, self.flip)
