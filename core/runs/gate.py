"""The release gate, for `toughen eval --require` and for tests in Python."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ..arguments import checked
from ..config.schema import NUMBER
from ..errors import ToughenError, listing
from ..evaluation.results import Evaluation
from ..threats.conversions import has_budget
from ..warnings import gate_rule
from .folder import RunFolder
from .results_file import Json, own
from .workflow import why_outdated

FIGURES = {"robust": "robust", "stability": "robust", "clean": "clean", "verified": "verified"}
USUAL_MEASURES = ("rmse", "mae", "bias", "f1", "macro_f1", "precision", "recall")


@dataclass(frozen=True)
class Requirement:
    """`figure` is the score: robust, clean or verified. `measure` is its accuracy, or any other."""

    figure: str
    least: float
    measure: str = "accuracy"
    sign: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        form = rf"([a-z_.\d]+)([<>]?)=({NUMBER})(%?)"
        if match := re.fullmatch(form, text.replace(" ", "").lower()):
            found = cls.of(match[1], float(match[3]) / (100 if match[4] else 1), match[2])
            if found.measure != "accuracy" or (_is_share(found.least) and found.sign != "<"):
                return found
        raise ToughenError(
            f"--require {text} isn't a requirement; write robust=, clean= or verified= and a "
            "number from 0 to 1, as in --require robust=0.7. Other tasks also take their figures, "
            "as in robust.rmse=22."
        )

    @classmethod
    def of(cls, name: str, number: float, sign: str = "") -> Self:
        """A task's figure alone, such as rmse, is that under attack."""
        score, *rest = re.split("[._]", name, maxsplit=1)
        if score in FIGURES:
            return cls(FIGURES[score], number, rest[0] if rest else "accuracy", sign)
        return cls("robust", number, name, sign) if name in USUAL_MEASURES else cls("", -1)

    def fault(self, scores: Sequence[Json], task: Json | None, labelled: bool) -> str | None:
        """Why the scores' 95% intervals don't all meet it."""
        if self.measure == "accuracy":
            name = "accuracy" if labelled else "stability"
            name = f"{self.figure} {'share of samples' if task else name}"
            name, ends = (
                name.replace("robust stability", "stability"),
                [s["interval"] for s in scores],
            )
        elif not (ends := [i for s in scores if (i := s.get("intervals", {}).get(self.measure))]):
            known = listing(task["figures"]) if task else "only accuracies"
            return f"no {self.figure} {self.measure} was measured; the task has {known}."
        else:
            name = f"{self.figure} {self.measure}"
        if any(end is None or math.isnan(end) for pair in ends for end in pair):
            return f"the interval of the {name} isn't a number."
        if self.measure == "bias" and not self.sign:
            name, ends = f"the size of the {name}", [(0, max(map(abs, pair))) for pair in ends]
        rises = self.measure == "accuracy" or self.measure in (task or {})["higher_is_better"]
        if self.sign == ">" or (rises and self.sign != "<"):
            end, words = min(low for low, _ in ends), ("low", "lower", "")
        else:
            end, words = max(high for _, high in ends), ("high", "upper", "at most ")
        if end < self.least if words[0] == "low" else end > self.least:
            return (
                f"{name} may be as {words[0]} as {end:.4f}, the {words[1]} end of its 95% "
                f"interval, and {words[2]}{self.least:g} is required."
            )
        return None


class GateFailure(AssertionError):
    """A model missed a requirement. The message gives each reason on a line of its own."""


@checked
def require(
    result: Evaluation | str | Path,
    *,
    robust: float | None = None,
    clean: float | None = None,
    verified: float | None = None,
    allow_doubt: bool = False,
    **figures: float,
) -> None:
    """Raise a GateFailure unless the 95% interval of each accuracy lies at or above its number.

    Args:
        result: What `evaluate` returned, or a run folder, all of whose evaluations must pass.
        verified: The share that the suite `verify` has to prove.
        allow_doubt: Whether a figure may pass though a warning casts doubt on it. A trivial model,
            a budget of 0 and samples that the model was trained on fail all the same.
        figures: Those of another task, such as robust_rmse=22 or clean_f1=0.5. The interval of an
            error must lie at or below its number.
    """
    given = {"robust": robust, "clean": clean, "verified": verified}
    requirements = [Requirement(name, least) for name, least in given.items() if least is not None]
    shares = all(_is_share(requirement.least) for requirement in requirements)
    requirements += [Requirement.of(name, number) for name, number in figures.items()]
    known = all(r.figure and _is_number(r.least) for r in requirements)
    if not (requirements and shares and known):
        raise ToughenError(
            "Give robust=, clean= or verified= a number from 0 to 1, as in robust=0.7, or another "
            "task's figure a number, as in robust_rmse=22."
        )
    if isinstance(result, Evaluation):
        parts = [part.summary() for part in result.parts.values() or [result]]
        reasons = _reasons(parts, [], requirements, allow_doubt)
        if result.parts and any(r.figure == "robust" for r in requirements) and not reasons:
            reasons = ["no attack under the threat was run; require that of the suite fast."]
    elif isinstance(result, str | Path):
        reasons = failures(folder := RunFolder(result), 0, requirements, allow_doubt)
        if outdated := why_outdated(folder):
            reasons = [outdated]
    else:
        raise ToughenError(f"require takes an Evaluation or a run folder, not {result!r}.")
    if reasons:
        raise GateFailure("\n".join(reasons))


def failures(
    folder: RunFolder, first: int, requirements: Sequence[Requirement], allow_doubt: bool = False
) -> list[str]:
    """Why the evaluations from number `first` on fail the gate.

    What an earlier suite broke under the same threat stays broken, and what it proved stays proved.
    Corruptions, certificates and unseen attacks can fail a model, but can't pass it without an
    attack under its own threat.
    """
    if (results := folder.results()) is None:
        raise ToughenError(f"{folder.path} holds no results; give a finished run.")
    if not requirements:
        return []
    stored, new = results["evaluations"], results["evaluations"][first:]
    if not new:
        return ["nothing was evaluated, since every part was left out; add fast to eval.suite."]
    headline = []
    if any(evaluation["title"] for evaluation in new):
        if not all(evaluation in own(results) for evaluation in new):
            return ["no attack under the threat was run on this data; add fast to eval.suite."]
        counted = [e for e in stored if e["headline"]]
        scores = {name: results[name] for name in FIGURES.values() if name in results}
        warnings = [warning for evaluation in counted for warning in evaluation["warnings"]]
        headline = [counted[0] | scores | {"combined": results["robust"], "warnings": warnings}]
    proofs = {"verified": results["verified"]} if "verified" in results else {}
    new = [_with_lasting_doubts(proofs | e if e["headline"] else e, stored[:first]) for e in new]
    return _reasons(new, headline, requirements, allow_doubt)


def _with_lasting_doubts(evaluation: Json, earlier: Sequence[Json]) -> Json:
    alike = (e for e in earlier if e["threat"] == evaluation["threat"] and not e["attacker"])
    lasting = [w for e in alike for w in e["warnings"] if gate_rule(w["code"]).lasting]
    return {**evaluation, "warnings": [*evaluation["warnings"], *lasting]}


def _reasons(
    evaluations: Sequence[Json],
    headline: Sequence[Json],
    requirements: Sequence[Requirement],
    allow_doubt: bool,
) -> list[str]:
    counted = [*([e for e in evaluations if has_budget(e["threat"])] or evaluations), *headline]
    # A certificate's clean accuracy is that of the smoothed model.
    plain = [e for e in counted if e["kind"] != "proof"] or counted
    sources = {"robust": counted, "clean": plain, "verified": [e for e in plain if "verified" in e]}
    labelled, task = all(e["labelled"] for e in counted), counted[0].get("task")
    reasons, doubts = [], dict[str, str]()
    for requirement in requirements:
        figure = requirement.figure
        scores = [_score(evaluation, figure) for evaluation in sources[figure]]
        if figure == "clean" and not labelled:
            reasons.append("the data has no labels, so no clean accuracy was measured.")
        elif not scores:
            reasons.append("nothing was proved on all of these samples; run the suite verify.")
        elif fault := requirement.fault(scores, task, labelled):
            reasons.append(fault)
        doubts |= _doubts(sources[figure], figure)
    allowable = sorted(code for code in doubts if gate_rule(code).allowable)
    accepted = allowable if allow_doubt else []
    reasons += [f"{code}: {message}" for code, message in doubts.items() if code not in accepted]
    if allowable and not allow_doubt:
        reasons.append(
            f"the figures may be too high ({listing(allowable)}). Fix the cause or, to accept "
            "that, pass --allow-doubt, or allow_doubt=True in Python."
        )
    return reasons


def _score(evaluation: Json, figure: str) -> Json:
    """In a run, what any like evaluation broke counts as broken."""
    return evaluation["combined" if figure == "robust" and "combined" in evaluation else figure]


def _doubts(evaluations: Sequence[Json], figure: str) -> dict[str, str]:
    """By code, the message of each warning that fails a requirement on this figure."""
    # Beside an attack on the whole model, a limited attacker's figure is never the one that passes.
    whole = [e for e in evaluations if not e.get("attacker")] or evaluations
    found = {}
    for warning in (warning for evaluation in whole for warning in evaluation["warnings"]):
        rule = gate_rule(warning["code"])
        if (warning["doubt"] or rule.always) and figure in rule.fails:
            found[warning["code"]] = warning["message"]
    return found


def _is_number(value: object) -> bool:
    return isinstance(value, float | int) and not math.isnan(value)


def _is_share(value: object) -> bool:
    return isinstance(value, float | int) and 0 <= value <= 1
