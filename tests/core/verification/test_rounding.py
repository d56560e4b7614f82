"""A model's real outputs stay within their bounds, in each precision and at extreme scales.

TOUGHEN_PROFILE=fuzz tries every operator in every precision.
"""

import contextlib
import inspect
import os

import pytest
import torch
from operators import BLOCKS, grid, unrolled, w
from torch import nn
from torch.nn import functional as F

from toughen.core import Batch
from toughen.core.verification.domain import Domain
from toughen.core.verification.graph import Graph
from toughen.core.verification.intervals import Intervals, mapped
from toughen.core.verification.nodes import Box

FUZZ = os.getenv("TOUGHEN_PROFILE") == "fuzz"
LAST = torch.channels_last
# Unlike `BLOCKS`, these don't keep their operands in a safe range.
UNGUARDED = [
    *(torch.exp, torch.log, torch.log1p, torch.sqrt, torch.rsqrt, torch.reciprocal),
    *(lambda h, power=power: h**power for power in (3, -2, 1.5, 7)),
    lambda h: (-h.square()).exp().sum(2).log(),
    lambda h: (-h.abs()).exp() * 1e30 * 1e8,
    lambda h: h * 1e-30 * 1e-12 * 1e30,
    lambda h: h * 1e-50 * 1e30,
    lambda h: h / h.flip(2),
    lambda h: h * h.flip(2) / h,
    lambda h: (h * 1e30 - h.flip(2) * 1e30).sigmoid(),
    lambda h: F.linear(h, w(3, 6) * 1e4).tanh(),
    lambda h: h.softmax(2),
    lambda h: h.log_softmax(2),
    lambda h: h.softmax(2).log(),
    lambda h: h.sigmoid().log(),
    lambda h: F.softplus(h, 1, 200),
    lambda h: F.softplus(h).log(),
    lambda h: F.elu(h, 1e3),
    lambda h: h.clamp(min=1e-50).log(),
    lambda h: h.clamp(1234.567, 2345.678),
    lambda h: F.pad(h, (1, 0), value=0.3),
    lambda h: h.var(2),
    lambda h: h.std(2),
    lambda h: h.mean(2),
    lambda h: F.layer_norm(h, [6]),
    lambda h: F.instance_norm(h),
    lambda h: F.group_norm(h, 2),
    lambda h: F.group_norm(grid(h).contiguous(memory_format=LAST), 1),
    lambda h: h.sin() + h.logsumexp(2, True),
    lambda h: F.normalize(h, dim=2),
    lambda h: torch.where(h > 0.1, h, 0.3 * h + 1),
    lambda h: F.scaled_dot_product_attention(grid(h), grid(h), grid(h), is_causal=True),
    lambda h: unrolled(torch.lstm, h, 4, 2)[0],
    lambda h: h.half().to(h.dtype),
    lambda h: h.bfloat16().to(h.dtype),
]
NOT_IN_HALF = ("** 0.3", "einsum", "attention", "unrolled", "_cell")
# Each takes (N, 2, 6000).
LONG = [
    lambda h: F.avg_pool1d(h, 6000),
    lambda h: F.avg_pool2d(h.view(-1, 2, 60, 100), [50]),
    lambda h: F.adaptive_avg_pool1d(h, 7),
    lambda h: F.adaptive_avg_pool2d(h.view(-1, 2, 60, 100).contiguous(memory_format=LAST), 2),
    lambda h: F.adaptive_avg_pool3d(h.view(-1, 2, 6, 10, 100), (1, 1, 2)),
    lambda h: F.adaptive_avg_pool3d(h.view(-1, 2, 6, 10, 100), 1),
    lambda h: F.adaptive_avg_pool2d(h.view(-1, 2, 60, 100), 2),
    lambda h: F.conv2d(h.view(-1, 120, 10, 10), torch.full((2, 120, 9, 9), 0.01)),
    lambda h: F.conv3d(h.view(-1, 2, 6, 10, 100), torch.full((2, 2, 6, 9, 99), 0.01)),
    lambda h: h.sum(2),
    lambda h: h.transpose(1, 2).contiguous().mean(1),
    lambda h: h.cumsum(2)[..., ::500],
    lambda h: h @ torch.full((6000, 2), 0.1),
    lambda h: torch.full((2, 6000), 0.1) @ h.transpose(1, 2),
    lambda h: h.flatten(0, 1).mv(torch.full((6000,), 0.1)),
    lambda h: F.linear(h, torch.linspace(1, -1, 6000).sign()[None] / 3, torch.ones(1)),
    lambda h: torch.einsum("nct,kt->nk", h, torch.full((2, 6000), 0.1)),
    lambda h: F.conv1d(h, torch.full((2, 2, 5998), 0.1), torch.ones(2)),
    lambda h: F.conv1d(h, torch.full((2, 1, 2999), 0.1), dilation=2, groups=2),
    lambda h: F.conv_transpose1d(h[..., :400], torch.full((2, 1, 400), 0.1))[..., ::50],
    lambda h: F.layer_norm(h, [6000])[..., :4],
    lambda h: F.group_norm(h.view(-1, 2, 60, 100).contiguous(memory_format=LAST), 1)[:, :, 0, :4],
    lambda h: F.interpolate(h, 7001, mode="linear")[..., -900:],
    lambda h: F.interpolate(h, 7001)[..., -3000:],
    lambda h: F.interpolate(h, scale_factor=1.1)[..., -3000:],
]


class SideBySide(nn.Module):
    def __init__(self, blocks):
        super().__init__()
        self.blocks = blocks

    def parts(self, h):
        return [block(h).reshape(len(h), -1).to(h.dtype) for block in self.blocks]

    def forward(self, h):
        return torch.cat(self.parts(h), 1)


@contextlib.contextmanager
def constants_in(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def runs(block, x):
    """In half precision, a few operators have no kernel, and some have no rule."""
    if x.dtype != torch.float32 and any(part in describe(block) for part in NOT_IN_HALF):
        return False
    try:
        return block(x) is not None
    except RuntimeError:
        assert x.dtype != torch.float32
        return False


def escapes(blocks, x):
    """The blocks with an output outside its bounds, and the share of outputs that have bounds."""
    with constants_in(x.dtype), torch.no_grad():
        model = SideBySide([block for block in blocks if runs(block, x[:1])])
        network = Graph(model, Batch(x, torch.zeros(len(x)))).network({}, {}, torch.float64)
        together = model.parts(x)
        alone = torch.cat([model(row[None]) for row in x[::5]]).double()

    def bounds(point):
        return torch.cat(Intervals(network, Domain(Box(point, point), ()), True).output())

    lower, upper = mapped(bounds)(x.double().unsqueeze(1)).unbind(1)
    bounded, real = lower.isfinite() & upper.isfinite(), torch.cat(together, 1).double()
    outside = bounded & ~((lower <= real) & (real <= upper))
    outside[::5] |= bounded[::5] & ~((lower[::5] <= alone) & (alone <= upper[::5]))
    columns = outside.any(0).split([part.shape[1] for part in together])
    found = [block for block, some in zip(model.blocks, columns, strict=True) if some.any()]
    return [describe(block) for block in found], float(bounded.double().mean())


def describe(block):
    return inspect.getsource(block).strip() if block.__name__ == "<lambda>" else block.__name__


def at_every_scale(dtype):
    """Around 0 and far from it, from the subnormal numbers to the largest, and where exp ends."""
    powers = torch.linspace(-45, 38, 84) if dtype != torch.float16 else torch.linspace(-8, 4.5, 84)
    scales = torch.cat([10**powers, torch.tensor([3, 5, 17, 20, 80, 88, 95, 104])])[:, None, None]
    noise = torch.randn(len(scales), 4, 6).clamp(-2, 2)
    kinds = [noise, noise.abs(), 1 + noise / 1000, -1 + noise / 30]
    return torch.cat([scales * kind for kind in kinds]).to(dtype)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_every_operator_stays_within_its_bounds_at_every_scale(dtype):
    blocks = [*BLOCKS, *UNGUARDED] if FUZZ else UNGUARDED
    escaped, bounded = escapes(blocks, at_every_scale(dtype))
    assert escaped == [] and bounded > 0.5


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_long_sums_stay_within_their_bounds(dtype):
    flat = torch.linspace(0.55, 0.95, 6)[:, None, None].expand(6, 2, 6000)
    spikes = (torch.rand(2, 2, 6000) < 0.3).float()
    x = torch.cat([flat, spikes, 300 + torch.randn(2, 2, 6000) * 8, flat[:1] * 1e-42])
    escaped, bounded = escapes(LONG, x.to(dtype))
    assert escaped == [] and bounded > 0.9
