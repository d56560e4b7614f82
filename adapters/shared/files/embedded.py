"""Data sets of the `datasets` library, whose tables hold their files' bytes."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow

from toughen.core import ToughenError

from ..classes import class_name
from ..division import Mark
from ..extras import first_line
from ..hub import is_saved, load_splits
from ..splits import by_split, children, split_among_words, split_of
from ..tables.formats import class_names_in
from ..tables.table import Table, column_key
from .annotations import label_columns
from .cache import written_whole
from .entries import Entry, Reading
from .listings import Listing

ROWS_AT_A_TIME = 256


def shards_of(path: Path) -> dict[str, list[Path]]:
    """Parquet files that hold files, by split, as in a data set's repository on the hub."""
    import pyarrow.parquet

    def holds_files(file: Path) -> bool:
        try:
            return bool(_file_columns(pyarrow.parquet.read_schema(file)))
        except (pyarrow.ArrowException, OSError):
            return False  # The reader of tables says what is wrong with it.

    folders = [path, *(f for f in children(path) if f.is_dir())] if path.is_dir() else []
    files = [file for folder in folders for file in sorted(folder.glob("[!.]*.parquet"))] or [path]
    if files[0].suffix != ".parquet" or not holds_files(files[0]):
        return {}
    return by_split(files) or {"": files}


def is_embedded(path: Path) -> bool:
    return is_saved(path) or bool(shards_of(path))


def list_embedded(
    source: Path | str, config: str | None, reading: Reading, folder: Path
) -> Listing:
    """Each file is written into `folder` once, under its hash, and is then read like any other."""
    shards = shards_of(source) if isinstance(source, Path) and not is_saved(source) else {}
    splits = _of_shards(shards) if shards else load_splits(source, config)
    folder.mkdir(parents=True, exist_ok=True)
    entries, notes = list[Entry](), list[str]()
    for name, data in sorted(splits.items(), key=lambda item: split_of(item[0]) != "train"):
        where, arrow = f"{source} ({name})" if name else str(source), data.with_format("arrow")
        split = split_of(name) or ""
        if reading.division.guarded and split_among_words(name) not in map(split_of, splits):
            split = split_among_words(name) or ""  # As in test_clean, where there is no test.
        if name and not split and len(splits) > 1:
            notes.append(f"The split {name} wasn't used.")
            continue
        if not (found := _file_columns(data.features.arrow_schema)):
            raise ToughenError(
                f"{where} has no column of files, only {', '.join(data.column_names)}; choose a "
                "data set with an Image, Audio or Video feature."
            )
        rest = arrow.remove_columns(found)[:]
        table = Table(where, list(map(column_key, rest.column_names)), rest.columns)
        table.class_names = class_names_in(data.features.to_dict(), rest.column_names)
        parts = arrow.select_columns(found[:1]).iter(ROWS_AT_A_TIME)
        files = [file for part in parts for file in _extracted(part[0].to_pylist(), folder)]
        columns = reading.division.columns(table)
        labels_at = _label_columns(table, set(columns.values()), reading)
        labels = _labels(table, labels_at, reading) if labels_at else [""] * len(files)
        free = set(range(len(table.columns))) - set(labels_at)
        columns = reading.division.with_sources(table, columns, free, labels)
        marks = reading.division.marks(table, columns, split) or [Mark(split)] * len(files)
        notes += table.notes
        for row, (file, own) in enumerate(files):
            entries.append(Entry(file, labels[row], marks[row], own or f"{name} {row}".strip()))
    if not (reading.bare or any(entry.label for entry in entries)):
        raise ToughenError(f"{source} has no labels; name their column with data.label.")
    if not reading.bare and (bare := sum(not entry.label for entry in entries)):
        labelled = {entry.mark.split for entry in entries if entry.label}
        lacking = [not entry.label for entry in entries if entry.mark.split in labelled]
        finding = f"Most samples of {source} have no label"
        reading.division.require_kept(sum(lacking), len(lacking), finding, "Check data.label")
        notes.append(f"{bare:,} samples have no label, and weren't used.")
    return [entry for entry in entries if entry.label or reading.bare], notes


def _of_shards(shards: dict[str, list[Path]]) -> dict[str, Any]:
    import datasets

    try:
        return {s: datasets.Dataset.from_parquet(list(map(str, f))) for s, f in shards.items()}
    except Exception as error:  # It wraps whatever Arrow raises.
        folder = next(iter(shards.values()))[0].parent
        raise ToughenError(
            f"A Parquet file in {folder} isn't whole: {first_line(error)} Get it again."
        ) from error


def _file_columns(schema: pyarrow.Schema) -> list[str]:
    structs = (field for field in schema if pyarrow.types.is_struct(field.type))
    return [field.name for field in structs if {"bytes", "path"} <= {f.name for f in field.type}]


def _extracted(cells: list[Any], folder: Path) -> Iterator[tuple[Path, str]]:
    """Each one's file, and the name that it had."""
    for content, name in (((cell or {}).get("bytes"), (cell or {}).get("path")) for cell in cells):
        if content is None and name:
            yield Path(name), name
            continue
        if not (file := folder / hashlib.sha256(content or b"").hexdigest()[:32]).exists():
            with written_whole(file) as draft:
                draft.write_bytes(content or b"")
        yield file, name or ""


def _label_columns(table: Table, taken: set[int], reading: Reading) -> list[int]:
    free = [at for at in range(len(table.columns)) if at not in taken and table.is_plain(at)]
    classes = [at for at in table.class_names if at not in taken]
    return (
        classes if len(classes) == 1 and not reading.label else label_columns(table, free, reading)
    )


def _labels(table: Table, columns: list[int], reading: Reading) -> list[str]:
    """A class's number gives way to its name, and −1 to none."""
    cells = [class_name(cell) for cell in reading.labeller.cells(table, columns)]
    if reading.labeller.of_classes and (names := table.class_names.get(columns[0])):
        by_number = {str(number): name for number, name in enumerate(names)}
        return [by_number.get(cell, "") for cell in cells]
    return cells
