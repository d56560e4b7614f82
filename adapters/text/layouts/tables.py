"""A table with a text in each row, or one such table for each split."""

from toughen.core import Row, ToughenError

from ...shared.files.walking import kind_of
from ...shared.layouts.split_tables import note_unread, split_files
from ...shared.manifest.reading import Layout, Reading
from ..columns import load, rows_in


def fits(reading: Reading) -> str | None:
    return next((f"{own[0]} has the texts" for own in split_files(reading).values()), None)


def rows(reading: Reading) -> list[Row]:
    found = []
    for split, files in split_files(reading).items():
        if len(set(map(kind_of, files))) > 1:
            raise ToughenError(f"{reading.path} holds both {' and '.join(files)}; move one away.")
        for file in files:
            found += rows_in(load(file, reading), reading, file, split)
    note_unread(reading)
    return found


LAYOUT = Layout("table", fits, rows)
