"""The image adapter."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import PIL.Image
from torch import Tensor

from toughen.core import Corruption, Lexicon, Row, Samples, Splits, ToughenError

from ..shared.corruptions.images import CORRUPTIONS
from ..shared.files.cache import Cache, Decoded
from ..shared.files.images import decode, fitted, opened, shorter_side
from ..shared.files.media import DATASETS, USUAL, Media, spread_out
from ..shared.files.suffixes import IMAGES
from ..shared.manifest.adapter import Facts, Ranks
from ..shared.manifest.reading import Reading
from ..shared.manifest.selection import Sides
from ..shared.manifest.sources import blocks_of, linked, uncommon
from ..shared.networks.published import (
    OWN,
    fine_tuning_rate,
    own_pipeline,
    pipeline_note,
    pipeline_settings,
)
from ..shared.networks.published import Published as Published
from ..shared.networks.shallow import ShallowGrid
from ..shared.networks.shapes import declared, frame_facts, is_published
from ..shared.schedule import HARDENING, suggested_training
from .layouts import arrays, cifar, idx
from .models import PreActResNet, ResNet, WideResNet
from .samples import Images

LARGEST_USUAL_SIDE = 224
# Of 255. Twelve bits that are stored as sixteen span 16, and scaling overshoots a little.
FAINT = 20


@dataclass(eq=False, kw_only=True)
class Image(Media):
    """Images of any size and kind: in class folders, under a table, or packed in arrays.

    Args:
        size: The side of the images that the model sees; by default their usual one, up to 224.
        shift: The most that training moves an image, as a share of its side.
        flip: Whether training mirrors images. Turn it off if left and right matter.
        grey: Whether the model sees one channel and not three.
    """

    size: int | None = None
    shift: float = 0.125
    flip: bool = True
    grey: bool = False

    kind, noun, suffixes = "image", "images", IMAGES
    layouts: ClassVar[Ranks] = (cifar.LAYOUT, idx.LAYOUT, arrays.LAYOUT, DATASETS), USUAL
    models: ClassVar = {
        "resnet18": ResNet,
        "preact-resnet18": PreActResNet,
        "wide-resnet": WideResNet,
        "shallow": ShallowGrid,
    }
    published = Published
    fallbacks: ClassVar = {"grey": True}

    def __post_init__(self) -> None:
        if self.size is not None and not 8 <= self.size <= 4096:
            raise ToughenError(f"size must be from 8 to 4096, not {self.size}.")
        if not 0 <= self.shift <= 0.5:
            raise ToughenError(f"shift is a share of the side, from 0 to 0.5, not {self.shift}.")

    def survey(self, rows: list[Row], reading: Reading) -> Facts:
        if not _is_packed(rows):
            return super().survey(rows, reading)
        side, _, channels = rows[0].content.shape
        facts = {"channels": 1 if self.grey else channels, "side": self.size or side}
        if reading.purpose == "audit":
            facts = dict(reading.trained or self._as_taken(facts, reading.model))
            reading.note(self.preprocessing(facts))
        elif self.flip and channels == 1:
            reading.note(
                "Arrays of grey images often hold digits or letters, so they aren't mirrored."
            )
        reading.ignore(
            "arrays need no decoding", cache=self.cache, encoding=self.encoding != "utf-8"
        )
        trained = reading.trained
        return {**trained, "side": self.size or trained["side"]} if trained else facts

    def usable(self, sides: Sides, facts: Facts, reading: Reading) -> Sides:
        is_packed = _is_packed(sides.train or sides.test)
        return sides if is_packed else super().usable(sides, facts, reading)

    def decode(self, rows: list[Row], labels: list[int], facts: Facts, reading: Reading) -> Samples:
        if not _is_packed(rows):
            return super().decode(rows, labels, facts, reading)
        if len(shapes := {row.content.shape for row in rows}) > 1:
            raise ToughenError(f"The images are shaped {sorted(shapes)}; give all the same shape.")
        held = np.stack([row.content for row in rows])
        images = Images(held, labels, None, self.shift, self.flip and held.shape[3] > 1)
        images.groups = linked(blocks_of(rows), uncommon(images.hashes))
        if facts.get(OWN) or held.shape[1:] != (facts["side"], facts["side"], facts["channels"]):
            scale = self._scaling(facts)
            images.prepare = lambda one: scale(PIL.Image.fromarray(one.squeeze()).convert("RGB"))
        return images

    def count_copies(self, sides: Sides, facts: Facts, reading: Reading) -> int:
        if not _is_packed(sides.test):
            return super().count_copies(sides, facts, reading)
        trained = {hash(row.content.tobytes()) for row in sides.train}
        return sum(hash(row.content.tobytes()) in trained for row in sides.test)

    def completed(self, splits: Splits, sides: Sides, reading: Reading) -> Splits:
        if reading.purpose != "train" or not is_published(reading.model, self.models):
            return splits
        network = Published.describe(reading.model, splits.classes)
        found = {"network": network, "filter_rms": Published._filter_rms(network)}
        return replace(splits, facts={**splits.facts, **found})

    def suggest(self, splits: Splits) -> dict[str, dict[str, Any]]:
        count, side = len(splits.train), splits.facts["side"]
        training, model = suggested_training(count, steps=3400, most_epochs=60), {}
        if network := splits.facts.get("network"):
            training = suggested_training(count, steps=700, most_epochs=20) | HARDENING
            rate = fine_tuning_rate(splits.facts.get("filter_rms"))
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

    @staticmethod
    def for_pipeline(x: Any, mask: Any) -> list[Any]:
        x = np.moveaxis(x, 1, -1) if x.ndim == 4 and x.shape[1] in (1, 3) else x
        if x.ndim != 4 or x.shape[-1] not in (1, 3) or (x.max() > 2 and (x % 1 == 0).all()):
            raise ToughenError(
                "Give a pipeline's images shaped (N, 3, height, width), with values from 0 to 1."
            )
        pixels = (x.clip(0, 1) * 255).round().astype(np.uint8)
        return list(map(PIL.Image.fromarray, pixels[..., 0] if x.shape[-1] == 1 else pixels))

    def facts_of(self, files: Sequence[Path], reading: Reading) -> Facts:
        usual = statistics.median_low([side for side in map(shorter_side, files) if side] or [32])
        side = self.size or max(8, min(usual, LARGEST_USUAL_SIDE))
        facts = {"channels": 1 if self.grey else 3, "side": side}
        return self._as_taken(facts, reading.model) if reading.purpose == "audit" else facts

    def decoder(self, facts: Facts) -> Cache:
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

    def _as_taken(self, facts: Facts, model: str) -> Facts:
        """The facts for a model that was trained elsewhere, as far as it tells what it takes."""
        if not is_published(model, self.models):
            return {**facts, **frame_facts(declared(model)[0])}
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

    def preprocessing(self, facts: Facts) -> str:
        if self.size is None and facts.get(OWN):
            return pipeline_note(facts["network"])
        height, width = (self.size,) * 2 if self.size else facts.get("shape", [facts["side"]] * 2)
        colour = "grey" if facts["channels"] == 1 else "RGB"
        return (
            f"Images are scaled and cropped to {height} × {width} in {colour}, from 0 to 1; see "
            "data.size and data.grey. Any normalisation must lie inside the model."
        )


def _is_packed(rows: Sequence[Row]) -> bool:
    """Whether their layout holds the pixels, so that there are no files to decode."""
    return isinstance(rows[0].content, np.ndarray)
