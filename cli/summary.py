"""What a command says when it ends."""

from rich import box
from rich.table import Table

from toughen.core.runs.folder import RunFolder
from toughen.reports import wording

from .display import console, printable


def show_results(folder: RunFolder, first: int) -> None:
    results, out = folder.results(), console()
    assert results is not None
    table = Table("suite", "threat", box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("n", "clean", "robust", "95% interval", "balanced"):
        table.add_column(heading, justify="right", no_wrap=True)
    shown = results["evaluations"][first:]
    for evaluation in shown:
        robust = evaluation["robust"]
        table.add_row(
            wording.suite(evaluation),
            wording.threat(evaluation["threat"]),
            f"{robust['n']:,}",
            wording.percent(evaluation["clean"]["accuracy"]),
            wording.percent(robust["accuracy"]),
            wording.interval(robust),
            wording.percent(robust["balanced"]),
        )
    out.print(table)
    lines = [
        f"{_label(evaluation)}: "
        + ", ".join(
            f"{wording.percent(p['robust']['accuracy'])} at {wording.eps(p['eps'])}"
            for p in evaluation["curve"]
        )
        for evaluation in shown
        if len(evaluation["curve"]) > 1
    ]
    if sum(evaluation["headline"] for evaluation in results["evaluations"]) > 1:
        worst, n = wording.percent(results["robust"]["accuracy"]), results["robust"]["n"]
        lines.append(
            f"Worst case over all suites, on the recipe's threat and {n:,} samples: {worst}."
        )
    lines += [
        f"Warning ({w['code']}): {w['message']}"
        for w in wording.warnings(results["training"], shown)
    ]
    for line in (*lines, f"Report: {folder.report_file}"):
        out.print(printable(line), soft_wrap=True)


def show_export(described: wording.Json) -> None:
    inputs = [
        f"{name} ({found['dtype']}, {' × '.join(map(str, found['shape']))})"
        for name, found in described["inputs"].items()
    ]
    for line in (
        f"Inputs: {', '.join(inputs)}",
        f"Its logits differ from the run's by at most {described['largest_error']:.1g}.",
        f"Wrote {described['folder']}",
    ):
        console().print(printable(line), soft_wrap=True)


def _label(evaluation: wording.Json) -> str:
    swapped = wording.swaps_words(evaluation["threat"])
    return "Robust by words swapped" if swapped else f"{wording.suite(evaluation)}, robust by ε"
