"""Which samples a run's model has learnt from, so that they can't flatter it unnoticed."""

from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

import torch
from torch import Tensor

from ..data.manifest import Manifest
from ..data.samples import Samples
from ..runtime.files import read_tensors, write_tensors
from ..warnings import Caution
from .folder import TRAINING, RunFolder
from .plan import Plan
from .recipe import Recipe


def store(folder: RunFolder, recipe: Recipe, learnt: Sequence[Samples]) -> None:
    """Keep the hashes of these samples, and those of each run whose weights it builds on."""
    parts = list(map(_hashes_of, learnt))
    model = recipe.values["model"]
    sources = [model.get("weights"), *recipe.method().files().values()]
    if Path(model["name"]).is_absolute():
        sources.append(model["name"])
    for source in filter(None, sources):
        # The weights lie in their run's folder, or in that of an export inside it.
        files = (RunFolder(parent).seen_file for parent in Path(source).parents[:2])
        if file := next(filter(Path.exists, files), None):
            parts.append(read_tensors(file)[0])
    kinds = {kind for part in parts for kind in part}
    joined = {k: torch.cat([part[k] for part in parts if k in part]).unique() for k in kinds}
    if joined:
        write_tensors(folder.seen_file, joined, {})


def count_seen(folder: RunFolder, samples: Samples) -> int:
    """How many of the samples the folder's model was trained on."""
    if not folder.seen_file.exists():
        return 0
    return int(_among(samples, read_tensors(folder.seen_file)[0]["fingerprints"]).sum())


def apart_from(samples: Samples, others: Samples, by_group: bool) -> Samples:
    """Without the copies of any of the others and, if asked, without their patients or the like."""
    kept = ~_among(samples, _hashes_of(others)["fingerprints"])
    theirs = _groups(others)
    if by_group and theirs and not Manifest.counts_rows(theirs):
        taken, own = set(theirs), samples.places().get("group")
        kept &= torch.tensor([str(group) not in taken for group in own]) if own else True
    return samples if kept.all() else samples.subset(kept.nonzero()[:, 0])


def _among(samples: Samples, hashes: Tensor) -> Tensor:
    return torch.isin(torch.stack([samples.fingerprints(), samples.origins()]), hashes).any(0)


def overlap(folder: RunFolder, samples: Samples) -> list[Caution]:
    """A warning if the model was trained on some of the samples."""
    if not (shared := count_seen(folder, samples)):
        return []
    message = (
        f"{shared:,} of the {len(samples):,} samples are in the model's training data too, or in "
        "that of a run it builds on. That flatters every figure."
    )
    return [Caution("seen-in-training", message, doubt=shared > len(samples) / 100)]


def shared_groups(folder: RunFolder, plan: Plan) -> list[Caution]:
    """A warning if new data is of the patients, or other groups, that the model was trained on.

    The adapter checks a run's own split. A forecast is meant for later times of the same groups.
    """
    identity = folder.identity()
    is_own = (
        identity["command"] in TRAINING
        and identity["parts"]["test_sha256"] == plan.data["test_sha256"]
    )
    is_known = any(warning.code == "shared-groups" for warning in plan.warnings)
    if is_own or is_known or "horizon" in plan.facts or not folder.seen_file.exists():
        return []
    stored, groups = read_tensors(folder.seen_file)[0], _groups(plan.test)
    kinds = ["groups"] if Manifest.counts_rows(groups) else ["groups", "row_ids"]
    seen = {value for kind in kinds if kind in stored for value in stored[kind].tolist()}
    if not (shared := [group for group in groups if _hash(group) in seen]):
        return []
    message = (
        f"{len(shared):,} of the {len(plan.test):,} samples share a source or group, such as "
        f"{shared[0]}, with the model's training data"
    )
    if plan.recipe.values["data"].get("same_groups"):
        return [Caution("shared-groups", f"{message}, so the figures don't hold for new groups.")]
    remedy = (
        "Test on other groups. If the model is meant for these very groups, or this data numbers "
        "its own, set data.same_groups=true."
    )
    return [Caution("shared-groups", f"{message}, which flatters every figure. {remedy}", True)]


def _hashes_of(train: Samples) -> dict[str, Tensor]:
    """By kind. Groups that are a different whole number in each row may only count the rows."""
    hashes = {"fingerprints": torch.cat([train.fingerprints(), train.origins()])}
    if groups := _groups(train):
        may_count = len(set(groups)) == len(groups) and all(map(str.isdecimal, groups))
        hashes["row_ids" if may_count else "groups"] = torch.tensor(list(map(_hash, groups)))
    return hashes


def _groups(samples: Samples) -> Sequence[str]:
    """Those that the data names. A file that is a group of its own says nothing of other data."""
    places = samples.places()
    files = {name for file in set(places.get("file", ())) for name in (file, Path(file).stem)}
    return [str(group) for group in places.get("group", ()) if group and group not in files]


def _hash(group: str) -> int:
    return int.from_bytes(sha256(group.encode()).digest()[:8], signed=True)
