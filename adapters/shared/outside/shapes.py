"""What a model's declared input says of the images or clips that it takes."""

import math
from typing import Any

from .files import Shape

CHANNELS = (1, 3)


def frame_facts(shape: Shape) -> dict[str, Any]:
    """The `channels`, `frames`, `side` and, unless it is square, `shape` of a sample."""
    sizes, found = list(shape), dict[str, Any]()
    if len(sizes) == 1 and (flat := sizes[0]):
        fitting = [(c, math.isqrt(flat // c)) for c in CHANNELS]
        sizes = next(([c, side, side] for c, side in fitting if c * side**2 == flat), [])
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
