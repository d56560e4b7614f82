"""LoRA (Hu et al., 2022): only a low-rank change of each weight matrix is trained."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from ..errors import ToughenError
from ..runtime.patching import changed

Weight = tuple[nn.Module, str, nn.Parameter]


class LowRank(nn.Module):
    """W + B·A, with B at zero. A's columns have unit length, so a step moves W as usual."""

    def __init__(self, weight: Tensor, rank: int) -> None:
        super().__init__()
        rows, columns = len(weight), weight[0].numel()
        self.down = nn.Parameter(torch.randn(rank, columns).to(weight) / rank**0.5)
        self.up = nn.Parameter(weight.new_zeros(rows, rank))

    def forward(self, weight: Tensor) -> Tensor:
        with torch.autocast(weight.device.type, enabled=False):
            return torch.addmm(weight.flatten(1), self.up, self.down).view(weight.shape)


@contextmanager
def low_rank(model: nn.Module, rank: int | None) -> Iterator[None]:
    """After the block the changes are merged, and the model has its own layers and keys again.

    Vectors and narrow matrices, such as a head, learn in full. Embeddings and tied weights rest.
    """
    if rank is None:
        yield
        return
    wide, adapted = _matrices(model, rank)
    with ExitStack() as stack:
        stack.enter_context(changed([(weight, "requires_grad", False) for *_, weight in wide]))
        for module in dict.fromkeys(module for module, *_ in adapted):
            stack.callback(_put_in_order, module, list(module._parameters))
        for module, name, weight in adapted:
            parametrize.register_parametrization(module, name, LowRank(weight, rank))
            stack.callback(parametrize.remove_parametrizations, module, name)
        yield


def require_adaptable(model: nn.Module, rank: int | None) -> None:
    if rank is not None and not _matrices(model, rank)[1]:
        raise ToughenError(
            f"The model has no weight matrix wider than {rank} that LoRA can adapt. Lower "
            "train.lora, or leave it out."
        )


def _matrices(model: nn.Module, rank: int) -> tuple[list[Weight], list[Weight]]:
    """Those that are wider than the rank, and those among them that can be adapted."""
    uses = Counter(weight for _, weight in model.named_parameters(remove_duplicate=False))
    wide = [
        (module, name, weight)
        for module in model.modules()
        for name, weight in module.named_parameters(recurse=False)
        if weight.requires_grad and weight.ndim > 1 and min(len(weight), weight[0].numel()) > rank
    ]
    return wide, [(m, name, w) for m, name, w in wide if uses[w] == 1 and _is_adaptable(m)]


def _is_adaptable(module: nn.Module) -> bool:
    """A saved graph has no class to extend, and a recurrent layer keeps its weights in a list."""
    kinds = nn.Embedding | nn.RNNBase | torch.jit.ScriptModule | parametrize.ParametrizationList
    return not isinstance(module, kinds)


def _put_in_order(module: nn.Module, names: list[str]) -> None:
    """A stored optimiser knows the parameters by their order."""
    for name in names:
        module._parameters[name] = module._parameters.pop(name)
