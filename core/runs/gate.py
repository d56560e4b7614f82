"""The release gate, for `toughen eval --require` and for tests in Python."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from ..arguments import checked
from ..config.schema import NUMBER
from ..errors import ToughenError, listing
from ..evaluation.records import EvalRecord, Json, Results
from ..evaluation.results import Evaluation
from ..evaluation.scores import Score, TaskScore
from ..threats.conversions import has_budget
from ..warnings import gate_rule
from .folder import RunFolder
from .results_file import results_of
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

    def fault(self, scores: Sequence[Score], task: Json | None, labelled: bool) -> str | None:
        """Why the scores' 95% intervals don't all meet it."""
        name, ends = self._name(task, labelled), self._intervals(scores)
        if not ends:
            known = listing(task["figures"]) if task else "only accuracies"
            return f"no {name} was measured; the task has {known}."
        if any(math.isnan(end) for pair in ends for end in pair):
            return f"the interval of the {name} isn't a number."
        if self.measure == "bias" and not self.sign:
            name, ends = f"the size of the {name}", [(0, max(map(abs, pair))) for pair in ends]
        lows, highs = zip(*ends, strict=True)
        if not self._is_lower_limit(task):
            end, words, met = max(highs), ("high", "upper", "at most "), max(highs) <= self.least
        else:
            end, words, met = min(lows), ("low", "lower", ""), min(lows) >= self.least
        if met:
            return None
        return (
            f"{name} may be as {words[0]} as {end:.4f}, the {words[1]} end of its 95% "
            f"interval, and {words[2]}{self.least:g} is required."
        )

    def _name(self, task: Json | None, labelled: bool) -> str:
        if self.measure != "accuracy" or (labelled and not task):
            return f"{self.figure} {self.measure}"
        if task:
            return f"{self.figure} share of samples"
        return "stability" if self.figure == "robust" else f"{self.figure} stability"

    def _intervals(self, scores: Sequence[Score]) -> list[tuple[float, float]]:
        if self.measure == "accuracy":
            return [score.interval for score in scores]
        each = (score.intervals for score in scores if isinstance(score, TaskScore))
        return [intervals[self.measure] for intervals in each if self.measure in intervals]

    def _is_lower_limit(self, task: Json | None) -> bool:
        if self.sign:
            return self.sign == ">"
        return self.measure == "accuracy" or self.measure in (task or {})["higher_is_better"]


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
    requirements = _requirements({"robust": robust, "clean": clean, "verified": verified}, figures)
    if isinstance(result, Evaluation):
        reasons = _reasons(Results.of(result).evaluations, [], requirements, allow_doubt)
        if (
            result.title
            and result.parts
            and any(r.figure == "robust" for r in requirements)
            and not reasons
        ):
            reasons = ["no attack under the threat was run; require that of the suite fast."]
    elif isinstance(result, str | Path):
        reasons = failures(folder := RunFolder(result), 0, requirements, allow_doubt)
        if outdated := why_outdated(folder):
            reasons = [outdated]
    else:
        raise ToughenError(f"require takes an Evaluation or a run folder, not {result!r}.")
    if reasons:
        raise GateFailure("\n".join(reasons))


def _requirements(shares: dict[str, float | None], figures: dict[str, float]) -> list[Requirement]:
    found = [Requirement(name, least) for name, least in shares.items() if least is not None]
    valid = all(_is_share(requirement.least) for requirement in found)
    found += [Requirement.of(name, number) for name, number in figures.items()]
    if not (found and valid and all(r.figure and _is_number(r.least) for r in found)):
        raise ToughenError(
            "Give robust=, clean= or verified= a number from 0 to 1, as in robust=0.7, or another "
            "task's figure a number, as in robust_rmse=22."
        )
    return found


def failures(
    folder: RunFolder, first: int, requirements: Sequence[Requirement], allow_doubt: bool = False
) -> list[str]:
    """Why the evaluations from number `first` on fail the gate.

    What an earlier suite broke under the same threat stays broken, and what it proved stays proved.
    Corruptions, certificates and unseen attacks can fail a model, but can't pass it without an
    attack under its own threat.
    """
    results = results_of(folder)
    if not requirements:
        return []
    if not (new := results.evaluations[first:]):
        return ["nothing was evaluated, since every part was left out; add fast to eval.suite."]
    headline = []
    if any(evaluation.title for evaluation in new):
        if not all(evaluation in results.own for evaluation in new):
            return ["no attack under the threat was run on this data; add fast to eval.suite."]
        warnings = [warning for evaluation in results.headline for warning in evaluation.warnings]
        scores = {"clean": results.clean, "combined": results.robust, "verified": results.verified}
        headline = [replace(results.headline[0], warnings=warnings, **scores)]  # type: ignore[arg-type]
    new = [_with_earlier(evaluation, results, first) for evaluation in new]
    return _reasons(new, headline, requirements, allow_doubt)


def _with_earlier(evaluation: EvalRecord, results: Results, first: int) -> EvalRecord:
    """With the proofs and the lasting doubts of the evaluations before number `first`."""
    earlier = results.evaluations[:first]
    alike = (e for e in earlier if e.threat == evaluation.threat and not e.attacker)
    lasting = [w for e in alike for w in e.warnings if gate_rule(w.code).lasting]
    verified = evaluation.verified or (results.verified if evaluation.headline else None)
    return replace(evaluation, verified=verified, warnings=[*evaluation.warnings, *lasting])


def _reasons(
    evaluations: Sequence[EvalRecord],
    headline: Sequence[EvalRecord],
    requirements: Sequence[Requirement],
    allow_doubt: bool,
) -> list[str]:
    counted = [*([e for e in evaluations if has_budget(e.threat)] or evaluations), *headline]
    labelled = all(evaluation.labelled for evaluation in counted)
    reasons, doubts = [], dict[str, str]()
    for requirement in requirements:
        scores = _scores(counted, requirement.figure)
        if requirement.figure == "clean" and not labelled:
            reasons.append("the data has no labels, so no clean accuracy was measured.")
        elif not scores:
            reasons.append("nothing was proved on all of these samples; run the suite verify.")
        elif fault := requirement.fault([*scores.values()], counted[0].task, labelled):
            reasons.append(fault)
        doubts |= _doubts([*scores], requirement.figure)
    return reasons + _unaccepted(doubts, allow_doubt)


def _scores(evaluations: Sequence[EvalRecord], figure: str) -> dict[EvalRecord, Score]:
    """In a run, what any like evaluation broke counts as broken."""
    if figure == "robust":
        return {evaluation: evaluation.combined for evaluation in evaluations}
    # A certificate's clean accuracy is that of the smoothed model.
    plain = [e for e in evaluations if e.kind != "proof"] or evaluations
    return {e: score for e in plain if (score := getattr(e, figure))}


def _doubts(evaluations: Sequence[EvalRecord], figure: str) -> dict[str, str]:
    """By code, the message of each warning that fails a requirement on this figure."""
    # Beside an attack on the whole model, a limited attacker's figure is never the one that passes.
    whole = [e for e in evaluations if not e.attacker] or evaluations
    found = {}
    for warning in (warning for evaluation in whole for warning in evaluation.warnings):
        rule = gate_rule(warning.code)
        if (warning.doubt or rule.always) and figure in rule.fails:
            found[warning.code] = warning.message
    return found


def _unaccepted(doubts: dict[str, str], allow_doubt: bool) -> list[str]:
    allowable = sorted(code for code in doubts if gate_rule(code).allowable)
    accepted = allowable if allow_doubt else []
    reasons = [f"{code}: {message}" for code, message in doubts.items() if code not in accepted]
    if allowable and not allow_doubt:
        reasons.append(
            f"the figures may be too high ({listing(allowable)}). Fix the cause or, to accept "
            "that, pass --allow-doubt, or allow_doubt=True in Python."
        )
    return reasons


def _is_number(value: object) -> bool:
    return isinstance(value, float | int) and not math.isnan(value)


def _is_share(value: object) -> bool:
    return isinstance(value, float | int) and 0 <= value <= 1
