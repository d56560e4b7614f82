"""A length of training that suits the size of a data set."""

import math
from typing import Any

# A recipe takes these where it says `auto`. A new head's first gradients are noise, and an attack
# that starts at once wipes out the pretrained features, so both wait.
HARDENING = {"head_first": 0.05, "eps_hold": 0.1}


def suggested_training(
    samples: int, steps: int, most_epochs: int, largest_batch: int = 64
) -> dict[str, Any]:
    """A small set needs as many optimiser `steps` as a large one, and so more epochs."""
    batch_size = min(largest_batch, max(16, 2 ** round(math.log2(samples / 16))))
    epochs = min(most_epochs, max(10, steps * batch_size // samples))
    return {"batch_size": batch_size, "epochs": epochs}


def suggested_fine_tuning(samples: int) -> dict[str, Any]:
    """For a pretrained transformer, which needs small batches and a low learning rate."""
    epochs = min(20, max(3, round(300 * 8 / max(1, samples))))
    return {"batch_size": 8, "epochs": epochs, "lr": 5e-5, **HARDENING}
