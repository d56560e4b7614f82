from fractions import Fraction

import av
import numpy as np
import pytest


@pytest.fixture
def write_clip():
    """Writes pictures, or else frames whose grey level counts up from `level`."""

    def write(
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
    ):
        if pictures is None:
            pictures = [np.full((*size[::-1], 3), level + 5 * n, np.uint8) for n in range(frames)]
        path.parent.mkdir(parents=True, exist_ok=True)
        with av.open(str(path), "w") as container:
            stream = container.add_stream(codec, Fraction(rate))
            stream.height, stream.width = pictures[0].shape[:2]
            stream.pix_fmt, stream.bit_rate = "yuv420p", 2_000_000
            if rotation or mirrored:
                stream.set_display_rotation(rotation, hflip=mirrored)
            for picture in pictures:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
            container.mux(stream.encode())
        return path

    return write


@pytest.fixture
def class_folders(tmp_path, write_clip):
    for name, level in (("dark", 10), ("light é", 150)):
        for number in range(5):
            write_clip(tmp_path / "clips" / name / f"take {number}.avi", level=level + 7 * number)
    return tmp_path / "clips"
