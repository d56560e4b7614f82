"""Tells from a column's cells whether they are classes, numbers or sets of labels."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Literal, NoReturn

from toughen.core import ToughenError

from ..tables.numbers import BOOLEANS, MISSING, is_number

Kind = Literal["classes", "numbers", "sets"]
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
    rf"([-+−]?)({CURRENCY}?) ?([-+−]?\d+(?:[.,'\s]\d+)*)\s?((?:[%‰°$€£¥]|[^\W\d_])[^\s\d]{{0,7}}|)"
)
MEANINGS = {
    "classes": "task=classification if each value is a class",
    "numbers": "task=regression if they are quantities",
    "sets": "task=multi-label if a sample can have several labels",
}


def parts_of(cell: str, spaces: bool = False) -> list[str]:
    """The labels in a cell such as `a;b` or `['a', 'b']`."""
    inner = re.sub(r"^[\[({](.*)[\])}]$", r"\1", cell, flags=re.DOTALL)
    parts = inner.split() if spaces else re.split(r"[,;|]", inner)
    return list(filter(None, (part.strip(" \t\n'\"") for part in parts)))


def is_flag(cell: str) -> bool:
    return cell.lower() in BOOLEANS or bool(re.fullmatch(r"[01]([.,]0*)?", cell))


def without_unit(cell: str) -> tuple[str, str]:
    """The number and the unit of a cell such as 49.9 kg or $4,734. Any other cell has no unit."""
    if is_number(cell) or not (match := MEASURE.fullmatch(cell)):
        return cell, ""
    sign, currency, number, unit = match.groups()
    if re.fullmatch(r"[-+−]?\d{1,3}(\s\d{3})+([.,]\d+)?", number):
        number = re.sub(r"\s", "", number)
    return (sign + number, currency + unit) if is_number(sign + number) else (cell, "")


def kind_of(counts: Mapping[str, int], source: str, drifts: bool = False, title: str = "") -> Kind:
    """From how often each cell of one column occurs. Where that is ambiguous, the user is asked.

    Args:
        drifts: Whether the value changes at most steps of a recording, as no class does.
        title: The column's name.
    """
    counts = {cell: n for cell, n in counts.items() if cell.lower() not in MISSING}
    rows, numeric = sum(counts.values()), {c: n for c, n in counts.items() if is_number(c)}
    if _are_measures(counts, source):
        return "numbers"
    if _are_sets(counts, source):
        return "sets"
    many = len(numeric) > MOST_PLAIN_CLASSES
    if not numeric or sum(numeric.values()) < 0.8 * rows:
        if (tags := _like_tags(counts)) and set(tags) & set(counts):
            ask(f"{source}: {' '.join(tags)!r} could be one name or several", "classes", "sets")
        return "classes"
    whole = [re.sub(r"[.,]0*(e\+0+)?$", "", cell) for cell in numeric]
    if fractions := [cell for cell in numeric if not _is_whole(cell)]:
        if many or 2 * len(numeric) > max(rows, 8):
            return "numbers"
        if len(fractions) > MOST_FRACTIONS and not re.search("class|categor", title):
            finding = f"the labels are {len(numeric)} different numbers such as {fractions[0]}"
            ask(f"{source}: {finding}", "classes", "numbers")
        return "classes"
    if many and drifts:
        return "numbers"
    values = [float(cell) for cell in whole if re.fullmatch(r"[-+]?\d+", cell)] or [0]
    numbered = min(values) in (0, 1) and max(values) - min(values) < len(numeric)
    rare = sum(n == 1 for n in numeric.values()) > len(numeric) / 5
    dense = max(values) - min(values) < 2 * len(numeric) and min(values) > 1
    named = QUANTITY.search(title) or not OF_CLASSES.fullmatch(title or "y")
    if many and (named or (not numbered and (rare or dense))):
        ask(
            f"{source}: the labels are {len(numeric):,} different whole numbers",
            "classes",
            "numbers",
        )
    return "classes"


def note_on_tags(labels: Collection[str]) -> list[str]:
    tags = " ".join(_like_tags(labels))
    return [f"{tags!r} is read as one class; set {MEANINGS['sets']}."] if tags else []


def require_repeats(labels: Collection[str], source: object) -> None:
    """Ask if most classes have one sample, as they do where the labels are quantities or names."""
    counts = Counter(labels)
    lone = [label for label, count in counts.items() if count == 1]
    if len(counts) > MOST_PLAIN_CLASSES and 2 * len(lone) > len(counts):
        finding = f"{len(lone):,} of its {len(counts):,} labels, such as {lone[0]!r}, occur once"
        ask(f"{source}: {finding}, so data.label may need another column", "classes", "numbers")


def _are_measures(counts: Mapping[str, int], source: str) -> bool:
    """Whether they are many numbers with one unit, or with marks between their thousands."""
    parts = {cell: without_unit(cell) for cell in counts}
    numeric = [cell for cell, (number, _) in parts.items() if is_number(number)]
    if len(numeric) <= MOST_PLAIN_CLASSES or len(numeric) < 0.8 * len(counts):
        return False
    units = {parts[cell][1] for cell in numeric} - {""}
    if len(units) > 1 and len(numeric) > 4 * len(units):
        finding = f"the labels are numbers in {' and '.join(sorted(units)[:4])}"
        ask(f"{source}: {finding}, and a target needs one unit", "classes", "numbers")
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


def ask(finding: str, *kinds: Kind) -> NoReturn:
    raise ToughenError(f"{finding}. Set {', or '.join(MEANINGS[kind] for kind in kinds)}.")


def _is_whole(cell: str) -> bool:
    try:
        return float(cell.replace(",", ".")).is_integer()
    except ValueError:
        return False


def _are_sets(counts: Mapping[str, int], source: str) -> bool:
    """A name may hold a comma, but then its halves don't turn up in other cells too."""
    split = {cell: parts_of(cell) for cell in counts}
    several = [cell for cell, parts in split.items() if len(parts) > 1]
    bracketed = counts and all(re.fullmatch(r"\[.*\]", cell) for cell in counts)
    if bracketed or not several:
        return bool(bracketed and several)
    uses = Counter(part for parts in split.values() for part in set(parts))
    alone = {parts[0] for parts in split.values() if len(parts) == 1}
    shared = sum(all(uses[part] > 1 for part in split[cell]) for cell in several) / len(several)
    if all(re.fullmatch(r"[-+]?[\d.]+,\d+", cell) for cell in several):  # Or decimal commas.
        if shared < 0.9 or sum(map(counts.__getitem__, several)) > 0.6 * sum(counts.values()):
            return False
        if len({split[cell][1] for cell in several} & alone) > 1:
            ask(
                f"{source}: a label such as {several[0]} could be one number or two",
                "sets",
                "numbers",
            )
        return False
    if shared >= 0.5 and not alone & {part for cell in several for part in split[cell]}:
        ask(
            f"{source}: a label such as {several[0]!r} could be one name or several",
            "classes",
            "sets",
        )
    return shared >= 0.5
