"""The audio adapter."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from torch import Tensor

from toughen.core import Corruption, Lexicon, Row, Splits, ToughenError

from ..shared.corruptions.signals import CORRUPTIONS
from ..shared.files.cache import Cache, Decoded
from ..shared.files.media import DATASETS, USUAL, Media
from ..shared.files.walking import stem_of
from ..shared.manifest.adapter import Facts, Ranks
from ..shared.manifest.reading import Reading
from ..shared.manifest.selection import Sides
from ..shared.networks.shallow import ShallowWaveform
from ..shared.networks.shapes import declared, is_published
from ..shared.schedule import suggested_fine_tuning, suggested_training
from . import spoken_digits
from .decoding import SUFFIXES, decode, rate_of
from .models import MelResNet
from .pretrained import PretrainedAudio, describe
from .waveforms import Waveforms

# About three steps of a 16-bit file.
SILENCE = 1e-4


@dataclass(eq=False, kw_only=True)
class Audio(Media):
    """Audio of any length, sample rate and number of channels.

    Args:
        rate: The sample rate in Hz to resample to; by default the commonest among the files.
        seconds: How much of the start of each recording to keep.
    """

    rate: int | None = None
    seconds: float = 10.0

    kind, noun, suffixes = "audio", "audio files", SUFFIXES
    layouts: ClassVar[Ranks] = (DATASETS, spoken_digits.LAYOUT, spoken_digits.CONTRARY_TABLE), USUAL
    models: ClassVar = {"mel-resnet": MelResNet, "shallow": ShallowWaveform}
    published = PretrainedAudio

    def __post_init__(self) -> None:
        if self.rate is not None and not 1000 <= self.rate <= 768_000:
            raise ToughenError(f"rate is the sample rate in Hz, such as 16000, not {self.rate}.")
        if not 0.01 <= self.seconds <= 3600:
            raise ToughenError(f"seconds must be from 0.01 to 3600, not {self.seconds}.")

    def load(self, rows: list[Row], reading: Reading) -> list[Row]:
        """Speech Commands (Warden, 2018) names each file after its speaker."""
        for row in (row for row in rows if "_nohash_" in row.source and not reading.stored):
            row.group = row.group or stem_of(row.source).partition("_nohash_")[0]
        return rows

    def completed(self, splits: Splits, sides: Sides, reading: Reading) -> Splits:
        if reading.purpose != "train" or not is_published(reading.model, self.models):
            return splits
        network = describe(reading.model, splits.classes)
        return replace(splits, facts={"rate": splits.facts["rate"], "network": network})

    def suggest(self, splits: Splits) -> dict[str, dict[str, Any]]:
        training, size = suggested_training(len(splits.train), steps=800, most_epochs=60), 32
        if "network" in splits.facts:
            training, size = suggested_fine_tuning(len(splits.train)), 4
        threat = {"eps": 0.03, "relative": True}
        return {"threat": threat, "train": training, "eval": {"batch_size": size}}

    def corruptions(self, lexicon: Lexicon | None = None) -> dict[str, Corruption]:
        return CORRUPTIONS

    def mismatch(self, facts: Facts, others: Facts) -> str | None:
        """A model runs at any sample rate, but hears the wrong pitch."""
        if others.get("rate") in (None, facts["rate"]):
            return None
        return (
            f"was trained on audio at {others['rate']:,} Hz, but this is at {facts['rate']:,} Hz. "
            "Train both runs with the same data.rate."
        )

    def facts_of(self, files: Sequence[Path], reading: Reading) -> Facts:
        if is_published(reading.model, self.models):
            network = describe(reading.model, None)
            rate = network["extractor"]["sampling_rate"]
            return {"rate": rate, "classes": network["outputs"], "network": network}
        shape, exported = declared(reading.model)
        rate = exported.get("rate") or self.rate
        facts = {"rate": rate or statistics.mode([r for r in map(rate_of, files) if r] or [16000])}
        return facts | ({"steps": math.prod(filter(None, shape))} if shape and all(shape) else {})

    def decoder(self, facts: Facts) -> Cache:
        if self.rate not in (None, facts["rate"]):
            raise ToughenError(f"The model takes audio at {facts['rate']} Hz; leave out data.rate.")
        # One sample more than is kept shows which recordings were cut.
        rate, most = facts["rate"], self._most(facts) + 1
        return Cache(self.folder, partial(decode, rate=rate, most=most), (rate, most))

    def samples(
        self, arrays: list[Decoded], labels: list[int], groups: Tensor, facts: Facts
    ) -> Waveforms:
        return Waveforms(arrays, labels, groups, self._most(facts), "steps" in facts)

    def remarks(self, arrays: list[Decoded], facts: Facts) -> list[str]:
        cut = sum(len(audio.array()) > self._most(facts) for audio in arrays)
        silent = sum(abs(audio.array()).max() < SILENCE for audio in arrays)
        seconds = self._most(facts) / facts["rate"]
        notes = {
            f"{cut:,} recordings were cut to {seconds:g} s; see data.seconds.": cut,
            f"{silent:,} recordings are silent, or their channels cancel each other.": silent,
        }
        return [note for note, count in notes.items() if count]

    def _most(self, facts: Facts) -> int:
        return facts.get("steps") or round(self.seconds * facts["rate"])

    def preprocessing(self, facts: Facts) -> str:
        note = f"Recordings are attacked as one channel at {facts['rate']:,} Hz"
        if "network" in facts:
            return f"{note}. The model's {facts['network']['extractor']['class']} lies inside it."
        fixed = f", cut or padded to {facts['steps']:,} steps" if "steps" in facts else ""
        return f"{note}{fixed}; see data.rate. Any feature extraction must lie inside the model."
