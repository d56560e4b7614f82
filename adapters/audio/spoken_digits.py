"""The layout of the Free Spoken Digit Dataset: files named digit_speaker_take."""

import re

from toughen.core import Row, ToughenError

from ..shared.files.walking import folder_of, stem_of
from ..shared.layouts import class_folders, file_table
from ..shared.manifest.reading import Layout, Reading, sample_files

# It tests on each speaker's first five takes of each digit.
NAME, TEST_TAKES = re.compile(r"(\d)_(.+)_(\d+)"), 5


def files(reading: Reading) -> list[str]:
    """Those in the folder or in its `recordings`, if most are named so."""
    if not reading.path.is_dir() or reading.keys.label:
        return []
    for folder in ("recordings", ""):
        own = [file for file in sample_files(reading) if folder_of(file) == folder]
        if 2 * sum(bool(NAME.fullmatch(stem_of(file))) for file in own) > len(own):
            return own
    return []


def by_name(reading: Reading) -> list[Row]:
    found = []
    for file in files(reading):
        if not (match := NAME.fullmatch(stem_of(file))):
            raise ToughenError(f"{file} isn't named like 7_anna_12.wav; rename or remove it.")
        split = "test" if int(match[3]) < TEST_TAKES else "train"
        found.append(Row(file, match[1], split, group=match[2], block=file))
    if all(row.split == "test" for row in found):  # There is no official split to keep to.
        by_speaker = len({row.group for row in found}) > 1 and not reading.keys.same_groups
        return [Row(row.source, row.target, group=row.group if by_speaker else "") for row in found]
    return found


def _fits(reading: Reading) -> str | None:
    return "the files' names begin with their digit" if files(reading) else None


LAYOUT = Layout("spoken-digits", _fits, lambda r: class_folders.with_tables(by_name(r), r))
CONTRARY_TABLE = file_table.LAYOUT._replace(
    fits=lambda r: files(r) and file_table.contradiction(r, by_name(r))
)
