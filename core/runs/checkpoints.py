"""Reads and replaces the tensors of anyone's checkpoint, and runs nothing that the file holds."""

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor
from torch.serialization import get_unsafe_globals_in_checkpoint

from ..errors import ToughenError
from ..runtime.files import read_tensors

DEEPEST = 6
# The records that torch adds to an archive as it closes it.
WRITTEN_LAST = ("version", ".data/version", ".data/serialization_id")


class _Ignored:
    """Stands in for an object that a trainer stored beside the weights, such as its settings."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


class _AnyDict:
    """Stands in for a subclass of dict, since torch fills no other kind than its own."""

    def __new__(cls, *_: Any) -> Any:
        return OrderedDict()


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    """Every tensor of a safetensors file or of what `torch.save` wrote, by its dotted path."""
    if not path.is_file():
        raise ToughenError(f"There is no file {path}; fix model.weights.")
    if path.suffix == ".safetensors":
        return read_tensors(path)[0]
    if not (state := dict(_tensors(_unpickled(path), "", DEEPEST))):
        is_foreign = zipfile.is_zipfile(path) and get_unsafe_globals_in_checkpoint(path)
        raise (
            _refusal(path) if is_foreign else ToughenError(f"{path} isn't a state dict; save one.")
        )
    return state


def rewrite_checkpoint(source: Path, new: Mapping[str, Tensor], target: Path) -> None:
    """Copy a checkpoint with these tensors replaced, each in its stored type. All else stays."""
    if source.suffix == ".safetensors":
        with safe_open(source, "pt") as file:
            metadata = file.metadata()
        save_file(_replaced(read_tensors(source)[0], new), target, metadata)
    elif zipfile.is_zipfile(source):
        _rewrite_archive(source, new, target)
    else:
        torch.save(_replaced(_unpickled(source), new), target, _use_new_zipfile_serialization=False)


def _rewrite_archive(source: Path, new: Mapping[str, Tensor], target: Path) -> None:
    """Only the records of the storages are written anew, so no object has to be pickled again."""
    storages = list[torch.UntypedStorage]()

    def kept(storage: torch.UntypedStorage, _: str) -> torch.UntypedStorage:
        storages.append(storage)
        return storage

    # The mapping is private, and its addresses tell which record each storage came from.
    _replaced(_unpickled(source, kept, mmap=True), new)
    filled = sorted((s for s in storages if s.nbytes()), key=lambda storage: storage.data_ptr())
    with zipfile.ZipFile(source) as archive:
        writer: Any = torch._C.PyTorchFileWriter(str(target))
        for record in sorted(archive.infolist(), key=lambda record: record.header_offset):
            name = record.filename.partition("/")[2]
            if name.startswith("data/") and record.file_size:
                writer.write_record(name, filled.pop(0), record.file_size)
            elif name not in WRITTEN_LAST:
                writer.write_record(name, archive.read(record), record.file_size)
        writer.write_end_of_file()


@torch.no_grad()
def _replaced(stored: Any, new: Mapping[str, Tensor]) -> Any:
    for key, tensor in _tensors(stored, "", DEEPEST):
        if key in new:
            tensor.copy_(new[key])
    return stored


def _unpickled(path: Path, place: Any = "cpu", mmap: bool = False) -> Any:
    try:
        foreign = get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
        stand_ins = [(_AnyDict if n.lower().endswith("dict") else _Ignored, n) for n in foreign]
        with torch.serialization.safe_globals(stand_ins):  # type: ignore[arg-type]
            return torch.load(path, map_location=place, weights_only=True, mmap=mmap)
    except (
        pickle.PickleError,
        RuntimeError,
        EOFError,
        LookupError,
        ValueError,
        TypeError,
    ) as error:
        raise _refusal(path) from error


def _refusal(path: Path) -> ToughenError:
    return ToughenError(
        f"{path} holds more than tensors, or is damaged. Unpickling objects would run code; save "
        "the weights alone, with torch.save(model.state_dict(), path)."
    )


def _tensors(stored: Any, prefix: str, levels: int) -> Iterator[tuple[str, Tensor]]:
    if isinstance(stored, Mapping | list | tuple) and levels:
        for key, value in stored.items() if isinstance(stored, Mapping) else enumerate(stored):
            if isinstance(value, Tensor):
                yield f"{prefix}{key}", value
            else:
                yield from _tensors(value, f"{prefix}{key}.", levels - 1)
