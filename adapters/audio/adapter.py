"""The audio adapter."""

import math
import re
import statistics
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from torch import Tensor

from toughen.core import Corruption, Lexicon, Splits, ToughenError

from ..shared.corruptions.signals import CORRUPTIONS
from ..shared.division import Division, Mark
from ..shared.files.cache import Cache, Decoded
from ..shared.files.entries import Entry, Reading
from ..shared.files.listings import Listing, list_files
from ..shared.files.media import Facts, Media
from ..shared.networks.shallow import ShallowWaveform
from ..shared.outside.files import declared, is_published
from ..shared.schedule import suggested_fine_tuning, suggested_training
from ..shared.splits import children
from .decoding import SUFFIXES, decode, rate_of
from .models import MelResNet
from .pretrained import Pretrained, describe
from .waveforms import Waveforms

# The Free Spoken Digit Dataset tests on each speaker's first five takes of each digit.
SPOKEN_DIGIT, TEST_TAKES = re.compile(r"(\d)_(.+)_(\d+)"), 5
# About three steps of a 16-bit file.
SILENCE = 1e-4


class Audio(Media):
    """Audio of any length, sample rate and number of channels.

    Args:
        path: The spoken digits, a folder of class folders, or a table of paths and labels.
        rate: The sample rate in Hz to resample to; by default the commonest among the files.
        seconds: How much of the start of each recording to keep.
        skip_bad: Whether to leave out missing and corrupt files, and not stop.
        cache: Where decoded audio is kept; by default under ~/.cache/toughen.
        encoding: The encoding of tables.
        label: A table's column of labels, or several columns of targets; or `folder`.
        group: A table's column of sources, each of which stays on one side of a split.
        split: The split to report on, or the column that holds the splits.
        fold: The fold to report on.
        name: A data set on the Hugging Face hub, for when there is no path.
        config: Which of its configurations.
        same_groups: Whether a source may be on both sides of a split, and none is looked for.
    """

    kind, noun, suffixes = "audio", "audio files", SUFFIXES
    models: ClassVar = {"mel-resnet": MelResNet, "shallow": ShallowWaveform}
    published = Pretrained

    def __init__(
        self,
        path: Path | None = None,
        *,
        rate: int | None = None,
        seconds: float = 10.0,
        skip_bad: bool = False,
        cache: Path | None = None,
        encoding: str = "utf-8",
        label: str | Sequence[str] | None = None,
        group: str | None = None,
        split: str | None = None,
        fold: int | str | None = None,
        name: str | None = None,
        config: str | None = None,
        same_groups: bool = False,
    ) -> None:
        if rate is not None and not 1000 <= rate <= 768_000:
            raise ToughenError(f"rate is the sample rate in Hz, such as 16000, not {rate}.")
        if not 0.01 <= seconds <= 3600:
            raise ToughenError(f"seconds must be from 0.01 to 3600, not {seconds}.")
        division = Division(group, split, fold, same_groups)
        super().__init__(path, skip_bad, cache, encoding, label, division, name, config)
        self.rate, self.seconds = rate, seconds

    def read_for(self, model: str, facts: Facts | None) -> Splits:
        if facts is not None or not is_published(model, self.models):
            return super().read_for(model, facts)
        rate = self._facts_for(model, [])["rate"]
        splits = super().read_for(model, {"rate": rate, **self.division.facts})
        return replace(splits, facts={**splits.facts, "network": describe(model, splits.classes)})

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

    def listing(self, path: Path, reading: Reading) -> Listing:
        entries, notes = list_files(path, reading, _spoken_digits(path, reading.division))
        if reading.division.annotated:
            entries = [entry._replace(mark=_with_speaker(entry)) for entry in entries]
        return entries, notes

    def source(self, entry: Entry) -> str | None:
        """The spoken digits' own test split has the speakers of their training split."""
        digit = entry.mark.split and SPOKEN_DIGIT.fullmatch(entry.path.stem)
        spoken = digit and digit[1] == entry.label and digit[2].isalpha()
        return self.group(entry) or (digit[2] if digit and spoken else None)

    def survey(self, files: Sequence[Path]) -> Facts:
        rate = self.rate or statistics.mode([r for r in map(rate_of, files) if r] or [16000])
        return {"rate": rate}

    def cache(self, facts: Facts) -> Cache:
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

    def _facts_for(self, model: str, files: Sequence[Path]) -> Facts:
        if is_published(model, self.models):
            network = describe(model, None)
            rate = network["extractor"]["sampling_rate"]
            return {"rate": rate, "classes": network["outputs"], "network": network}
        shape, exported = declared(model)
        facts = {"rate": exported.get("rate") or self.survey(files)["rate"]}
        return facts | ({"steps": math.prod(filter(None, shape))} if shape and all(shape) else {})

    def _preprocessing(self, facts: Facts) -> str:
        note = f"Recordings are attacked as one channel at {facts['rate']:,} Hz"
        if "network" in facts:
            return f"{note}. The model's {facts['network']['extractor']['class']} lies inside it."
        fixed = f", cut or padded to {facts['steps']:,} steps" if "steps" in facts else ""
        return f"{note}{fixed}; see data.rate. Any feature extraction must lie inside the model."


def _with_speaker(entry: Entry) -> Mark:
    """Speech Commands (Warden, 2018) names each file after its speaker."""
    speaker, named, _ = entry.path.stem.partition("_nohash_")
    return entry.mark._replace(group=entry.mark.group or speaker) if named else entry.mark


def _spoken_digits(path: Path, division: Division) -> list[Entry]:
    """Files named digit_speaker_take, in the folder or in its `recordings`."""
    for folder in (f for f in (path / "recordings", path) if f.is_dir()):
        files = [file for file in children(folder) if file.suffix.lower() in SUFFIXES]
        matches = {file: SPOKEN_DIGIT.fullmatch(file.stem) for file in files}
        if 2 * sum(map(bool, matches.values())) <= len(files):
            continue
        for file in (file for file, match in matches.items() if match is None):
            raise ToughenError(f"{file} isn't named like 7_anna_12.wav; rename or remove it.")
        tested = {file: int(match[3]) < TEST_TAKES for file, match in matches.items() if match}
        if not all(tested.values()):
            marks = {True: Mark("test"), False: Mark("train")}
            return [Entry(file, file.name[0], marks[test]) for file, test in tested.items()]
        speakers = {file: match[2] for file, match in matches.items() if match}
        if not division.guesses_groups or len(set(speakers.values())) < 2:
            speakers = dict.fromkeys(speakers, "")
        return [Entry(file, file.name[0], Mark(group=name)) for file, name in speakers.items()]
    return []
