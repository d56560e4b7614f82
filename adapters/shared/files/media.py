"""What adapters share whose samples are files to decode: images, video and audio."""

import hashlib
from abc import abstractmethod
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from os.path import expanduser
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from torch import Tensor

from toughen.core import Row, Samples

from ..classes import first_few
from ..layouts import class_folders, datasets, file_table
from ..manifest.adapter import Facts, HubAdapter
from ..manifest.columns import roles_in, rows_of
from ..manifest.reading import Reading
from ..manifest.selection import Sides
from ..manifest.sources import blocks_of, linked
from ..tables.table import Table
from .cache import Cache, Decoded, cache_folder, written_whole

Item = TypeVar("Item")

MOST_INSPECTED = 64
BAD_FILES = "Fix or remove them and any list that names them, or set data.skip_bad=true."


def _embedded(table: Table, data: Any, reading: Reading, split: str) -> list[Row]:
    """Each file is written into the cache once, under its hash, and is then read like any other."""
    (folder := reading.keys.folder / "files").mkdir(parents=True, exist_ok=True)
    roles = roles_in(table, reading, (), lambda free: list(filter(table.is_plain, free)))
    rows = rows_of(table, roles, reading, "", split) or [
        Row("", None, split) for _ in range(len(data))
    ]
    for row, (content, path) in zip(rows, datasets.files_in(data, table.source), strict=True):
        name = hashlib.sha256(content or b"").hexdigest()[:32]
        row.source = path.partition("::")[0].removeprefix("zip://") or Path(table.source).name
        row.content = Path(path) if content is None and path else folder / name
        if not (content is None and path) and not row.content.exists():
            with written_whole(row.content) as draft:
                draft.write_bytes(content or b"")
    return rows


DATASETS, USUAL = datasets.layout(_embedded), (class_folders.LAYOUT, file_table.LAYOUT)


@dataclass(eq=False, kw_only=True)
class Media(HubAdapter):
    """Decodes each file once, and names all bad ones together.

    Args:
        cache: Where decoded files are kept; by default under ~/.cache/toughen.
    """

    cache: Path | None = None

    kind: ClassVar[str]  # The adapter's name.
    usual: ClassVar = "Give each class a folder, or set data.path to a table of paths and labels"

    @abstractmethod
    def facts_of(self, files: Sequence[Path], reading: Reading) -> Facts:
        """Such as the size to decode at, from some files or from what a trained model takes."""

    @abstractmethod
    def decoder(self, facts: Facts) -> Cache: ...

    @abstractmethod
    def samples(
        self, arrays: list[Decoded], labels: list[int], groups: Tensor, facts: Facts
    ) -> Samples: ...

    @abstractmethod
    def preprocessing(self, facts: Facts) -> str:
        """A note on what becomes of a file before the model sees it."""

    def remarks(self, arrays: list[Decoded], facts: Facts) -> list[str]:
        """Notes on what decoding did to the files."""
        return []

    @property
    def folder(self) -> Path:
        return Path(expanduser(self.cache)) if self.cache else cache_folder(self.kind)

    def published_facts(self, model: str) -> Facts:
        return self.facts_of([], Reading(self, Path(), "audit", model))

    def survey(self, rows: list[Row], reading: Reading) -> Facts:
        facts = reading.trained or self.facts_of(
            [file_of(r, reading) for r in spread_out(rows)], reading
        )
        if reading.purpose == "audit":
            reading.note(self.preprocessing(facts))
        return facts

    def usable(self, sides: Sides, facts: Facts, reading: Reading) -> Sides:
        """Each decoded row's content becomes its array. An audit decodes no training file."""
        cache, is_audit = self.decoder(facts), not reading.needs_labels
        rows = sides.test if is_audit else [*sides.train, *sides.test]
        files = {id(row): file_of(row, reading) for row in rows}
        decoded, faults = cache.fill(files.values(), self.progress)
        for row in rows:
            row.content = decoded.get(files[id(row)])
        train, test = ([row for row in side if row.content] for side in sides)
        kept = Sides(sides.train if is_audit else train, test)
        if faults and not (self.skip_bad and list(map(bool, kept)) == list(map(bool, sides))):
            raise cache.error(faults, "Too few are left." if self.skip_bad else BAD_FILES)
        if faults:
            self._note_losses(sides, kept, reading)
        reading.notes += self.remarks(list(decoded.values()), facts)
        return kept

    def decode(self, rows: list[Row], labels: list[int], facts: Facts, reading: Reading) -> Samples:
        # Samples of one source look alike, as do copies, so no split made here may separate them.
        arrays = [row.content for row in rows]
        groups = linked(blocks_of(rows), [array.sha256 for array in arrays])
        return self.samples(arrays, labels, groups, facts)

    def count_copies(self, sides: Sides, facts: Facts, reading: Reading) -> int:
        """Only a training file of a test file's size is read."""
        parts = self.decoder(facts).parts
        tested = [parts(file_of(row, reading)) for row in sides.test]
        sizes = set(map(_size, tested))
        others = (parts(file_of(row, reading)) for row in sides.train)
        trained = {_hashes(files) for files in others if _size(files) in sizes}
        return sum(_hashes(files) in trained for files in tested) if trained else 0

    def _note_losses(self, listed: Sides, kept: Sides, reading: Reading) -> None:
        lost = sum(map(len, listed)) - sum(map(len, kept))
        reading.note(f"{lost:,} missing or unreadable files were skipped.")
        if len(kept.test) < len(listed.test):
            reading.note(
                f"That leaves {len(kept.test):,} of the {len(listed.test):,} test {self.noun}."
            )
        gone = {row.target for row in listed.train} - {row.target for row in kept.train}
        if gone and reading.kind == "classes":
            reading.note(
                f"These classes have no training {self.noun} left: {first_few(sorted(gone))}."
            )


def file_of(row: Row, reading: Reading) -> Path:
    if isinstance(row.content, Decoded):
        return row.content.source
    return row.content if isinstance(row.content, Path) else reading.root / row.source


def spread_out(items: Sequence[Item]) -> Sequence[Item]:
    """A few of the items, evenly spread."""
    return items[:: 1 + len(items) // MOST_INSPECTED]


def _size(files: Collection[Path]) -> int:
    return sum(file.stat().st_size for file in files)


def _hashes(files: Collection[Path]) -> Hashable:
    return tuple(hashlib.sha256(file.read_bytes()).digest() for file in files)
