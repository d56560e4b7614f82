"""What an attacker or a prover can get from a model."""

from enum import Flag, auto

from torch import nn

from .black_box import box_in


class Access(Flag):
    """A model's answers, its scores, their gradients, and the graph that computes them."""

    LABELS = auto()
    SCORES = auto()
    GRADIENTS = auto()
    GRAPH = auto()


def access_of(model: nn.Module) -> Access:
    """A black box that hasn't answered yet is taken to give scores, unless it was told not to."""
    if (box := box_in(model)) is None:
        return ~Access(0)
    return Access.LABELS if box.gives == "labels" else Access.LABELS | Access.SCORES
