"""Named warnings that travel with a result, and what each means for the release gate."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from types import MappingProxyType


@dataclass(frozen=True)
class Caution:
    """Something to know before relying on a result.

    Attributes:
        code: A stable name, such as "zero-gradient".
        message: What was seen, and what was done about it.
        doubt: Whether a figure may be too high, or mean nothing, because of it.
    """

    code: str
    message: str
    doubt: bool = False


@dataclass(frozen=True)
class GateRule:
    """What a doubt does at the release gate.

    Attributes:
        fails: The figures whose requirements it fails.
        allowable: Whether `--allow-doubt` accepts it.
        lasting: Whether it is a fact about the model, which a later suite that misses it doesn't
            settle.
        always: Whether it counts even where it was stored as no doubt.
    """

    fails: tuple[str, ...] = ("robust",)
    allowable: bool = True
    lasting: bool = False
    always: bool = False


UNDER_THREAT = ("robust", "verified")
EVERY_FIGURE = ("robust", "verified", "clean")

# By code or pattern. Any other doubt is about the attacks, and has the default rule.
GATE_RULES = MappingProxyType(
    {
        # The test data isn't new to the model. Some official splits do share their speakers.
        "seen-in-training": GateRule(EVERY_FIGURE, allowable=False),
        "shared-*": GateRule(EVERY_FIGURE),
        "training-split": GateRule(EVERY_FIGURE),
        # The model is trivial, or can't be told from a trivial one on this data.
        "constant-model": GateRule(EVERY_FIGURE, allowable=False, always=True),
        "below-chance": GateRule(EVERY_FIGURE, allowable=False, always=True),
        "below-baseline": GateRule(EVERY_FIGURE, allowable=False, always=True),
        "below-majority": GateRule(EVERY_FIGURE),
        "near-baseline": GateRule(EVERY_FIGURE),
        "one-answer": GateRule(EVERY_FIGURE),
        # Hardening didn't beat the model as it came.
        "no-gain": GateRule(EVERY_FIGURE, allowable=False, lasting=True),
        "unclear-gain": GateRule(UNDER_THREAT, lasting=True),
        # The threat can't change these inputs, or not as it was meant to.
        "zero-budget": GateRule(UNDER_THREAT, allowable=False),
        "nothing-to-*": GateRule(UNDER_THREAT),
        "budget-*": GateRule(UNDER_THREAT),
        "inverted-mask": GateRule(UNDER_THREAT),
        "foreign-language": GateRule(UNDER_THREAT),
        "one-direction": GateRule(UNDER_THREAT),
        # The figure isn't of the whole model, or not of all the samples.
        "limited-attacker": GateRule(allowable=False),
        "interrupted": GateRule(EVERY_FIGURE),
        "proof-refuted": GateRule(UNDER_THREAT, allowable=False, lasting=True),
        # Gradients mislead, which only some suites find out.
        "*-gradient": GateRule(lasting=True),
        "discontinuous": GateRule(lasting=True),
        "gradient-free-stronger": GateRule(lasting=True),
    }
)


def gate_rule(code: str) -> GateRule:
    return next((rule for name, rule in GATE_RULES.items() if fnmatchcase(code, name)), GateRule())
