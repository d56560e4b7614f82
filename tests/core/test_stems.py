import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from toughen.core.speedups.stems import STEMS, is_stem

AXIS = st.tuples(st.integers(1, 7), st.integers(1, 4), st.integers(0, 4), st.integers(0, 6))


@given(axes=st.lists(AXIS, min_size=2, max_size=3), channels=st.integers(1, 3))
def test_the_gradient_by_phases_is_the_usual_one(axes, channels):
    size, stride, padding, more = zip(*axes, strict=True)
    layer = (nn.Conv2d if len(axes) == 2 else nn.Conv3d)(channels, 5, size, stride, padding)
    sides = [k + extra for k, extra in zip(size, more, strict=True)]
    x = torch.randn(2, channels, *sides, dtype=torch.double, requires_grad=True)
    layer.double().requires_grad_(False)
    (usual,) = torch.autograd.grad(layer(x).sin().sum(), x)
    layer.__class__ = STEMS[type(layer)]
    assert "Phased" in layer(x).grad_fn.name()
    torch.testing.assert_close(torch.autograd.grad(layer(x).sin().sum(), x)[0], usual)
    layer.requires_grad_(True)(x).sum().backward()
    assert layer.weight.grad is not None


@pytest.mark.parametrize("odd", [{"dilation": 2}, {"groups": 3}, {"padding_mode": "reflect"}])
def test_other_convolutions_are_left_alone(odd):
    assert is_stem(nn.Conv2d(3, 6, 3, 2)) and not is_stem(nn.Conv2d(3, 6, 3, 2, **odd))
