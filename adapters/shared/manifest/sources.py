"""Recognises the columns, arrays and paths that name a sample's source, such as its patient."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
import torch
from scipy.sparse import coo_array, csgraph
from torch import Tensor

from toughen.core import Row

from ..files.walking import folder_of, stem_of
from .reading import Reading

PEOPLE = "patient|subject|subj|participant|speaker|spk|actor|signer|volunteer|mrn"
USERS = "person|user|screen_?name|author|writer"
ID = "id|uid|uuid|guid|identifier"
NUMBER = r"(no|nr|nbr|num|number|key|idx|serial)\.?"
SUFFIX = rf"[\W_]*({ID}|{NUMBER}|index|hash|name|code|info|#)"


def _kind(plain: str, suffixed: str) -> re.Pattern[str]:
    """The `suffixed` words are ordinary features, unless a word such as id follows them."""
    either = f"({plain}|{suffixed})"
    return re.compile(rf"{plain}|{either}({SUFFIX})+|id[\W_]*{either}|.*[\W_]({plain})[\W_]*id")


# The widest kind comes first: a split that keeps patients whole keeps their sessions whole too.
KINDS = (
    _kind(PEOPLE, "pt|pat|animal|household"),
    _kind(f"{USERS}|machine", "cust(omer)?|client|account|reviewer|driver|student|employee"),
    _kind("device|unit", "engine|vehicle|serial|case|lesion|unique|series"),
    _kind(r"recording|session|trial|run|(source|src)[\W_]*(file|video)", "study|slide|video"),
)
IDENTIFIER = re.compile(rf"(.*[\W_])?({ID})|id[\W_].*|.*([eo]r|item|claim|job)id")
NUMBERED = re.compile(rf"(.*[\W_])?{NUMBER}")
# Once CustomerId is in lower case, only a list tells it from a word.
ENDS_IN_ID = re.compile(r".*(?<!ac)(?<!pa)(?<!flu)(?<!liqu)(?<![aoi][lp])(?<![grmb])id")
IN_A_PATH = re.compile(rf"(?<![a-z])({PEOPLE}|sub|person|machine|device)[\W_]*\d+")
# As in S02R01, and the UUID of a device.
STARTS_A_NAME = re.compile(r"s\d{1,3}(?=[a-z]\d)|[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}")
# What stands for a source that isn't known, and so joins no samples.
NOBODY = re.compile(
    r"\W*(anon(ymous)?|unknown|deleted|removed|guest|n/?a|nan|none|null|-1)?\W*", re.I
)
# The share of a test split that may be copies, as in many published data sets.
MOST_COPIES = 0.01


def rank(name: str) -> int | None:
    """The place in `KINDS` of the source that a column's name stands for, if it stands for one."""
    return next((at for at, kind in enumerate(KINDS) if kind.fullmatch(name)), None)


def is_identifier(name: str) -> bool:
    return any(form.fullmatch(name) for form in (IDENTIFIER, ENDS_IN_ID, NUMBERED))


def group_by_paths(rows: Sequence[Row], reading: Reading) -> None:
    """Give files the groups that most paths name, as in sick/patient07/3.png, unless as labels."""
    if reading.keys.group or reading.keys.same_groups or any(r.group or r.first for r in rows):
        return
    found = [_source_in(row.source) for row in rows]
    sources = [s for s, row in zip(found, rows, strict=True) if s not in str(row.target).lower()]
    if 2 * len(sources) <= len(rows) or len(set(sources)) < 2:
        return
    reading.known["group"] = [f"source such as {sources[0]}"]
    reading.note(
        f"Parts of the paths such as {sources[0]} give the groups that a split keeps whole; see "
        "data.same_groups."
    )
    for row, source in zip(rows, found, strict=True):
        row.group = source


def _source_in(file: str) -> str:
    if match := IN_A_PATH.search(folder_of(file).lower()):
        return match[0]
    match = IN_A_PATH.search(stem := stem_of(file).lower()) or STARTS_A_NAME.match(stem)
    return match[0] if match and match[0] != stem else ""  # person_7.jpg only counts the files.


def linked(*keys: Sequence[Hashable | None]) -> Tensor:
    """A number for each sample, the same for all that a chain of equal keys of any kind joins."""
    count, firsts = len(keys[0]), []
    for kind in keys:
        first: dict[Hashable, int] = {}
        firsts += [at if key is None else first.setdefault(key, at) for at, key in enumerate(kind)]
    edges = np.tile(np.arange(count), len(keys)), firsts
    graph = coo_array((np.ones(len(firsts), bool), edges), (count, count))
    return torch.from_numpy(csgraph.connected_components(graph, directed=False)[1]).long()


def blocks_of(rows: Sequence[Row]) -> list[Hashable | None]:
    return [row.block or row.group or None for row in rows]


def uncommon(contents: Sequence[Hashable]) -> list[Hashable | None]:
    """A very common content, such as a row of zeros, joins nothing: it could fill a test split."""
    counts, most = Counter(contents), max(10, MOST_COPIES * len(contents))
    return [content if counts[content] <= most else None for content in contents]
