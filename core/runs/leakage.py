"""Which samples a run's model has learnt from, so that they can't flatter it unnoticed."""

from pathlib import Path

import torch

from ..data.samples import Samples
from ..runtime.files import read_tensors, write_tensors
from ..warnings import Caution
from .folder import RunFolder
from .recipe import Recipe


def store(folder: RunFolder, recipe: Recipe, train: Samples | None) -> None:
    """Keep the hashes of `train`, and those of each run whose weights the recipe builds on."""
    hashes = [] if train is None else [train.fingerprints(), train.origins()]
    model = recipe.values["model"]
    sources = [model.get("weights"), *recipe.method().files().values()]
    if Path(model["name"]).is_absolute():
        sources.append(model["name"])
    for source in filter(None, sources):
        # The weights lie in their run's folder, or in that of an export inside it.
        files = (RunFolder(parent).seen_file for parent in Path(source).parents[:2])
        if file := next(filter(Path.exists, files), None):
            hashes.append(read_tensors(file)[0]["fingerprints"])
    if hashes:
        write_tensors(folder.seen_file, {"fingerprints": torch.cat(hashes).unique()}, {})


def count_seen(folder: RunFolder, samples: Samples) -> int:
    """How many of the samples the folder's model was trained on."""
    if not folder.seen_file.exists():
        return 0
    seen = read_tensors(folder.seen_file)[0]["fingerprints"]
    return int(
        torch.isin(torch.stack([samples.fingerprints(), samples.origins()]), seen).any(0).sum()
    )


def overlap(folder: RunFolder, samples: Samples) -> list[Caution]:
    """A warning if the model was trained on some of the samples."""
    if not (shared := count_seen(folder, samples)):
        return []
    message = (
        f"{shared:,} of the {len(samples):,} samples are in the model's training data too, or in "
        "that of a run it builds on. That flatters every figure."
    )
    return [Caution("seen-in-training", message, doubt=shared > len(samples) / 100)]
