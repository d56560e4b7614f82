"""From an image file to an upright, square picture in colour."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ..cache import Undecodable

SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm"),
)
# Pillow would also open PostScript, by running another program on it.
FORMATS = ("PNG", "JPEG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM")
FAULTS = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


def decode(path: Path, side: int) -> np.ndarray:
    """Bytes shaped (side, side, 3). The longer side is cropped about its centre."""
    try:
        with Image.open(path, formats=FORMATS) as stored:
            picture = _in_colour(ImageOps.exif_transpose(stored))
    except Image.UnidentifiedImageError as error:
        raise Undecodable("no picture" if path.stat().st_size else "empty") from error
    except FAULTS as error:
        raise Undecodable(str(error)) from error
    return np.asarray(ImageOps.fit(picture, (side, side)))


def shorter_side(path: Path) -> int | None:
    with suppress(*FAULTS), Image.open(path, formats=FORMATS) as picture:
        return min(picture.size)
    return None


def _in_colour(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith(("I", "F")):
        # Pillow's own conversion would cut off everything above 255.
        values, top = np.asarray(picture, dtype=np.float64), 1 if picture.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= top:
            raise Undecodable(f"has values outside 0 to {top}")
        picture = Image.fromarray((values * (255 / top)).round().astype(np.uint8))
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return picture.convert("RGB")
