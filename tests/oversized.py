"""Inputs that lie past each limit. Each maker gives a command's arguments, and its complaint."""

import struct
import zipfile
import zlib

import av
import numpy as np
import pyarrow
import pyarrow.parquet
import soundfile

from media import write_clip, write_clips, write_pictures, write_sounds


def _recipe(folder, text):
    (folder / "mine.yaml").write_text(text)
    return [folder / "mine.yaml"]


def _series(path, *keys):
    return ["timeseries/folder", f"data.path={path}", *keys]


def recipe_size(folder):
    return _recipe(folder, "seed: 0\n" * 40_000), "limit is 262,144"


def recipe_nesting(folder):
    return _recipe(folder, "data: " + "[" * 50_000 + "]" * 50_000), "limit is 20 levels"


def recipe_aliases(folder):
    lines = [f"  k{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 15)]
    return _recipe(folder, "\n".join(["data:", "  k0: &a0 x", *lines])), "100,000 values"


def recipe_aliases_of_a_long_text(folder):
    text = f"data:\n  k: &a {'x' * 100_000}\n  m: &b [{'*a,' * 300}]\n  n: [{'*b,' * 300}]"
    return _recipe(folder, text), "100,000 values"


def table_size(folder):
    with (folder / "a.csv").open("wb") as file:
        file.truncate(2**31 + 1)
    return _series(folder / "a.csv"), "limit is 2,147,483,648"


def series_in_a_table(folder):
    (folder / "a.csv").write_text(("a" + ",1.5" * 2_000_001 + "\n") * 2)
    return _series(folder / "a.csv"), "limit is 2,000,000"


def series_in_an_archive(folder):
    (folder / "a.ts").write_text("@classLabel true a\n@data\n" + "1," * 2_000_001 + "1:a\n")
    return _series(folder / "a.ts"), "limit is 2,000,000"


def series_once_padded(folder):
    rows = ["1," * 150_000 + "2:a", *["1,2:b"] * 8000]
    (folder / "a.ts").write_text("\n".join(["@classLabel true a b", "@data", *rows]))
    return _series(folder / "a.ts"), "limit is 1,073,741,824"


def packed_array(folder):
    with zipfile.ZipFile(folder / "a.npz", "w") as archive, archive.open("x.npy", "w") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**7, 1000)}
        np.lib.format.write_array_header_1_0(file, header)
    return _series(folder / "a.npz"), "limit is 1,073,741,824"


def packed_table(folder):
    empty = pyarrow.table(dict.fromkeys(map(str, range(110)), pyarrow.nulls(10**7)))
    pyarrow.parquet.write_table(empty, folder / "a.parquet", row_group_size=10**7)
    return _series(folder / "a.parquet", "data.window=9"), "limit is 1,073,741,824"


def text_length(folder):
    (folder / "a.csv").write_text(f"text,label\nfine,a\n{'word ' * 400_001},b\n")
    return ["text/table", "model=lstm", f"data.path={folder / 'a.csv'}"], "limit is 2,000,000"


def picture_pixels(folder):
    file = write_pictures(folder / "data") / "blue" / "0.png"
    content = file.read_bytes()
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + content[24:29]
    file.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    return ["image/folder", f"data.path={folder / 'data'}"], "limit of 178956970 pixels"


def frame_pixels(folder):
    path = write_clips(folder / "data") / "dark" / "huge.avi"
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mjpeg", 25)
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = 8400, 8400, "yuvj420p"
        frame = av.VideoFrame.from_ndarray(np.zeros((12600, 8400), np.uint8), "yuvj420p")
        container.mux([*stream.encode(frame), *stream.encode()])
    return ["video/folder", f"data.path={folder / 'data'}"], "limit of 67,108,864 pixels"


def frame_count(folder):
    path = write_clip(write_clips(folder / "data") / "dark" / "long.avi", frames=2)
    with av.open(str(path)) as container:
        first, second, _ = map(bytes, container.demux())
    path.write_bytes(first + second * 500_001)
    path.rename(path.with_suffix(".m4v"))
    return ["video/folder", f"data.path={folder / 'data'}"], "limit of 500,000 frames"


def sound_rate(folder):
    soundfile.write(write_sounds(folder / "data") / "low" / "0.wav", np.ones(99), 1_000_000_007)
    return ["audio/folder", f"data.path={folder / 'data'}"], "limit of 2,000,000"


MAKERS = [
    *(recipe_size, recipe_nesting, recipe_aliases, recipe_aliases_of_a_long_text, table_size),
    *(series_in_a_table, series_in_an_archive, series_once_padded, packed_array, packed_table),
    *(text_length, picture_pixels, frame_pixels, frame_count, sound_rate),
]
