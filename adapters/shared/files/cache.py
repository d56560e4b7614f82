"""Decodes each file once, into an array on disk that is memory-mapped when it is needed."""

import copy
import hashlib
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from toughen.core import Progress, Samples, ToughenError

MOST_NAMED = 30


def cache_folder(name: str) -> Path:
    """Never beside the data, which may be read-only."""
    return Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache") / "toughen" / name


@contextmanager
def written_whole(file: Path) -> Iterator[Path]:
    """Gives a draft to write, which then takes the place of a file in the cache."""
    draft = file.with_name(f"{uuid.uuid4().hex}.partial{file.suffix}")
    try:
        yield draft
        draft.replace(file)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise ToughenError(
            f"Can't write to the cache {file.parent} ({error}); free some space, or set "
            "data.cache to another folder."
        ) from error


class Undecodable(Exception):
    """A file can't be decoded. The message says why."""


class Decoded(NamedTuple):
    """What was decoded, the array's file, the array's hash, and the hash of the source."""

    source: Path
    file: Path
    sha256: str
    origin: str

    def array(self) -> np.ndarray:
        return np.load(self.file, mmap_mode="r")


class CachedSamples(Samples):
    """Samples that each have an array in the cache."""

    _loading: tuple[Tensor, Future[Tensor]] | None = None

    def __init__(self, files: Sequence[Decoded], labels: list[int], groups: Tensor | None) -> None:
        self.files, self.labels, self.groups = files, torch.tensor(labels), groups
        self.hashes, self.device = [file.sha256 for file in files], torch.device("cpu")

    def to(self, device: torch.device) -> Self:
        moved = copy.copy(self)
        moved.device = device
        return moved

    def fingerprints(self) -> Tensor:
        return _shortened(self.hashes)

    def origins(self) -> Tensor:
        return _shortened([file.origin for file in self.files] or self.hashes)

    def prefetch(self, rows: Tensor) -> None:
        # A pool that lived on would be without its thread in a forked process.
        pool = ThreadPoolExecutor(1)
        self._loading = rows, pool.submit(self._pinned, rows)
        pool.shutdown(wait=False)

    def stacked(self, rows: Tensor) -> Tensor:
        """The arrays of these rows as one, on the device."""
        loading, self._loading = self._loading, None
        loaded = loading[1].result() if loading and loading[0].equal(rows) else self._read(rows)
        return loaded.to(self.device, non_blocking=True)

    def _pinned(self, rows: Tensor) -> Tensor:
        if self.device.type != "cuda":
            return self._read(rows)
        with torch.cuda.device(self.device):
            return self._read(rows).pin_memory()

    def _read(self, rows: Tensor) -> Tensor:
        # Each is copied at once, since a memory map holds its file open.
        arrays = [np.array(self.files[row].array()) for row in rows.tolist()]
        return torch.from_numpy(np.stack(arrays))


def _shortened(hashes: Iterable[str]) -> Tensor:
    """64 bits of each SHA-256."""
    return torch.tensor([int(sha256[:16], 16) - 2**63 for sha256 in hashes])


def itself(path: Path) -> list[Path]:
    # Unlike pathlib's, this takes a name that is too long to exist.
    return [path] if os.path.isfile(path) else []  # noqa: PTH113


@dataclass
class Cache:
    """An array for each file, so that folds and subsets share what is decoded.

    Attributes:
        decode: Gives a file's array, or raises Undecodable.
        settings: Whatever else the array depends on. A change to them or to the file decodes anew.
        parts: Gives the files that a sample is made of, or none if it is missing.
    """

    folder: Path
    decode: Callable[[Path], np.ndarray]
    settings: object
    parts: Callable[[Path], Sequence[Path]] = itself

    def fill(
        self, paths: Iterable[Path], progress: Progress
    ) -> tuple[dict[Path, Decoded], dict[Path, str]]:
        """What was decoded, and what is wrong with each file that wasn't."""
        self.folder.mkdir(parents=True, exist_ok=True)
        decoded, faults, wanted = {}, {}, []
        for path in dict.fromkeys(paths):
            if not self.parts(path):
                faults[path] = "a folder" if os.path.isdir(path) else "missing"  # noqa: PTH112
            elif found := self._stored(path):
                decoded[path] = found
            else:
                wanted.append(path)
        if wanted:
            progress.start(f"Decoding {len(wanted):,} files", len(wanted))
        pool = ThreadPoolExecutor(min(16, os.cpu_count() or 1))
        try:
            for path, job in [(path, pool.submit(self._store, path)) for path in wanted]:
                try:
                    decoded[path] = job.result()
                except Undecodable as error:
                    faults[path] = str(error)
                progress.advance(1)
        finally:
            pool.shutdown(cancel_futures=True)
        return decoded, faults

    def error(self, faults: dict[Path, str], remedy: str) -> ToughenError:
        """One error that names all bad files, or else a file that does."""
        ordered = sorted(faults.items(), key=lambda fault: fault[1] == "missing")
        lines = [f"- {path}: {reason}" for path, reason in ordered]
        missing = sum(reason == "missing" for reason in faults.values())
        if len(lines) > MOST_NAMED:
            full = self.folder / "bad-files.txt"
            full.write_text("\n".join(lines) + "\n", encoding="utf-8", errors="backslashreplace")
            lines[MOST_NAMED:] = [f"- and {len(lines) - MOST_NAMED:,} more; {full} names all"]
        counts = f"{missing:,} missing, {len(faults) - missing:,} unreadable"
        return ToughenError("\n".join([f"Some files can't be used ({counts}):", *lines, remedy]))

    def _file(self, path: Path) -> Path:
        stats = map(Path.stat, self.parts(path))
        changes = (n for s in stats for n in (s.st_size, s.st_mtime_ns, s.st_ctime_ns))
        key = path.resolve(), *changes, self.settings
        return self.folder / f"{hashlib.sha256(ascii(key).encode()).hexdigest()[:32]}.npy"

    def _stored(self, path: Path) -> Decoded | None:
        file = self._file(path)
        try:
            found = Decoded(path, file, *file.with_suffix(".hashes").read_text("ascii").split())
            found.array()
        except (OSError, ValueError, TypeError, EOFError):
            return None
        return found if len(found.origin) == 64 else None

    def _store(self, path: Path) -> Decoded:
        file, array = self._file(path), np.ascontiguousarray(self.decode(path))
        with written_whole(file) as draft:
            np.save(draft, array)
        sha256, digests = hashlib.sha256(array.data).hexdigest(), []
        for part in self.parts(path):
            with part.open("rb") as stream:
                digests.append(hashlib.file_digest(stream, "sha256").hexdigest())
        origin = (
            hashlib.sha256("".join(digests).encode()).hexdigest() if digests[1:] else digests[0]
        )
        file.with_suffix(".hashes").write_text(f"{sha256} {origin}", "ascii")
        return Decoded(path, file, sha256, origin)
