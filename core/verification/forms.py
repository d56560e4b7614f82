"""Carries a linear form backwards through a network."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from .nodes import Affine, Node, dot
from .relaxations import Lines


class LinearForm(NamedTuple):
    """⟨form, start⟩ ≥ Σ ⟨forms[node], node⟩ + offset − error, over the nodes where it stopped.

    Attributes:
        forms: Also holds the form with which it reached each node that has lines.
    """

    forms: dict[Node, Tensor]
    offset: Tensor
    error: Tensor

    @property
    def lowest(self) -> Tensor:
        return self.offset - self.error


def back_substituted(
    nodes: Sequence[Node],
    start: Node,
    form: Tensor,
    lines: Mapping[Any, Lines],
    errors: Mapping[Node, Tensor],
) -> LinearForm:
    """From `start` through `nodes`, of which each is affine or has `lines`."""
    forms = {start: form.reshape(start.shape)}
    offset = error = form.new_zeros(())
    for node in reversed(nodes):
        if node not in forms:
            continue
        if node in errors:
            error = error + dot(forms[node].abs(), errors[node])
        if isinstance(node, Affine):
            parts, constant = node.transposed(forms.pop(node))
        else:
            parts, constant = lines[node].transposed(forms[node])
        offset = offset + constant
        for source, part in zip(node.inputs, parts, strict=True):
            forms[source] = forms[source] + part if source in forms else part
    return LinearForm(forms, offset, error)
