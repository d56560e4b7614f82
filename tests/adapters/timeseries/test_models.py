import copy

import pytest
import torch
from torch import nn

from toughen.adapters.timeseries import LSTM, ResNet
from toughen.core import Batch
from toughen.core.models.hidden import Tap

MODELS = [ResNet(2, 3, [0.5, 1], [2, 3], widths=[4, 6], stride=s) for s in (1, 2, 3)] + [
    LSTM(2, 3, width=5)
]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("steps", [1, 11, 12])
def test_padding_changes_no_logit_and_no_statistic(model, training, steps):
    plain, padded = (copy.deepcopy(model).double().train(training) for _ in range(2))
    x = torch.randn(5, 2, steps, dtype=torch.float64)
    longer = nn.functional.pad(x, (0, 7), value=torch.nan)
    mask = (torch.arange(steps + 7) < steps).expand(5, -1)
    torch.testing.assert_close(padded(longer, mask), plain(x))
    torch.testing.assert_close(dict(padded.named_buffers()), dict(plain.named_buffers()))


@pytest.mark.parametrize("model", MODELS)
def test_a_series_gets_the_same_logits_beside_longer_ones(model):
    x, lengths = torch.randn(3, 2, 12), [12, 5, 8]
    together = model.eval()(x, torch.arange(12) < torch.tensor(lengths)[:, None])
    alone = torch.cat([model(x[row : row + 1, :, :n]) for row, n in enumerate(lengths)])
    torch.testing.assert_close(together, alone)


def test_the_papers_network_keeps_the_length():
    _, hidden = Tap()(ResNet(1, 2), Batch(torch.randn(2, 1, 37), torch.zeros(2), axes="CT"))
    assert hidden.x.shape == (2, 128, 37)


def test_a_strided_resnet_on_few_channels_has_true_weight_gradients():
    model, x = ResNet(3, 2, widths=[4, 8], stride=2), torch.randn(32, 3, 500)
    weight = model.blocks[0].shortcut.convolution.weight
    (single,) = torch.autograd.grad(model(x).square().sum(), weight)
    (double,) = torch.autograd.grad(model.double()(x.double()).square().sum(), weight)
    torch.testing.assert_close(single.double(), double, rtol=1e-2, atol=1e-3)
