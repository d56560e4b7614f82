"""The release gate of `toughen eval --require`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from ..errors import ToughenError
from ..threats.conversions import has_budget
from .folder import RunFolder
from .results_file import kind_of, own


@dataclass(frozen=True)
class Requirement:
    figure: str
    least: float

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"(robust|clean)>?=(\d*\.?\d+)(%?)", text.replace(" ", "").lower())
        if not match or (least := float(match[2]) / (100 if match[3] else 1)) > 1:
            raise ToughenError(
                f"--require {text} isn't a requirement; write robust= or clean= and a number from "
                "0 to 1, as in --require robust=0.7."
            )
        return cls(match[1], least)


def failures(folder: RunFolder, first: int, requirements: Sequence[Requirement]) -> list[str]:
    """Why the evaluations from number `first` on fail the gate.

    What an earlier suite broke under the same threat stays broken. Corruptions, certificates and
    unseen attacks can fail a model, but can't pass it without an attack under its own threat.
    """
    results = folder.results()
    assert results is not None
    if not requirements:
        return []
    new = [e for e in results["evaluations"][first:] if has_budget(e["threat"])]
    scores = {
        "robust": [evaluation["combined"] for evaluation in new],
        "clean": [e["clean"] for e in new if kind_of(e) != "proof"],
    }
    if all(evaluation["title"] for evaluation in new):
        if not all(evaluation in own(results) for evaluation in new):
            return ["no attack under the threat was run on this data; add fast to eval.suite."]
        scores = {figure: [*found, results[figure]] for figure, found in scores.items()}
    reasons = []
    for requirement in requirements:
        lowest = min(score["interval"][0] for score in scores[requirement.figure])
        if lowest < requirement.least:
            reasons.append(
                f"{requirement.figure} accuracy may be as low as {lowest:.4f}, the lower end of "
                f"its 95% interval, and {requirement.least:g} is required."
            )
    warnings = [warning for evaluation in new for warning in evaluation["warnings"]]
    if any(warning["code"] == "constant-model" for warning in warnings):
        reasons.append("the model is constant: it gives one class for every sample.")
    if any(warning["code"] == "seen-in-training" and warning["doubt"] for warning in warnings):
        reasons.append("over 1% of the samples are in the model's training data.")
    return reasons
