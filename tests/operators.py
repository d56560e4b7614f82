"""Random networks in which every operator with a rule has a turn."""

import random

import torch
from torch import nn
from torch.nn import functional as F

aten = torch.ops.aten


def w(*shape):
    """Weights that are the same on every call."""
    return torch.arange(torch.Size(shape).numel()).mul(2.4).add(1).sin().reshape(shape) / 2


def grid(h):
    return h.reshape(-1, 2, 3, 4)


def cube(h):
    return h.reshape(-1, 2, 2, 2, 3)


def rows(h):
    return h.reshape(-1, 6)


def in_place(h):
    h = h.clone()
    view = h[:, 1]
    h[:, 0] *= -2
    h[:, 2, :2] = 0.5
    h[:, 3, 1:4] = h[:, 0, :3]
    view.mul_(3).sub_(h[:, 2])
    h[:, 2, 5].zero_()
    return F.leaky_relu_(h.add_(1), 0.2)


def positive(h):
    return h.sigmoid() + 0.5


def unrolled(layer, h, gates, states=1):
    """Two steps in both directions, with two units."""
    start = torch.zeros(2, len(h), 2)
    weights = [w(2 * gates, 6), w(2 * gates, 2), w(2 * gates), w(2 * gates).flip(0)]
    weights += [-weight for weight in weights]
    settings = (True, 1, 0.0, False, True, True)
    return layer(h[:, :2], [start + 0.1, start - 0.2] if states > 1 else start, weights, *settings)


KEPT = torch.arange(6) % 3 > 0
STATISTICS = w(4), w(4).abs() + 0.1, w(4).flip(0), w(4)
# Each takes (N, 4, 6), and keeps the samples along its first axis.
BLOCKS = [
    *(F.relu, F.relu6, F.leaky_relu, F.elu, F.selu, F.celu, F.silu, F.mish, F.gelu, F.softplus),
    *(F.hardtanh, F.hardsigmoid, F.hardswish, F.logsigmoid, F.softsign, in_place),
    *(torch.sigmoid, torch.tanh, torch.erf, torch.abs, torch.neg, torch.square),
    lambda h: F.gelu(h, approximate="tanh") + F.softplus(h, 2, 1) + F.leaky_relu(h, -1.5),
    lambda h: F.prelu(h, 3 * w(4)) + F.prelu(h, w(1)),
    lambda h: h.tanh().exp() + positive(h).log() - positive(h).log1p(),
    lambda h: positive(h).sqrt() + positive(h).rsqrt() + positive(h).reciprocal(),
    lambda h: h.tanh() ** 3 + positive(h) ** -2 + positive(h) ** 0.3,
    lambda h: h * h.flip(2).sigmoid() + h / positive(h.roll(1, 2)) + 2 / positive(h),
    lambda h: torch.sub(1 - h * w(6), h / w(4, 1), alpha=0.5) + w(2, 1, 1, 1)[0],
    lambda h: (h + torch.arange(6)) * KEPT / torch.arange(1, 7),
    lambda h: h.multiply(2).divide(3).true_divide(-2) + h.mean(1, keepdim=True) * w(4, 1),
    lambda h: h.clamp(-0.3, 0.2) + h.clip(max=w(6)) + h.clamp_min(-1e4) + h.clamp_max(0.1),
    lambda h: h.maximum(h.flip(1)) - h.minimum(w(6)) + torch.max(h, -h.roll(1, 1)),
    lambda h: h.amax(2) + h.amin((2,)) + h.max(2).values - h.min(-1)[0],
    lambda h: h.masked_fill(KEPT, -torch.inf).amax(2) + h.where(KEPT, -torch.inf).amax(2),
    lambda h: torch.where(KEPT, h, -h.flip(1)) + torch.where(KEPT, w(6), h[:, :1]),
    lambda h: h.tanh().softmax(1) + h.tanh().log_softmax(-1),
    lambda h: F.conv1d(h, w(4, 2, 3), w(4), 2, 2, 2, 2),
    lambda h: F.conv1d(F.pad(h, (2, 1), "circular"), w(3, 4, 3), padding="same"),
    lambda h: F.conv2d(F.pad(grid(h), (1, 1, 1, 0), "reflect"), w(3, 2, 2, 3), w(3), (1, 2)),
    lambda h: F.conv3d(F.pad(cube(h), (1, 0, 0, 1, 0, 0), "replicate"), w(2, 2, 2, 2, 2), w(2)),
    lambda h: F.conv_transpose1d(h, w(4, 2, 3), w(2), 2, 1, 1),
    lambda h: F.conv_transpose2d(grid(h), w(2, 1, 2, 2), None, 2, groups=2),
    lambda h: F.conv_transpose3d(cube(h), w(2, 1, 2, 1, 2), w(1)),
    lambda h: torch.convolution(h, w(2, 4, 2), None, [1], [0], [1], False, [0], 1),
    lambda h: F.linear(h, w(3, 6), w(3)) + h @ w(6, 3) + (w(4, 4) @ h)[..., :3],
    lambda h: torch.addmm(w(2), rows(h), w(6, 2), beta=2, alpha=-1) + rows(h).mm(w(6, 2)),
    lambda h: h.bmm(w(6, 2).expand(len(h), 6, 2)).flatten(0, 1).mv(w(2)),
    lambda h: torch.einsum("nct,kt->nck", h, w(2, 6)) + torch.einsum("jk,nct->nck", w(3, 2), h),
    lambda h: F.batch_norm(h, *STATISTICS) + F.instance_norm(h, *STATISTICS, False),
    lambda h: F.layer_norm(h, [6], w(6), w(6), 1.0) + F.group_norm(h, 2, w(4), w(4), 1.0),
    lambda h: F.instance_norm(h, eps=1.0),
    lambda h: h.tanh().var(2) + (h.tanh() + 20 * w(6)).std(2, unbiased=False),
    lambda h: F.max_pool1d(h, 3, 2, 1, ceil_mode=True) + F.adaptive_max_pool1d(h, 4),
    lambda h: F.max_pool1d(h, 2, 1, dilation=2, return_indices=True)[0],
    lambda h: F.max_pool2d(grid(h), (3, 2), padding=(1, 0), stride=(2, 2)),
    lambda h: F.max_pool2d(grid(h), 2, return_indices=True)[0],
    lambda h: F.adaptive_max_pool2d(grid(h), (2, 3)),
    lambda h: F.max_pool3d(cube(h), 2, ceil_mode=True) + F.adaptive_max_pool3d(cube(h), (1, 1, 2)),
    lambda h: F.max_pool3d(cube(h), (1, 2, 2), return_indices=True)[0],
    lambda h: F.avg_pool1d(h, 3, 2, 1, True, False) + F.adaptive_avg_pool1d(h, 4),
    lambda h: F.avg_pool2d(grid(h), 2, 2, 1) + F.adaptive_avg_pool2d(grid(h), (2, 3)),
    lambda h: F.avg_pool3d(cube(h), 2) + F.adaptive_avg_pool3d(cube(h), 1),
    lambda h: h.sum((1, 2), keepdim=True) / 9 + h.cumsum(2) / 3,
    lambda h: F.interpolate(h, 9) + F.interpolate(h, 9, mode="linear"),
    lambda h: F.interpolate(grid(h), 5) + F.interpolate(grid(h), 5, mode="bilinear"),
    lambda h: F.interpolate(cube(h), 3) + F.interpolate(cube(h), 3, mode="trilinear"),
    lambda h: F.pad(h, (1, -2), value=0.3) + torch.constant_pad_nd(h, (-1, 0), -2),
    lambda h: torch.cat([*h.chunk(2, 1)[::-1], *h.split([1, 3], 1), torch.ones_like(h)], 1),
    lambda h: torch.concat([h, h], 2) + torch.concatenate([h.new_ones(h.shape), h], 2),
    lambda h: torch.stack(h.unbind(1), 2) + h.transpose(1, 2).contiguous() + h.permute(0, 2, 1),
    lambda h: torch.hstack([h, torch.zeros_like(h) + h.new_zeros(1) + h.new_full([1], 2)]),
    lambda h: torch.vstack([h[:, 0].t(), torch.full_like(h[:, 1].t(), 2)]).t(),
    lambda h: h.repeat(1, 1, 2) + h.tile(2) + h.repeat_interleave(2, 2),
    lambda h: h[:, [3, 3, 0]] + h.index_select(1, torch.tensor([1, 1, 2])),
    lambda h: h.gather(2, (w(4, 2) > 0).long().expand(len(h), 4, 2)),
    lambda h: h.unfold(2, 3, 1).sum(3) + h.diagonal(0, 1, 2).unsqueeze(1).expand(-1, 4, 4),
    lambda h: F.unfold(grid(h), 2),
    lambda h: F.pixel_unshuffle(F.pixel_shuffle(h.reshape(-1, 4, 2, 3), 2).flip(2), 2),
    lambda h: aten._softmax(h.tanh(), 1, False) + aten._log_softmax(h.tanh(), 2, False),
    lambda h: aten._adaptive_avg_pool2d(grid(h), [2, 3]),
    lambda h: aten._adaptive_avg_pool3d(cube(h), [1, 2, 2]),
    lambda h: aten._unsafe_view(-h, [-1, 24]) + aten.alias(h).flatten(1),
    lambda h: h.flatten(1).unflatten(1, (6, 4)).view_as(h) * torch.tensor(2.0),
    lambda h: aten.reflection_pad1d(h, [1, 2]) + aten.replication_pad1d(h, [2, 1]),
    lambda h: aten.reflection_pad2d(grid(h), [1] * 4) + aten.replication_pad2d(grid(h), [1] * 4),
    lambda h: aten.reflection_pad3d(cube(h), [1] * 6) + aten.replication_pad3d(cube(h), [1] * 6),
    lambda h: F.channel_shuffle(h, 2).tril() - h.triu(),
    lambda h: F.dropout(h.double(), 0.5, False).type_as(h).detach() + h[:, None].squeeze(1) + h[:],
    *(torch.sin, torch.cos, torch.atan, F.glu),
    lambda h: (5 * h).sin() + h.tanh().expm1() + h.logsumexp(2, True),
    lambda h: F.normalize(h + 20 * w(6), dim=2) + h.norm(1, 2, True) + h.norm(torch.inf, 1, True),
    lambda h: F.rms_norm(h, [6], w(6), 1.0) + h.norm(dim=(1, 2), keepdim=True),
    lambda h: F.cosine_similarity(h + 20 * w(6), w(6), 2),
    lambda h: torch.where(h > 0, h, 0.1 * h) + torch.where(h <= 0.2, 2 * h, h.flip(1).tanh()),
    lambda h: h * (h >= 0.1).float() + F.threshold(h, 0.1, -1) + h.sign() + (h < h.flip(2)) * 2.0,
    lambda h: h.masked_fill(~(h < 0) & (h < 1) | KEPT, 0.3),
    lambda h: h * torch.logical_or(torch.logical_not(h > 0), torch.logical_and(h > 1, KEPT)),
    lambda h: h * torch.bitwise_or(h > 1, torch.bitwise_and(h < 0, h > -1)),
    lambda h: h.tanh() @ h.mT + torch.baddbmm(w(4), h.tanh(), h.flip(2).mT, alpha=0.5),
    lambda h: torch.einsum("nik,nkj->nji", h.tanh(), h.mT),
    lambda h: (
        h.tanh().masked_fill(~KEPT, -torch.inf).softmax(2) + (h.tanh() - 1e9 * KEPT).softmax(2)
    ),
    lambda h: F.scaled_dot_product_attention(h.tanh(), h.flip(1).tanh(), h, is_causal=True),
    lambda h: F.scaled_dot_product_attention(
        grid(h).tanh(), *[grid(h)[:, :1] / 4] * 2, enable_gqa=True
    ),
    lambda h: F.scaled_dot_product_attention(h.mT.tanh(), w(1, 6, 4), h.mT, KEPT, scale=0.3),
    lambda h: (
        unrolled(torch.lstm, h, 4, 2)[0][:, :, :2]
        + unrolled(torch.gru, h, 3)[1].transpose(0, 1)[:, :1]
    ),
    lambda h: unrolled(torch.rnn_tanh, h, 1)[0] + unrolled(torch.rnn_relu, h, 1)[0],
    lambda h: sum(
        torch.lstm_cell(h[:, 0], [h[:, 1, :2], h[:, 2, :2]], w(8, 6), w(8, 2), w(8), w(8))
    ),
    lambda h: torch.gru_cell(h[:, 0], h[:, 1, :2], w(6, 6), w(6, 2), w(6), w(6).flip(0)),
    lambda h: sum(
        f(h[:, 0], h[:, 1], w(6, 6), w(6, 6)) for f in (torch.rnn_tanh_cell, torch.rnn_relu_cell)
    ),
]


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Tangle(nn.Module):
    """Three inputs, so that sampling finds the extremes; then layers of blocks side by side."""

    def __init__(self, layers):
        super().__init__()
        self.layers, self.first = layers, nn.Linear(3, 24)
        self.mixers = nn.ModuleList(nn.LazyLinear(24) for _ in layers)
        self(torch.zeros(2, 3))

    def forward(self, x):
        h = 2 * self.first((x - 0.5) / 0.5)
        for blocks, mixer in zip(self.layers, self.mixers, strict=True):
            results = [block(h.reshape(-1, 4, 6)).reshape(len(x), -1) for block in blocks]
            h = mixer(torch.cat(results, 1))
        return h[:, :4]


def tangles(seed, count):
    """So many networks of two layers, which hold each block once between them."""
    blocks = random.Random(seed).sample(BLOCKS, len(BLOCKS))
    torch.manual_seed(seed)
    shares = (blocks[at::count] for at in range(count))
    return [Tangle([share[::2], share[1::2]]).eval().requires_grad_(False) for share in shares]
