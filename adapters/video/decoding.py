"""From a video file to a fixed number of upright, square frames."""

import errno
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream
from PIL.Image import Image, fromarray

from ..shared.files.cache import Undecodable
from ..shared.files.images import opened
from ..shared.files.suffixes import VIDEO
from ..shared.limits import MOST_ASPECT, MOST_FRAME_PIXELS, MOST_FRAMES
from .stills import parts

SUFFIXES = VIDEO
# PQ and HLG, as ITU-T H.273 numbers them.
HDR_TRANSFERS = (16, 18)
# A frame rate is steady if no frame lasts longer than so many usual ones.
STEADY = 2.5

# Takes a frame and the aspect of its pixels.
Convert = Callable[[av.VideoFrame, float], np.ndarray]


def decode(path: Path, frames: int, side: int, timed: bool = True) -> np.ndarray:
    """Frames from the middles of equal spans of the clip, as bytes shaped (frames, side, side, 3).

    The shorter side is scaled to `side`, and the longer one cropped about its centre. A clip with
    too few frames repeats them. Unless `timed`, the spans have equally many frames, even where
    the frame rate varies.
    """
    return _frames(path, frames, partial(_square, side=side), middles=True, timed=timed)


def decode_for(
    path: Path, frames: int, pipeline: Callable[[list[Image]], np.ndarray]
) -> np.ndarray:
    """The first frame of each span, as transformers takes them, through a network's pipeline."""

    def prepared(frame: av.VideoFrame, _: float) -> np.ndarray:
        return pipeline([fromarray(_upright(frame.to_ndarray(format="rgb24"), frame))])[0]

    return _frames(path, frames, prepared, middles=False, timed=False)


def hdr_remarks(paths: Sequence[Path]) -> list[str]:
    def is_hdr(path: Path) -> bool:
        with suppress(av.FFmpegError, OSError, ValueError, Undecodable), _opened(path) as container:
            return _stream(container).codec_context.color_trc in HDR_TRANSFERS
        return False

    if not (found := [path.name for path in paths if is_hdr(path)]):
        return []
    return [
        f"{len(found):,} of {len(paths):,} clips looked at are HDR, as {found[0]} is. They aren't "
        "tone-mapped, and look pale; convert them to SDR, unless the model will get HDR too."
    ]


def _frames(path: Path, frames: int, convert: Convert, middles: bool, timed: bool) -> np.ndarray:
    def evenly(total: int) -> list[int]:
        return [(2 * number + middles) * total // (2 * frames) for number in range(frames)]

    if path.is_dir():
        stills = parts(path)
        return np.stack([convert(_still(stills[at]), 1.0) for at in evenly(len(stills))])
    try:
        expected, times = _count_packets(path)
        by_time = _by_time(times, frames) if timed and len(times) == expected else None
        images, found = _sample(path, by_time or evenly(expected), convert)
        if found and found != expected:
            images, _ = _sample(path, evenly(found), convert)
    except av.FFmpegError as error:
        if error.errno == errno.EINVAL:  # All that a decoder says of a frame past `max_pixels`.
            raise Undecodable(
                f"damaged, or its frames are past the limit of {MOST_FRAME_PIXELS:,} pixels"
            ) from error
        raise Undecodable(error.strerror or "can't be decoded") from error
    if len(images) != frames:
        raise Undecodable("holds no frames")
    return np.stack(images)


def _still(file: Path) -> av.VideoFrame:
    try:
        return av.VideoFrame.from_image(opened(file))
    except Undecodable as error:
        raise Undecodable(f"its frame {file.name}: {error}") from error


def _by_time(starts: list[int], frames: int) -> list[int] | None:
    """The frames on show in the middles of equal spans of time, if the frame rate varies."""
    times = np.sort(starts)
    if len(gaps := np.diff(times)) < 2 or gaps.max() <= STEADY * np.median(gaps):
        return None
    moments = times[0] + (np.arange(frames) + 0.5) / frames * (gaps.sum() + gaps[-1])
    return (times.searchsorted(moments, "right") - 1).tolist()


def _opened(path: Path) -> InputContainer:
    if not path.stat().st_size:
        raise Undecodable("empty")
    # A playlist must not reach for the network.
    options = {"protocol_whitelist": "file", "max_pixels": str(MOST_FRAME_PIXELS)}
    return av.open(str(path.absolute()), "r", options=options)


def _stream(container: InputContainer) -> VideoStream:
    stream = container.streams.best("video")
    if not isinstance(stream, VideoStream) or stream.codec_context is None:
        raise Undecodable("holds no video")
    stream.codec_context.options["max_pixels"] = str(MOST_FRAME_PIXELS)
    return stream


def _count_packets(path: Path) -> tuple[int, list[int]]:
    """The number of frames, and their times. Headers overstate it, and packets seldom do."""
    count, end, last, times = 0, 0.0, None, []
    with _opened(path) as container:
        video = _stream(container).index
        for last in (packet for packet in container.demux() if packet.size):
            count += last.stream_index == video
            if last.stream_index == video and last.pts is not None:
                times.append(last.pts)
            if count > MOST_FRAMES:
                raise Undecodable(f"past the limit of {MOST_FRAMES:,} frames; cut it into clips")
            if last.pts is not None and last.time_base:
                end = max(end, float((last.pts + (last.duration or 0)) * last.time_base))
        # Matroska drops a half-read packet unmarked, but its stated duration can be believed.
        matroska = "matroska" in container.format.name
        stated = (container.duration or 0) / av.time_base if matroska else 0
    if (last is not None and last.is_corrupt) or end < 0.9 * stated - 0.25:
        raise Undecodable("cut short")
    return count, times


def _sample(path: Path, wanted: list[int], convert: Convert) -> tuple[list[np.ndarray], int]:
    """The wanted frames, and how many the clip really has."""
    images: list[np.ndarray] = []
    count = 0
    with _opened(path) as container:
        stream = _stream(container)
        for count, frame in enumerate(container.decode(stream), start=1):
            if repeats := wanted.count(count - 1):
                images += [convert(frame, float(stream.sample_aspect_ratio or 1))] * repeats
    return images, count


def _square(frame: av.VideoFrame, pixel_aspect: float, side: int) -> np.ndarray:
    shown = frame.width * pixel_aspect / frame.height
    if not 1 / MOST_ASPECT <= shown <= MOST_ASPECT:
        raise Undecodable(f"one side is over {MOST_ASPECT} times the other, which is the limit")
    width, height = round(side * max(1, shown)), round(side * max(1, 1 / shown))
    image = frame.to_ndarray(width=width, height=height, format="rgb24", interpolation="AREA")
    top, left = (height - side) // 2, (width - side) // 2
    return _upright(image[top : top + side, left : left + side], frame)


def _upright(image: np.ndarray, frame: av.VideoFrame) -> np.ndarray:
    """A stored (x, y) is shown at (ax + cy, bx + dy). `frame.rotation` would miss a mirror."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return image
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        image, a, d = image.swapaxes(0, 1), c, b
    return image[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
