"""The video adapter."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from toughen.core import Adapter, Splits, ToughenError, Unlabelled

from ..cache import Cache, Decoded, cache_folder
from ..classes import check_spellings, class_numbers, ordered_classes
from ..groups import linked
from ..listings import Entry, Listing, list_files
from ..schedule import suggested_training
from .clips import Clips, stored_side
from .decoding import SUFFIXES, decode
from .layouts import find_lists, official, source_video
from .models import PreActResNet3D, ResNet3D, SwinT, TorchVision


class Video(Adapter):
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

    models: ClassVar = {
        "resnet18": ResNet3D,
        "preact-resnet18": PreActResNet3D,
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
        self.path, self.lists, self.fold = path and Path(path).expanduser(), lists, fold
        self.size, self.flip, self.skip_bad, self.encoding = size, flip, skip_bad, encoding
        side = stored_side(size)
        folder = Path(cache).expanduser() if cache else cache_folder("video")
        self.cache = Cache(folder, partial(decode, frames=frames, side=side), (frames, side))

    def read(self) -> Splits:
        listing, source = self._listing(), self.path or Path()
        decoded, faults = self.cache.fill(
            [e.path for e in listing.train + listing.test], self.progress
        )
        train, test = (
            [e for e in part if e.path in decoded] for part in (listing.train, listing.test)
        )
        if faults and not (self.skip_bad and train and (test or not listing.test)):
            remedy = "Mend or remove them, check data.lists, or set data.skip_bad=true."
            raise self.cache.complaint(faults, "Too few are left." if self.skip_bad else remedy)
        notes = listing.notes + _losses(listing, train, test) + _shared_groups(train, test)
        notes += check_spellings((entry.label for entry in train), source)
        classes = ordered_classes(entry.label for entry in train)
        samples = [
            self._clips(part, class_numbers([e.label for e in part], classes, source), decoded)
            for part in (train, test)
        ]
        return Splits(samples[0], samples[1] if test else None, classes, {"channels": 3}, notes)

    def suggest(self, splits: Splits) -> dict[str, dict[str, Any]]:
        return {
            "threat": {"eps": 8 / 255, "bounds": [0, 1]},
            "train": suggested_training(len(splits.train), steps=600, most_epochs=60),
            "eval": {"batch_size": 32},
        }

    def read_new(self, path: Path, classes: Sequence[str], facts: Mapping[str, Any]) -> Unlabelled:
        decoded, faults = self.cache.fill([path], self.progress)
        if faults:
            raise ToughenError(f"{path} can't be used ({faults[path]}); give video files.")
        return Unlabelled(self._clips([Entry(path, "")], [0], decoded))

    def _listing(self) -> Listing:
        if self.path is None:
            raise ToughenError(
                "data.path has no value; set it to a folder of clips or a table of them."
            )
        if not self.path.exists():
            raise ToughenError(
                f"There is no file or folder {self.path.absolute()}; mend data.path."
            )
        if lists := find_lists(self.path.absolute(), self.lists):
            return official(self.path, lists, self.fold, self.encoding)
        if self.fold != 1:
            raise ToughenError("data.fold needs official lists; set data.lists to their folder.")
        return list_files(self.path, SUFFIXES, self.encoding)

    def _clips(
        self, entries: list[Entry], labels: list[int], decoded: dict[Path, Decoded]
    ) -> Clips:
        # Clips of one source look alike, as do copies, so no split made here may part them.
        clips = [decoded[entry.path] for entry in entries]
        groups = linked([_group(entry) for entry in entries], [clip.sha256 for clip in clips])
        return Clips(clips, labels, groups, self.size, self.flip)


def _group(entry: Entry) -> str | None:
    return entry.group or source_video(entry)


def _losses(listing: Listing, train: list[Entry], test: list[Entry]) -> list[str]:
    skipped = len(listing.train) + len(listing.test) - len(train) - len(test)
    notes = [f"{skipped:,} missing or unreadable files were skipped."] * bool(skipped)
    if lost := len(listing.test) - len(test):
        notes.append(f"That leaves {len(test):,} of the {len(test) + lost:,} test clips.")
    if gone := sorted({entry.label for entry in listing.train} - {entry.label for entry in train}):
        names = ", ".join(gone[:12]) + ", …" * (len(gone) > 12)
        notes.append(f"These classes have no training clip left: {names}.")
    return notes


def _shared_groups(train: list[Entry], test: list[Entry]) -> list[str]:
    seen = {_group(entry) for entry in train} - {None}
    shared = sum(_group(entry) in seen for entry in test)
    note = (
        f"{shared:,} test clips share a source or group with training clips, which flatters them."
    )
    return [note] * bool(shared)
