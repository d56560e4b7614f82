"""The papers' methods beside their baselines, on equal terms, and what the frequency parts add.

    python benchmarks/papers.py DATA settings|STUDY|parts ...

`settings` tries each method's main setting on validation data, and records the more robust value,
which the small studies hold. A study's name records its table, from test data. `parts` adds each
frequency part to `auto`, on validation data. Start the command once for each core.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from statistics import mean, stdev
from typing import Any

import numpy as np
from cells import ALIASES, Trial, cells, untaken
from tables import record

from toughen.core import LInf, Rectangle
from toughen.core.runs.significance import LEVEL, holm, paired

Outcomes = list[dict[str, Any]]
Rows = Mapping[tuple[str, str], Outcomes]

STUDIES = {
    "vfat-table-small": "vfat",
    "fdcr-table-small": "fdcr",
    "cross-domain-small": "cross-domain",
    "abnn-table-small": "abnn",
}
SETTINGS: dict[str, tuple[str, list[Any]]] = {
    "pgd-at": ("steps", [3, 7]),
    "oudefend": ("steps", [3, 7]),
    "auto": ("steps", [2, 6]),
    "fast-at": ("step_size", [1, 1.25]),
    "trades": ("beta", [3, 12]),
    "vat": ("weight", [1, 4]),
    "vfat-w": ("weight", [0.5, 0.8]),
    "vfat-s": ("with_view", [True, False]),
    "vfat-ws": ("weight", [0.5, 0.8]),
    "fdcr": ("weight", ["auto"]),
    "abnn": ("statistics", ["sample", "batch"]),
}
# The best fixed λ of FDCR differs between networks. These came from an earlier, wider search.
FIXED_WEIGHTS = {"series": 4, "video": 64, "text": 1000, "images": 16, "audio": 4}


def measured(groups: Mapping[Any, Sequence[Trial]]) -> dict[Any, Outcomes]:
    for trial in untaken([trial for trials in groups.values() for trial in trials]):
        trial.outcome()
    return {label: [trial.outcome() for trial in trials] for label, trials in groups.items()}


def percent(outcomes: Outcomes, measure: str) -> float:
    return 100 * mean(mean(outcome[measure]) for outcome in outcomes)


def figures(rows: Rows, baseline: str) -> dict[tuple[str, str], str]:
    """Clean / robust ± its deviation over the seeds. Clear differences from `baseline` are bold."""
    tests = {}
    for (recipe, label), own in rows.items():
        for measure in ("clean", "robust") if label != baseline else ():
            pairs = zip(own, rows[recipe, baseline], strict=True)
            gaps = [np.subtract(a[measure], b[measure], dtype=int) for a, b in pairs]
            # The folds of UCF-101 share no test clip, so they count as one sample of three parts.
            gaps = [np.concatenate(gaps)] if own[0]["pooled"] else gaps
            tests[recipe, label, measure] = paired(gaps, own[0]["same_samples"]).p_value
    corrected = dict(zip(tests, holm(list(tests.values())), strict=True))
    print(*(f"{' '.join(test)}: p = {p:.2g}" for test, p in corrected.items() if p < 0.5), sep="\n")

    def shown(key: tuple[str, str], measure: str) -> str:
        figure = f"{percent(rows[key], measure):.1f}"
        return f"**{figure}**" if corrected.get((*key, measure), 1) < LEVEL else figure

    return {
        key: f"{shown(key, 'clean')} / {shown(key, 'robust')} ± "
        f"{stdev(percent([one], 'robust') for one in own):.1f}"
        for key, own in rows.items()
    }


def merit(outcomes: Outcomes) -> float:
    """A constant model is steady under attack, and must not win by that."""
    return -1 if "constant-model" in outcomes[0]["warnings"] else percent(outcomes, "robust")


def title(recipe: str) -> str:
    return ALIASES.get(recipe, recipe).title()


def settings(data: str) -> None:
    groups = {}
    for study in STUDIES:
        for (recipe, method), (first, *_) in cells(study, data, ["seeds=[0]"]).items():
            key, values = SETTINGS.get(method, ("", []))
            fixed = [FIXED_WEIGHTS[title(recipe).lower()]] if method == "fdcr" else []
            for value in [*values, *fixed]:
                trial = Trial(first.document, validation=True).changed(**{f"method.{key}": value})
                groups[title(recipe), method, value] = [trial]
    found = measured(dict(sorted(groups.items(), key=lambda item: item[0][0])))
    for domain, method in dict.fromkeys(label[:2] for label in found):
        tried = {k[2]: merit(v) for k, v in found.items() if k[:2] == (domain, method)}
        key, values = SETTINGS[method]
        among = [*values, "a fixed λ"] if method == "fdcr" else values
        row = {
            "Method": f"`{method}`",
            "Setting": f"`{key}`: {' or '.join(map(str, among))}".lower(),
        }
        record("settings", row, {domain: str(max(tried, key=tried.__getitem__)).lower()})


def table(study: str, data: str) -> None:
    groups = cells(study, data)
    rows = measured(groups)
    for (recipe, method), cell in figures(rows, "pgd-at").items():
        record(STUDIES[study], {"Method": f"`{method}`"}, {title(recipe): cell})
        warned = sorted({code for outcome in rows[recipe, method] for code in outcome["warnings"]})
        print("passes", [round(outcome["passes"]) for outcome in rows[recipe, method]], *warned)
    if study == "abnn-table-small":
        for (recipe, method), trials in groups.items():
            for column, attack in further_attacks(recipe, method).items():
                cell = f"{percent([attack(trial) for trial in trials], 'robust'):.1f}"
                record("abnn", {"Method": f"`{method}`"}, {f"{title(recipe)}, {column}": cell})


def further_attacks(recipe: str, method: str) -> dict[str, Callable[[Trial], dict[str, Any]]]:
    """The settings in which ABNN might help."""
    attacks = {"1/255": lambda trial: trial.outcome(LInf(1 / 255, (0, 1)))}
    if recipe == "ucf101":
        attacks["ROA"] = lambda trial: trial.outcome(Rectangle(0.27, (0, 1)), "pgd")
    if method == "abnn":
        attacks["hidden, PGD-20"] = lambda trial: trial.outcome(suite="pgd", hidden=True)
    return attacks


def parts(data: str) -> None:
    study = cells("frequency-parts-small", data)
    groups = {key: [Trial(t.document, validation=True) for t in own] for key, own in study.items()}
    for (recipe, part), cell in figures(measured(groups), "auto").items():
        record("parts", {"Part": "None" if part == "auto" else f"`{part}`"}, {title(recipe): cell})


if __name__ == "__main__":
    folder, *names = sys.argv[1:]
    for name in names:
        table(name, folder) if name in STUDIES else {"settings": settings, "parts": parts}[name](
            folder
        )
