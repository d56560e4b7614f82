"""A user's own substitutes for words and phrases, in any language."""

import json
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import regex

from toughen.core import Site, ToughenError

from ..shared.tables.formats import read_table, read_text, suffix_of
from ..shared.tables.header import Schema
from ..shared.tables.table import Dialect
from ..shared.targets.kinds import parts_of
from .rewriting import UNSPACED

UNIT = regex.compile(rf"[{UNSPACED}]\p{{M}}*|[\w--{UNSPACED}]+|[^\w\s]", regex.V1)
WORDS = {"word", "words", "term", "phrase", "original"}
OPTIONS = {"substitute", "substitutes", "synonym", "synonyms", "replacement", "replacements"}
FORM = "Give each row a word and then its substitutes, or map each word to a list of them."


class Substitutes:
    """The longest phrase that has an entry is a site, whatever its case. Entries go one way."""

    def __init__(self, pairs: Iterable[tuple[Any, Any]], most: int, source: str) -> None:
        self.table, self.most = dict[tuple[str, ...], dict[str, None]](), most
        for word, given in pairs:
            options = parts_of(given) if isinstance(given, str) else given
            listed = isinstance(options, list | tuple | set)
            if not listed or not all(isinstance(text, str) for text in (word, *options)):
                raise ToughenError(f"{source}: the entry {word!r:.40} isn't of words. {FORM}")
            options = sorted(options) if isinstance(options, set) else options
            if new := [
                option.strip() for option in options if _key(option) not in ((), _key(word))
            ]:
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


def _rows(file: Path) -> Iterator[tuple[str, Any]]:
    table = read_table(file, Dialect(), Schema(WORDS | OPTIONS, uneven=True))
    first = next(iter(table.named(WORDS)), 0)
    named = [at for at, name in enumerate(table.names) if name.rstrip("_0123456789") in OPTIONS]
    for column in named or range(first + 1, len(table.columns)):
        plain = table.is_plain(column)
        cells = table.texts(column) if plain else table.columns[column].to_pylist()
        yield from zip(table.texts(first), (cell or "" for cell in cells), strict=True)


def _key(phrase: str) -> tuple[str, ...]:
    return tuple(map(_folded, UNIT.findall(phrase)))


def _folded(unit: str) -> str:
    return unicodedata.normalize("NFKC", unit).casefold().replace("’", "'")
