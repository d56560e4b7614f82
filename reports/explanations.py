"""The figures that explain a model, from what its run measured."""

from typing import Any

from toughen.core.batch import Batch
from toughen.core.runs.folder import RunFolder
from toughen.core.runtime.files import read_tensors

from . import saliency, spectra
from .surface import surface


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
    return (
        facts
        | found
        | {
            "input": spectra.spectrum(stored, "input", ("clean inputs", "the perturbation")),
            "hidden": spectra.spectrum(stored, "hidden", ("clean hidden states", "their change")),
            "surface": surface(stored["steps"], stored["surface"]),
        }
    )
