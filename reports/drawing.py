"""How figures get into the page."""

import base64
import io
from typing import cast

from matplotlib.axes import Axes
from matplotlib.figure import Figure


def new_axes(height: float = 3.0, width: float = 4.6) -> Axes:
    return Figure((width, height), layout="constrained").add_subplot()


def embedded(axes: Axes) -> str:
    """The figure as a data URL."""
    file = io.BytesIO()
    cast(Figure, axes.figure).savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    return data_url("image/svg+xml", file.getvalue())


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
