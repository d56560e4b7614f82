"""How an attack changes a model's hidden sequence, by frequency."""

from typing import Any

from toughen.core.runs.folder import RunFolder
from toughen.core.storage import read_tensors

from .drawing import ATTACKED, CLEAN, embedded, new_axes


def hidden_spectrum(folder: RunFolder) -> dict[str, Any] | None:
    stored = read_tensors(folder.examples_file)[1] if folder.examples_file.exists() else {}
    if not (spectrum := stored.get("hidden_spectrum")) or not any(spectrum["change"]):
        return None
    axes, frequencies = new_axes(), spectrum["frequencies"]
    axes.semilogy(frequencies, spectrum["clean"], "o-", color=CLEAN, label="clean hidden states")
    axes.semilogy(frequencies, spectrum["change"], "s--", color=ATTACKED, label="their change")
    axes.set(xlabel="frequency, as a share of the highest", ylabel="mean power", xlim=(0, 1))
    # The usual labels of a logarithmic axis are TeX, which is off so that names stay text.
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("")
    axes.legend()
    return {"figure": embedded(axes), "n": spectrum["n"]}
