"""A study's table in words, and as CSV, Markdown and LaTeX."""

import re

from toughen.core.evaluation.display import wording
from toughen.core.runs.pairing import MEASURES, Run
from toughen.core.runs.significance import LEVEL
from toughen.core.runs.spreadsheet import as_csv
from toughen.core.studies.comparison import Comparison, MethodRow, Spread

HEADINGS = (
    *("recipe", "method", "seeds", "clean", "robust"),
    *("clean against baseline", "robust against baseline", "passes", "training", "warnings"),
    "attack",
)
LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"},
    **{"±": r"$\pm$", "−": "$-$", "∞": r"$_\infty$", "ε": r"$\varepsilon$", "\n": " "},
    **{"†": r"$^\dagger$", "–": "--", "σ": r"$\sigma$", "λ": r"$\lambda$", "β": r"$\beta$"},
}
SETTABLE = re.compile("[ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿ]")
SUITES = {"pgd": "PGD-20", "fast": "Fast", "auto": "AutoAttack"}


def spread(row: MethodRow, measure: str) -> str:
    """A share in percent, and any other figure in its own units."""
    return _with_deviation(row, row.accuracy(measure))


def _with_deviation(row: MethodRow, found: Spread) -> str:
    deviation = "" if found.deviation is None else f" ± {_size(row, found.deviation)}"
    return f"{_size(row, found.mean)}{deviation}"


def _size(row: MethodRow, value: float) -> str:
    return f"{100 * value:.1f}" if terms(row).is_share() else wording.number(value)


def terms(row: MethodRow) -> wording.Terms:
    return wording.terms_of(row.task, labelled=True)


def attack(row: MethodRow) -> str:
    run = next(iter(row.runs.values()))
    figure = f"{terms(row).headline} at " if row.task else ""
    return f"{figure}{_threat(run)}, under {' and '.join(run.suites)}"


def against(row: MethodRow, measure: str, baseline: str) -> str:
    if measure not in row.against:
        reason = f": {row.unlike}" if row.unlike else ""
        return "baseline" if row.method == baseline else f"not compared{reason}"
    size, p_value = row.against[measure]
    points = f"{'−' if size < 0 else '+'}{_size(row, abs(size))}"
    if p_value >= LEVEL:
        return f"{points}, no clear difference"
    shown = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"
    return f"{points}, {'higher' if size > 0 else 'lower'} ({shown})"


def in_words(comparison: Comparison) -> list[list[str]]:
    """A line for each row, under `HEADINGS`."""
    return [
        [
            *(row.recipe, row.method, str(len(row.runs))),
            *(spread(row, measure) for measure in MEASURES),
            *(against(row, measure, comparison.baseline) for measure in MEASURES),
            *(f"{row.passes:,.0f}", wording.duration(row.seconds), ", ".join(row.warnings)),
            attack(row),
        ]
        for row in comparison.rows
    ]


def as_markdown(comparison: Comparison) -> str:
    def line(cells: list[str]) -> str:
        inert = (re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(cell.split())) for cell in cells)
        return f"| {' | '.join(inert)} |\n"

    return "".join(map(line, [list(HEADINGS), ["---"] * len(HEADINGS), *in_words(comparison)]))


def as_latex(comparison: Comparison) -> str:
    """A column for each suite. It needs no package."""
    rows = comparison.rows
    suites = list(dict.fromkeys(s for row in rows for run in row.runs.values() for s in run.suites))
    suites.sort(key=lambda suite: [*SUITES, suite].index(suite))
    worst = ["Worst case"] if len(suites) > 1 else []
    header = [
        "Method" if comparison.is_study else "Run",
        "Clean",
        *(SUITES.get(s, s) for s in suites),
        *worst,
    ]
    lines = [rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}", r"\hline", _latex_row(header)]
    for recipe, own in comparison.recipes.items():
        setting = ": ".join(filter(None, (recipe, _setting(own[0]))))
        lines += [
            r"\hline",
            rf"\multicolumn{{{len(header)}}}{{l}}{{\emph{{{_latex(setting)}}}}} \\",
        ]
        lines += (_latex_row([row.method, *_cells(row, suites)]) for row in own)
    note = (
        f"% A dagger marks a difference from the baseline at p < {LEVEL}, after Holm's correction."
    )
    return "\n".join([note, *lines, r"\hline", r"\end{tabular}"]) + "\n"


def _cells(row: MethodRow, suites: list[str]) -> list[str]:
    under = [found and _with_deviation(row, found) for found in map(row.under, suites)]
    cells = [spread(row, "clean"), *(cell or "–" for cell in under)]
    if len(suites) > 1:
        cells.append(spread(row, "robust"))
    for at, measure in ((0, "clean"), (-1, "robust")):
        if measure in row.against and row.against[measure].p_value < LEVEL:
            cells[at] += "†"
    return cells


def _threat(run: Run) -> str:
    return wording.threat(run.threat, run.results.channels)


def _setting(row: MethodRow) -> str:
    threat = _threat(next(iter(row.runs.values())))
    return f"{terms(row).headline} at {threat}" if row.task else threat


def _latex_row(cells: list[str]) -> str:
    return " & ".join(map(_latex, cells)) + r" \\"


def _latex(text: str) -> str:
    """A character that LaTeX's standard fonts lack gives way to its code point."""
    spelt = (LATEX.get(c) or (c if SETTABLE.match(c) else f"{{[}}U+{ord(c):04X}]") for c in text)
    return "".join(spelt)


def as_numbers(comparison: Comparison) -> str:
    parts = ("", "_deviation", "_difference", "_p")
    measures = [measure + part for measure in MEASURES for part in parts]
    rest = "rank", "passes", "train_seconds", "warnings", "attack"
    lines: list[list[object]] = [["recipe", "method", "seeds", *measures, *rest]]
    for row in comparison.rows:
        figures = [v for m in MEASURES for v in (*row.accuracy(m), *row.against.get(m, ("", "")))]
        cost = row.rank, row.passes, row.seconds, " ".join(row.warnings)
        lines.append([row.recipe, row.method, len(row.runs), *figures, *cost, attack(row)])
    return as_csv(lines)


def cells_as_csv(comparison: Comparison) -> str:
    header = ["recipe", "method", "seed", "n", *MEASURES, "passes", "train_seconds", "folder"]
    lines: list[list[object]] = [[*header]]
    for row in comparison.rows:
        for seed, run in row.runs.items():
            scores = [run.results.clean.n, *map(run.value, MEASURES)]
            cost = run.passes, run.results.cost["train_seconds"]
            lines.append([row.recipe, row.method, seed, *scores, *cost, run.link])
    return as_csv(lines)
