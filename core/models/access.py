"""What an attacker or a prover can get from a model."""

from enum import Flag, auto

from torch import nn

from .black_box import BlackBox, box_in
from .opening import OpenedModel


class Access(Flag):
    """A model's answers, its scores, their gradients, the graph behind them, and its trees."""

    LABELS = auto()
    SCORES = auto()
    GRADIENTS = auto()
    GRAPH = auto()
    TREES = auto()


def access_of(model: nn.Module) -> Access:
    """A black box that hasn't answered yet is taken to give scores, unless it was told not to."""
    if (box := box_in(model)) is None:
        return ~Access.TREES
    answers = Access.LABELS if box.gives == "labels" else Access.LABELS | Access.SCORES
    is_read = box._shows_trees and _is_bare(model) and box._source.has_trees
    return answers | Access.TREES if is_read else answers


def _is_bare(model: nn.Module) -> bool:
    """Whether nothing changes a black box's inputs or its answers."""
    if isinstance(model, OpenedModel):
        return model.is_plain and _is_bare(model.network)
    return isinstance(model, BlackBox)
