"""The temporal corruptions of Yi et al. (2021), on clips shaped (N, C, T, H, W) from 0 to 1."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from toughen.core import Corruption, Noise

from ..shared.corruptions import images
from ..shared.corruptions.images import OnFrames
from .codecs import H264, H265, RATE, decoded, encoded

# The constants are for clips of so many frames, and for frames of so many pixels.
FRAMES, PIXELS = 32, 256 * 340
# The first bytes of a packet say which frame it is, and are spared.
HEADER = 12

Draws = np.random.Generator


def frame_blur(clips: Tensor, reach: float, _: Noise) -> Tensor:
    """The mean over the frames from `reach` before each one up to `reach` after it."""
    steps, reach = torch.arange(clips.shape[2]).to(clips), reach * clips.shape[2] / FRAMES
    apart = steps - steps[:, None]
    weights = ((apart + 1).clamp_max(reach) - apart.clamp_min(-reach)).clamp_min(0)
    return torch.einsum("ts,ncshw->ncthw", weights / weights.sum(1, keepdim=True), clips)


def frame_rate(clips: Tensor, rate: int, _: Noise) -> Tensor:
    """Of every 30 frames so many are kept, and each is held until the next."""
    kept = torch.arange(clips.shape[2], device=clips.device) * rate // RATE
    return clips[:, :, -(-kept * RATE // rate)]


def rate_factor(clip: np.ndarray, factor: int, _: Draws) -> np.ndarray:
    return decoded(H265, encoded(H265, clip, crf=factor), clip)


def bit_rate(clip: np.ndarray, divisor: int, _: Draws) -> np.ndarray:
    """A share of the rate that the clip needs in order to look unharmed."""
    whole = 8 * sum(map(len, encoded(H265, clip, crf=18))) * RATE / len(clip)
    return decoded(H265, encoded(H265, clip, bit_rate=max(1000, round(whole / divisor))), clip)


def bit_error(clip: np.ndarray, every: float, draws: Draws) -> np.ndarray:
    """One byte in so many is wrong. A smaller frame gets as many errors as a large one."""
    chance, packets = PIXELS / clip[0, ..., 0].size / every, []
    for packet in encoded(H264, clip, crf=23):
        values = np.frombuffer(packet, np.uint8).copy()
        hit, wrong = draws.random(len(values)) < chance, draws.integers(1, 256, len(values))
        hit[: packet.rfind(b"\0\0\1") + HEADER] = False
        values[hit] ^= wrong[hit].astype(np.uint8)
        packets.append(values.tobytes())
    return decoded(H264, packets, clip)


def packet_loss(clip: np.ndarray, share: float, draws: Draws) -> np.ndarray:
    """Each frame after the first may be lost, which also spoils those that build on it."""
    first, *rest = encoded(H264, clip, crf=23)
    return decoded(H264, [first, *(b"" if draws.random() < share else p for p in rest)], clip)


def _clip_by_clip(
    change: Callable[[np.ndarray, Any, Draws], np.ndarray], clips: Tensor, level: Any, noise: Noise
) -> Tensor:
    """A codec takes RGB. Any other number of channels goes through it one by one, as grey."""
    if clips.shape[1] != 3:
        greys = (clips[:, [channel] * 3] for channel in range(clips.shape[1]))
        return torch.stack([_clip_by_clip(change, grey, level, noise).mean(1) for grey in greys], 1)
    seeds = (noise.uniform(clips, ()) * 2**23).long().tolist()
    pixels = (255 * clips).round().byte().movedim(1, -1).cpu().numpy()
    changed = [change(pixels[at], level, np.random.default_rng(s)) for at, s in enumerate(seeds)]
    return torch.from_numpy(np.stack(changed)).to(clips).movedim(-1, 1) / 255


CORRUPTIONS: dict[str, Corruption] = images.CORRUPTIONS | {
    "frame-blur": OnFrames(frame_blur, (3, 5, 7, 9, 11)),
    "frame-rate": OnFrames(frame_rate, (20, 16, 12, 9, 6)),
    "rate-factor": OnFrames(partial(_clip_by_clip, rate_factor), (27, 33, 39, 45, 51)),
    "bit-rate": OnFrames(partial(_clip_by_clip, bit_rate), (2, 4, 8, 16, 32)),
    "bit-error": OnFrames(partial(_clip_by_clip, bit_error), (1e5, 5e4, 3e4, 2e4, 1e4)),
    "packet-loss": OnFrames(partial(_clip_by_clip, packet_loss), (0.05, 0.1, 0.2, 0.3, 0.45)),
}
