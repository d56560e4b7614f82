"""A user's own substitutes for words and phrases, in any language."""

import json
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import regex

from toughen.core import Site, ToughenError

from ..shared.tables.formats import read_table, read_text, suffix_of
from ..shared.tables.header import INDEX_NAMES, Rows, Schema
from ..shared.tables.numbers import is_number
from ..shared.tables.table import Dialect, Table
from ..shared.targets.kinds import parts_of
from .rewriting import UNSPACED

UNIT = regex.compile(rf"[{UNSPACED}]\p{{M}}*|[\w--{UNSPACED}]+|[^\w\s]", regex.V1)
WORDS = {"word", "words", "term", "phrase", "original", "lemma", "headword"}
OPTIONS = {
    name + plural
    for name in ("substitute", "synonym", "replacement", "alternative")
    for plural in ("", "s")
}
TAGS = {"n", "v", "a", "s", "r", "noun", "verb", "adj", "adv", "adjective", "adverb"}
ARROW = regex.compile(r"\w\s*(=>|->|→)\s*\w")
LEAD = regex.compile(r"(?<=\w)\s*(?:=>|->|→|:|=)\s*")
FORM = "Give each row a word and then its substitutes, or map each word to a list of them."


class Substitutes:
    """The longest phrase that has an entry is a site, whatever its case. Entries go one way."""

    def __init__(self, pairs: Iterable[tuple[Any, Any]], most: int, source: str) -> None:
        self.table, self.most = dict[tuple[str, ...], dict[str, None]](), most
        for word, given in pairs:
            if new := [o for o in _options(word, given, source) if _key(o) not in ((), _key(word))]:
                self.table.setdefault(_key(word), {}).update(dict.fromkeys(new))
        self.table.pop((), None)
        if not self.table:
            raise ToughenError(f"{source} gives no word a substitute. {FORM}")
        self.longest = max(map(len, self.table))

    def __call__(self, text: str) -> list[Site]:
        units, sites, at = list(UNIT.finditer(text)), [], 0
        keys = [_folded(unit[0]) for unit in units]
        while at < len(units):
            ends = range(min(len(units), at + self.longest), at, -1)
            end = next((end for end in ends if tuple(keys[at:end]) in self.table), None)
            if end is not None and keys[end : end + 2] != ["'", "t"]:  # As in can't.
                start, stop = units[at].start(), units[end - 1].end()
                options = list(self.table[tuple(keys[at:end])])[: self.most]
                spelt = tuple(cased_like(text[start:stop], option) for option in options)
                sites.append(Site(start, stop, spelt))
            at = end or at + 1
        return sites


def from_source(source: Path | Mapping[str, Any], most: int) -> Substitutes:
    if isinstance(source, Mapping):
        return Substitutes(source.items(), most, "source")
    if suffix_of(source) == ".json" and (text := read_text(source, "utf-8")).lstrip()[:1] == "{":
        try:
            return Substitutes(json.loads(text).items(), most, str(source))
        except (ValueError, RecursionError) as error:
            raise ToughenError(f"{source} isn't JSON ({error}); fix it.") from error
    return Substitutes(_rows(source), most, str(source))


def cased_like(old: str, new: str) -> str:
    if len(old) > 1 and old.isupper():
        return new.upper()
    return new[:1].upper() + new[1:] if old[:1].isupper() else new


def _options(word: Any, given: Any, source: str) -> list[str]:
    options = parts_of(given) if isinstance(given, str) else given
    listed = isinstance(options, list | tuple | set)
    if not listed or not all(isinstance(t, str) and not ARROW.search(t) for t in (word, *options)):
        raise ToughenError(f"{source}: the entry {word!r:.40} isn't of words. {FORM}")
    return list(map(str.strip, sorted(options) if isinstance(options, set) else options))


def _rows(file: Path) -> Iterator[tuple[str, Any]]:
    schema = Schema(WORDS | OPTIONS, is_header=_names_a_direction, uneven=True)
    table = read_table(file, Dialect(), schema)
    first, others = _headed(table) if table.names else _unheaded(table)
    words = table.texts(first)
    if not table.names and 2 * sum(bool(LEAD.search(word)) for word in words) > len(words):
        # As in "good: fine, great", where the first cell holds a substitute too.
        for row in zip(words, *map(table.texts, others), strict=True):
            word, *rest = LEAD.split(row[0], 1)
            yield word, ",".join(filter(None, (*rest, *row[1:])))
        return
    for column in others:
        plain = table.is_plain(column)
        cells = table.texts(column) if plain else table.columns[column].to_pylist()
        yield from zip(words, (cell or "" for cell in cells), strict=True)


def _names_a_direction(rows: Rows, row: int) -> bool:
    return [cell.lower() for cell in rows[row]] in (["source", "target"], ["from", "to"])


def _headed(table: Table) -> tuple[int, list[int]]:
    """The column of the words, and those of their substitutes."""
    stems = [name.rstrip("_0123456789") for name in table.names]
    options = [at for at, stem in enumerate(stems) if stem in OPTIONS]
    free = [at for at in table.without(INDEX_NAMES) if at not in options]
    words = table.named(WORDS)[:1] or (free if options else free[:1])
    if words and not options:  # They follow the word under one other name, or under none.
        options = list(range(words[0] + 1, len(stems)))
        words = words if len({stems[at] for at in options} - {""}) < 2 else []
    if len(words) != 1:
        raise _unclear(table)
    # A row may run on past the header.
    return words[0], options + [at for at in table.named({""}) if at > max(options, default=at)]


def _unheaded(table: Table) -> tuple[int, list[int]]:
    """After the first substitute, a column of numbers holds scores."""
    columns = [set(table.texts(at)) - {""} for at in range(len(table.columns))]
    numeric = [at for at, cells in enumerate(columns) if all(map(is_number, cells))]
    tagged = any({cell.lower() for cell in cells} <= TAGS for cells in columns[:2] if cells)
    if len(columns) > 2 and (tagged or {0, 1} & set(numeric)):
        raise _unclear(table)
    return 0, [at for at in range(1, len(columns)) if at == 1 or at not in numeric]


def _unclear(table: Table) -> ToughenError:
    return ToughenError(
        f"It isn't clear which columns of {table.source} hold the words and their substitutes; "
        "head them word and substitutes."
    )


def _key(phrase: str) -> tuple[str, ...]:
    return tuple(map(_folded, UNIT.findall(phrase)))


def _folded(unit: str) -> str:
    return unicodedata.normalize("NFKC", unit).casefold().replace("’", "'")
