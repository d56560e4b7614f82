"""The look that all figures share."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

# From the palette of Okabe and Ito, which holds up without colour vision. Lines differ in dash too.
CLEAN, ATTACKED, OTHER, FAINT = "#0072B2", "#D55E00", "#009E73", "#6B7280"
PALETTE = (CLEAN, ATTACKED, OTHER, "#CC79A7", "#E69F00", "#56B4E9", FAINT)


@contextmanager
def styled() -> Iterator[None]:
    style = Path(__file__).with_name("figures.mplstyle")
    with mpl.rc_context(fname=style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        yield


def as_percent(axes: Axes) -> None:
    axes.set_ylim(0, 1.02)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
