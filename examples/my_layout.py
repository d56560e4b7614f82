"""One more layout for images: the class begins each file's name, as in cat.12.jpg."""

from typing import ClassVar

from toughen.adapters import Layout, Reading
from toughen.adapters.image import Image
from toughen.core import Row


def names(reading: Reading) -> list[str]:
    return sorted(file.name for file in reading.path.glob("*.[0-9]*.jpg"))


def rows(reading: Reading) -> list[Row]:
    return [Row(name, name.partition(".")[0]) for name in names(reading)]


class Pets(Image):
    layouts: ClassVar = [[Layout("class-in-name", names, rows)], *Image.layouts]
