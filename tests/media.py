"""Small files of each modality, for the tests."""

from fractions import Fraction

import av
import numpy as np
import soundfile
from PIL import Image


def write_clip(
    path,
    pictures=None,
    *,
    frames=12,
    level=20,
    size=(32, 24),
    codec="mpeg4",
    rate=25,
    rotation=0,
    mirrored=False,
    times=None,
    transfer=None,
):
    if pictures is None:
        pictures = [np.full((*size[::-1], 3), level + 5 * n, np.uint8) for n in range(frames)]
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, Fraction(rate))
        encoder = stream.codec_context
        encoder.height, encoder.width = pictures[0].shape[:2]
        encoder.pix_fmt, encoder.bit_rate = "yuv420p", 2_000_000
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        if transfer:
            encoder.color_trc = transfer
        for at, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            if times:
                frame.pts, frame.time_base = times[at], Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_clips(folder):
    for name, level in (("dark", 10), ("light é", 150)):
        for number in range(5):
            write_clip(folder / name / f"take {number}.avi", level=level + 7 * number)
    return folder


def write_pictures(folder, n=8, side=16):
    """Noisy red and blue pictures."""
    generator = np.random.default_rng(0)
    for name, colour in (("blue", (20, 20, 180)), ("red <b>", (180, 20, 20))):
        (folder / name).mkdir(parents=True)
        for number in range(n):
            pixels = generator.integers(0, 60, (side, side, 3)) + colour
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{number}.png")
    return folder


def tone(hertz, seconds=0.1, rate=8000, level=0.3):
    return level * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)


def write_sounds(folder, n=8):
    """Low and high tones, of several lengths and levels."""
    for name, hertz in (("high", 2000), ("low", 300)):
        (folder / name).mkdir(parents=True)
        for k in range(n):
            wave = tone(hertz + 9 * k, 0.08 + 0.02 * k, level=0.02 + 0.05 * k)
            soundfile.write(folder / name / f"{k}.wav", wave, 8000)
    return folder
