"""Finds a data set's one table, or its table for each split."""

from ..classes import first_few
from ..files.inventory import plain_first
from ..files.walking import PROSE, folder_of, kind_of, name_of, top_of
from ..manifest.reading import Reading, all_files, once
from ..splits import by_split, split_among_words, split_of_list
from ..tables.formats import OTHERS, SPREADSHEETS, SUFFIXES


@once
def split_files(reading: Reading) -> dict[str, list[str]]:
    """The files named after splits, or else a lone table, or any with a split in their names."""
    if reading.path.is_file():
        split = None if reading.needs_labels else split_of_list(reading.path.name.partition(".")[0])
        return {split or "": [reading.path.name]}
    tables = plain_first([f for f in _top(reading) if kind_of(f) in (*SUFFIXES, *SPREADSHEETS)])
    named, lone = by_split(tables), [table for table in tables if kind_of(table) != ".txt"]
    if "train" in named or (named and not reading.needs_labels):
        return named
    if len(lone) == 1:
        return {"": lone}
    return _loosely_named(reading) or ({"": lone} if lone and not reading.needs_labels else {})


def _loosely_named(reading: Reading) -> dict[str, list[str]]:
    """Files such as cooking.train, with those of training first."""
    found: dict[str, list[str]] = {"train": []}
    for file in plain_first([file for file in _top(reading) if kind_of(file) not in OTHERS]):
        if split := split_among_words(name_of(file)):
            found.setdefault(split, []).append(file)
    found = {split: own for split, own in found.items() if own}
    return found if "train" in found or (len(found) > 1 and not reading.needs_labels) else {}


def _top(reading: Reading) -> list[str]:
    """The files of the data's folder, or of the one that its archive unpacked to."""
    files = [file for file in all_files(reading) if not PROSE.match(name_of(file))]
    top = top_of(files)
    return [file for file in files if folder_of(file) == top]


def note_unread(reading: Reading) -> None:
    read = {file for own in split_files(reading).values() for file in own}
    others = [f for f in _top(reading) if f not in read and kind_of(f) in set(SUFFIXES) - {".txt"}]
    if others:
        reading.note(f"Read {first_few(sorted(read))}, and not {first_few(others)}.")
