"""What a network from a hub or a saved folder declares about its head."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from toughen.core import ToughenError

from ..extras import needing
from ..networks.configs import published_config
from .names import IMAGENET, with_wordnet, without_placeholders
from .purposes import EMBEDDER, classes_of, purpose_of, task_of


class PublishedHead(NamedTuple):
    """As the core's protocol of this name."""

    outputs: int
    names: list[str] | None
    task: str | None = None
    purpose: str | None = None


def published_head(source: str) -> PublishedHead | None:
    """None if it can't be described. The adapter that builds it then says why."""
    try:
        config = {} if source.startswith(("torchvision/", "timm/")) else published_config(source)
        if config and "architecture" not in config:
            outputs = len(config.get("id2label") or ()) or config.get("num_labels", 2)
            return PublishedHead(outputs, classes_of(config), task_of(config), purpose_of(config))
        with needing("image"):
            from ..networks.libraries import Timm, library_for, takes_clips

            library = Timm() if config else library_for(source, takes_clips(source))
            labels = library.describe(source)["labels"]
    except ToughenError:
        return None
    names = without_placeholders(labels)
    if len(labels) > 2 * IMAGENET and names:  # Its many synonyms would fit almost any labels.
        return PublishedHead(len(labels), [f"class {n}" for n in range(len(labels))])
    purpose = None if labels else EMBEDDER
    return PublishedHead(len(labels), names and with_wordnet(names), None, purpose)


def with_outputs(
    facts: Mapping[str, Any], names: Sequence[str], stored: Mapping[str, Any]
) -> dict[str, Any]:
    """The facts of a published network, with a head that has an output for each name.

    Args:
        stored: The facts of the run whose weights it will get, if any. That run's outputs may be
            some columns of a wider head.
    """
    if "network" not in facts:
        return dict(facts)
    network = {**facts["network"], "names": list(names)}
    earlier = stored.get("network", {})
    if len(earlier.get("columns") or ()) == len(names):
        network |= {"outputs": earlier["outputs"], "columns": earlier["columns"], "whole": False}
    elif "columns" in network:
        network |= {"outputs": len(names), "columns": None, "whole": True}
    else:
        labels = {
            "id2label": {str(number): name for number, name in enumerate(names)},
            "label2id": {name: number for number, name in enumerate(names)},
        }
        network |= {"config": network["config"] | labels, "misfit": None}
    return {**facts, "network": network}
