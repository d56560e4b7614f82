"""The image adapter."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import PIL.Image
from torch import Tensor

from toughen.core import Corruption, Lexicon, Splits, ToughenError

from ..shared.corruptions.images import CORRUPTIONS
from ..shared.division import Division
from ..shared.files.cache import Cache, Decoded
from ..shared.files.images import decode, fitted, opened, shorter_side
from ..shared.files.media import Facts, Media, spread_out
from ..shared.files.suffixes import IMAGES
from ..shared.groups import kept_together
from ..shared.keys import ignored_keys
from ..shared.networks.published import (
    OWN,
    Published,
    own_pipeline,
    pipeline_note,
    pipeline_settings,
)
from ..shared.networks.shallow import ShallowGrid
from ..shared.outside.files import declared, is_published
from ..shared.outside.shapes import frame_facts
from ..shared.outside.whole import Whole
from ..shared.schedule import HARDENING, suggested_training
from ..shared.targets.labeller import Labeller
from .models import PreActResNet, ResNet, WideResNet
from .packed import Packed, read_packed
from .samples import Images

LARGEST_USUAL_SIDE = 224
# Of 255. Twelve bits that are stored as sixteen span 16, and scaling overshoots a little.
FAINT = 20
RELATIVE_RATE = 0.03


class Image(Media):
    """Images of any size and kind.

    Args:
        path: Class folders, a table of paths and labels, arrays, or CIFAR-10's or MNIST's files.
        size: The side of the images that the model sees; by default their usual one, up to 224.
        grey: Whether the model sees one channel and not three.
        shift: The most that training moves an image, as a share of its side.
        flip: Whether training mirrors images. Turn it off if left and right matter.
        skip_bad: Whether to leave out missing and corrupt files, and not stop.
        cache: Where decoded images are kept; by default under ~/.cache/toughen.
        encoding: The encoding of tables.
        label: A table's column of labels, or several columns of targets; or `folder`.
        group: A table's column of sources, each of which stays on one side of a split.
        split: The split to report on, or the column that holds the splits.
        fold: The fold to report on.
        name: A data set on the Hugging Face hub, for when there is no path.
        config: Which of its configurations.
        same_groups: Whether a source may be on both sides of a split, and none is looked for.
    """

    kind, noun, suffixes = "image", "images", IMAGES
    models: ClassVar = {
        "resnet18": ResNet,
        "preact-resnet18": PreActResNet,
        "wide-resnet": WideResNet,
        "shallow": ShallowGrid,
    }
    published = Published
    _later_keys = (*Media._later_keys, "grey")
    _fallbacks: ClassVar = {"grey": True}

    def __init__(
        self,
        path: Path | None = None,
        *,
        size: int | None = None,
        shift: float = 0.125,
        flip: bool = True,
        skip_bad: bool = False,
        cache: Path | None = None,
        encoding: str = "utf-8",
        grey: bool = False,
        label: str | Sequence[str] | None = None,
        group: str | None = None,
        split: str | None = None,
        fold: int | str | None = None,
        name: str | None = None,
        config: str | None = None,
        same_groups: bool = False,
    ) -> None:
        if size is not None and not 8 <= size <= 4096:
            raise ToughenError(f"size must be from 8 to 4096, not {size}.")
        if not 0 <= shift <= 0.5:
            raise ToughenError(f"shift is a share of the side, from 0 to 0.5, not {shift}.")
        division = Division(group, split, fold, same_groups)
        super().__init__(path, skip_bad, cache, encoding, label, division, name, config)
        self.size, self.shift, self.flip, self.grey = size, shift, flip, grey
        self._file_keys: dict[str, object] = {
            "skip_bad": skip_bad,
            "cache": cache,
            "encoding": encoding != "utf-8",
        }
        self._file_keys |= {"label": label}

    def read_for(self, model: str, facts: Facts | None) -> Splits:
        division = self.division.as_trained(facts)
        packed = read_packed(self.existing_path(), True, division) if self.path else None
        splits = (
            self._unpacked(packed, facts, division) if packed else super().read_for(model, facts)
        )
        if facts is not None or not is_published(model, self.models):
            return splits
        network = Published.describe(model, splits.classes)
        found = {"network": network, "filter_rms": Published._filter_rms(network)}
        return replace(splits, facts={**splits.facts, **found})

    def read_all(self, model: str, facts: Facts | None, test_only: bool = False) -> Splits:
        division = self.division.as_audited(facts)
        if not (
            packed := read_packed(self.existing_path(), False, division) if self.path else None
        ):
            return super().read_all(model, facts, test_only)
        _, side, _, channels = packed.images.shape
        own = {} if self.size or is_published(model, self.models) else {"side": side}
        own |= {"channels": 1} if channels == 1 and own else {}
        facts = facts or {**self._facts_for(model, []), **own, **frame_facts(declared(model)[0])}
        rows, labels = list(enumerate(packed.marks)), [packed.classes[y] for y in packed.labels]
        whole = Whole.marked(rows, labels.__getitem__, test_only, Labeller(), division, self.path)
        whole = replace(whole, classes=packed.classes)
        images = Images(packed.images[whole.items], whole.numbers, None, 0, False)
        leaks = whole.leaks(
            lambda row: packed.marks[row].group,
            lambda row: hash(packed.images[row].tobytes()),
            self.noun,
        )
        notes = [*packed.notes, self._preprocessing(facts)]
        groups = [packed.marks[row].group for row in whole.items]
        samples = self._fitted(images, facts).with_places(group=groups)
        return whole.splits(samples, facts, notes, leaks)

    def suggest(self, splits: Splits) -> dict[str, dict[str, Any]]:
        count, side = len(splits.train), splits.facts["side"]
        training, model = suggested_training(count, steps=3400, most_epochs=60), {}
        if network := splits.facts.get("network"):
            training = suggested_training(count, steps=700, most_epochs=20) | HARDENING
            # Robust features are other features, so the rate is far above that of fine-tuning.
            # BatchNorm undoes the filters' scale, so there a step must be relative to it. Without
            # BatchNorm, as in a transformer, a network bears less.
            rate = float(f"{RELATIVE_RATE * (splits.facts.get('filter_rms') or 0):.1g}") or 1e-4
            training |= {"optimizer": "adamw", "lr": rate}
            model = {"size": Published._least_size(network, side)}
        return {
            "threat": {"eps": 8 / 255, "bounds": [0, 1]},
            "model": model,
            "train": training,
            "eval": {"batch_size": 128 if side <= 64 else 32},
        }

    def corruptions(self, lexicon: Lexicon | None = None) -> dict[str, Corruption]:
        return CORRUPTIONS

    def survey(self, files: Sequence[Path]) -> Facts:
        usual = statistics.median_low([side for side in map(shorter_side, files) if side] or [32])
        side = self.size or max(8, min(usual, LARGEST_USUAL_SIDE))
        return {"channels": 1 if self.grey else 3, "side": side}

    def cache(self, facts: Facts) -> Cache:
        if self.size is None and facts.get(OWN):
            scale, settings = self._scaling(facts), pipeline_settings(facts["network"])
            return Cache(self.folder, lambda path: scale(opened(path)), settings)
        side, grey = self.size or facts.get("shape", facts["side"]), facts["channels"] == 1
        return Cache(
            self.folder, partial(decode, side=side, grey=grey), (side, 1) if grey else side
        )

    def samples(
        self, arrays: list[Decoded], labels: list[int], groups: Tensor, facts: Facts
    ) -> Images:
        return Images(arrays, labels, groups, self.shift, self.flip)

    def remarks(self, arrays: list[Decoded], facts: Facts) -> list[str]:
        spread = spread_out(arrays)
        blank = sum(np.ptp(image.array(), axis=(0, 1)).max() <= FAINT for image in spread)
        note = (
            f"{blank:,} of {len(spread):,} images looked at are nearly blank. Stretch a 16-bit "
            "file's values to fill its range, and give a white shape a background."
        )
        notes = [note] if blank else []
        if facts["channels"] > 1 and not any(np.ptp(i.array(), axis=2).any() for i in spread):
            notes.append("The images are grey. With data.grey=true, so is the attack.")
        return notes

    def _facts_for(self, model: str, files: Sequence[Path]) -> Facts:
        if not is_published(model, self.models):
            return {**self.survey(files), **frame_facts(declared(model)[0])}
        network = Published.describe(model)
        facts = {"channels": len(network["mean"]), "side": self.size or network["size"]}
        return facts | {"classes": network["outputs"], "network": network, OWN: not self.size}

    def _scaling(self, facts: Facts) -> Callable[[PIL.Image.Image], np.ndarray]:
        if not facts.get(OWN):
            return partial(
                fitted, side=facts.get("shape", facts["side"]), grey=facts["channels"] == 1
            )
        pipeline = own_pipeline(facts["network"])
        return lambda image: pipeline([image])[0]

    def _preprocessing(self, facts: Facts) -> str:
        if self.size is None and facts.get(OWN):
            return pipeline_note(facts["network"])
        height, width = (self.size,) * 2 if self.size else facts.get("shape", [facts["side"]] * 2)
        colour = "grey" if facts["channels"] == 1 else "RGB"
        return (
            f"Images are scaled and cropped to {height} × {width} in {colour}, from 0 to 1; see "
            "data.size and data.grey. Any normalisation must lie inside the model."
        )

    def _unpacked(self, packed: Packed, facts: Facts | None, division: Division) -> Splits:
        notes = [*packed.notes]
        notes += ignored_keys(
            f"{packed.title} have no table, and need no decoding", **self._file_keys
        )
        if division.guarded:
            division.require_marks(packed.marks, self.path)
        train, test = division.sides(packed.marks, self.path, notes)
        groups = [[packed.marks[row].group for row in rows] for rows in (train, test)]
        if not test:
            division.require_separable(groups[0], [str(packed.labels[r]) for r in train], self.path)
        _, side, _, channels = packed.images.shape
        found = {
            "channels": 1 if self.grey else channels,
            "side": self.size or (facts or {}).get("side", side),
            **division.facts,
        }
        if self.flip and channels == 1:
            notes.append(f"{packed.title} often hold digits or letters, so they aren't mirrored.")
        flip = self.flip and channels > 1

        def samples(rows: list[int], own: list[str]) -> Images:
            labels = [packed.labels[row] for row in rows]
            images = Images(packed.images[rows], labels, None, self.shift, flip)
            images.groups = kept_together(own, images.hashes if division.guarded else ())
            return self._fitted(images, found).with_places(group=own)

        tested = samples(test, groups[1]) if test else None
        leaks = division.leaks(groups[0], groups[1], self.noun)
        return Splits(
            samples(train, groups[0]), tested, packed.classes, found, notes, warnings=leaks
        )

    def _fitted(self, images: Images, facts: Facts) -> Images:
        assert images.held is not None
        if facts.get(OWN) or images.held.shape[1:] != (
            facts["side"],
            facts["side"],
            facts["channels"],
        ):
            scale = self._scaling(facts)
            images.prepare = lambda stored: scale(
                PIL.Image.fromarray(stored.squeeze()).convert("RGB")
            )
        return images
