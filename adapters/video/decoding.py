"""From a video file to a fixed number of upright, square frames."""

import errno
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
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
from .sampling import USUAL_RATE, FrameSampling, PacketIndex
from .stills import parts

SUFFIXES = VIDEO
# PQ and HLG, as ITU-T H.273 numbers them.
HDR_TRANSFERS = (16, 18)

# Takes a frame and the aspect of its pixels.
Convert = Callable[[av.VideoFrame, float], np.ndarray]


def decode(
    path: Path, frames: int, side: int, timed: bool = True, snippet: int | None = None
) -> np.ndarray:
    """Frames from the middles of equal spans of the clip, as bytes shaped (frames, side, side, 3).

    The shorter side is scaled to `side`, and the longer one cropped about its centre. A clip with
    too few frames repeats them.

    Args:
        timed: If false, the spans have equally many frames, even where the frame rate varies.
        snippet: With it, each span gives so many frames, close enough together to show motion.
    """
    sampling = FrameSampling(frames, snippet or 1, timed=timed)
    return _frames(path, sampling, partial(_square, side=side))


def decode_for(
    path: Path, frames: int, pipeline: Callable[[list[Image]], np.ndarray]
) -> np.ndarray:
    """The first frame of each span, as transformers takes them, through a network's pipeline."""

    def prepared(frame: av.VideoFrame, _: float) -> np.ndarray:
        return pipeline([fromarray(_upright(frame.to_ndarray(format="rgb24"), frame))])[0]

    return _frames(path, FrameSampling(frames, middles=False, timed=False), prepared)


def duration(path: Path) -> float | None:
    """In seconds, as its header states it."""
    if path.is_dir():
        return len(parts(path)) / USUAL_RATE
    with suppress(av.FFmpegError, OSError, ValueError, Undecodable), _opened(path) as container:
        return container.duration and container.duration / av.time_base
    return None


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


def _frames(path: Path, sampling: FrameSampling, convert: Convert) -> np.ndarray:
    if path.is_dir():
        stills = parts(path)
        return np.stack([convert(_still(stills[at]), 1.0) for at in sampling.of(len(stills))])
    try:
        index = _indexed(path)
        wanted = sampling.of(index.count, index.rate, index.times)
        if (images := _only(path, index, wanted, convert)) is None:
            images, found = _sample(path, wanted, convert)
            if found and found != index.count:
                images, _ = _sample(path, sampling.of(found, index.rate), convert)
    except av.FFmpegError as error:
        if error.errno == errno.EINVAL:  # All that a decoder says of a frame past `max_pixels`.
            raise Undecodable(
                f"damaged, or its frames are past the limit of {MOST_FRAME_PIXELS:,} pixels"
            ) from error
        raise Undecodable(error.strerror or "can't be decoded") from error
    if len(images) != sampling.frames:
        raise Undecodable("holds no frames")
    return np.stack(images)


def _still(file: Path) -> av.VideoFrame:
    try:
        return av.VideoFrame.from_image(opened(file))
    except Undecodable as error:
        raise Undecodable(f"its frame {file.name}: {error}") from error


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


def _indexed(path: Path) -> PacketIndex:
    """Headers overstate the number of frames, and packets seldom do."""
    end, last = 0.0, None
    with _opened(path) as container:
        video = _stream(container)
        # AVI stores no times of presentation.
        index = PacketIndex(float(video.average_rate or USUAL_RATE), container.format.name != "avi")
        for last in (packet for packet in container.demux() if packet.size):
            if last.stream_index == video.index:
                index.add(last.pts, last.is_keyframe, last.is_discard)
            if index.count > MOST_FRAMES:
                raise Undecodable(f"past the limit of {MOST_FRAMES:,} frames; cut it into clips")
            if last.pts is not None and last.time_base:
                end = max(end, float((last.pts + (last.duration or 0)) * last.time_base))
        # Matroska drops a half-read packet unmarked, but its stated duration can be believed.
        matroska = "matroska" in container.format.name
        stated = (container.duration or 0) / av.time_base if matroska else 0
    if (last is not None and last.is_corrupt) or end < 0.9 * stated - 0.25:
        raise Undecodable("cut short")
    return index


def _only(
    path: Path, index: PacketIndex, wanted: list[int], convert: Convert
) -> list[np.ndarray] | None:
    """The wanted frames, from only the packets that they depend on; or None, if that fails."""
    if (needed := index.needed(wanted)) is None:
        return None
    in_order = sorted(index.times)
    times, images = {in_order[at] for at in wanted}, {}
    with _opened(path) as container, suppress(av.InvalidDataError):
        stream = _stream(container)
        for frame in _decoded(container, stream, needed, times):
            if frame.pts in times:
                images[frame.pts] = convert(frame, float(stream.sample_aspect_ratio or 1))
    return [images[in_order[at]] for at in wanted] if len(images) == len(times) else None


def _decoded(
    container: InputContainer, stream: VideoStream, needed: set[int], times: set[int]
) -> Iterator[av.VideoFrame]:
    codec, packets = stream.codec_context, (p for p in container.demux(stream) if p.size)
    for at, packet in enumerate(islice(packets, max(needed) + 1)):
        if at in needed:
            # No other frame is predicted from a non-reference one.
            codec.skip_frame = "DEFAULT" if packet.pts in times else "NONREF"
            yield from codec.decode(packet)
            if at + 1 not in needed:
                yield from codec.decode(None)
                codec.flush_buffers()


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
