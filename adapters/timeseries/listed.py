"""Data sets with a file for each recording, whose labels lie in a table or in their paths."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from toughen.core import ToughenError

from ..shared.classes import first_few
from ..shared.files.entries import FILE, FOLDER, Entry, Reading, files_under
from ..shared.files.folders import METADATA
from ..shared.files.listings import Listing, list_files
from ..shared.files.tables import ABOUT_FILES, PROSE, names_files
from ..shared.splits import by_split, children, split_of_list
from ..shared.tables.formats import SPREADSHEETS, suffix_of
from ..shared.tables.header import LABEL_NAMES
from ..shared.tables.table import Dialect, Table
from ..shared.targets.labeller import Labeller
from .channels import TIME_NAMES
from .files import SUFFIXES
from .roles import ID_NAMES, TIME, TableKeys
from .series import Panel
from .signals import SIGNALS, read_signals

# The fact that each of a run's series was a file.
BY_FILE = "by_file"
KINDS = (*SIGNALS, ".csv", ".tsv", ".txt", ".parquet", *SPREADSHEETS)


def find(path: Path, keys: TableKeys, labeller: Labeller, bare: bool) -> Listing | None:
    """None if the folder is a data set of another layout."""
    if not path.is_dir() or not keys.division.annotated:
        return None
    top = [f for f in children(path) if f.is_file() and not PROSE.match(f.name)]
    label = [name for name in (keys.label, *keys.further) if name]
    files = _samples(path, by_path=label in ([FILE], [FOLDER]))
    reading = Reading({suffix_of(f) for f in files}, keys.encoding, label, labeller, keys.division)
    reading = replace(reading, bare=bare, gather=lambda _: files)
    # Tables at the top are the data themselves, unless they name the files.
    tables = [f for f in top if suffix_of(f) in SUFFIXES and f not in files]
    tables = [f for f in tables if suffix_of(f) != ".txt" or split_of_list(f.stem)]
    plain = all(file.parent == path for file in files) and not reading.by_path
    plain &= (
        suffix_of(files[0]) not in SIGNALS or "train" in by_split(files, True) if files else True
    )
    if len(files) < 2 or ((tables or plain) and not names_files(path, files, reading)):
        return None
    return list_files(path, reading)


def _samples(path: Path, by_path: bool) -> list[Path]:
    """The files of the commonest kind. A record of WFDB goes by its header."""
    files = [f for f in files_under(path, KINDS) if not PROSE.match(f.name)]
    files = [f for f in files if f.parent == path or not METADATA.fullmatch(f.parent.name)]
    kinds = Counter(map(suffix_of, files))
    kind = ".hea" if ".hea" in kinds else max(kinds, key=kinds.__getitem__, default="")
    own = [file for file in files if suffix_of(file) == kind]
    nested = [file for file in own if file.parent != path]
    if kind in SIGNALS:
        return own
    return nested or [
        f for f in own if by_path or not (ABOUT_FILES.search(f.stem) or split_of_list(f.stem))
    ]


def tables_of(entries: Sequence[Entry], keys: TableKeys, known: Sequence[str]) -> list[Table]:
    """Without `known` channels from training, a column that some file lacks is left out of all."""
    names = {*LABEL_NAMES, *TIME_NAMES, *known, *keys.names}
    for entry in (entry for entry in entries if not entry.path.is_file()):
        raise ToughenError(f"{entry.path} is listed, but missing; add it, or remove its row.")
    tables = [
        read_signals(entry.path, Dialect(keys.encoding), names, headed=False) for entry in entries
    ]
    shared = set.intersection(*(set(table.names) for table in tables))
    if known or keys.channels or not (odd := sorted({n for t in tables for n in t.names} - shared)):
        return tables
    if not shared - {*LABEL_NAMES, *ID_NAMES, *TIME_NAMES}:
        raise ToughenError(
            f"No channel is in all of the files, which have {first_few(odd)}; keep the files that "
            "share their channels."
        )
    columns = sum(len(table.names) for table in tables)
    finding = f"Most columns of the files, such as {first_few(odd)}, aren't in all of them"
    lost = columns - len(shared) * len(tables)
    keys.division.require_kept(lost, columns, finding, "Choose among them with data.channels")
    tables[0].notes.append(f"Not every file has {first_few(odd)}, so no file's is read.")
    return [
        replace(t, names=[t.names[at] for at in kept], columns=[t.columns[at] for at in kept])
        for t, kept in ((table, table.named(shared)) for table in tables)
    ]


def as_series(
    source: Path, entries: Sequence[Entry], keys: TableKeys, known: Sequence[str] = ()
) -> Panel:
    """Each file is one series."""
    tables = tables_of(entries, keys, known)
    names, series = list(known or _channels(tables[0], keys)), []
    for table in tables:
        columns = [table.find(name, "data.channels") for name in names]
        table.settle_decimal(columns, keys.decimal)
        series.append(table.numbers(columns))
    notes = [f"Each file is one series of {first_few(names)}; data.window cuts them into windows."]
    labels = [entry.label for entry in entries]
    notes += [note for table in tables for note in table.notes][:5]
    panel = Panel(source, series, labels if any(labels) else None, notes, names=names)
    panel.marks, panel.files = (
        [entry.mark for entry in entries],
        [shown(e.path, source) for e in entries],
    )
    return panel


def shown(file: Path, root: Path) -> str:
    return file.relative_to(root).as_posix() if root in file.parents else file.name


def _channels(table: Table, keys: TableKeys) -> Iterator[str]:
    chosen = [table.find(name, "data.channels") for name in keys.channels]
    ignored = {table.find(name, "data.ignore") for name in keys.ignore}
    free = (at for at in table.without({*LABEL_NAMES - {"y"}, *ID_NAMES}) if at not in ignored)
    found = chosen or [
        at for at in free if not (TIME.fullmatch(table.names[at]) or table.holds_words(at))
    ]
    if not found:
        raise ToughenError(f"{table.source} has no column left to be a channel; add one.")
    return (table.names[at] for at in found)
