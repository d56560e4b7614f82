"""A file for each recording, in class folders or named by a table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import filterfalse

from toughen.core import Row, ToughenError

from ...shared.classes import first_few
from ...shared.files.folders import METADATA
from ...shared.files.inventory import ABOUT_FILES, inventory
from ...shared.files.walking import PROSE, folder_of, kind_of, name_of, stem_of
from ...shared.layouts import class_folders, file_table
from ...shared.manifest.columns import role_names
from ...shared.manifest.identifiers import ID_NAMES
from ...shared.manifest.keys import listed
from ...shared.manifest.reading import Reading, all_files, sample_files
from ...shared.splits import by_split, split_of_list
from ...shared.tables.formats import SPREADSHEETS
from ...shared.tables.header import LABEL_NAMES
from ...shared.tables.table import Table, column_keys
from ..channels import TIME_NAMES
from ..roles import TIME, trained_columns
from ..signals import SIGNALS, read_signals
from .files import SUFFIXES

KINDS = (*SIGNALS, ".csv", ".tsv", ".txt", ".parquet", *SPREADSHEETS)


def gather(files: list[str], by_path: bool) -> list[str]:
    """The files of the commonest kind. A record of WFDB goes by its header."""
    files = [file for file in files if kind_of(file) in KINDS and not PROSE.match(name_of(file))]
    files = [file for file in files if not METADATA.fullmatch(name_of(folder_of(file)))]
    kinds = Counter(map(kind_of, files))
    kind = ".hea" if ".hea" in kinds else max(kinds, key=kinds.__getitem__, default="")
    own = [file for file in files if kind_of(file) == kind]
    if kind in SIGNALS:
        return own
    nested = [file for file in own if "/" in file]
    return nested or (own if by_path else list(filterfalse(_lists, own)))


def _lists(file: str) -> bool:
    return bool(ABOUT_FILES.search(file) or split_of_list(stem_of(file)))


def applies(reading: Reading) -> bool:
    """Tables at the top are the data themselves, unless they name the files."""
    files = sample_files(reading)
    if len(files) < 2:
        return False
    top = {file for file in all_files(reading) if "/" not in file and not PROSE.match(file)}
    tables = [file for file in top.difference(files) if kind_of(file) in SUFFIXES]
    tables = [file for file in tables if kind_of(file) != ".txt" or split_of_list(stem_of(file))]
    is_whole = kind_of(files[0]) not in SIGNALS or "train" in by_split(files, among_words=True)
    is_plain = is_whole and top.issuperset(files) and not reading.keys.by_path
    return not (tables or is_plain) or inventory(reading).names_files


def tables_of(rows: Sequence[Row], reading: Reading) -> list[Table]:
    """Without known channels, a column that some file lacks is left out of all."""
    trained = [*trained_columns(reading).get("channels", ()), *_names(reading)]
    known = [*listed(reading.keys.channels), *trained]
    names = {*role_names(reading), *TIME_NAMES, *column_keys(*known, *listed(reading.keys.time))}
    files = [reading.root / row.source for row in rows]
    if missing := [file for file in files if not file.is_file()]:
        raise ToughenError(f"{missing[0]} is listed, but missing; add it, or remove its row.")
    tables = [read_signals(file, reading.keys.dialect, names, headed=False) for file in files]
    shared = set.intersection(*(set(table.names) for table in tables))
    if known or not (odd := sorted(set().union(*(table.names for table in tables)) - shared)):
        return tables
    return _with_only(shared, odd, tables, reading)


def _with_only(
    shared: set[str], odd: list[str], tables: list[Table], reading: Reading
) -> list[Table]:
    if not shared - {*LABEL_NAMES, *ID_NAMES, *TIME_NAMES}:
        raise ToughenError(
            f"No channel is in all of the files, which have {first_few(odd)}; keep the files that "
            "share their channels."
        )
    columns = sum(len(table.names) for table in tables)
    finding = f"Most columns of the files, such as {first_few(odd)}, aren't in all of them"
    lost = columns - len(shared) * len(tables)
    remedy = "Set data.path to one file, choose among them with data.channels"
    reading.require_kept(lost, columns, finding, remedy)
    reading.note(f"Not every file has {first_few(odd)}, so no file's is read.")
    return [
        replace(t, names=[t.names[at] for at in kept], columns=[t.columns[at] for at in kept])
        for t, kept in ((table, table.named(shared)) for table in tables)
    ]


def _names(reading: Reading) -> list[str]:
    trained = reading.trained or {}
    return trained["names"] if "by_file" in trained else []


def load_whole(rows: Sequence[Row], reading: Reading) -> None:
    """Each file is one series."""
    tables = tables_of(rows, reading)
    names = _names(reading) or _channels(tables[0], reading)
    for row, table in zip(rows, tables, strict=True):
        row.content = reading.numbers(table, [table.find(name, "data.channels") for name in names])
    reading.note(
        f"Each file is one series of {first_few(names)}; data.window cuts them into windows."
    )
    reading.notes += [note for table in tables for note in table.notes][:5]
    reading.facts |= {"names": names, "by_file": True}


def _channels(table: Table, reading: Reading) -> list[str]:
    chosen = [table.find(name, "data.channels") for name in listed(reading.keys.channels)]
    ignored = {table.find(name, "data.ignore") for name in listed(reading.keys.ignore)}
    free = sorted(set(table.without({*role_names(reading) - {"y"}, *ID_NAMES})) - ignored)
    untimed = (at for at in free if not TIME.fullmatch(table.names[at]))
    found = chosen or list(filterfalse(table.holds_words, untimed))
    if not found:
        raise ToughenError(f"{table.source} has no column left to be a channel; add one.")
    return [table.names[at] for at in found]


CLASS_FOLDERS = class_folders.LAYOUT._replace(fits=lambda r: applies(r) and class_folders.fits(r))
FILE_TABLE = file_table.LAYOUT._replace(fits=lambda r: applies(r) and file_table.fits(r))
