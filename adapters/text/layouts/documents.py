"""A file for each text: in class folders, as in aclImdb, or named by a table."""

from pathlib import PurePosixPath as Posix

from toughen.core import Row, ToughenError

from ...shared.files.inventory import inventory
from ...shared.files.walking import PROSE, folder_of, kind_of, name_of
from ...shared.layouts import class_folders, file_table
from ...shared.layouts.split_tables import split_files
from ...shared.limits import require_length
from ...shared.manifest.reading import Reading, sample_files
from ...shared.tables.formats import read_text


def gather(files: list[str]) -> list[str]:
    """Those that end in .txt or are only numbered. Files beside the class folders are no texts."""
    found = [f for f in files if kind_of(f) == ".txt" and not PROSE.match(name_of(f))]
    folders = set(map(folder_of, found))
    found += [f for f in files if name_of(f).isdecimal() and folder_of(f) not in folders]
    above = {str(up) for folder in set(map(folder_of, found)) for up in Posix(folder).parents}
    nested = [file for file in found if "/" in file and folder_of(file) not in above]
    return nested or found


def load(rows: list[Row], reading: Reading) -> list[Row]:
    unread = [row for row in rows if row.content is None]
    for row in unread:
        if not (file := reading.root / row.source).is_file():
            raise ToughenError(f"{file} is listed, but missing; add it, or remove its row.")
        row.content = (read_text(file, reading.keys.encoding).strip(),)
        require_length(row.content[0], str(file))
    if empty := ", ".join([row.source for row in unread if not row.content[0]][:20]):
        raise ToughenError(f"These files in {reading.root} hold no text; remove them: {empty}.")
    if unread:
        reading.ignore("each text is a whole file", text=reading.keys.text, pair=reading.keys.pair)
    return rows


def are_listed(reading: Reading) -> bool:
    return any("/" in file for file in sample_files(reading)) and inventory(reading).names_files


def _in_folders(reading: Reading) -> object:
    if not reading.path.is_dir() or not sample_files(reading):
        return False
    is_nested = "/" in sample_files(reading)[0]
    has_classes = is_nested and len({row.target for row in inventory(reading).by_path} - {None}) > 1
    if are_listed(reading):
        return class_folders.fits(reading)
    if has_classes:
        return "its folders hold texts"
    return not (reading.needs_labels or split_files(reading)) and "its files are texts"


CLASS_FOLDERS = class_folders.LAYOUT._replace(fits=_in_folders)
FILE_TABLE = file_table.LAYOUT._replace(fits=lambda r: are_listed(r) and file_table.fits(r))
