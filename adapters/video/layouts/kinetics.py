"""Kinetics: clips named ID_START_END, and tables of their label, youtube_id and times."""

import re

from toughen.core import Row

from ...shared.files.folders import rows_by_path
from ...shared.files.walking import kind_of, stem_of
from ...shared.manifest.columns import roles_in, rows_of
from ...shared.manifest.reading import Layout, Reading, all_files, once, sample_files
from ...shared.splits import split_of_list
from ...shared.tables.formats import read_table, read_text
from ...shared.tables.header import Schema

COLUMNS = ("youtube_id", "time_start", "time_end")
TIMES = re.compile(r"_\d{6}_\d{6}\.")


@once
def tables(reading: Reading) -> list[str]:
    if reading.keys.by_path or not any(map(TIMES.search, sample_files(reading))):
        return []
    files = (file for file in all_files(reading) if kind_of(file) == ".csv")
    heads = {file: read_text(reading.root / file, reading.keys.encoding)[:200] for file in files}
    return [file for file, head in heads.items() if all(name in head for name in COLUMNS)]


def rows(reading: Reading) -> list[Row]:
    """Clips vanish from YouTube, so no copy has every one that the tables name."""
    listed = {}
    for file in sorted(tables(reading), key=lambda file: split_of_list(stem_of(file)) != "train"):
        table = read_table(reading.root / file, reading.keys.dialect, Schema({*COLUMNS, "label"}))
        at = [table.find(name, "its header") for name in COLUMNS]
        roles = roles_in(table, reading, at, lambda free: ())
        own = rows_of(table, roles, reading, file, split_of_list(stem_of(file)) or "")
        for one, video, start, end in zip(own, *map(table.texts, at), strict=True):
            one.group = one.group or video
            listed[f"{video}_{start.zfill(6)}_{end.zfill(6)}"] = one
    clips = rows_by_path(sample_files(reading), reading)
    named = [(clip, row) for clip in clips if (row := listed.get(stem_of(clip.source)))]
    for clip, one in named:
        clip.target, clip.split = one.target or clip.target, one.split
        clip.fold, clip.group = one.fold or clip.fold, one.group
    reading.note(f"{len(named):,} of the {len(listed):,} clips that the tables name are there.")
    return clips


LAYOUT = Layout("kinetics", tables, rows)
