"""The margin around one sample."""

from torch import Tensor

from .drawing import embedded, new_axes


def surface(steps: Tensor, margins: Tensor) -> str | None:
    """Rows go along a random direction, and columns along the attack's."""
    if not margins.isfinite().all() or margins.min() == margins.max():
        return None
    axes = new_axes()
    filled = axes.contourf(steps, steps, margins, 12, cmap="YlOrBr")
    filled.set_edgecolor("face")
    if margins.min() < 0 < margins.max():
        axes.contour(steps, steps, margins, [0], colors="black", linewidths=1.4)
    for place, marker, label in ((0, "o", "clean"), (1, "X", "attacked")):
        axes.plot(place, 0, marker, color="white", markeredgecolor="black", markersize=8)
        box = {"boxstyle": "round,pad=0.15", "color": "white", "alpha": 0.8}
        axes.text(place, 0.2, label, ha="center", fontsize=9, bbox=box)
    axes.set(xlabel="along the attack, in its own length", ylabel="along a random direction")
    axes.grid(False)
    axes.figure.colorbar(filled, label="margin; wrong above 0")
    return embedded(axes)
