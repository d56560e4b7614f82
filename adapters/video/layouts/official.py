"""What the official lists of UCF-101 and HMDB-51 have in common."""

import re
from os.path import expanduser
from pathlib import Path

from toughen.core import Row, ToughenError

from ...shared.files.inventory import use_up_fold
from ...shared.files.walking import folder_of, name_of
from ...shared.manifest.reading import Reading, sample_files
from ...shared.tables.formats import read_text

USUAL_ROOTS = ("ucf-101", "ucf101", "hmdb51_org")


def find_lists(reading: Reading, usual: str, pattern: str) -> Path | None:
    """The folder with such lists: inside the data's folder, beside it, or at `data.lists`."""
    path, stated = reading.path.absolute(), reading.keys.lists
    if stated is None or reading.purpose == "predict":
        roots = [path, path.parent] if path.name.lower() in USUAL_ROOTS else [path]
        return next((root / usual for root in roots if any((root / usual).glob(pattern))), None)
    places = (root / Path(expanduser(stated)) for root in (path, path.parent, Path.cwd()))
    found = next(filter(Path.is_dir, places), None)
    if found is None or not any(re.search(r"list\d|_split\d", f.name) for f in found.iterdir()):
        raise ToughenError(
            f"There is no folder {stated} of lists in or beside {path}; set data.lists to the "
            "folder of official lists, or to null for plain class folders."
        )
    return found if any(found.glob(pattern)) else None


def lines(file: Path, reading: Reading, pattern: str, example: str) -> list[tuple[str, ...]]:
    if not file.is_file():
        raise ToughenError(f"There is no file {file}; check data.lists and data.fold.")
    rows = []
    for number, line in enumerate(read_text(file, reading.keys.encoding).split("\n"), start=1):
        if match := re.fullmatch(pattern, line.strip()):
            rows.append(match.groups())
        elif line.strip():
            raise ToughenError(f"{file}, line {number} isn't like {example!r}; fix or remove it.")
    return rows


def rows_of(listed: list[tuple[str, str, str]], lists: Path, reading: Reading) -> list[Row]:
    """Each has its split, its class and its name. The lists have used up `data.fold`.

    Copies of UCF-101 differ in the case of a folder, and in how deep the class folders lie.
    """
    if len({split for split, *_ in listed}) < 2:
        raise ToughenError(f"The lists in {lists} name no training or no test clip; restore them.")
    use_up_fold(reading)
    clips = {file: tuple(file.lower().split("/")[-2:]) for file in sample_files(reading)}
    wanted = {(label.lower(), name.lower()) for _, label, name in listed}
    root = _root({folder_of(folder_of(f)) for f, key in clips.items() if key in wanted}, reading)
    present = {key: file for file, key in clips.items() if folder_of(folder_of(file)) == root}
    found = []
    for split, label, name in listed:
        file = present.get((label.lower(), name.lower()), f"{root}/{label}/{name}".lstrip("/"))
        found.append(Row(file, label, split))
    return found


def _root(candidates: set[str], reading: Reading) -> str:
    """The folder of class folders, among those that hold listed clips."""
    usual = [root for root in sorted(candidates) if name_of(root).lower() in USUAL_ROOTS]
    if len(found := usual or sorted(candidates)) > 1:
        raise ToughenError(
            f"Both {reading.path / found[0]} and {reading.path / found[1]} hold clips that the "
            "lists name; set data.path to the one that you mean, and data.lists to their folder."
        )
    return found[0] if found else ""
