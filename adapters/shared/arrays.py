"""Reads the named arrays of a file of NumPy, MATLAB or HDF5. Nothing is unpickled."""

import math
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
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
# Labels and groups, without which the other arrays would be misread.
NEEDED = re.compile(r"y|class(es)?|(label|target|group|subject|patient|speaker|device)s?")
MOST_IN_A_CELL = 1000


def read_arrays(path: Path) -> Arrays:
    """That of a .npy file has the file's name. A nested one has a name such as train/x.

    An object that only MATLAB can decode, such as a datetime, is an empty array of objects.
    """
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
    from scipy.io.matlab import matfile_version

    if (version := matfile_version(str(path), appendmat=False)[0]) == 2:
        arrays = {name: array.T.squeeze() for name, array in _hdf5(path).items()}
    else:
        arrays = _older_matlab(path, version)
    objects = [name for name, array in arrays.items() if array.dtype == object and not array.size]
    needed = objects if len(objects) == len(arrays) else list(filter(_is_needed, objects))
    if needed:
        raise ToughenError(
            f"{path}: {needed[0]} is an object such as a string, a categorical or a table, which "
            "only MATLAB can read. Save it as numbers or with cellstr, or a table with writetable."
        )
    return arrays


def _is_needed(name: str) -> bool:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name.rpartition("/")[2])
    return any(NEEDED.fullmatch(word.lower()) for word in words)


def _older_matlab(path: Path, version: int) -> Arrays:
    """One variable at a time, since an object has no shape to list, and no name of its own."""
    import scipy.io

    require_within(path.stat().st_size, MOST_BYTES, str(path), "bytes", "use a part of it")
    arrays, size = Arrays(), 0
    with path.open("rb") as file:
        for _, part in scipy.io.matlab.varmats_from_mat(file) if version else [("", file)]:
            with suppress(TypeError):
                size += sum(math.prod(shape) for _, shape, _ in scipy.io.whosmat(part))
            require_values(size, str(path))
            arrays |= _fields(scipy.io.loadmat(part, simplify_cells=True))
    return arrays


def _fields(struct: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    from scipy.io.matlab import MatlabOpaque

    for name, value in struct.items():
        if isinstance(value, dict):
            yield from _fields(value, f"{prefix}{name}/")
        elif isinstance(value, MatlabOpaque):
            yield prefix + (name if prefix else value.item()[0].decode()), np.empty(0, object)
        elif isinstance(value, np.ndarray) and not name.startswith("__"):
            yield prefix + name, _plain(value)


def _plain(array: np.ndarray) -> np.ndarray:
    """An array of objects as texts or as numbers, if each of its cells is one."""
    if array.dtype != object or not array.size:
        return array
    cells = [np.asarray(cell) for cell in array.flat]
    if all(cell.size == 1 and cell.dtype.kind in "fiub" for cell in cells):
        return np.reshape([cell.item() for cell in cells], array.shape)
    if all(not cell.size or (cell.size == 1 and cell.dtype.kind in "SU") for cell in cells):
        return np.reshape(list(map(_text, cells)), array.shape)
    return array


def _text(cell: np.ndarray) -> str:
    text = cell.item() if cell.size else ""
    return text.decode(errors="backslashreplace") if isinstance(text, bytes) else text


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
        if _is_own(item) and not name.startswith("#"):
            found[name] = item

    with h5py.File(path, "r") as file:
        file.visititems(visit)
        sizes = (item.size * math.ceil(item.dtype.itemsize / 8) for item in found.values())
        require_values(sum(sizes), str(path))
        parts = (part for name, item in found.items() for part in _columns(name, _values(item)))
        return {name: _plain(array) for name, array in parts}


def _is_own(item: Any) -> bool:
    """Whether it is an array in this file. Links, which would read other files, aren't visited."""
    return bool(getattr(item, "shape", None)) and not (item.external or item.is_virtual)


def _values(item: Any) -> np.ndarray:
    """MATLAB stores a text as the codes of its characters, and a cell as a reference."""
    kind = item.attrs.get("MATLAB_class")
    if item.attrs.get("MATLAB_empty"):
        return np.empty(0)
    if item.attrs.get("MATLAB_object_decode"):
        return np.empty(0, object)
    if kind in (b"char", "char") and item.ndim == 2:
        return np.array(["".join(map(chr, codes)).strip() for codes in item[()].T])
    array = item[()]
    if kind in (b"cell", "cell"):
        for at, reference in np.ndenumerate(array):
            cell = item.file[reference]
            short = _is_own(cell) and cell.size <= MOST_IN_A_CELL and cell.dtype != object
            array[at] = _values(cell) if short else None
    return array


def _columns(name: str, array: np.ndarray) -> list[tuple[str, np.ndarray]]:
    fields = array.dtype.names
    return [(field, array[field]) for field in fields] if fields else [(name, array)]
