"""Sorts a run's evaluations into what a reader asks first."""

import re
from collections.abc import Iterable, Sequence
from statistics import mean
from typing import Any

from toughen.core.evaluation.figures import standing
from toughen.core.runs.results_file import own
from toughen.core.threats.conversions import has_budget

from .wording import Json, terms

FOR_OTHER_DATA = re.compile("They need (?!gradients)")


def composites(results: Json, kind: str) -> dict[str, list[Json]]:
    """By suite, its parts: of those with one title and threat, the largest and then the worst."""
    found: dict[str, dict[str, list[Json]]] = {s: {} for s in results["skipped"] if s != "threats"}
    for evaluation in (e for e in own(results) if e["title"]):
        parts = found.setdefault(evaluation["suite"], {})
        parts.setdefault(f"{evaluation['title']} {evaluation['threat']}", []).append(evaluation)
    chosen = {
        suite: [
            min(same, key=lambda e: (-e["robust"]["n"], standing(e.get("task"), e["robust"])))
            for same in parts.values()
        ]
        for suite, parts in found.items()
    }
    return {s: p for s, p in chosen.items() if (p[0]["kind"] if p else _kind(s)) == kind}


def _kind(suite: str) -> str:
    """That of a suite whose parts were all left out."""
    return {"certify": "proof", "corruptions": "corruption"}.get(suite, "attack")


def skipped(results: Json, suite: str) -> dict[str, list[str]]:
    """The titles of the parts that were left out, by reason.

    Those that are for another modality go without saying, unless they were asked for by name.
    """
    found: dict[str, list[str]] = {}
    ran = [evaluation for evaluation in results["evaluations"] if evaluation["suite"] == suite]
    asked = len(ran) < 2 or any(evaluation["keys"].get("only") for evaluation in ran)
    for title, reason in results["skipped"].get(suite, {}).items():
        if asked or not FOR_OTHER_DATA.match(reason):
            found.setdefault(reason, []).append(title)
    return found


def with_transitions(results: Json) -> list[Json]:
    """The first evaluation and, toward each target, the largest and then most successful."""
    first = results["evaluations"][0]
    aimed = [e for e in own(results) if e["success"] and not e["title"]]
    aimed.sort(key=lambda e: (e["success"]["n"], e["success"]["correct"]))
    targeted = {str(evaluation["threat"]): evaluation for evaluation in aimed}
    return [
        *([first] if first["transitions"] and not first["success"] else []),
        *targeted.values(),
    ]


def by_threat(results: Json) -> list[Json]:
    """An evaluation for each threat that was tried, from the most harmful down.

    An attack without a budget says nothing by succeeding, and a certificate is no attack.
    """
    tried = [e for e in own(results) if has_budget(e["threat"]) and e["kind"] != "proof"]
    alike = {
        str(e["threat"]): e for e in sorted(tried or own(results), key=lambda e: e["combined"]["n"])
    }
    return sorted(alike.values(), key=lambda e: standing(e.get("task"), e["combined"]))


def weakest_class(results: Json) -> dict[str, Any]:
    scores = (results[key]["per_class"] for key in ("robust", "clean"))
    rows = zip(results["data"]["classes"], *scores, strict=False)
    robust, clean, name, n = min(
        (held / n, right / n, name, n) for name, (held, n), (right, _) in rows if n
    )
    return {"name": name, "robust": robust, "clean": clean, "n": n}


def by_output(scores: Json, evaluation: Json, names: Sequence[str]) -> list[dict[str, Any]]:
    """Each named output's figures, from the one that an attack costs the most down.

    Args:
        scores: Has `clean` and `robust`. The `evaluation` has the task's other scores.
    """
    task, keys = evaluation["task"], {"alone": "separately", "baseline": "baseline"}
    found = {key: scores[key] for key in ("clean", "robust")}
    found |= {name: evaluation[key] for name, key in keys.items() if evaluation[key]}
    count = len(scores["clean"]["by_output"][task["figures"][0]])
    rows: list[dict[str, Any]] = [
        {key: {f: values[at] for f, values in s["by_output"].items()} for key, s in found.items()}
        | {"name": names[at] if len(names) == count else str(at)}
        for at in range(count)
    ]
    return sorted(
        rows, key=lambda r: standing(task, r.get("alone", r["robust"])) - standing(task, r["clean"])
    )


def by_severity(corruptions: Iterable[Json]) -> list[float]:
    """The mean accuracy of the corruptions or, under another task, its headline figure."""
    curves = ([point["robust"][terms(e).key] for point in e["curve"]] for e in corruptions)
    return [mean(accuracies) for accuracies in zip(*curves, strict=True)]
