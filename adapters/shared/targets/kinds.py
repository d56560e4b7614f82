"""Tells from a column's cells whether they are classes, numbers or sets of labels."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from itertools import chain
from typing import Any

from ..classes import class_name
from ..manifest.reading import Kind, Reading
from ..tables.numbers import BOOLEANS, MISSING, is_number

# More distinct numbers than this may be a quantity.
MOST_PLAIN_CLASSES = 20
QUANTITY = re.compile(r"(?<![a-z])(age|count|days|life|price|rating|rul|score|years?)(?![a-z])")
# More distinct fractions than this may be one too.
MOST_FRACTIONS = 3
# What a column of classes is called. A number is the place of a column without a name.
OF_CLASSES = re.compile(
    r"\d+|y|target|.*(label|class|categor).*|(.*[\W_])?(id|code|type|kind|intent|topic|fault"
    r"|activity|action|gesture|emotion|genre|species|breed|letter|language|speaker|subject|author)"
)
CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₩₽]|(?:USD|EUR|GBP|CHF|Rs\.?) )"
MEASURE = re.compile(
    rf"([-+−]?)({CURRENCY}?) ?([-+−]?\d+(?:[.,'\s]\d+)*)\s?((?:[%‰°$€£¥]|[^\W\d_])[^\s\d]{{0,11}}|)"
    r"(?:(?<=m)[23])?"
)
NUMBERS = re.compile(r"\[[-+\d.e,\s]*\]")
TICKS = BOOLEANS | {"yes": "1", "y": "1", "x": "1", "no": "0", "n": "0"}
MEANINGS = {
    "classes": "task=classification if each value is a class",
    "numbers": "task=regression if they are quantities",
    "sets": "task=multi-label if a sample can have several labels",
}


def parts_of(cell: str, separator: str = "[,;|]") -> list[str]:
    """The labels in a cell such as `a;b` or `['a', 'b']`. NumPy prints a list without commas."""
    inner = re.sub(r"^[\[({](.*)[\])}]$", r"\1", cell, flags=re.DOTALL)
    if inner != cell:
        inner = re.sub(r"\s+" if NUMBERS.fullmatch(cell) else r"(?<=['\"])\s+(?=['\"])", ",", inner)
    parts = re.split(separator, inner)
    return list(filter(None, (part.strip(" \t\n'\"") for part in parts)))


def joiner_of(cells: Collection[str]) -> str | None:
    """A pattern for a mark that names may hold, if it mostly joins labels that occur alone too."""
    for mark in (r"\n", "/", r"\+", "&"):
        several = [parts for cell in cells if len(parts := parts_of(cell, mark)) > 1]
        if 2 * sum(any(part in cells for part in own) for own in several) > len(several) > 1:
            return mark
    return None


def is_flag(cell: str) -> bool:
    return cell.lower() in TICKS or bool(re.fullmatch(r"[01]([.,]0*)?", cell))


def without_unit(cell: str) -> tuple[str, str]:
    """The number and the unit of a cell such as 49.9 kg or $4,734. Any other cell has no unit."""
    if is_number(cell) or not (match := MEASURE.fullmatch(cell)):
        return cell, ""
    sign, currency, number, unit = match.groups()
    if re.fullmatch(r"[-+−]?\d{1,3}(\s\d{3})+([.,]\d+)?", number):
        number = re.sub(r"\s", "", number)
    unit = re.sub(r"(?<=[a-z]{2})s$", "", unit)  # Days and day.
    return (sign + number, currency + unit) if is_number(sign + number) else (cell, "")


def kind_of(counts: Mapping[Any, int], reading: Reading, drifts: bool = False) -> Kind:
    """From how often each target occurs. Where that is ambiguous, the user is asked.

    Args:
        drifts: Whether the value changes at most steps of a recording, as no class does.
    """
    if any(isinstance(cell, tuple) for cell in counts):
        return _of_columns(counts, reading) if reading.columns[1:] else _of_lists(counts)
    counts = {cell: n for cell, n in counts.items() if cell.lower() not in MISSING}
    if _are_measures(counts, reading):
        return "numbers"
    if _are_sets(counts, reading):
        return "sets"
    numeric = {cell: n for cell, n in counts.items() if is_number(cell)}
    if numeric and sum(numeric.values()) >= 0.8 * sum(counts.values()):
        return _of_numbers(numeric, reading, drifts)
    return _of_names(counts, reading)


def _of_names(counts: Mapping[str, int], reading: Reading) -> Kind:
    if mark := joiner_of(counts):
        joined = next(cell for cell in counts if parts_of(cell, mark)[1:])
        return _ask(reading, f"{joined!r} could be one name or several", "classes", "sets")
    if (tags := _like_tags(counts)) and set(tags) & set(counts):
        return _ask(reading, f"{' '.join(tags)!r} could be one name or several", "classes", "sets")
    return "classes"


def _of_columns(rows: Collection[tuple[str, ...]], reading: Reading) -> Kind:
    """A row of −1 alone may not have been scored."""
    scored = [row for row in rows if set(row) != {"-1"}]
    known = {cell for row in scored for cell in row if cell.lower() not in MISSING}
    if not all(is_flag(cell.removeprefix("-")) for cell in known):
        return "numbers"
    if {"-1", "0"} <= set(map(class_name, known)):
        return _ask(reading, "the targets are 1, 0 and -1, but a label is on or off", "numbers")
    if all(sum(TICKS.get(c.lower(), class_name(c)) == "1" for c in row) == 1 for row in rows):
        reading.ask(
            f"{reading.path}: each sample has exactly one label, as with one-hot classes. Give the "
            "class in one column (y.argmax(1)), or set task=multi-label."
        )
    return "sets"


def _of_lists(rows: Collection[tuple[str, ...]]) -> Kind:
    """Label numbers are whole, and none stands twice in a list."""
    cells = [cell for row in rows for cell in row]
    numeric = list(filter(is_number, cells))
    is_measured = len(numeric) > 0.8 * len(cells) and not all(map(_is_whole, numeric))
    is_vector = len(set(map(len, rows))) == 1 and any(len(set(row)) < len(row) for row in rows)
    is_counted = is_vector and len(numeric) == len(cells) and not are_flags(rows)
    return "numbers" if is_measured or is_counted else "sets"


def are_flags(rows: Collection[tuple[str, ...]]) -> bool:
    """Whether each row has a 0 or 1 for every label, and isn't a list of label numbers."""
    lengths = set(map(len, rows))
    return len(lengths) == 1 and min(lengths) > 1 and all(is_flag(c) for r in rows for c in r)


def _of_numbers(counts: Mapping[str, int], reading: Reading, drifts: bool) -> Kind:
    many, title = len(counts) > MOST_PLAIN_CLASSES, next(iter(reading.columns), "y")
    fractions = [cell for cell in counts if not _is_whole(cell)]
    varied = many or 2 * len(counts) > max(8, sum(counts.values()))
    if (varied and fractions) or (many and drifts):
        return "numbers"
    if len(fractions) > MOST_FRACTIONS and not re.search("class|categor", title):
        finding = f"the labels are {len(counts)} different numbers such as {fractions[0]}"
        return _ask(reading, finding, "classes", "numbers")
    if many and (QUANTITY.search(title) or not OF_CLASSES.fullmatch(title) or _may_count(counts)):
        finding = f"the labels are {len(counts):,} different whole numbers"
        return _ask(reading, finding, "classes", "numbers")
    return "classes"


def _may_count(counts: Mapping[str, int]) -> bool:
    """Classes are numbered from 0 or 1, or else have codes that are far apart and all common."""
    values = [float(cell.replace(",", ".")) for cell in counts]
    spread, rare = max(values) - min(values), sum(n == 1 for n in counts.values())
    if min(values) in (0, 1) and spread < len(counts):
        return False
    return rare > len(counts) / 5 or (spread < 2 * len(counts) and min(values) > 1)


def check_classes(counts: Mapping[str, int], reading: Reading, stated: bool) -> None:
    """Ask if most classes have one sample, as they do where the labels are quantities or names."""
    lone = [label for label, count in counts.items() if count == 1]
    is_open = not (stated or reading.doubts)
    if is_open and len(counts) > MOST_PLAIN_CLASSES and 2 * len(lone) > len(counts):
        finding = f"{len(lone):,} of its {len(counts):,} labels, such as {lone[0]!r}, occur once"
        _ask(reading, f"{finding}, so data.label may need another column", "classes", "numbers")
    if tags := " ".join(_like_tags(counts)):
        reading.note(f"{tags!r} is read as one class; set {MEANINGS['sets']}.")


def _are_measures(counts: Mapping[str, int], reading: Reading) -> bool:
    """Whether they are many numbers with one unit, or with marks between their thousands."""
    parts = {cell: without_unit(cell) for cell in counts}
    numeric = [cell for cell, (number, _) in parts.items() if is_number(number)]
    if len(numeric) <= MOST_PLAIN_CLASSES or len(numeric) < 0.8 * len(counts):
        return False
    units = {parts[cell][1] for cell in numeric} - {""}
    if len(units) > 1 and len(numeric) > 4 * len(units):
        finding = f"the labels are numbers in {' and '.join(sorted(units)[:4])}"
        _ask(reading, f"{finding}, and a target needs one unit", "classes", "numbers")
    marked = [c for c in numeric if parts[c][0] != c or re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", c)]
    return len(units) < 2 and 2 * len(marked) > len(numeric)


def _like_tags(labels: Collection[str]) -> list[str]:
    """The words of one label, if they may be tags. Those of names don't all recur in others."""
    words = [label.split() for label in sorted(labels)]
    uses, several = Counter(w for own in words for w in set(own)), [w for w in words if w[1:]]
    shared = [own for own in several if all(uses[word] > 1 for word in own)]
    if len(set(map(len, words))) < 3 or 2 * len(shared) < len(several):
        return []
    return shared[0]


def _ask(reading: Reading, finding: str, *kinds: Kind) -> Kind:
    reading.ask(f"{reading.path}: {finding}. Set {', or '.join(map(MEANINGS.__getitem__, kinds))}.")
    return kinds[0]


def _is_whole(cell: str) -> bool:
    try:
        return float(cell.replace(",", ".")).is_integer()
    except ValueError:
        return False


def _are_sets(counts: Mapping[str, int], reading: Reading) -> bool:
    """A name may hold a comma, but then its halves don't turn up in other cells too."""
    split = {cell: parts_of(cell) for cell in counts}
    several = [cell for cell, parts in split.items() if len(parts) > 1]
    if not several or all(re.fullmatch(r"\[.*\]", cell) for cell in counts):
        return bool(several)
    uses = Counter(chain(*map(set, split.values())))
    alone = {parts[0] for parts in split.values() if len(parts) == 1}
    shared = sum(all(uses[part] > 1 for part in split[cell]) for cell in several) / len(several)
    if all(re.fullmatch(r"[-+]?[\d.]+,\d+", cell) for cell in several):
        if shared >= 0.9:
            _check_decimal_commas(counts, several, alone, reading)
        return False
    if shared >= 0.5 and alone.isdisjoint(chain(*map(split.__getitem__, several))):
        finding = f"a label such as {several[0]!r} could be one name or several"
        _ask(reading, finding, "classes", "sets")
    return shared >= 0.5


def _check_decimal_commas(
    counts: Mapping[str, int], pairs: list[str], alone: set[str], reading: Reading
) -> None:
    """Ask if cells such as 1,2 are few, and their decimals are labels of their own."""
    usual = sum(map(counts.__getitem__, pairs)) > 0.6 * sum(counts.values())
    if not usual and len({parts_of(cell)[1] for cell in pairs} & alone) > 1:
        _ask(reading, f"a label such as {pairs[0]} could be one number or two", "sets", "numbers")
