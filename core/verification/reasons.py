"""Why a sample or a property stays open."""

from collections.abc import Mapping
from typing import Literal

Reason = Literal["time", "total", "fruitless", "size", "unbounded", "precision", "bounds"]

# A run stores each reason by its place here, counted from 1, so new ones go last.
REASONS: Mapping[Reason, str] = {
    "time": "the search used all of its seconds",
    "total": "the proofs used all of their minutes",
    "fruitless": "the search gave up after failing on more promising samples",
    "size": "the network is too large to search",
    "unbounded": "some value may overflow or be undefined, so it has no bounds",
    "precision": "the margin is within the allowance for rounding",
    "bounds": "bounds alone didn't suffice, and branching was off",
}


def code_of(reason: Reason) -> int:
    return [*REASONS].index(reason) + 1


def reason_of(code: int) -> Reason | None:
    return [None, *REASONS][code]
