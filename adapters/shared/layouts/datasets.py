"""A data set of the `datasets` library: on the hub, saved to a folder, or as its Parquet files."""

from collections.abc import Callable, Iterator
from typing import Any

from toughen.core import Row, ToughenError

from ..extras import first_line
from ..files.walking import kind_of
from ..hub import is_saved, load_splits
from ..manifest.reading import Layout, Reading, all_files
from ..splits import by_split, of_hub, split_of
from ..tables.formats import class_names_in
from ..tables.table import Table, column_key

Reader = Callable[[Table, Any, Reading, str], list[Row]]
"""Given a split's table without its files, the split itself, and its name, gives its rows."""


def layout(read: Reader) -> Layout:
    def rows(reading: Reading) -> list[Row]:
        found, splits = [], _splits(reading)
        reading.ignore("the datasets library decodes it", encoding=reading.keys.encoding != "utf-8")
        for name, data in sorted(splits.items(), key=lambda item: split_of(item[0]) != "train"):
            plain = data.with_format("arrow").remove_columns(
                file_columns(data.features.arrow_schema)
            )[:]
            source = f"{reading.path} ({name})" if name else str(reading.path)
            table = Table(source, list(map(column_key, plain.column_names)), plain.columns)
            table.class_names = class_names_in(data.features.to_dict(), plain.column_names)
            split = of_hub(name, splits) if splits.keys() - {name} or split_of(name) else ""
            own = read(table, data, reading, split)
            for number, row in enumerate(own, 1):
                row.part, row.first = name, number
            reading.notes += table.notes
            found += own
        return found

    return Layout("datasets", _fits, rows)


def _fits(reading: Reading) -> bool:
    is_named = reading.keys.path is None and reading.keys.name
    return bool(is_named or is_saved(reading.path) or _shards(reading))


def _splits(reading: Reading) -> dict[str, Any]:
    if reading.keys.path is None or is_saved(reading.path):
        return load_splits(
            reading.keys.name if reading.keys.path is None else reading.path, reading.keys.config
        )
    import datasets

    try:
        paths = {s: [str(reading.root / f) for f in own] for s, own in _shards(reading).items()}
        return {split: datasets.Dataset.from_parquet(own) for split, own in paths.items()}
    except Exception as error:  # It wraps whatever Arrow raises.
        raise ToughenError(
            f"A Parquet file in {reading.path} isn't whole: {first_line(error)} Get it again."
        ) from error


def _shards(reading: Reading) -> dict[str, list[str]]:
    """Parquet files that hold files, by split, as in a data set's repository on the hub."""
    import pyarrow.parquet

    files = [file for file in all_files(reading) if kind_of(file) == ".parquet"]
    files = [file for file in files if file.count("/") < 2]
    try:
        holds_files = files and file_columns(pyarrow.parquet.read_schema(reading.root / files[0]))
    except (pyarrow.ArrowException, OSError):
        return {}  # The reader of tables says what is wrong with it.
    return by_split(files) or {"": files} if holds_files else {}


def file_columns(schema: Any) -> list[str]:
    structs = (field for field in schema if str(field.type).startswith("struct"))
    return [field.name for field in structs if {"bytes", "path"} <= {f.name for f in field.type}]


def files_in(data: Any, where: str) -> Iterator[tuple[bytes | None, str]]:
    """The bytes of each row's file, unless it lies on disk, and its path."""
    if not (found := file_columns(data.features.arrow_schema)):
        raise ToughenError(
            f"{where} has no column of files, only {', '.join(data.column_names)}; choose a data "
            "set with an Image, Audio or Video feature."
        )
    for part in data.with_format("arrow").select_columns(found[:1]).iter(256):
        for cell in (cell or {} for cell in part[0].to_pylist()):
            content, path = cell.get("bytes"), cell.get("path") or ""
            yield _unpacked(path) if content is None and "::" in path else content, path


def _unpacked(path: str) -> bytes:
    """The library leaves an archive's files in it, with paths such as zip://a.png::train.zip."""
    import zipfile

    member, _, archive = path.partition("::")
    try:
        with zipfile.ZipFile(archive.removeprefix("file://")) as opened:
            return opened.read(member.removeprefix("zip://"))
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        raise ToughenError(f"{path} can't be read ({error}); unpack the data set.") from error
