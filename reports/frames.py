"""Images and clips beside their attacked copies: as stills, strips of frames and animations."""

import io
from collections.abc import Mapping
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from toughen.core.batch import Batch

from .drawing import data_url

STRIP_FRAMES = 8
MOST_LOSSLESS_PIXELS = 64 * 64


def stages(clean: Batch, attacked: Batch, views: Mapping[str, Any]) -> dict[str, Tensor]:
    """What each row of a strip shows, for all samples, from 0 to 1."""
    low, high = views["weak"].blur.bands(clean)
    return {
        "clean": clean.x,
        "low band": low,
        "high band, amplified": _amplified(high),
        "weak view": views["weak"](clean).x,
        "strong view": views["strong"](clean).x,
        "attacked": attacked.x,
        "perturbation, amplified": _amplified(attacked.x - clean.x),
    }


def stills(clean: Tensor, attacked: Tensor) -> list[tuple[str, str]]:
    """Of one image, shaped (C, H, W)."""
    change = _amplified((attacked - clean)[None, :, None])[0, :, 0]
    shown = {"clean": clean, "attacked": attacked, "perturbation, amplified": change}
    return [(name, strip(image[:, None])) for name, image in shown.items()]


def strip(clip: Tensor) -> str:
    """Evenly spaced frames of a clip shaped (C, T, H, W), side by side."""
    shown = torch.linspace(0, clip.shape[1] - 1, min(STRIP_FRAMES, clip.shape[1])).round().long()
    return _encoded([_beside(list(clip[:, shown].unbind(1)))], clip)


def animation(clean: Tensor, attacked: Tensor) -> str:
    pairs = zip(clean.unbind(1), attacked.unbind(1), strict=True)
    return _encoded([_beside(list(pair)) for pair in pairs], clean)


def _amplified(change: Tensor) -> Tensor:
    """Grey for no change, and black and white for all but the largest hundredth."""
    sizes = change.flatten(1).abs()
    scale = sizes.kthvalue(max(1, int(0.99 * sizes.shape[1])), dim=1).values.clamp_min(1e-9)
    return 0.5 + change / (2 * scale.view(-1, 1, 1, 1, 1))


def _beside(frames: list[Tensor]) -> Tensor:
    gap = frames[0].new_ones(*frames[0].shape[:2], max(1, frames[0].shape[2] // 40))
    return torch.cat([part for frame in frames for part in (gap, frame)][1:], dim=2)


def _encoded(frames: list[Tensor], clip: Tensor) -> str:
    """Small frames keep every pixel. Large ones are compressed, to keep the page small."""
    pixels = [(frame.clamp(0, 1) * 255).round().byte().expand(3, -1, -1) for frame in frames]
    first, *rest = (Image.fromarray(frame.permute(1, 2, 0).numpy()) for frame in pixels)
    file, lossless = io.BytesIO(), clip[0, 0].numel() <= MOST_LOSSLESS_PIXELS
    animated = {"append_images": rest, "duration": max(80, 2000 // len(frames)), "loop": 0}
    first.save(file, "WEBP", lossless=lossless, quality=85, save_all=True, **animated)
    return data_url("image/webp", file.getvalue())
