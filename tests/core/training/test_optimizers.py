import copy

import pytest
import torch
from torch import nn

from toughen.core.training.optimizers import GAIN, optimizer_for, orthogonalised
from toughen.core.training.settings import TrainConfig


@pytest.mark.parametrize("shape", [(6, 40), (40, 6)])
@pytest.mark.parametrize("scale", [1e-9, 1, 1e6])
def test_orthogonalising_keeps_the_singular_vectors_and_levels_the_values(shape, scale):
    u, _, vh = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    inner = u.T @ orthogonalised(scale * u * torch.logspace(0, -2, 6) @ vh) @ vh.T
    torch.testing.assert_close(inner, inner.diag().diag(), atol=1e-3, rtol=0)
    assert inner.diag().min() > 0.65 and inner.diag().max() < 1.25


def test_no_gradient_gives_no_step():
    assert not orthogonalised(torch.zeros(3, 4)).any()


def stepped(model, name, gradients):
    model = copy.deepcopy(model)
    optimizer = optimizer_for(model, TrainConfig(optimizer=name, weight_decay=0.1), bf16=False)
    optimizer.param_groups[0]["lr"] = 0.01
    for step in gradients:
        for weight, gradient in zip(model.parameters(), step, strict=True):
            weight.grad = torch.empty_like(weight).copy_(gradient)
        optimizer.step()
    return list(model.parameters())


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_filters_step_as_under_torchs_muon_and_the_rest_as_under_adamw(layout):
    model = nn.Sequential(nn.Conv2d(4, 6, 3), nn.Conv2d(6, 6, 3, groups=6), nn.Linear(5, 5))
    model = model.to(memory_format=layout)
    gradients = [[torch.randn(w.shape) for w in model.parameters()] for _ in range(3)]
    filters, *others = stepped(model, "muon", gradients)
    assert all(map(torch.equal, others, stepped(model, "adamw", gradients)[1:]))

    matrix, times = nn.Parameter(model[0].weight.detach().flatten(1).clone()), GAIN / 0.2
    oracle = torch.optim.Muon(
        [matrix], 0.01 * times, 0.1 / times, 0.9, adjust_lr_fn="match_rms_adamw"
    )
    for step in gradients:
        matrix.grad = step[0].flatten(1)
        oracle.step()
    moved = (matrix - model[0].weight.flatten(1)).norm()
    assert (filters.flatten(1) - matrix).norm() < 0.03 * moved
