"""Reads one table or list that names files, with whatever labels and splits it gives them."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

from toughen.core import Row, ToughenError

from ..classes import class_name
from ..manifest.columns import role_names, roles_in, rows_of
from ..manifest.reading import Reading
from ..manifest.sources import rank
from ..tables.formats import is_delimited, read_lines, read_table
from ..tables.header import Schema
from ..tables.table import Dialect, Table, column_key, from_columns
from .finding import Finder, as_written
from .walking import folder_of, kind_of

PATH_NAMES = (
    *("path", "filepath", "file", "filename", "image", "audio", "video"),
    *("file_path", "file_name", "fname", "image_id", "id"),
)
LIKE_A_LABEL = re.compile(r"(class|label|target|category)_?(id|idx|index|name|number)")
TAGGED = re.compile(r"\S+( +\d+)+")
PEEKED_ROWS, BATCH_ROWS = 200, 10_000


class NamesNoFiles(ToughenError):
    """The table is about something else."""


@dataclass
class Listing:
    """What one table says. `trial` has its notes and doubts, and `found` of its files exist."""

    file: str
    rows: list[Row]
    trial: Reading
    found: int

    @property
    def has_labels(self) -> bool:
        return any(row.target for row in self.rows)

    @property
    def says_anything(self) -> bool:
        return any(row.target or row.split or row.fold or row.group for row in self.rows)


def read_listing(
    file: str, split: str, reading: Reading, finder: Finder, classes: Collection[str] | None = ()
) -> Listing:
    """`split` is that of a table without such a column. `classes` are those of the folders.

    They are None if the labels are another table's.
    """
    trial = reading.trial()
    table, files_at = _with_files(reading.root / file, trial, finder)
    empty = _empty(table)
    is_blank = {*table.named({"label"})} & {*empty} and not reading.keys.label
    is_unlabelled = any((reading.keys.by_path, classes is None, is_blank))
    candidates = None if is_unlabelled else partial(_candidates, table, classes or ())
    rows = rows_of(table, roles_in(table, trial, files_at + empty, candidates), trial, "", split)
    # A table with all splits may leave a whole one without labels, as in a competition.
    labelled = {row.split for row in rows if row.target and reading.needs_labels}
    labelled = labelled if trial.kind in (None, "classes") and not trial.doubts else set()
    beside, found = folder_of(file), 0
    for at, (row, name) in enumerate(zip(rows, _cells(table, files_at[0]), strict=True)):
        if not name or (row.target == "" and row.split in labelled):
            raise ToughenError(f"{table.where(at)} lacks a path or a label; add it, or remove it.")
        if len(files := finder.matches(name, beside, row.split)) > 1:
            raise ToughenError(
                f"{table.where(at)}: {name} could be {files[0]} or {files[1]}; give the table "
                "paths that tell them apart."
            )
        row.source, found = files[0] if files else as_written(name, beside), found + len(files)
    trial.used(table)
    return Listing(file, rows, trial, found)


def _empty(table: Table) -> list[int]:
    plain = filter(table.is_plain, range(len(table.columns)))
    return [at for at in plain if not any(_cells(table, at))]


def _cells(table: Table, column: int) -> Iterator[str]:
    """A batch at a time, so that a million paths are never held twice."""
    for start in range(0, table.rows, BATCH_ROWS):
        part = table.columns[column][start : start + BATCH_ROWS]
        yield from replace(table, names=[], columns=[part]).texts(0)


def _candidates(table: Table, classes: Collection[str], free: list[int]) -> list[int]:
    """Beside class folders, a column of patients, checksums or captions holds no labels."""
    free = list(filter(table.is_plain, free))
    named = [at for at in free if LIKE_A_LABEL.fullmatch(table.title(at))]
    if named or not classes:
        return named or free
    cells = {at: set(map(class_name, table.categories(at).categories)) for at in free}
    few = [at for at in free if len(cells[at]) <= max(10, table.rows / 2)]
    known = [at for at in free if cells[at] <= set(classes)]
    return known or [at for at in few if rank(table.title(at)) is None]


def _with_files(path: Path, reading: Reading, finder: Finder) -> tuple[Table, list[int]]:
    """The table, and its columns of files with the one to read first."""

    def has_suffix(cell: str) -> bool:
        return kind_of(cell) in reading.suffixes

    failure = None
    for is_file in (has_suffix, finder.knows):
        # A row that names a file of some other kind is a sample too, and no title.
        names, may_be = {*role_names(reading), *PATH_NAMES}, lambda cell: bool(kind_of(cell))
        try:
            table = _as_list(path, reading, is_file)
            table = table or read_table(
                path, reading.keys.dialect, Schema(names, is_file, may_be, ragged=True)
            )
        except ToughenError as error:
            failure = failure or error
            continue
        if found := _file_columns(table, is_file, by_suffix=is_file is has_suffix):
            return table, found
    raise failure or NamesNoFiles(
        f"{path} has no row with a file's path and a label; add such rows. Its files must lie in "
        f"or below {reading.root}, unless it gives their paths."
    )


def _as_list(path: Path, reading: Reading, is_file: Callable[[str], bool]) -> Table | None:
    """A name on each line, which may hold spaces and commas; or a name and any class numbers."""
    if not is_delimited(path):
        return None
    peeked = list(_lines(path, reading, PEEKED_ROWS).values())
    is_tagged = reading.kind == "sets" and all(map(TAGGED.fullmatch, peeked))
    # With the label first, a whole row ends like a file's name too.
    is_table = all(re.search(r"[\t,;|]|^\S+ +\S+$", line) for line in peeked)
    is_list = not is_table and 2 * sum(map(is_file, peeked)) > len(peeked)
    if not (peeked and (is_tagged or is_list)):
        return None
    lines = _lines(path, reading, None)
    columns = {"path": list(lines.values())}
    if is_tagged:
        columns["path"], _, columns["label"] = map(
            list, zip(*(line.partition(" ") for line in lines.values()), strict=True)
        )
    table = from_columns(columns, str(path))
    table.lines, table.dialect = list(lines), Dialect()
    return table


def _lines(path: Path, reading: Reading, most: int | None) -> dict[int, str]:
    """By their numbers, less comments and any header."""
    lines = (line.strip().strip('"') for line in read_lines(path, reading.keys.encoding))
    kept = ((n, line) for n, line in enumerate(lines, 1) if line and not line.startswith("# "))
    names = dict(islice(kept, most))
    if names and column_key(names[min(names)]) in PATH_NAMES:
        del names[min(names)]
    return names


def _file_columns(table: Table, is_file: Callable[[str], bool], by_suffix: bool) -> list[int]:
    plain = filter(table.is_plain, range(len(table.columns)))
    # Where files are called 1 and 2, a column of class numbers names some too, but far fewer.
    counts = {
        at: any(map(is_file, _cells(table, at)))
        if by_suffix
        else sum(map(is_file, set(_cells(table, at))))
        for at in plain
    }
    least = max([1, *counts.values()])
    found = [at for at, count in counts.items() if count >= least]
    # Of several columns of files, such as images and their masks, the header must pick one.
    if (chosen := table.first_named(PATH_NAMES, found)) is None and found[1:]:
        if by_suffix:
            raise ToughenError(f"{table.source} has several columns of files; name one path.")
        table.note(f"the files are those of the column {table.title(found[0])}.")
    found.sort(key=lambda at: at != chosen)
    return found if by_suffix or table.names else found[:1]
