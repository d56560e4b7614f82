"""The figures that explain a model, from what its run measured."""

from typing import Any

from torch import Tensor

from toughen.core.batch import Batch
from toughen.core.runs.folder import RunFolder
from toughen.core.runtime.files import read_tensors

from . import saliency, spectra
from .drawing import embedded, new_axes


def explanations(folder: RunFolder) -> dict[str, Any] | None:
    """A figure is None where it has no meaning for the data."""
    if not folder.explanations_file.exists():
        return None
    stored, facts = read_tensors(folder.explanations_file)
    if not stored:
        return None
    axes, heat = facts["axes"], stored["saliency"]
    found: dict[str, Any] = dict.fromkeys(("sensitivity", "words", "spotlit", "along_time"))
    if "sensitivity" in stored:
        found["sensitivity"] = spectra.sensitivity(stored["sensitivity"], facts["n"])
    if "tokens" in facts:
        found["words"] = saliency.of_tokens(facts["tokens"], heat)
    elif "inputs" in stored:
        inputs = stored["inputs"]
        if axes in ("CHW", "CTHW") and inputs.shape[1] in (1, 3):
            found["spotlit"] = saliency.spotlit(inputs, heat)
        elif axes in ("T", "CT", "TC"):
            both = Batch(inputs, inputs.new_zeros(2).long(), stored.get("mask"), axes=axes)
            found["along_time"] = saliency.along_time(both, heat)
    found["input"] = spectra.spectrum(stored, "input", ("clean inputs", "the perturbation"))
    found["hidden"] = spectra.spectrum(stored, "hidden", ("clean hidden states", "their change"))
    found["surface"] = _surface(stored["steps"], stored["surface"])
    return facts | found


def changed_columns(folder: RunFolder) -> dict[str, Any] | None:
    """For a table: the columns that the attacks lean on, and some of the rows that they changed."""
    file = folder.explanations_file
    return read_tensors(file)[1].get("table") if file.exists() else None


def _surface(steps: Tensor, margins: Tensor) -> str | None:
    """The margin around a sample: rows along a random direction, columns along the attack."""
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
