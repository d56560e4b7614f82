"""Reads the file that `eval.classes` names."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from toughen.core import ToughenError

from .classes import class_name
from .extras import first_line
from .tables.formats import is_delimited, read_table, read_text, suffix_of
from .tables.header import Schema
from .tables.table import Dialect, Table

NAMES = ("name", "class_name", "display_name", "label_name", "label", "class", "category")
NUMBERS = ("output", "class_id", "label_id", "class_index", "number", "idx", "index", "id")
NUMBERED = re.compile(r"\d+\s*[,;|\t].*|.*[,;|\t]\s*\d+")
WHOLE = re.compile(r"\d{1,9}")
WORDNET_ID = re.compile(r"^(n\d{8})[\s,]+(.+)")


def read_classes(path: Path, outputs: int | None = None) -> list[Any] | dict[Any, Any]:
    """The names of the outputs in order, or a mapping. `outputs` is their count, if known."""
    if not (path := Path(os.path.expanduser(path))).is_file():
        raise ToughenError(
            f"There is no file {path}; set eval.classes to a file, a list in brackets or a mapping "
            "in braces."
        )
    if suffix_of(path) in (".json", ".yaml", ".yml"):
        return _listed(_of_document(path), outputs)
    if is_delimited(path) and suffix_of(path) not in (".csv", ".tsv"):
        lines = list(filter(None, map(str.strip, read_text(path, "utf-8").split("\n"))))
        if not all(map(NUMBERED.fullmatch, lines[1:] or lines)):
            return _of_lines(lines)
    return _of_table(read_table(path, Dialect(), Schema({*NAMES, *NUMBERS}, uneven=True)), outputs)


def _of_document(path: Path) -> list[Any] | dict[Any, Any]:
    text = read_text(path, "utf-8")
    try:
        found = json.loads(text) if suffix_of(path) == ".json" else yaml.load(text, yaml.BaseLoader)
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise ToughenError(f"{path} can't be read: {first_line(error)} Fix it.") from error
    if not isinstance(found, list | dict):
        raise ToughenError(
            f"{path} must hold a list of names, or a mapping from labels to outputs."
        )
    return found


def _listed(found: list[Any] | dict[Any, Any], outputs: int | None) -> list[Any] | dict[Any, Any]:
    """A file such as id2label or imagenet_class_index.json names the outputs by their numbers."""
    numbers = list(map(str, range(outputs or len(found))))
    if not isinstance(found, dict) or set(found) != set(numbers):
        return found
    parts = (found[n] if isinstance(found[n], list) else [found[n]] for n in numbers)
    names = [", ".join(map(class_name, reversed(own))) for own in parts]
    return found if all(map(str.isdecimal, names)) else names


def _of_lines(lines: list[str]) -> list[str]:
    """A name on each line. It may follow its WordNet id, or its number from 0 as in `0 cat`."""
    matches = filter(None, (re.fullmatch(r"(\d+)[:.]?\s+(.+)", line) for line in lines))
    numbered = {match[1]: match[2] for match in matches}
    numbers = list(map(str, range(len(lines))))
    if set(numbered) == set(numbers) and len(set(numbered.values())) == len(lines):
        return [numbered[number] for number in numbers]
    return [WORDNET_ID.sub(r"\2, \1", line) for line in lines]


def _of_table(table: Table, outputs: int | None) -> list[str] | dict[str, list[int]]:
    columns = list(map(table.texts, range(len(table.columns))))
    whole = [at for at, cells in enumerate(columns) if all(map(WHOLE.fullmatch, cells))]
    if not table.names and not whole:
        return _of_words(table, columns)
    words = [at for at in range(len(columns)) if at not in whole]
    name = _pick(table, words or table.named(NAMES), NAMES, "names")
    if not (whole := [at for at in whole if at != name]):
        return columns[name]
    number = _pick(table, whole, (*NUMBERS, *NAMES), "outputs' numbers")
    return _by_number(columns[name], list(map(int, columns[number])), outputs)


def _of_words(table: Table, columns: list[list[str]]) -> list[str]:
    """Without a header or numbers: one row of names, or one name in each row."""
    rows = [list(filter(None, cells)) for cells in zip(*columns, strict=True)]
    if len(rows) == 1:
        return rows[0]
    lines = [", ".join(cells) for cells in rows]
    # Rows of one length may be labels beside outputs. Those of several lengths list synonyms.
    if len(set(map(len, rows))) == 1 and not all(map(WORDNET_ID.match, lines)):
        _pick(table, list(range(len(columns))), (), "names")
    return _of_lines(lines)


def _by_number(
    names: list[str], numbers: list[int], outputs: int | None
) -> list[str] | dict[str, list[int]]:
    """A list if each output is named once, counting from 0 or from 1."""
    count = outputs or len(names)
    if sorted(numbers) in (list(range(count)), list(range(1, count + 1))):
        if len(set(names)) == count:
            return [name for _, name in sorted(zip(numbers, names, strict=True))]
        first = min(numbers)
        numbers = [number - first for number in numbers]
    mapping: dict[str, list[int]] = {}
    for name, number in zip(names, numbers, strict=True):
        mapping.setdefault(name, []).append(number)
    return mapping


def _pick(table: Table, columns: list[int], names: Sequence[str], role: str) -> int:
    """Of these columns, the one with the earliest of the names, or else the only one."""
    columns = [at for name in names for at in table.named({name}) if at in columns][:1] or columns
    if len(columns) != 1:
        raise ToughenError(
            f"It isn't clear which column of {table.source} holds the {role}. For eval.classes, "
            "head the labels with name, and their outputs' numbers with output."
        )
    return columns[0]
