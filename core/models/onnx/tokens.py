"""The table in which a graph looks up its tokens. Attacks perturb what comes out of it."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from .network import HALF_TYPES, Network
from .operators.base import Unsupported
from .program import MEASURING, reads
from .runtime import session_of

# The ids may pass through these on their way to the table. Where fills in the padding.
CARRYING = ("Cast", "Identity", "Reshape", "Where")
# Besides the table, these may read them: for their shape, or to find the padding.
READING = (*CARRYING, *MEASURING, "Equal", "Greater")


class TokenTable(nn.Module):
    """Gives the embeddings of ids, and the ids of embeddings.

    Attributes:
        output: The name of the embeddings in the graph.
    """

    def __init__(self, model: Any, first: str) -> None:
        super().__init__()
        lookup = _lookup(model.graph, first)
        after = [node for node in model.graph.node if lookup.output[0] in node.input]
        is_quantised = [node.op_type for node in after] == ["DequantizeLinear"]
        self.ids, self.output = lookup.input[1], (after[0] if is_quantised else lookup).output[0]
        self.network = Network(model, [self.ids], [self.output])
        table = Network(model, ["ids"], [lookup.input[0]])({"ids": torch.zeros(1)})[0]
        if table.ndim != 2:
            raise Unsupported("its table of tokens holds no embeddings")
        self.size, self.remainder = len(table), Remainder(model, self.output)

    def forward(self, ids: Tensor) -> Tensor:
        return self.network({self.ids: ids})[0]

    @torch.no_grad()
    def ids_of(self, embeddings: Tensor) -> tuple[Tensor, bool]:
        """The ids, and whether all are exact. An ordinary token stands in for a perturbed one."""
        keys, order = self._index
        place = torch.searchsorted(keys, _keys(embeddings.cpu())).clamp_max(self.size - 1)
        ids = order[place].to(embeddings.device)
        exact = (self(ids) == embeddings).all(-1)
        return ids.where(exact, self.size // 2), bool(exact.all())

    @cached_property
    def _index(self) -> tuple[Tensor, Tensor]:
        held = next(iter((*self.parameters(), *self.buffers())), torch.zeros(()))
        table = self(torch.arange(self.size, device=held.device))
        return _keys(table.cpu()).sort(stable=True)


class Remainder:
    """The graph without its table, which takes the embeddings as one more input.

    Attributes:
        type: That of the embeddings, as NumPy calls it.
    """

    def __init__(self, model: Any, cut: str) -> None:
        self._model, self._cut = model, cut
        lookup = next(node for node in model.graph.node if cut in node.output)
        halves = {t.name for t in model.graph.initializer if t.data_type in HALF_TYPES}
        self.type = "float32" if halves.isdisjoint(lookup.input) else "float16"

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    @cached_property
    def session(self) -> Any:
        from onnx import helper

        graph, kind = self._model.graph, helper.np_dtype_to_tensor_dtype(np.dtype(self.type))
        graph.node.remove(next(node for node in graph.node if self._cut in node.output))
        graph.input.append(helper.make_tensor_value_info(self._cut, kind, None))
        return session_of(vars(self).pop("_model").SerializeToString())


def _keys(embeddings: Tensor) -> Tensor:
    """A hash of each one's bits, which unlike a sum of floats doesn't depend on the batch."""
    bits = embeddings.float().contiguous().view(torch.int32).long()
    return (bits * torch.arange(1, 2 * bits.shape[-1], 2)).sum(-1)


def _lookup(graph: Any, first: str) -> Any:
    """The one Gather that looks the ids up."""
    ids, others = {first}, []
    for node in graph.node:
        if ids.isdisjoint(reads(node)):
            continue
        if node.op_type in CARRYING:
            ids.update(node.output)
        elif node.op_type not in READING:
            others.append(node)
    if [node.op_type for node in others] != ["Gather"] or others[0].input[1] not in ids:
        kinds = " and ".join(dict.fromkeys(node.op_type for node in others))
        raise Unsupported(f"its tokens are read by {kinds}, and not by a single Gather")
    return others[0]
