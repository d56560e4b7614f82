"""Reads one table or list that names files, with whatever labels and splits it gives them."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from toughen.core import ToughenError

from ..classes import class_name, first_few
from ..splits import split_of
from ..tables.formats import is_delimited, read_table, read_text
from ..tables.header import LABEL_NAMES, Schema
from ..tables.numbers import is_number
from ..tables.table import Dialect, Table, column_key, column_keys, from_columns
from ..targets.labeller import JOIN, Labeller, without_missing
from .entries import FOLDER, Entry, Reading
from .finding import Finder, as_written

PATH_NAMES = (
    *("path", "filepath", "file", "filename", "image", "audio", "video"),
    *("file_path", "file_name", "fname", "image_id", "id"),
)
LIKE_A_LABEL = re.compile(r"(class|label|target|category)_?(id|idx|index|name|number)")
PEEKED_ROWS = 200


class NamesNoFiles(ToughenError):
    """The table is about something else."""


@dataclass
class Annotations:
    """What one table says.

    Attributes:
        doubt: Why its entries have no labels, if one of several columns may hold them.
        found: How many of its entries' files exist.
    """

    path: Path
    entries: list[Entry] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    doubt: ToughenError | None = None
    found: int = 0


def read_annotations(
    path: Path, reading: Reading, finder: Finder, split: str = "", classes: Collection[str] = ()
) -> Annotations:
    """`split` is that of a table without such a column. `classes` are those of the folders."""
    table, files_at = _with_files(path, reading, finder)
    division = replace(reading.division, group=None) if is_by_folder(reading) else reading.division
    names, marks_at = table.texts(files_at[0]), division.columns(table, files_at)
    filled = (at for at in range(len(table.columns)) if table.is_plain(at) and any(table.texts(at)))
    free = [at for at in filled if at not in (*files_at, *marks_at.values())]
    if "split" not in marks_at:
        unnamed = [at for at in free if at not in table.named(LABEL_NAMES)]
        for at in [at for at in unnamed if all(map(split_of, table.texts(at)))][:1]:
            marks_at["split"] = free.pop(free.index(at))
    if classes and not is_by_folder(reading):  # A lone column of patients holds no labels.
        marks_at = division.with_sources(table, marks_at, free)
        free = [at for at in free if at not in marks_at.values()]
    found = Annotations(path, notes=table.notes)
    try:
        labels_at = label_columns(table, free, reading, classes)
    except ToughenError as error:
        found.doubt, labels_at = error, []
    if len(labels_at) == 1 and division.guarded and table.is_plain(labels_at[0]):
        reading.labeller.has_a_row_each(names, table.texts(labels_at[0]))
    labels = reading.labeller.cells(table, labels_at) if labels_at else [""] * table.rows
    if not is_by_folder(reading):
        marks_at = division.with_sources(table, marks_at, {*free} - {*labels_at}, labels)
    marks = division.marks(table, marks_at, split)
    # A table with all splits may leave a whole one without labels, as in a competition.
    needed = {m.split for m, label in zip(marks, labels, strict=True) if label and not reading.bare}
    rows: Iterable[int] = range(table.rows)
    if needed and not reading.labeller.of_classes:
        scored = [row for row in rows if marks[row].split in needed]
        kept = without_missing([labels[row] for row in scored], path, table.notes, division)
        rows = [scored[at] for at in kept]
    for row, name, cell in ((row, names[row], labels[row]) for row in rows):
        if not name or (not cell and marks[row].split in needed):
            raise ToughenError(f"{table.where(row)} lacks a path or a label; add it, or remove it.")
        if len(files := finder.matches(name, path.parent, marks[row].split)) > 1:
            raise ToughenError(
                f"{table.where(row)}: {name} could be {files[0]} or {files[1]}; give the table "
                "paths that tell them apart."
            )
        found.found += len(files)
        file = files[0] if files else as_written(name, path.parent)
        found.entries.append(Entry(file, class_name(cell), marks[row]))
    if reading.division.annotated:
        found.entries = _one_label_each(found.entries, table, reading.labeller)
    return found


def _one_label_each(entries: list[Entry], table: Table, labeller: Labeller) -> list[Entry]:
    """A table may have a row for each object or event in a file, but the file is the sample."""
    labels: dict[Path, dict[str, None]] = {}
    for entry in entries:
        labels.setdefault(entry.path, {}).update({entry.label: None} if entry.label else {})
    if len(labels) == len(entries):
        return entries
    if labeller.kind == "sets":
        parts = {path: filter(None, JOIN.join(own).split(JOIN)) for path, own in labels.items()}
        joined = {path: JOIN.join(dict.fromkeys(own)) for path, own in parts.items()}
        once = {(entry.path, entry.mark): entry for entry in entries}.values()
        return [entry._replace(label=joined[entry.path] or entry.label) for entry in once]
    for path in (path for path, own in labels.items() if len(own) > 1):
        raise ToughenError(
            f"{table.source} gives {path.name} different labels, but each file is one sample. If "
            "its rows are parts of it, cut it into files; or set task=multi-label, to join them."
        )
    repeats = len(entries) - len(labels)
    table.note(f"{repeats:,} rows repeat a file, and each stands for the whole of it.")
    return entries


def is_by_folder(reading: Reading) -> bool:
    return reading.division.group == FOLDER


def label_columns(
    table: Table, free: Sequence[int], reading: Reading, classes: Collection[str] = ()
) -> list[int]:
    """As `data.label` says; or else by their name, by their values, or as the only ones left."""
    if (reading.by_path and not table.named({reading.by_path})) or not (free or reading.label):
        return []
    if reading.label:
        found = [table.find(name, "data.label") for name in reading.label]
        return found if reading.by_path is None else [at for at in found if at in free]
    named = table.named(LABEL_NAMES)
    named = named or [at for at in free if table.names and LIKE_A_LABEL.fullmatch(table.names[at])]
    known = [at for at in free if classes and set(map(class_name, table.texts(at))) <= {*classes}]
    found = named or known or list(free)
    if len(named) > 1 and all(map(table.is_plain, named)):
        cells = {at: list(map(class_name, table.texts(at))) for at in named}
        rows = set(zip(*cells.values(), strict=True))
        # As a class's number and its name do, they may all say the same.
        if all(len(set(own)) == len(rows) for own in cells.values()):
            found = [min(named, key=lambda at: all(map(is_number, set(cells[at]))))]
        found = found if len(found) == 1 else table.named({"label"}) or found
    if len(found) > 1:
        titles = first_few([table.title(at) for at in found])
        raise ToughenError(
            f"{table.source}: which column holds the labels? Set data.label to one of {titles}. "
            "Put quotes around paths that hold the separator."
        )
    # Beside class folders, a column of checksums or captions makes no labels.
    varied = classes and not named and len(set(table.texts(found[0]))) > max(10, table.rows / 2)
    return [] if varied else found


def _with_files(path: Path, reading: Reading, finder: Finder) -> tuple[Table, list[int]]:
    """The table, and its columns of files with the one to read first."""

    def has_suffix(cell: str) -> bool:
        return Path(cell).suffix.lower() in reading.suffixes

    def is_known(cell: str) -> bool:
        return bool(cell) and finder.knows(cell)

    failure = None
    for is_file in (has_suffix, is_known) if reading.division.annotated else (has_suffix,):
        try:
            table = _as_list(path, reading, is_file) or _as_table(path, reading, is_file)
        except ToughenError as error:
            failure = failure or error
            continue
        if found := _file_columns(table, is_file, is_file is has_suffix):
            return table, found
    raise failure or NamesNoFiles(
        f"{path} has no row with a file's path and a label; add such rows. Its files must lie in "
        f"or below {finder.root}, unless it gives their paths."
    )


def _as_list(path: Path, reading: Reading, is_file: Callable[[str], bool]) -> Table | None:
    """A name on each line, which may hold spaces and commas, perhaps under a header."""
    if not is_delimited(path):
        return None
    lines = [line.strip().strip('"') for line in read_text(path, reading.encoding).split("\n")]
    names = {n: line for n, line in enumerate(lines, 1) if line and not line.startswith("# ")}
    if names and column_key(names[min(names)]) in PATH_NAMES:
        del names[min(names)]
    peeked = list(names.values())[:PEEKED_ROWS]
    if 2 * sum(map(is_file, peeked)) <= len(peeked):
        return None
    table = from_columns({"path": list(names.values())}, str(path))
    table.lines = list(names)
    # With the label first, a whole row ends like a file's name too.
    return None if all(re.search(r"[\t,;|]|^\S+ +\S+$", line) for line in peeked) else table


def _as_table(path: Path, reading: Reading, is_file: Callable[[str], bool]) -> Table:
    known = {*LABEL_NAMES, *PATH_NAMES, *reading.division.names, *column_keys(*reading.label)}
    # A row that names a file of some other kind is a sample too, and no title.
    schema = Schema(
        known,
        is_file,
        lambda cell: bool(Path(cell).suffix),
        ragged=True,
    )
    return read_table(path, Dialect(reading.encoding), schema)


def _file_columns(table: Table, is_file: Callable[[str], bool], by_suffix: bool) -> list[int]:
    cells = {at: table.texts(at) for at in range(len(table.columns)) if table.is_plain(at)}
    counts = {at: sum(map(is_file, set(column))) for at, column in cells.items()}
    # Where files are called 1 and 2, a column of class numbers names some too, but far fewer.
    least = 1 if by_suffix else max([1, *counts.values()])
    found = [at for at, count in counts.items() if count >= least]
    # Of several columns of files, such as images and their masks, the header must pick one.
    picked = [at for name in PATH_NAMES for at in table.named({name}) if at in found]
    if len(found) > 1 and not picked and by_suffix:
        raise ToughenError(
            f"{table.source} has several columns of files; name the one to use path."
        )
    if len(found) > 1 and not picked:
        table.note(f"the files are those of the column {table.title(found[0])}.")
    chosen = (picked or found)[:1]
    return chosen + [at for at in found if at not in chosen and (by_suffix or table.names)]
