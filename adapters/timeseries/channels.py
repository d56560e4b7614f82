"""Reads the time steps and the channels from the header of a wide table."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from toughen.core import ToughenError

STEP_NUMBERS = (r"([^\W\d].*?|)(\d+)(\D*)", r"([^\W\d]\D*)(\d+)(\D.*)")
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[\W_]*\d"
TIME_NAMES = {"t", "time", "timestamp", "date", "datetime", "step"}


def channels_of(names: dict[int, str], path: Path) -> dict[str, list[int]]:
    """Each channel's columns in the order of time. x_0, x_1, …, y_0, y_1, … are x_# and y_#."""
    if times := TIME_NAMES & set(names.values()):
        raise ToughenError(
            f"{path} has a column {times.pop()}, so it may hold a time step in each row. If so, "
            "set data.window to the steps of a sample; if not, name the column in data.ignore."
        )
    if all(re.match(MONTH, name) for name in names.values()):
        return {"": list(names)}
    forms = {column: re.sub(r"-?\d+([.,]\d+)?", "#", name) for column, name in names.items()}
    counts = Counter(forms.values())
    strays = [names[column] for column, form in forms.items() if counts[form] == 1]
    if strays and len(strays) < len(names) / 2:
        raise ToughenError(
            f"{path}: the column {strays[0]} isn't named like the time steps. Leave it out with "
            f"data.ignore=[{', '.join(strays)}], or name it as data.label."
        )
    # Of two numbers in a name, as in t5_c1, the one that runs further is the time step.
    if readings := [found for pattern in STEP_NUMBERS if (found := _grouped(names, pattern))]:
        return min(readings, key=len)
    if not strays and len(counts) > 1 and not any(form.startswith("#") for form in counts):
        raise ToughenError(
            f"{path}: the channels {', '.join(counts)} have different steps; give each the same "
            "columns, with NaN where it has no value."
        )
    return {"": list(names)}


def _grouped(names: dict[int, str], pattern: str) -> dict[str, list[int]] | None:
    """Each channel's columns, if `pattern` finds the same step numbers in all of them."""
    groups: dict[str, dict[float, int]] = defaultdict(dict)
    for column, name in names.items():
        if match := re.fullmatch(pattern, name):
            groups[f"{match[1]}#{match[3]}"][float(match[2])] = column
    steps = {tuple(sorted(group)) for group in groups.values()}
    if len(steps) != 1 or len(*steps) < 2 or len(*steps) * len(groups) != len(names):
        return None
    return {key: [group[step] for step in sorted(group)] for key, group in sorted(groups.items())}
