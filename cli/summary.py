"""What a command says when it ends."""

from collections.abc import Sequence

from rich.table import Table

from toughen.core.runs.folder import RunFolder
from toughen.core.studies.comparison import gain_of
from toughen.reports import digest, wording
from toughen.reports.remarks import remarks

from .display import console, number_table, printable


def show_results(folder: RunFolder, first: int, suites: Sequence[str]) -> None:
    """The evaluations from number `first` on, and what the `suites` had to skip."""
    results, out = folder.results(), console()
    assert results is not None
    shown, terms = results["evaluations"][first:], wording.terms(results["evaluations"][0])
    corruptions = [evaluation for evaluation in shown if evaluation["kind"] == "corruption"]
    others = [evaluation for evaluation in shown if evaluation not in corruptions]
    if others:
        out.print((_figures if terms.task else _attacks)(others, results["channels"]))
    if corruptions:
        out.print(_corruptions(corruptions))
    lines = [line for e in others for line in remarks(e, results["data"]["classes"])]
    for suite in suites:
        for reason, titles in digest.skipped(results, suite).items():
            lines.append(f"{suite}: no meaning here for {', '.join(titles)}. {reason}")
    if sum(evaluation["headline"] for evaluation in results["evaluations"]) > 1:
        worst, n = terms.shown(results["robust"]), results["robust"]["n"]
        lines.append(
            f"Worst case over all suites, on the recipe's threat and {n:,} samples: {worst}."
        )
    if ("verified" in results or terms.task) and any(
        evaluation["headline"] for evaluation in shown
    ):
        lines.append(wording.verdict(results))
    if first == 0 and (gain := gain_of(folder)):
        lines.append(wording.gain(results, gain[0].results, gain[1]))
    lines += map(wording.warning, wording.warnings(results["training"], shown))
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


def _attacks(evaluations: Sequence[wording.Json], channels: Sequence[str]) -> Table:
    terms = wording.terms(evaluations[0])
    figures = ["clean"] if terms.labelled else []
    if any("verified" in evaluation for evaluation in evaluations):
        figures.append("verified")
    attacked = "robust" if terms.labelled else "stability"
    table = number_table(("suite", "threat"), ("n", *figures, attacked, "95% interval", "balanced"))
    for evaluation in evaluations:
        robust = evaluation["robust"]
        table.add_row(
            printable(wording.suite(evaluation)),
            printable(wording.threat(evaluation["threat"], channels)),
            f"{robust['n']:,}",
            *(
                wording.percent(evaluation[f]["accuracy"]) if f in evaluation else ""
                for f in figures
            ),
            wording.percent(robust["accuracy"]),
            wording.interval(robust),
            wording.percent(robust["balanced"]),
        )
    return table


def _figures(evaluations: Sequence[wording.Json], channels: Sequence[str]) -> Table:
    """Another task's figures: when clean, under each attack, and of its trivial baseline."""
    first, terms = evaluations[0], wording.terms(evaluations[0])
    keys = first["task"]["figures"][:2]
    numbers = (wording.title(keys[0]), "95% interval", *map(wording.title, keys[1:]), terms.measure)
    table = number_table(("suite", "threat"), ("n", *numbers))
    rows = [("clean", "", first["clean"])] if terms.labelled else []
    rows += [
        (wording.suite(e), wording.threat(e["threat"], channels), e["robust"]) for e in evaluations
    ]
    rows += (
        [("baseline", first["task"]["baseline"], first["baseline"])] if first["baseline"] else []
    )
    for suite, threat, score in rows:
        figures = [terms.shown(score, key) for key in (*keys, "accuracy")]
        figures.insert(1, terms.spread(score))
        table.add_row(printable(suite), printable(threat), f"{score['n']:,}", *figures)
    return table


def _corruptions(evaluations: Sequence[wording.Json]) -> Table:
    table = number_table(("corruption",), [f"severity {p['eps']}" for p in evaluations[0]["curve"]])
    rows = {e["title"]: [e] for e in evaluations} | {"mean": evaluations}
    terms = wording.terms(evaluations[0])
    for title, parts in rows.items():
        means = digest.by_severity(parts)
        table.add_row(printable(title), *(terms.shown({terms.key: mean}) for mean in means))
    return table
