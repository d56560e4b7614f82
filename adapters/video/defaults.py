"""What `auto` stands for, and how to train, by the kind of network."""

import math
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..shared.networks.published import Published, fine_tuning_rate
from ..shared.schedule import HARDENING, suggested_fine_tuning, suggested_training
from .decoding import duration

# A long clip gets a snippet for about every so many seconds, up to the most.
SECONDS_A_SNIPPET, MOST_SNIPPETS = 2.0, 32
STEPS_ON_SNIPPETS = 1200
# Below this many clips, a tenth is too few to choose a checkpoint by, and too many to spare.
SMALL = 1000


class Framing(NamedTuple):
    """How a clip reaches a network, as the keys of `data` with these names."""

    frames: int
    size: int
    snippet: int | None

    def for_clips(self, files: Sequence[Path]) -> "Framing":
        if not self.snippet:
            return self
        seconds = statistics.median([found for found in map(duration, files) if found] or [0])
        snippets = min(MOST_SNIPPETS, math.ceil(seconds / SECONDS_A_SNIPPET))
        return self._replace(frames=max(self.frames, snippets * self.snippet))


PAIRS, STILLS, WHOLE = Framing(8, 48, 2), Framing(3, 96, 1), Framing(8, 48, None)


def suggestions(count: int, facts: Mapping[str, Any]) -> dict[str, Any]:
    """For so many training clips."""
    network, model, batch_size = facts.get("network"), {}, 32
    snippet = facts.get("framing", {}).get("snippet")
    if network and "frames" in network:
        training, batch_size = suggested_fine_tuning(count), 2
    elif network:
        training = suggested_training(count, steps=600, most_epochs=60) | HARDENING
        training |= {"optimizer": "adamw", "lr": fine_tuning_rate(facts.get("filter_rms"))}
        if size := facts.get("framing", {}).get("size"):
            model = {"size": Published._size_if_taken(network, size)}
        batch_size = 16
    elif snippet:
        # An epoch sees one snippet of each clip, so there are many.
        epochs = max(20, min(400, STEPS_ON_SNIPPETS * 32 // count))
        training = {"batch_size": 32, "epochs": epochs, "lr": 0.01}
    else:
        training = suggested_training(count, steps=600, most_epochs=60)
    training["augment"] = ["colour", "erase"] if snippet else []
    if snippet and count < SMALL:
        training |= {"validation": 0, "guard": "always"}
    threat = {"eps": 8 / 255, "bounds": [0, 1]}
    return {"threat": threat, "model": model, "train": training, "eval": {"batch_size": batch_size}}
