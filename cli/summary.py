"""What a command says when it ends."""

from collections.abc import Iterator, Sequence

from rich.table import Table

from toughen.core.evaluation.display import wording
from toughen.core.evaluation.display.remarks import remarks
from toughen.core.evaluation.records import EvalRecord, Json, Results
from toughen.core.runs.folder import RunFolder
from toughen.core.runs.pairing import gain_of
from toughen.core.runs.results_file import results_of
from toughen.reports import digest

from .display import console, number_table, printable


def show_results(folder: RunFolder, first: int, suites: Sequence[str]) -> None:
    """The evaluations from number `first` on, and what the `suites` had to skip."""
    results, out = results_of(folder), console()
    shown = results.evaluations[first:]
    corruptions = [evaluation for evaluation in shown if evaluation.kind == "corruption"]
    others = [evaluation for evaluation in shown if evaluation not in corruptions]
    if others:
        out.print((_figures if results.first.task else _attacks)(others, results.channels))
    if corruptions:
        out.print(_corruptions(corruptions))
    lines = [line for evaluation in others for line in remarks(evaluation, results.classes)]
    lines += _conclusions(results, shown, suites)
    if first == 0 and (gain := gain_of(folder)):
        lines.append(digest.gain(results, gain[0].results, gain[1]))
    lines += map(wording.warning, wording.warnings(shown, results.training_warnings))
    for line in (*lines, f"Report: {folder.report_file}"):
        out.print(printable(line), soft_wrap=True)


def _conclusions(
    results: Results, shown: Sequence[EvalRecord], suites: Sequence[str]
) -> Iterator[str]:
    for suite in suites:
        for reason, titles in digest.skipped(results, suite).items():
            yield f"{suite}: no meaning here for {', '.join(titles)}. {reason}"
    if len(results.headline) > 1:
        worst, n = wording.terms(results.first).shown(results.robust), results.robust.n
        yield f"Worst case over all suites, on the recipe's threat and {n:,} samples: {worst}."
    if (results.verified or results.first.task) and any(each.headline for each in shown):
        yield wording.verdict(results)


def show_export(described: Json) -> None:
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


def _attacks(evaluations: Sequence[EvalRecord], channels: Sequence[str]) -> Table:
    terms = wording.terms(evaluations[0])
    figures = ["clean"] if terms.labelled else []
    if any(evaluation.verified for evaluation in evaluations):
        figures.append("verified")
    attacked = "robust" if terms.labelled else "stability"
    table = number_table(("suite", "threat"), ("n", *figures, attacked, "95% interval", "balanced"))
    for evaluation in evaluations:
        robust, scores = evaluation.robust, (getattr(evaluation, figure) for figure in figures)
        table.add_row(
            printable(wording.suite(evaluation)),
            printable(wording.threat(evaluation.threat, channels)),
            f"{robust.n:,}",
            *(wording.percent(score.accuracy) if score else "" for score in scores),
            wording.percent(robust.accuracy),
            wording.interval(robust),
            wording.percent(robust.balanced),
        )
    return table


def _figures(evaluations: Sequence[EvalRecord], channels: Sequence[str]) -> Table:
    """Another task's figures: when clean, under each attack, and of its trivial baseline."""
    first, terms = evaluations[0], wording.terms(evaluations[0])
    assert first.task is not None
    keys = first.task["figures"][:2]
    numbers = (wording.title(keys[0]), "95% interval", *map(wording.title, keys[1:]), terms.measure)
    table = number_table(("suite", "threat"), ("n", *numbers))
    rows = [("clean", "", first.clean)] if terms.labelled else []
    rows += [(wording.suite(e), wording.threat(e.threat, channels), e.robust) for e in evaluations]
    rows += [("baseline", first.task["baseline"], first.baseline)] if first.baseline else []
    for suite, threat, score in rows:
        figures = [terms.shown(score, key) for key in (*keys, "accuracy")]
        figures.insert(1, terms.spread(score))
        table.add_row(printable(suite), printable(threat), f"{score.n:,}", *figures)
    return table


def _corruptions(evaluations: Sequence[EvalRecord]) -> Table:
    table = number_table(("corruption",), [f"severity {p.eps}" for p in evaluations[0].curve])
    rows = {e.title: [e] for e in evaluations} | {"mean": evaluations}
    terms = wording.terms(evaluations[0])
    for title, parts in rows.items():
        means = wording.by_severity(parts)
        table.add_row(printable(title or ""), *(terms.shown(mean) for mean in means))
    return table
