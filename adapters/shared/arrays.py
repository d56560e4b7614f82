"""Reads the named arrays of a file of NumPy, MATLAB or HDF5. Nothing is unpickled."""

import math
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from toughen.core import ToughenError

from .extras import first_line, needing
from .limits import MOST_BYTES, require_values, require_within
from .tables.formats import suffix_of

Arrays = dict[str, np.ndarray]
ARRAYS = (".npz", ".npy", ".mat", ".h5", ".hdf5")
FORMATS = {".mat": "MATLAB", ".h5": "HDF5", ".hdf5": "HDF5"}


def read_arrays(path: Path) -> Arrays:
    """That of a .npy file has the file's name. A nested one has a name such as train/x."""
    suffix = suffix_of(path)
    readers = {".npz": _npz, ".npy": _npy, ".mat": _matlab}
    try:
        return readers.get(suffix, _hdf5)(path)
    except (ToughenError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:  # The parsers raise many kinds.
        if suffix in FORMATS:
            raise ToughenError(
                f"{path} isn't a whole {FORMATS[suffix]} file: {first_line(error)} Get it again."
            ) from error
        raise ToughenError(
            f"{path} is damaged or holds Python objects, which could run code. Save plain arrays "
            "with numpy.savez, and pad shorter series with NaN."
        ) from error


def _npz(path: Path) -> Arrays:
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            with archive.open(member) as file:
                _require_size(file, path)
    with np.load(path, allow_pickle=False) as arrays:
        return {name: arrays[name] for name in arrays.files}


def _npy(path: Path) -> Arrays:
    with path.open("rb") as file:
        _require_size(file, path)
    return {path.stem: np.load(path, allow_pickle=False)}


def _require_size(file: IO[bytes], path: Path) -> None:
    """From the array's header, since a small archive can unpack to any size."""
    old = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
    shape, _, dtype = read(file)
    require_values(math.prod(shape) * math.ceil(dtype.itemsize / 8), str(path))


def _matlab(path: Path) -> Arrays:
    """From version 7.3 on, it is HDF5 with the axes reversed."""
    import scipy.io

    if scipy.io.matlab.matfile_version(str(path), appendmat=False)[0] == 2:
        return {name: array.T.squeeze() for name, array in _hdf5(path).items()}
    require_within(path.stat().st_size, MOST_BYTES, str(path), "bytes", "use a part of it")
    require_values(sum(math.prod(shape) for _, shape, _ in scipy.io.whosmat(str(path))), str(path))
    return dict(_fields(scipy.io.loadmat(str(path), simplify_cells=True)))


def _fields(struct: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    for name, value in struct.items():
        if isinstance(value, dict):
            yield from _fields(value, f"{prefix}{name}/")
        elif isinstance(value, np.ndarray) and not name.startswith("__"):
            words = value.dtype == object and all(isinstance(cell, str) for cell in value.flat)
            yield prefix + name, value.astype(str) if words else value


def _hdf5(path: Path) -> Arrays:
    with needing("formats", "An HDF5 file"):
        import h5py

    found: dict[str, Any] = {}

    def visit(name: str, item: Any) -> None:
        if "pandas_type" in item.attrs:
            raise ToughenError(
                f"{path} is a store of pandas, which may hold pickles; save its table with "
                "to_parquet."
            )
        # Links aren't visited. Like them, these two kinds would read other files.
        own = isinstance(item, h5py.Dataset) and not (item.external or item.is_virtual)
        if own and item.shape and not name.startswith("#"):
            found[name] = item

    with h5py.File(path, "r") as file:
        file.visititems(visit)
        sizes = (item.size * math.ceil(item.dtype.itemsize / 8) for item in found.values())
        require_values(sum(sizes), str(path))
        return dict(part for name, item in found.items() for part in _columns(name, _values(item)))


def _values(item: Any) -> np.ndarray:
    """MATLAB stores texts as the codes of their characters, with a column for each text."""
    if item.attrs.get("MATLAB_class") in (b"char", "char") and item.ndim == 2:
        return np.array(["".join(map(chr, codes)).strip() for codes in item[()].T])
    return item[()]


def _columns(name: str, array: np.ndarray) -> list[tuple[str, np.ndarray]]:
    fields = array.dtype.names
    return [(field, array[field]) for field in fields] if fields else [(name, array)]
