"""A file with a text on each line, and another with its label on the same line."""

from toughen.core import Row, ToughenError

from ...shared.files.walking import kind_of
from ...shared.layouts.split_tables import split_files
from ...shared.manifest.reading import Layout, Reading
from ...shared.tables.formats import read_text
from .lines import row_of


def fits(reading: Reading) -> bool:
    files = next(iter(split_files(reading).values()), [])
    return sorted("label" in f.lower() for f in files if kind_of(f) == ".txt") == [False, True]


def rows(reading: Reading) -> list[Row]:
    found, reading.columns = [], ["label"]
    for split, files in split_files(reading).items():
        pair = sorted(files, key=lambda file: "label" in file.lower())
        texts, *labels = (
            read_text(reading.root / f, reading.keys.encoding).rstrip().split("\n") for f in pair
        )
        if labels and (labels[1:] or len(texts) != len(labels[0])):
            raise ToughenError(
                f"{reading.root / pair[0]} has {len(texts):,} lines, and {pair[-1]} "
                f"{len(labels[-1]):,}; give each text its label on the same line."
            )
        for number, (text, *label) in enumerate(zip(texts, *labels, strict=True), 1):
            found.append(row_of(pair[0], number, text.strip(), *map(str.strip, label)))
            found[-1].split = split
    return found


LAYOUT = Layout("line-pairs", fits, rows)
