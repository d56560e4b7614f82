"""A published network's last layer: its own, a part of that, or a new one."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from toughen.core import ClassNames

Description = Mapping[str, Any]


def with_head(found: Description, source: str, classes: Sequence[str] | None) -> dict[str, Any]:
    """A description for these classes, or without any for all of the network's own.

    To be trained, it keeps those `columns` of its head that name the classes, if it has them all.
    """
    labels = found["labels"]
    described = {key: value for key, value in found.items() if key != "labels"} | {"source": source}
    if classes is None:
        names = ClassNames.declared(labels)
        whole = {"whole": True, "names": names and names.with_wordnet()}
        return described | whole | {"outputs": len(labels), "columns": None}
    known = all(labels.count(name) == 1 for name in classes)
    columns = [labels.index(name) for name in classes] if known else None
    return described | {"outputs": len(labels) if known else len(classes), "columns": columns}


def last_layer(network: nn.Module) -> str:
    """The name of the layer that gives the outputs."""
    kinds = nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d
    return [name for name, layer in network.named_modules() if isinstance(layer, kinds)][-1]


class Headed(nn.Module):
    """`classes` counts only for a whole network, whose `model.weights` may have another head."""

    def __init__(self, network: Description, classes: int | None) -> None:
        super().__init__()
        if network.get("whole") and classes not in (None, network["outputs"]):
            network = {**network, "outputs": classes, "names": None}
        self.description, self.class_names = network, network.get("names")
        self.untrained: str | None = None
        self._loaded(bool(network["columns"] or network.get("whole")))

    def _loaded(self, trained: bool) -> None:
        """Note whether the head has weights of its own."""
        if not trained:
            self.untrained = f"{self.description['source']} has no trained head for these classes."

    def _chosen(self, output: Any) -> Tensor:
        scores, columns = getattr(output, "logits", output), self.description["columns"]
        return scores[:, columns] if columns else scores
