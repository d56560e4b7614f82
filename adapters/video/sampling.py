"""Which frames are taken from a clip, and which of its packets those depend on."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

# The frame rate in Hz where none is stated, as in a folder of frames.
USUAL_RATE = 25.0
# The most seconds between two frames of a snippet.
LONGEST_GAP = 0.5
# A frame rate is steady if no frame lasts longer than so many usual ones.
STEADY = 2.5


@dataclass(frozen=True)
class FrameSampling:
    """`frames` in all: a `snippet` of them from the middle, or the start, of each equal span.

    The spans are of equal time if it is `timed`, and otherwise have equally many frames.
    """

    frames: int
    snippet: int = 1
    middles: bool = True
    timed: bool = True

    def of(self, total: int, rate: float = USUAL_RATE, times: Sequence[int] = ()) -> list[int]:
        """The numbers of the frames to take, of `total` that start at these `times`."""
        spans = self.frames // self.snippet
        evenly = [(2 * span + self.middles) * total // (2 * spans) for span in range(spans)]
        centres = _by_time(times, spans) if self.timed and len(times) == total else None
        gap = max(1, round(min(total / self.frames, LONGEST_GAP * rate)))
        reach, last = gap * (self.snippet - 1), max(0, total - 1)
        firsts = (max(0, min(at - (reach + 1) // 2, last - reach)) for at in centres or evenly)
        return [min(first + gap * n, last) for first in firsts for n in range(self.snippet)]


def _by_time(starts: Sequence[int], spans: int) -> list[int] | None:
    """The frames on show in the middles of equal spans of time, if the frame rate varies."""
    times = np.sort(starts)
    if len(gaps := np.diff(times)) < 2 or gaps.max() <= STEADY * np.median(gaps):
        return None
    moments = times[0] + (np.arange(spans) + 0.5) / spans * (gaps.sum() + gaps[-1])
    return (times.searchsorted(moments, "right") - 1).tolist()


@dataclass
class PacketIndex:
    """A video stream's packets, in the order of decoding.

    Attributes:
        is_plain: Whether each packet is one frame, which its time identifies.
        times: When each is shown, as far as they say.
        keyframes: The numbers of those from which decoding can start.
    """

    rate: float
    is_plain: bool
    count: int = 0
    times: list[int] = field(default_factory=list)
    keyframes: list[int] = field(default_factory=list)

    def add(self, time: int | None, is_keyframe: bool, is_discarded: bool) -> None:
        if is_keyframe:
            self.keyframes.append(self.count)
        if time is not None:
            self.times.append(time)
        self.count += 1
        self.is_plain &= not is_discarded

    def needed(self, wanted: Sequence[int]) -> set[int] | None:
        """The packets from each wanted frame back to its keyframe, or None if it can't tell."""
        times, is_whole = self.times, self.keyframes[:1] == [0]
        if not (self.is_plain and is_whole and len(set(times)) == self.count):
            return None
        if times[0] != min(times):
            return None
        by_time, needed = np.argsort(times).tolist(), set[int]()
        for packet in {by_time[frame] for frame in wanted}:
            key = bisect_right(self.keyframes, packet) - 1
            # A frame that is shown before its keyframe is predicted from the group before too.
            if times[self.keyframes[key]] > times[packet]:
                key -= 1
            needed.update(range(self.keyframes[key], packet + 1))
        return needed
