"""Clean and attacked samples. How one is drawn follows from its axes, not from its adapter."""

from collections.abc import Sequence
from dataclasses import dataclass

from toughen.core.batch import Batch
from toughen.core.runs.folder import RunFolder
from toughen.core.storage import read_tensors

from .signals import signal_figures


@dataclass(frozen=True)
class Example:
    """One test sample. Each of its figures is a description and a data URL."""

    index: int
    label: str
    predicted: str
    attacked: str
    figures: list[tuple[str, str]]


def examples(folder: RunFolder, classes: Sequence[str]) -> list[Example]:
    if not folder.examples_file.exists():
        return []
    stored, facts = read_tensors(folder.examples_file)
    clean = Batch(stored["clean"], stored["labels"], stored.get("mask"), axes=facts["axes"])
    attacked = clean.with_inputs(stored["adversarial"])
    if not clean.axes or not {"T"} <= set(clean.axes) <= {"C", "T"}:
        return []

    def name(key: str, row: int) -> str:
        number = int(stored[key][row])
        return classes[number] if 0 <= number < len(classes) else "no class"

    return [
        Example(
            int(stored["index"][row]),
            name("labels", row),
            name("predicted", row),
            name("attacked", row),
            figures=signal_figures(clean[row : row + 1], attacked[row : row + 1]),
        )
        for row in range(len(clean))
    ]
