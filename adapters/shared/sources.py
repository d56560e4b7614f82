"""Recognises the columns, arrays and paths that name a sample's source, such as its patient."""

import re
from collections.abc import Collection, Sequence
from pathlib import PurePath

from .tables.table import Table

PEOPLE = "patient|subject|subj|participant|speaker|spk|actor|signer"
SUFFIX = r"[\W_]*(id|no|nr|num|number|name|code)"


def _kind(plain: str, suffixed: str) -> re.Pattern[str]:
    """The `suffixed` words are ordinary features, unless a word such as id follows them."""
    return re.compile(rf"({plain})({SUFFIX})?|({suffixed}){SUFFIX}|.*[\W_]({plain})[\W_]*id")


# The widest kind comes first: a split that keeps patients whole keeps their sessions whole too.
KINDS = (
    _kind(f"{PEOPLE}|person|user|author|writer|machine", "customer|client|animal|household"),
    _kind("device|unit", "engine|vehicle|case|lesion"),
    _kind(r"recording|session|trial|run|(source|src)[\W_]*(file|video)", "study|slide|video"),
)
IDENTIFIER = re.compile(r"(.*[\W_])?(id|uid|uuid|guid)")
# Once CustomerId is in lower case, only a list tells it from a word.
ENDS_IN_ID = re.compile(r".*(?<!ac)(?<!pa)(?<!flu)(?<!liqu)(?<![aoi][lp])(?<![grmb])id")
IN_A_PATH = re.compile(rf"(?<![a-z])({PEOPLE}|sub|person|machine|device)[\W_]*\d+")
# What stands for a source that isn't known, and so joins no samples.
NOBODY = re.compile(
    r"\W*(anon(ymous)?|unknown|deleted|removed|guest|n/?a|nan|none|null|-1)?\W*", re.I
)
# A column in which no value repeats says something only in a table of so many rows.
FEWEST_ROWS = 20


def rank(name: str) -> int | None:
    """The place in `KINDS` of the source that a column's name stands for, if it stands for one."""
    return next((at for at, kind in enumerate(KINDS) if kind.fullmatch(name)), None)


def is_identifier(name: str) -> bool:
    return bool(IDENTIFIER.fullmatch(name) or ENDS_IN_ID.fullmatch(name))


def source_column(
    table: Table, free: Collection[int], labels: Sequence[str | None] = ()
) -> int | None:
    """The column that is named like a source, or else an identifier that gives `labels` away."""
    plain = [at for at in sorted(free) if table.names and table.is_plain(at)]
    ranks = {at: place for at in plain if (place := rank(table.names[at])) is not None}
    for column in sorted(ranks, key=ranks.__getitem__):
        cells = set(table.texts(column)) - {""}
        # A column with one value, such as a unit or an author, mostly describes the whole table.
        if len(cells) > 1 or (cells and re.match(f"{PEOPLE}|machine", table.names[column])):
            return column
    identifiers = (at for at in plain if any(labels) and is_identifier(table.names[at]))
    return next((at for at in identifiers if _gives_away(table.texts(at), labels)), None)


def _gives_away(cells: Sequence[str], labels: Sequence[str | None]) -> bool:
    """Whether rows share an identifier and then nearly always a label, as views of a lesion do."""
    groups, pairs = len(set(cells)), len(set(zip(cells, labels, strict=True)))
    return 3 * len(set(labels)) <= groups <= 0.95 * len(cells) and pairs <= 1.1 * groups


def numbers_the_rows(table: Table, column: int) -> bool:
    """Whether it has a different whole number or code in each row, and rises or is named so."""
    if table.rows < FEWEST_ROWS or not table.is_plain(column):
        return False
    cells, name = table.texts(column), table.title(column)
    if len(set(cells)) < len(cells) or any(re.search(r"\d[.,]\d*[1-9]", cell) for cell in cells):
        return False
    if is_identifier(name) or re.fullmatch(r"(.*[\W_])?(no|nr|key|idx|serial|number)\.?", name):
        return True
    numbers = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 20]
    return len(numbers) == len(cells) and numbers == sorted(numbers)


def source_in(path: PurePath) -> str:
    """The source that a folder or a part of a file's name gives, as in patient07_left.png."""
    for part in (*path.parts[:-1], path.stem):
        match = IN_A_PATH.search(part.lower())
        if match and match[0] != path.stem.lower():  # person_7.jpg only counts the files.
            return match[0]
    return ""
