"""What a model's name and file say of the samples that it takes."""

import math
from collections.abc import Collection, Sequence
from typing import Any

from toughen.core import ModelFile

CHANNELS = (1, 3)


def is_published(model: str, own: Collection[str]) -> bool:
    """Whether a name is a hub's or a saved folder's. `own` are an adapter's short names."""
    return bool(model) and model not in own and ":" not in model and not ModelFile.named(model)


def declared(model: str) -> tuple[tuple[int | None, ...], dict[str, Any]]:
    """The shape of a sample, and facts such as its `features`, if the model's file tells them."""
    file = ModelFile.in_recipe(model)
    return file.declared() if file else ((), {})


def frame_facts(shape: Sequence[int | None]) -> dict[str, Any]:
    """The `channels`, `frames`, `side` and, unless it is square, `shape` of a sample."""
    sizes, found = list(shape), dict[str, Any]()
    # A flat image may lie among axes of one, as in (1, 1, 784).
    if (flat := math.prod(size or 0 for size in sizes)) in sizes:
        fitting = [(c, math.isqrt(flat // c)) for c in CHANNELS]
        sizes = next(([c, side, side] for c, side in fitting if c * side**2 == flat), sizes)
    if len(sizes) == 2:
        sizes.insert(0, 1)
    if len(sizes) < 3:
        return {}
    places = [at for at in (0, -1, 1) if sizes[at] in CHANNELS]
    if channels := sizes.pop(places[0] if places else 0):
        found["channels"] = channels
    *frames, height, width = sizes
    if frames and frames[0]:
        found["frames"] = frames[0]
    if height and width:
        found["side"] = min(height, width)
        found |= {} if height == width else {"shape": [height, width]}
    return found
