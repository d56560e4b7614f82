"""How many samples to attack at once on a device."""

import math

import torch
from torch import Tensor, nn

from ..batch import Batch
from ..models.calling import logits
from ..models.modes import evaluating, frozen
from ..models.own_precision import as_it_runs
from ..runtime.seeding import rewound

# On a CPU, larger batches leave the cache and gain nothing.
MOST_ON_A_CPU, MOST_ON_A_GPU = 128, 4096
BYTES_ON_A_CPU = 2**30
# Of a GPU's memory. The backward pass and the attacks' own tensors need the rest.
SHARE_OF_A_GPU = 0.25


def batch_size_for(model: nn.Module, example: Batch) -> int:
    """The largest power of two whose activations fit. It goes by all memory, free or not."""
    model, (room, most) = as_it_runs(model), _room(example.x.device)
    one, two = (_saved_bytes(model, Batch.join([example[:1]] * count)) for count in (1, 2))
    return 2 ** int(math.log2(min(most, max(1, room / max(1, two - one)))))


def _room(device: torch.device) -> tuple[float, int]:
    if device.type != "cuda":
        return BYTES_ON_A_CPU, MOST_ON_A_CPU
    return SHARE_OF_A_GPU * torch.cuda.get_device_properties(device).total_memory, MOST_ON_A_GPU


def _saved_bytes(model: nn.Module, batch: Batch) -> int:
    """Of what a forward pass keeps for the inputs' gradient."""
    sizes: list[int] = []

    def counted(tensor: Tensor) -> Tensor:
        sizes.append(tensor.numel() * tensor.element_size())
        return tensor.detach()

    x = batch.x.detach().requires_grad_(batch.x.is_floating_point())
    counting = torch.autograd.graph.saved_tensors_hooks(counted, lambda tensor: tensor)
    with counting, torch.enable_grad(), evaluating(model), frozen(model), rewound(x.device):
        logits(model, batch.with_inputs(x))
    return sum(sizes)
