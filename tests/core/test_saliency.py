import pytest
import torch
from torch import nn

from helpers import Linear
from toughen.core import Batch
from toughen.core.attacks.oracle import Oracle
from toughen.core.runs.saliency import saliency


@pytest.mark.parametrize("label", [0, 1])
def test_grad_cam_lights_what_speaks_for_the_true_class(label):
    """Brightness speaks for class 1, and the picture is bright in its top left corner."""
    layers = [nn.Conv2d(1, 1, 1, bias=False), nn.ReLU(), nn.Conv2d(1, 2, 1, bias=False)]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    layers[0].weight.data.fill_(1)
    layers[2].weight.data.view(2).copy_(torch.tensor([-1, 1]))
    corner = torch.zeros(1, 1, 8, 8)
    corner[..., :3, :3] = 1
    heat = saliency(Oracle(model), Batch(0.1 + corner / 2, torch.tensor([label]), axes="CHW"))
    torch.testing.assert_close(heat, corner if label else 1 - corner)


def test_a_linear_models_saliency_is_the_size_of_its_weights():
    model = Linear((2, 9), 2)
    heat = saliency(Oracle(model), Batch(torch.randn(1, 2, 9), torch.tensor([0]), axes="CT"))
    sizes = (model.weight[1] - model.weight[0]).detach().view(2, 9).norm(dim=0)
    torch.testing.assert_close(heat.flatten(), sizes / sizes.max())
