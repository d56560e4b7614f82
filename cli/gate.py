"""The release gate of `toughen eval --require`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from toughen.core.errors import ToughenError
from toughen.core.runs.folder import RunFolder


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

    What an earlier suite broke under the same threat stays broken.
    """
    evaluations = [e for e in folder.evaluations()[first:] if e["threat"]["name"] != "unbounded"]
    if requirements and not evaluations:
        return ["no attack with a budget was run, so nothing shows that the requirement holds."]
    reasons = []
    for requirement in requirements:
        key = "combined" if requirement.figure == "robust" else "clean"
        lowest = min(evaluation[key]["interval"][0] for evaluation in evaluations)
        if lowest < requirement.least:
            reasons.append(
                f"{requirement.figure} accuracy may be as low as {lowest:.4f}, the lower end of "
                f"its 95% interval, and {requirement.least:g} is required."
            )
    codes = {warning["code"] for evaluation in evaluations for warning in evaluation["warnings"]}
    if requirements and "constant-model" in codes:
        reasons.append("the model is constant: it gives one class for every sample.")
    return reasons
