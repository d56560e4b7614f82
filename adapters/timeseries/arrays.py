"""Series from arrays of two or three axes."""

from functools import partial

import numpy as np

from toughen.core import Row, ToughenError

from ..shared.limits import require_series
from ..shared.manifest.named import Arrays, rows_of_arrays
from ..shared.manifest.reading import Reading


def series_in(arrays: Arrays, file: str, reading: Reading) -> list[Row]:
    return rows_of_arrays(arrays, file, reading, partial(as_series, file=file, reading=reading))


def as_series(x: np.ndarray, file: str, reading: Reading) -> np.ndarray:
    """Shaped (series, channels, steps)."""
    path, axes = reading.root / file, reading.keys.axes
    if x.ndim not in (2, 3) or x.dtype.kind not in "fiub" or not x.size:
        raise ToughenError(
            f"{path}: x is {x.dtype} shaped {x.shape}; give numbers shaped (series, steps) or "
            "(series, channels, steps). For a long recording, set data.window."
        )
    require_series(x[:1].size, f"A series of {path}")
    if x.ndim == 2:
        return x[:, None].astype(float)
    if axes is None and x.shape[1] > x.shape[2] > 1:
        reading.ask(
            f"{path}: x is shaped {x.shape}, so its channels may come before or after its steps; "
            "set data.axes=CT or data.axes=TC."
        )
    reading.guess("axes", axes := axes or ("TC" if x.shape[2] == 1 else "CT"))
    return (x.swapaxes(1, 2) if axes == "TC" else x).astype(float)
