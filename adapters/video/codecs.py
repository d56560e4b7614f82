"""A clip's way through a real codec, in memory. Clips are bytes shaped (T, H, W, 3)."""

from contextlib import suppress
from fractions import Fraction
from typing import Any, NamedTuple

import av
import numpy as np

from toughen.core import ToughenError

RATE = 30
# Encoders want whole blocks, and at least two of them.
BLOCK = 16


class Codec(NamedTuple):
    encoder: str
    decoder: str
    options: dict[str, str]


# One thread each, so that the bytes don't depend on the machine's cores.
_X265 = "log-level=none:info=0:pools=none:frame-threads=1:ctu=16:bframes=0:rc-lookahead=1"
H265 = Codec("libx265", "hevc", {"preset": "veryfast", "x265-params": _X265})
H264 = Codec("libx264", "h264", {"preset": "veryfast", "tune": "zerolatency"})


def encoded(codec: Codec, clip: np.ndarray, crf: int = 0, bit_rate: int = 0) -> list[bytes]:
    """A packet for each frame, in order."""
    if codec.encoder not in av.codecs_available:
        raise ToughenError(
            f"This build of PyAV has no {codec.encoder}; install its wheel with pip install av."
        )
    extra = [(0, max(2 * BLOCK - side, -side % BLOCK)) for side in clip.shape[1:3]]
    clip = np.pad(clip, [(0, 0), *extra, (0, 0)], "edge")
    encoder: Any = av.CodecContext.create(codec.encoder, "w")
    encoder.height, encoder.width, encoder.pix_fmt = *clip.shape[1:3], "yuv420p"
    encoder.time_base, encoder.framerate, encoder.thread_count = Fraction(1, RATE), RATE, 1
    encoder.options, encoder.bit_rate = codec.options | ({"crf": str(crf)} if crf else {}), bit_rate
    packets = []
    for number, pixels in enumerate(clip):
        frame = av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(format="yuv420p")
        frame.pts = number
        packets += encoder.encode(frame)
    return [bytes(packet) for packet in (*packets, *encoder.encode(None))]


def decoded(codec: Codec, packets: list[bytes], like: np.ndarray) -> np.ndarray:
    """As a player shows it: where a frame is missing or unreadable, the one before stays up."""
    decoder: Any = av.CodecContext.create(codec.decoder, "r")
    decoder.thread_count = 1
    images: dict[int, np.ndarray] = {}
    for number, content in enumerate([*packets, None]):
        packet = av.Packet(content) if content else None
        if packet is not None:
            packet.pts = number
        elif content is not None:
            continue
        with suppress(av.FFmpegError):
            images |= {f.pts: f.to_ndarray(format="rgb24") for f in decoder.decode(packet)}
    shown, (_, height, width, _) = np.full_like(like, 128), like.shape
    for number, image in sorted(images.items()):
        shown[number:] = image[:height, :width]
    return shown
