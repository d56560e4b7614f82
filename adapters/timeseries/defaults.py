"""The settings that follow from a data set of series, for the keys that a recipe leaves out."""

from collections.abc import Mapping
from typing import Any

from ..shared.schedule import suggested_training

# Below this many samples, a tenth is too few to choose a checkpoint by, and too many to spare.
SMALL, TINY = 1000, 200
# Most series bear a little warping. Some need every detail, and some have no start and no sign.
TRIALS = [["gentle"], [], ["roll", "flip", "reverse"]]


def suggestions(n: int, facts: Mapping[str, Any], model: str = "") -> dict[str, dict[str, Any]]:
    """ε is a tenth of each channel's standard deviation, and training is scaled to the data."""
    eps, steps = [float(f"{0.1 * std:.4g}") for std in facts["std"]], facts["steps"]
    threat = {"eps": eps[0] if len(eps) == 1 else eps}
    augment = [] if "horizon" in facts else TRIALS
    if model != "wide-kernel":
        stride = 1 if steps < 64 else 2 if steps < 1024 else 4
        # With fewer steps, certified training ends in a constant model.
        length = 3400 if model == "shallow" else 1000
        training = suggested_training(n, length, most_epochs=250) | {"augment": augment}
        training |= {"validation": 0} if model == "shallow" and n < TINY else {}
        return {"threat": threat, "model": {"stride": stride}, "train": training}
    training = suggested_training(n, steps=500, most_epochs=150) | {"augment": augment, "lr": 0.01}
    # So small a network gains nothing from bfloat16.
    training |= {"weight_decay": 0.05, "precision": "float32"}
    if n < SMALL:
        training |= {"validation": 0, "guard": "always"}
    return {"threat": threat, "train": training}
