"""Which columns of a table are the labels, and which the model takes."""

import re
from fnmatch import fnmatchcase
from functools import partial

from toughen.core import ToughenError

from ..shared.classes import first_few
from ..shared.manifest.columns import Roles, roles_in
from ..shared.manifest.identifiers import ID_NAMES, identifiers, numbers_the_rows
from ..shared.manifest.keys import NO_LABELS, listed
from ..shared.manifest.reading import Reading
from ..shared.tables.header import LABEL_NAMES
from ..shared.tables.table import Table, column_key, column_keys

OUTCOME = re.compile(
    r"(is_?)?(status|outcome|result|fraud(ulent)?|spam|phishing|default(ed)?|churn(ed)?|approved"
    r"|survived|diagnosis|malicious|attrition|exited|species|response)|.*_(label|class|target|status)"
)
MOST_GUESSED_CLASSES, MOST_SLIPS = 20, 10
# A column of words is no category if it has more, and most rows have their own.
MOST_PLAIN_CATEGORIES = 50


def columns_in(
    table: Table, reading: Reading, names: list[str] | None, width: int | None
) -> tuple[Roles, list[int]]:
    """The roles, and the features in the model's order.

    Args:
        names, width: Those of the model's columns, and how many it has, as far as they are known.
    """
    ignored = _matching(
        table, listed(reading.keys.ignore), "data.ignore", reading.purpose == "train"
    )
    stated = _matching(table, listed(reading.keys.features), "data.features", required=True)
    chosen = _named(table, names) if names and table.names else stated
    labels = column_keys(*listed(reading.keys.label))
    indices = [at for at in table.named(ID_NAMES - labels - {"name"}) if at not in chosen]
    candidates = partial(_candidates, table, reading, None if chosen else width, bool(chosen))
    roles = roles_in(table, reading, {*ignored, *chosen, *indices}, candidates)
    if reading.needs_labels and not roles.label:
        reading.ask(f"{table.source}: which column holds the labels? {table.choices('data.label')}")
    features = chosen or _features(table, roles, indices, width, reading)
    roled = {*features, *ignored, *roles.label, *roles.group, roles.split, roles.fold}
    if unused := [table.title(at) for at in range(len(table.columns)) if at not in roled]:
        table.note(f"left out {first_few(unused)}; see data.features.")
    if not features:
        raise ToughenError(f"{table.source} has no column besides its labels; check data.ignore.")
    return roles, features


def _matching(table: Table, patterns: list[str], key: str, required: bool) -> list[int]:
    found: list[int] = []
    for pattern in patterns:
        own = [at for at, name in enumerate(table.names) if fnmatchcase(name, column_key(pattern))]
        exact = table.find(pattern, key) if required and not own else table.lookup(pattern)
        found += own if exact is None else [exact]
    return list(dict.fromkeys(found))


def _named(table: Table, names: list[str]) -> list[int]:
    """Names that differ only in their case are told apart as they are written."""
    written = {title: at for at, title in enumerate(table.written)}
    found = [
        [written[name]] if name in written else table.named({column_key(name)}) for name in names
    ]
    if lacking := [name for name, own in zip(names, found, strict=True) if not own]:
        raise ToughenError(
            f"{table.source} has no column {first_few(lacking)}, which the model takes; add it, or "
            "rename the column that holds it."
        )
    if twice := [
        name
        for name, own in zip(names, found, strict=True)
        if own[1:] or table.written.count(name) > 1
    ]:
        raise ToughenError(f"{table.source} has two columns named {twice[0]}; rename one.")
    return [own[0] for own in found]


def _candidates(
    table: Table, reading: Reading, width: int | None, is_chosen: bool, free: list[int]
) -> list[int]:
    """Those that may hold the labels though no usual name says so. Several are a question."""
    spare = [at for at in free if at not in identifiers(table, free)]
    if width in (len(free), len(spare)) or reading.purpose == "predict":
        return []
    if (is_chosen and not spare[1:]) or not spare:
        return spare
    few = [
        at
        for at in spare
        if table.is_plain(at) and len(set(table.texts(at))) <= MOST_GUESSED_CLASSES
    ]
    words, ends = [at for at in few if table.holds_words(at)], (spare[0], spare[-1])
    likely = [at for at in few if OUTCOME.fullmatch(table.title(at))]
    likely = likely or [at for at in words if at in ends and not words[1:] and not is_chosen]
    likely = likely or [at for at in dict.fromkeys(ends) if at in few and not table.names]
    if len(likely) == 1 and reading.kind != "numbers":
        hint = "" if reading.needs_labels else f"; data.label={NO_LABELS} says that none holds any"
        table.note(f"the labels were taken from the column {table.title(likely[0])}{hint}.")
        return likely
    if not (reading.needs_labels or width or is_chosen or likely):
        table.note("no column is known to hold labels; see data.label.")
        return []
    return likely if likely[1:] else spare


def _features(
    table: Table, roles: Roles, indices: list[int], width: int | None, reading: Reading
) -> list[int]:
    """The columns without a role, less identifiers, unless the model takes just so many."""
    named = identifiers(table, roles.free) or [
        at for at in roles.free[:1] if not table.names and numbers_the_rows(table, at)
    ]
    plain = [at for at in roles.free if at not in named]
    if width is None:
        if second := [
            at
            for at in table.named(LABEL_NAMES - {"category"})
            if at in plain and not reading.keys.label
        ]:
            reading.ask(
                f"{table.source}: {table.title(second[0])} may hold labels too; choose the labels "
                "with data.label, and leave the other column out with data.ignore."
            )
        return [at for at in plain if not _names_each_row(table, at)]
    ways = (plain, roles.free, roles.free + roles.group, roles.free + roles.group + indices)
    if (fitting := next((way for way in ways if len(way) == width), None)) is None:
        raise ToughenError(
            f"The model takes {width} columns, but {table.source} has {len(plain)} besides its "
            "labels. List them in data.features, or leave the others out with data.ignore."
        )
    return sorted(fitting)


def is_worded(table: Table, column: int) -> bool:
    """Whether most cells are words, or too many different ones to be slips, as among tickets."""
    if not table.holds_text(column, 0.1):
        return False
    worded = (cell for cell in set(table.texts(column)) if re.search(r"[^\W\deE]", cell))
    return table.holds_text(column) or sum(1 for _ in worded) > MOST_SLIPS


def _names_each_row(table: Table, column: int) -> bool:
    """As names, addresses and timestamps do."""
    if not table.is_plain(column) or not is_worded(table, column):
        return not table.is_plain(column)
    return len(set(table.texts(column))) > max(MOST_PLAIN_CATEGORIES, table.rows / 2)
